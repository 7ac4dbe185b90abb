"""An uplink model, which has one ONNX file for each device, as a sender."""

from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np

from slotwise_runtime.arrays import Bools, Ints
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.models.network import Network
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.policies.uplink.inference import NetworkRunner, TeacherRunner, create_runner
from slotwise_runtime.policies.uplink.observations import ObservationSpec
from slotwise_runtime.scenario.schema import DeviceTable
from slotwise_runtime.sim.uplink import SEND, UNDECIDED, WAIT, UplinkSimulator

_TRAFFIC_KEYS = {
    "events_per_slot": ("event rate", "per slot"),
    "period_slots": ("period", "slots"),
    "deadline_slots": ("deadline", "slots"),
    "offset_slots": ("offset", "slots"),
    "probability": ("probability", ""),
    "jitter_slots": ("jitter", "slots"),
    "error_rate": ("error rate", ""),
    "reliability": ("reliability", ""),
}
"""The quantity and the unit of each key of a device that shapes a model."""


class TransmitMask(msgspec.Struct, frozen=True):
    """The values of `slots_left` at which a device's network transmits `always`, and `sometimes`.

    The network runs only for the second kind. At any other value the device waits, and its agent may sleep.
    """

    always: tuple[Annotated[int, msgspec.Meta(ge=1)], ...]
    sometimes: tuple[Annotated[int, msgspec.Meta(ge=1)], ...]


class DeviceModelSpec(msgspec.Struct, frozen=True):
    """A device's ONNX file and its index in `views`. Without a `mask`, the network makes every decision."""

    file: str
    view: Annotated[int, msgspec.Meta(ge=0)]
    mask: TransmitMask | None = msgspec.field(default=None, name="chances")
    follows_teacher: bool = False
    """Whether the network transmits exactly when its teacher advises it, so that it need not run."""


class UplinkLayout(msgspec.Struct, frozen=True):
    """An uplink manifest's `inputs`. Devices that share a stateful entry of `views` have the same GRU.

    An offline run has one entry. Devices that were trained online may have started from different ones.
    """

    table: DeviceTable
    views: tuple[ObservationSpec, ...]
    devices: dict[str, DeviceModelSpec]

    def __post_init__(self) -> None:
        if {device.name for device in self.table} != self.devices.keys():
            raise ValueError("its table and its networks name different devices")
        teacher_names = [spec.teacher and {d.name for d in spec.teacher.table} for spec in self.views]
        for name, device in self.devices.items():
            if device.view >= len(self.views):
                raise ValueError(f"{name} has view {device.view}, but only {len(self.views)} are listed")
            if device.mask is not None and self.views[device.view].is_windowed:
                raise ValueError(f"{name} has `chances`, which a view with history_slots > 0 does not allow")
            if device.follows_teacher and not self.views[device.view].teacher:
                raise ValueError(f"{name} has `follows_teacher`, but view {device.view} has no teacher")
            if (names := teacher_names[device.view]) and name not in names:
                raise ValueError(f"{name} is not in the table of its teacher")


def find_table_difference(model: Model, table: DeviceTable) -> str | None:
    """Describe the first difference between the traffic of `table` and the model's, in any row order."""
    trained = {device.name: device for device in model.parse_layout(UplinkLayout).table}
    for device in table:
        if device.name not in trained:
            return f"the model has no device {device.name!r}"
        known = trained.pop(device.name)
        for key, (quantity, unit) in _TRAFFIC_KEYS.items():
            if getattr(device, key) != getattr(known, key):
                actual, expected = (f"{getattr(row, key)} {unit}".strip() for row in (device, known))
                return f"the {quantity} of {device.name!r} is {actual}, and {expected} in the model"
    return f"the table lacks the model's device {next(iter(trained))!r}" if trained else None


