"""Apply one base station's recorded events to a cell, and make every decision again."""

import shlex
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from slotwise_protocol import control
from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError
from slotwise_runtime.mac import events
from slotwise_runtime.mac.cell import Cell
from slotwise_runtime.mac.downlink.cell import DownlinkCell
from slotwise_runtime.mac.uplink.cell import UplinkCell
from slotwise_runtime.models.network import ModelError
from slotwise_runtime.policies.registry import load_policy, resolve_policy
from slotwise_runtime.policies.uplink.base import Sender, create_seat
from slotwise_runtime.policies.uplink.feedback_loss import FeedbackReceiver
from slotwise_runtime.policies.uplink.own_packets import create_live_sender
from slotwise_runtime.policies.user_code import UserCode, is_code_spec
from slotwise_runtime.recording.file_format import Header
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.codec import decode_scenario
from slotwise_runtime.scenario.flows import Flow

Row = dict[str, Any]


@dataclass
class ReplayContext:
    """What the players of one series share. `on_row` gets one row for each slot and device in the cell."""

    model_directory: Path
    on_row: Callable[[Row], None] | None
    code: Sequence[UserCode] | None = None
    """The code that the command line names. With `None`, the decisions of users' code are not checked."""
    code_warnings: dict[str, str | None] = field(default_factory=dict)
    """For each reference in `code` that was run, a warning if it is not the recorded version."""
    first_slot: int = 0
    """The slots before the latest restart. Slot numbers continue across restarts."""
    commands: list[Row] = field(default_factory=list)
    decision_count: int = 0
    difference_count: int = 0
    first_different_slot: int | None = None


class RecordingPlayer(ABC):
    cell: Cell[Any]

    def __init__(self, header: Header[Any], context: ReplayContext) -> None:
        self._context, self._scenario = context, header.config.scenario
        policy = self._locate_policy(header.config.policy, header.files)
        self._config = msgspec.structs.replace(header.config, policy=policy)

    def apply(self, event: events.Event) -> None:
        cell = self.cell
        match event:
            case events.DeviceLeft():
                cell.disconnect_device(event.device_index, is_permanent=event.is_permanent)
            case events.SlotsSkipped():
                cell.skip_slots(event.slot_count)
            case events.RepliesMissed():
                cell.count_missed_replies(event.device_indices)
            case events.MessageRejected():
                cell.report_rejection(event.device_index, event.reason)
            case events.DatagramsDropped():
                cell.count_dropped_datagrams(event.device_index, event.cause, event.count)
            case events.CommandReceived():
                self._apply_command(event.slot, event.command)
            case _:
                if not self._apply_link_event(event):
                    raise ValueError(
                        f"unexpected {type(event).__name__} event in slot {event.slot} of a recording of "
                        f"the {cell.config.scenario.link}"
                    )

    @abstractmethod
    def _apply_link_event(self, event: events.Event) -> bool:
        """Apply `event`, or return False if it belongs to the other link."""

    def _apply_command(self, slot: int, command: control.Command) -> None:
        fields = msgspec.to_builtins(command)
        del fields["version"]
        match command:
            case control.Preference():
                self.cell.set_preference(command.preference)
            case control.Fairness():
                self.cell.set_fairness_target(command.target)
            case control.Swap():
                fields["policy"] = command.policy.name
            case control.Reconfigure():
                scenario_name = decode_scenario(command.scenario).name
                fields = {"type": fields["type"], "scenario": scenario_name, "policy": command.policy.name}
        self._context.commands.append(
            {"slot": self._context.first_slot + slot, "command": fields.pop("type"), **fields}
        )

    def _count_decision(self, *, is_as_recorded: bool) -> None:
        context = self._context
        context.decision_count += 1
        context.difference_count += not is_as_recorded
        if not is_as_recorded and context.first_different_slot is None:
            context.first_different_slot = context.first_slot + self.cell.slot

    def _emit_rows(self, slot: int, timing: events.Timing, shared: Row, columns: dict[str, Any]) -> None:
        context, cell = self._context, self.cell
        assert context.on_row
        shared = {
            "slot": context.first_slot + slot,
            "timing": timing.name.lower(),
            "policy": cell.policy_spec.name,
        } | shared
        for device, *values in zip(
            cell.devices, *(np.ravel(c).tolist() for c in columns.values()), strict=True
        ):
            if device.is_listed:
                identity = {"device": device.name, "connected": device.is_connected}
                context.on_row(shared | identity | dict(zip(columns, values, strict=True)))

    def _locate_policy(self, spec: PolicySpec, files: dict[str, bytes]) -> PolicySpec:
        """Return `spec`, with its model directory replaced by the recorded `files`."""
        if is_code_spec(spec):
            return self._locate_code(spec)
        if not files:
            return spec
        directory = Path(tempfile.mkdtemp(dir=self._context.model_directory))
        for name, content in files.items():
            (directory / Path(name).name).write_bytes(content)
        return msgspec.structs.replace(spec, model=str(directory))

    def _locate_code(self, spec: PolicySpec) -> PolicySpec:
        """Return the named code with the fingerprint of `spec`, or else with its NAME."""
        context = self._context
        if context.code is None:
            # A downlink cell needs a scheduler. This one also takes every command that the code took.
            stand_in = (
                resolve_policy(None, self._scenario, live=True) if self._scenario.link == "downlink" else spec
            )
            return msgspec.structs.replace(stand_in, name=spec.name)
        candidates = [code for code in context.code if code.attribute == spec.name.rpartition(":")[2]]
        if not candidates:
            raise UserError(
                f"the recording ran the code {spec.name!r}, and a recording cannot import code. If you trust "
                f"that code, give --policy {shlex.quote(spec.name)}"
            )
        code = max(
            candidates,
            key=lambda each: (each.spec.fingerprint == spec.fingerprint, each.reference == spec.name),
        )
        warning = f"{code.reference} differs from the code that was recorded as {spec.name}"
        context.code_warnings[code.reference] = None if code.spec.fingerprint == spec.fingerprint else warning
        return msgspec.structs.replace(code.spec, name=spec.name)


