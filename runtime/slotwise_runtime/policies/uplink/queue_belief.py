"""The belief about a device with events, jitter or a queue: a distribution over its oldest packet's arrival.

Feedback depends only on whether a buffer is empty, so the packets behind the oldest one keep their prior.
Arrival slots are grouped into at most `MAX_BINS` bins, which bounds the cost for any deadline.
"""

import math

from slotwise_runtime.arrays import Floats, Ints
from slotwise_runtime.jit import kernel
from slotwise_runtime.scenario.schema import UplinkDeviceConfig

_BINS_PER_DEADLINE = 8
MAX_BINS = 2 * _BINS_PER_DEADLINE + 6
"""A bin ends at each multiple of its width, and before each jitter window, which is at most as frequent."""

PERIOD, DEADLINE, OFFSET, JITTER, BIN_SLOTS, BIN_COUNT = range(6)
"""The columns of `timing`, (N, 6). `BIN_SLOTS` is a bin's width, and 0 for a device with fixed windows."""
ARRIVAL, PACKETS, FIRST_END, LAST_END, IS_NEW_PACKET = range(5)
"""The columns of `bins`, (N, `MAX_BINS`, 5), oldest bin first: the prior probability of an arrival, the mean
number of packets, the slots at which the first and the last one expire, and 0 if the bin continues the jitter
window of the previous one. Bins depend on the slot number alone, so all episodes share them."""


def describe_arrivals(device: UplinkDeviceConfig) -> tuple[tuple[int, ...], tuple[float, float]]:
    """Return the row of `timing`, and `ARRIVAL` and `PACKETS` of one slot in which a packet can arrive.

    Jitter windows that overlap, or of which several share a bin, are approximated by Poisson arrivals.
    """
    period, jitter = device.period_slots, device.jitter_slots
    bin_slots = 0 if device.has_fixed_windows else math.ceil(device.deadline_slots / _BINS_PER_DEADLINE)
    packets = probability = device.probability / (jitter + 1)
    if device.events_per_slot or (jitter and (jitter >= period or period < bin_slots)):
        period, jitter, packets = 1, 0, device.packets_per_slot
        probability = -math.expm1(-packets)
    return (period, device.deadline_slots, device.offset_slots, jitter, bin_slots, 0), (probability, packets)


@kernel("f8(f8[:, :, ::1], f8[:, :, ::1], i8, i8, i8, f8, f8, f8, i8)", allocates=False)
def shift_oldest(
    bins: Floats,
    oldest: Floats,
    device: int,
    episode: int,
    bin_count: int,
    kept_factor: float,
    served_factor: float,
    unassigned: float,
    expired_count: int,
) -> float:
    """Update `oldest`, (N, E, `MAX_BINS`): the probability that the oldest packet is in each bin.

    Each entry is multiplied by `kept_factor`. The entry times `served_factor`, the first `expired_count`
    entries and the probability `unassigned` move to the next packet, by the prior. Return the probability
    that the buffer became empty because the newest bin's packet left it.
    """
    departed, before_packet = 0.0, unassigned
    for index in range(bin_count):
        if bins[device, index, IS_NEW_PACKET]:
            unassigned += departed
            departed, before_packet = 0.0, unassigned
        previous = oldest[device, episode, index]
        if index < expired_count:
            departed += previous
            continue
        arrived = before_packet * bins[device, index, ARRIVAL]
        unassigned -= arrived
        served = previous * served_factor
        # The number of packets in a bin is taken as geometric.
        emptied = served * min(bins[device, index, ARRIVAL] / bins[device, index, PACKETS], 1.0)
        departed += emptied
        oldest[device, episode, index - expired_count] = previous * kept_factor + arrived + served - emptied
    return departed


@kernel("f8(i8[:, ::1], f8[:, ::1], f8[:, :, ::1], i8, i8)", allocates=False)
def advance_bins(timing: Ints, rates: Floats, bins: Floats, device: int, slot: int) -> float:
    """Remove the bin that expires before `slot`, and add the arrivals of `slot` to the newest bin.

    Return the probability of an arrival, given that the packet of this jitter window has not arrived yet.
    """
    count, deadline = timing[device, BIN_COUNT], timing[device, DEADLINE]
    if count and bins[device, 0, LAST_END] <= slot:
        count = timing[device, BIN_COUNT] = count - 1
        for index in range(count):
            for column in range(bins.shape[2]):
                bins[device, index, column] = bins[device, index + 1, column]
    age, probability = slot - timing[device, OFFSET], rates[device, ARRIVAL]
    phase = age % timing[device, PERIOD]
    if age < 0 or phase > timing[device, JITTER] or probability == 0:
        return 0.0
    newest, width = count - 1, timing[device, BIN_SLOTS]
    if (
        count == 0
        or (phase == 0 and timing[device, JITTER] > 0)
        or (int(bins[device, newest, FIRST_END]) - deadline) // width != slot // width
    ):
        newest, timing[device, BIN_COUNT] = count, count + 1
        bins[device, newest, ARRIVAL] = bins[device, newest, PACKETS] = 0
        bins[device, newest, FIRST_END], bins[device, newest, IS_NEW_PACKET] = slot + deadline, phase == 0
    # The slots of one jitter window exclude each other. Different packets are independent.
    bins[device, newest, ARRIVAL] += probability * (1 if phase else 1 - bins[device, newest, ARRIVAL])
    bins[device, newest, PACKETS] += rates[device, PACKETS]
    bins[device, newest, LAST_END] = slot + deadline
    return min(float(probability / (1 - phase * probability)), 1.0)