class LearnedSender(Sender):
    """Runs each device of `seat` with its own file. A device that `model` does not name never transmits.

    `open_network` replaces the constructor of `Network`, for checks that inspect its calls.
    """

    def __init__(self, seat: Seat, model: Model, *, open_network: Callable[..., Network] = Network) -> None:
        super().__init__(seat)
        layout = model.parse_layout(UplinkLayout)
        self._masks: list[TransmitMask | None] = []
        networks: dict[int, dict[int, Network]] = {}
        followers: dict[int, list[int]] = {}
        for column, index in enumerate(seat.devices):
            device = layout.devices.get(seat.table[index].name)
            self._masks.append(device.mask if device else TransmitMask((), ()))
            if device is None:
                continue
            is_decided = device.mask is not None and not device.mask.sometimes
            if is_decided or device.follows_teacher:
                model.read(device.file)  # Verifies the hash, so that a damaged model is refused as a whole.
            else:
                network = open_network(model, device.file, lean=seat.episodes == 1)
                networks.setdefault(device.view, {})[column] = network
            if device.follows_teacher and not is_decided:
                followers.setdefault(device.view, []).append(column)
        self._runners: list[NetworkRunner] = [
            create_runner(layout.views[view], seat, members) for view, members in networks.items()
        ]
        for view, columns in followers.items():
            teacher = layout.views[view].teacher
            assert teacher
            self._runners.append(TeacherRunner(teacher.create_sender(seat), columns))
        self.max_sleep_slots = min([self.max_sleep_slots, *(each.max_sleep_slots for each in self._runners)])
        self._mask = mask = self._masks[0]
        self._transmit_slots_left = mask and sorted((0, *mask.always, *mask.sometimes))

    def start(self, slot: int) -> None:
        super().start(slot)
        for runner in self._runners:
            runner.start(slot)

    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        actions = self._build_schedule(np.atleast_2d(slots_left)[None])[0]
        self._fill_actions(actions, holding, slots_left)
        sends: Bools = actions == SEND
        return sends

    def decide_packet(self, slots_left: int) -> bool:
        mask = self._mask
        if mask is None or slots_left in mask.sometimes:
            return self._runners[0].decide_packet(0, slots_left)
        return slots_left in mask.always

    def get_next_transmit_slot(self, slot: int, slots_left: int) -> int:
        end_slot = slot + slots_left
        while True:
            if candidates := self._transmit_slots_left:
                slot = end_slot - candidates[bisect_right(candidates, end_slot - slot) - 1]
            if slot >= end_slot or not self._runners or (self._mask and end_slot - slot in self._mask.always):
                return slot
            if (next_slot := self._runners[0].get_next_transmit_slot(slot, end_slot - slot)) == slot:
                return slot
            slot = min(next_slot, end_slot)

    def hear(self, feedback: Ints) -> None:
        self.slot += len(feedback)
        for runner in self._runners:
            runner.hear(feedback)

    def _run_slots(self, simulator: UplinkSimulator, slot_count: int) -> None:
        """Let the simulator apply the masks, and return to Python only for the slots that need a network."""
        if not simulator.has_fixed_windows:
            super()._run_slots(simulator, slot_count)
            return
        slots_left, holding = simulator.get_slots_left_ahead()[:slot_count], simulator.holding
        schedule, row = self._build_schedule(slots_left[:, None]), 0
        while True:
            feedback = simulator.run_schedule(schedule[row:])
            self.hear(feedback)
            if (row := row + len(feedback)) == slot_count:
                return
            self._fill_actions(schedule[row], holding, slots_left[row])

    def _fill_actions(self, actions: Ints, holding: Bools, slots_left: Ints) -> None:
        undecided = (actions == UNDECIDED) & holding
        for runner in self._runners:
            runner.fill_actions(actions, undecided, slots_left)

    def _build_schedule(self, slots_left: Ints) -> Ints:
        """Return the masks' actions for `slots_left`, (T, 1 or E, n), as a new array of shape (T, E, n)."""
        table = self._actions_by_slots_left
        actions: Ints = table[np.minimum(slots_left, len(table) - 1), np.arange(len(self._masks))]
        return actions.repeat(self.seat.episodes // actions.shape[1], 1)

    @cached_property
    def _actions_by_slots_left(self) -> Ints:
        """Shape (L, n). The last row stands for all higher values of `slots_left`."""
        longest_deadline = max(device.deadline_slots for device in self.seat.table)
        listed = [value for mask in self._masks if mask for value in (*mask.always, *mask.sometimes)]
        slots_left = np.arange(min(max(listed, default=0), longest_deadline) + 2)
        table = np.full((len(slots_left), len(self._masks)), UNDECIDED, np.int8)
        for column, mask in enumerate(self._masks):
            if mask:
                conditions = [np.isin(slots_left, mask.sometimes), np.isin(slots_left, mask.always)]
                table[:, column] = np.select(conditions, [UNDECIDED, SEND], WAIT)
        return table