class DownlinkPlayer(RecordingPlayer):
    cell: DownlinkCell

    def __init__(self, header: Header[Any], context: ReplayContext) -> None:
        super().__init__(header, context)
        self.cell = DownlinkCell(self._config)
        self._grant: events.GrantDecided | None = None
        self._is_format_1 = not header.series_id

    def _apply_link_event(self, event: events.Event) -> bool:
        cell = self.cell
        match event:
            case events.GrantDecided():
                cell.preference, self._grant = event.preference, event
                if self._is_format_1:  # That release did not bound a device's wait.
                    cell.queues.waiting_slots = 0
                is_same = cell.decide(event.eligible) == event.chosen
                self._count_decision(is_as_recorded=is_same and event.subbands in ({}, cell.granted))
            case events.DatagramsArrived():
                cell.add_datagrams(event.device_index, event.sizes)
            case events.DownlinkSlotEnded() | events.NrSlotEnded():
                self._end_slot(event)
            case events.DeviceJoined():
                flow = event.flow or Flow(event.packets_per_s, cell.config.scenario.packet_bits)
                cell.connect_device(event.name, event.pid, flow, event.rate_mbps, event.cqi)
            case events.PolicyActivated():
                cell.prepare_policy(self._locate_policy(event.policy, event.files), event.failure)()
            case _:
                return False
        return True

    def _end_slot(self, event: events.DownlinkSlotEnded | events.NrSlotEnded) -> None:
        cell, grant, self._grant = self.cell, self._grant, None
        arrivals, indices = self._decode_array(event.arrivals), range(len(cell.devices))
        packet_bits = self._decode_array(event.packet_bits, "<i4") if event.packet_bits else None
        backlog, reported_mbps = cell.queues.backlog.copy(), cell.rate_mbps
        if isinstance(event, events.NrSlotEnded):
            cqi = (
                np.frombuffer(event.cqi, np.uint8).reshape(cell.cqi.shape).clip(0, 15) if event.cqi else None
            )
            cell.end_nr_slot(event.timing, event.acks, arrivals, packet_bits, cqi)
        else:
            cell.rate_mbps = self._decode_array(event.rate_mbps)
            real_backlog = self._decode_array(event.backlog) if event.backlog else None
            cell.end_slot(
                event.timing,
                self._decode_array(event.served),
                arrivals,
                real_backlog,
                packet_bits=packet_bits,
            )
        if not self._context.on_row:
            return
        served, dropped, arrived = cell.simulator.outcome
        masks = (grant.subbands or {grant.chosen: 1}) if grant else {}
        columns = {
            "reported_mbps": reported_mbps,
            "backlog": backlog,
            "granted": [index in masks for index in indices],
            "rate_mbps": cell.rate_mbps,
            "served": served,
            "arrived": arrived,
            "dropped": dropped * (not cell.config.bridged),
        }
        if isinstance(event, events.NrSlotEnded):
            del columns["rate_mbps"]
            columns["subbands"] = [masks.get(index, 0).bit_count() for index in indices]
            columns["acknowledged"] = [bool(event.acks.get(index)) for index in indices]
        self._emit_rows(event.slot, event.timing, {"preference": grant and grant.preference}, columns)

    def _decode_array(self, content: bytes, dtype: str = "<f4") -> NDArray[Any]:
        return np.frombuffer(content, dtype).reshape(1, len(self.cell.devices)).astype(dtype[1:])


