"""Time Sionna SYS on one thread: `python sionna_sys.py DEVICES SUBBANDS BATCH_SIZE...`.

A slot is proportional-fair scheduling, outer-loop link adaptation, EESM and the error model, under
`torch.compile`. Each sub-band is one resource, the least work that Sionna can do, and there are no queues.
It prints the processor microseconds for a cell-slot at each batch size, without drawing the channel.
"""

import sys
import time

import torch
from sionna.sys import EESM, OuterLoopLinkAdaptation, PFSchedulerSUMIMO, PHYAbstraction

ELEMENTS_PER_SUBBAND = 4 * 132
TIMED_SECONDS = 2.0


def measure_cell_slot_us(device_count: int, subband_count: int, batch_size: int) -> float:
    phy, eesm = PHYAbstraction(), EESM()
    scheduler = PFSchedulerSUMIMO(device_count, subband_count, 1, batch_size=batch_size)
    outer_loop = OuterLoopLinkAdaptation(phy, device_count, batch_size=batch_size)

    @torch.compile
    def step_cells(sinr, bits, feedback, effective_sinr):
        is_scheduled = scheduler(bits.float(), torch.log2(1 + sinr))
        element_count = (is_scheduled.sum((1, 2, 4)) * ELEMENTS_PER_SUBBAND).int()
        mcs = outer_loop(element_count, feedback, effective_sinr, mcs_category=1)
        effective_sinr = eesm(sinr[..., None] * is_scheduled, mcs)
        bits, feedback, *_ = phy(
            mcs,
            sinr_eff=effective_sinr,
            num_allocated_re=element_count,
            mcs_category=1,
            check_mcs_index_validity=False,
        )
        return bits, feedback, effective_sinr

    shape = (batch_size, device_count)
    channels = 30 * torch.empty(16, batch_size, 1, subband_count, device_count).exponential_()
    state = (torch.zeros(shape, dtype=torch.int32), -torch.ones(shape, dtype=torch.int32), torch.ones(shape))
    for sinr in channels:
        state = step_cells(sinr, *state)
    start, slot_count = time.process_time(), 0
    while time.process_time() - start < TIMED_SECONDS:
        state = step_cells(channels[slot_count % len(channels)], *state)
        slot_count += 1
    elapsed_s = time.process_time() - start
    assert state[0].sum() > 0
    return elapsed_s / slot_count / batch_size * 1e6


if __name__ == "__main__":
    torch.set_num_threads(1)
    devices, subbands, *batch_sizes = map(int, sys.argv[1:])
    with torch.no_grad():
        for size in batch_sizes:
            torch.compiler.reset()
            print(size, measure_cell_slot_us(devices, subbands, size), flush=True)