class UplinkPlayer(RecordingPlayer):
    """Each device's policy runs again, alone, on its own traffic and the feedback. A learner's cannot."""

    cell: UplinkCell

    def __init__(self, header: Header[Any], context: ReplayContext) -> None:
        super().__init__(header, context)
        self.cell = UplinkCell(self._config)
        self._senders: dict[int, Sender] = {}
        self._receivers: dict[int, FeedbackReceiver] = {}
        self._feedback = bytearray()
        self._sizes: dict[int, dict[int, int]] = {}
        """By device index and number, the size of each own packet that may still be waiting."""

    def _apply_link_event(self, event: events.Event) -> bool:
        cell = self.cell
        match event:
            case events.UplinkSlotEnded():
                self._end_slot(event)
            case events.SenderRestarted():
                is_unchecked = self._context.code is None and is_code_spec(cell.policy_spec)
                if not cell.config.learning and not is_unchecked:
                    scenario, name = cell.config.scenario, cell.devices[event.device_index].name
                    row_index = [row.name for row in scenario.devices].index(name)
                    seat = create_seat(scenario, [row_index], Seed(cell.config.seed))
                    sender = create_live_sender(load_policy(cell.policy_spec, "uplink"), seat)
                    sender.start(event.since_slot)
                    self._senders[event.device_index] = sender
                    self._receivers[event.device_index] = FeedbackReceiver(seat)
            case events.DeviceJoined():
                cell.connect_device(event.name, event.pid)
            case events.PacketsArrived():
                cell.add_packets(event.device_index, event.packets, event.arrival_slots, event.sizes)
                self._sizes.setdefault(event.device_index, {}).update(
                    zip(event.packets, event.sizes, strict=True)
                )
            case events.TrafficRestarted():
                cell.restart_traffic(event.device_index, has_own_packets=event.has_own_packets)
                self._sizes.pop(event.device_index, None)
            case events.TableReplaced():
                cell.replace_table(event.scenario, event.fallback)
            case events.PolicyActivated():
                cell.activate_policy(self._locate_policy(event.policy, event.files), event.failure)
                self._senders.clear()
            case _:
                return False
        return True

    def _get_held_sizes(self) -> dict[int, int]:
        """Return the size of each device's oldest own packet, and forget those of the packets before it."""
        held_sizes = {}
        for index, sizes in self._sizes.items():
            held = self.cell.get_held_packet(index)
            while sizes and (oldest := next(iter(sizes))) != held:
                del sizes[oldest]
            if sizes:
                held_sizes[index] = sizes[oldest]
        return held_sizes

    def _end_slot(self, event: events.UplinkSlotEnded) -> None:
        cell, simulator = self.cell, self.cell.simulator
        holding, packet, slots_left = simulator.holding.copy(), simulator.packet.copy(), simulator.slots_left
        for index in event.replied:
            if holding.item(index) and (sender := self._senders.get(index)):
                try:
                    unseen = np.frombuffer(self._feedback[sender.slot :], np.int8)[:, None]
                    self._receivers[index].forward_feedback(sender, unseen)
                    transmits = sender.decide_packet(int(slots_left.item(index)))
                except ModelError:
                    del self._senders[index]
                else:
                    self._count_decision(is_as_recorded=transmits == (index in event.sent))
        sizes = self._get_held_sizes()
        feedback = cell.end_slot(event.timing, event.replied, event.sent)
        self._feedback.append(feedback % 256)
        if self._context.on_row:
            indices = np.arange(len(cell.devices))
            columns = {
                "holding": holding,
                "packet": np.ma.array(packet, mask=~holding),
                "slots_left": slots_left * holding,
                "answered": np.isin(indices, event.replied),
                "sent": np.isin(indices, event.sent),
                "delivered": simulator.delivered,
                "expired": simulator.expired,
                "size_bytes": np.array([*map(sizes.get, indices.tolist())], object),
            }
            self._emit_rows(event.slot, event.timing, {"feedback": feedback}, columns)
