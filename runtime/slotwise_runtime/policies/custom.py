"""Users' own policies. They run on copies of the simulator's state, and their output is validated here."""

import copy
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slotwise_runtime.arrays import Bools, Floats, Ints
from slotwise_runtime.errors import UserError
from slotwise_runtime.models.network import ModelError
from slotwise_runtime.policies.base import Capabilities, Policy
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.policies.user_code import UserCode, describe_exception, log_exception
from slotwise_runtime.rng import BlockCache
from slotwise_runtime.scenario.schema import Link, has_fixed_windows
from slotwise_runtime.sim.downlink import Action
from slotwise_runtime.traffic.periodic import Timetable
from slotwise_runtime.traffic.queues import Queues

Invoker = Callable[..., Any]
"""Takes a function of the user's and its arguments, and returns its result."""


class CustomPolicyError(ModelError):
    """A user's policy raised an exception or returned no valid action. A live cell falls back."""


def wrap_custom_policy(
    name: str, source: Callable[..., Any], link: Link, invoke: Invoker = operator.call
) -> Policy:
    """Return the policy for a scheduler function, class or instance, or for a subclass of `Sender`."""
    is_sender = isinstance(source, type) and issubclass(source, Sender)
    if link == "uplink":
        if not is_sender:
            raise UserError(f"{name} is no uplink policy: pass a subclass of Sender (the class itself)")
        return Policy(name, Capabilities(), partial(ValidatedSender, name, source, invoke), source)
    if is_sender or not callable(source):
        raise UserError(f"{name} is no downlink policy: pass a function of the queues and the preference")
    capabilities = Capabilities(uses_preference=True)
    return Policy(
        name, capabilities, lambda _scenario, _seed: ValidatedScheduler(name, source, invoke), source
    )


def load_user_code(name: str, code: UserCode, link: Link) -> Policy:
    """Return the policy of `code`. Its exceptions are logged, and raised as `CustomPolicyError`."""

    def invoke(function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            log_exception(name, error)
            raise CustomPolicyError(f"{name} raised {describe_exception(error)}") from error

    return wrap_custom_policy(name, code.import_object(), link, invoke)


class ValidatedScheduler:
    """Runs a new instance of `source` if it is a class, and else a deep copy, so that runs share no state."""

    def __init__(self, name: str, source: Callable[..., Any], invoke: Invoker) -> None:
        self._name, self._invoke = name, invoke
        if isinstance(source, type):
            self._scheduler = invoke(source)
            return
        try:
            self._scheduler = copy.deepcopy(source)
        except Exception as error:  # The user's object decides what copying it raises.
            raise UserError(
                f"{name} cannot be copied for each run ({error}): pass its class, or a function "
                "of the queues that calls it"
            ) from None

    def __call__(self, queues: Queues, preference: float) -> Action:
        episode_count, device_count = queues.shape
        action = _convert_action(self._name, self._invoke(self._scheduler, queues.copy(), preference))
        if action.dtype.kind == "f" and action.ndim > 1:
            return self._convert_priorities(action, queues)
        if action.shape != (episode_count,) or action.dtype.kind not in "iu":
            raise CustomPolicyError(
                f"{self._name} must return a device index for each episode: integers of shape "
                f"({episode_count},), not {action.dtype} of shape {action.shape}. It may also return "
                f"priorities: floats of shape {queues.shape}"
            )
        if (unknown := action[(action < 0) | (action >= device_count)]).size:
            raise CustomPolicyError(
                f"{self._name} chose device {unknown[0]}, and the devices are 0 to {device_count - 1}"
            )
        return action.astype(np.int64)

    def _convert_priorities(self, priorities: NDArray[Any], queues: Queues) -> Floats:
        subband_shape = queues.subband_rate.shape
        if priorities.shape not in (queues.shape, (*queues.shape, 1), subband_shape):
            raise CustomPolicyError(
                f"{self._name} must return priorities of shape {queues.shape} or, by sub-band, "
                f"{subband_shape}, not of shape {priorities.shape}"
            )
        if np.isnan(priorities[queues.backlog * queues.eligible > 0]).any():
            raise CustomPolicyError(
                f"{self._name} returned the priority NaN for a device with data in slot {queues.slot}. "
                "To grant it nothing, return -inf"
            )
        with np.errstate(over="ignore"):
            return np.array(priorities, np.float32, order="C")


class ValidatedSender(Sender):
    """Calls the user's sender as an offline simulation does: `decide` and then `hear`, once for each slot.

    An agent sleeps while its buffer is empty. The calls of those slots are made when it wakes, so a sender
    may keep state in either method. This class also keeps the slot number and the seat, so that they hold
    whatever the user's class overrides.
    """

    max_sleep_slots = 16

    def __init__(
        self, name: str, sender_class: Callable[[Seat], Sender], invoke: Invoker, seat: Seat
    ) -> None:
        super().__init__(seat)
        self._name, self._sender_class, self._invoke = name, sender_class, invoke
        self._is_used = self._has_decided = False
        timetable = Timetable(tuple(seat.table[index] for index in seat.devices))
        self._windows: BlockCache[Ints] | None = (
            BlockCache(lambda slot: timetable.compute_windows(slot)[1])
            if has_fixed_windows(seat.table)
            else None
        )
        self._create_instance()

    def start(self, slot: int) -> None:
        if self._is_used:
            self._create_instance()
        if slot != self._sender.slot:
            self._invoke(self._sender.start, slot)
        self._sender.slot = self.slot = slot

    def decide(self, holding: Bools, slots_left: Ints) -> Bools:
        action = _convert_action(self._name, self._call_decide(holding.copy(), slots_left.copy()))
        if action.dtype != bool and (action.dtype.kind not in "iuf" or not np.isin(action, (0, 1)).all()):
            raise CustomPolicyError(
                f"{self._name}.decide must return booleans, and in slot {self.slot} it returned "
                f"{action.dtype} with the values {[*dict.fromkeys(map(str, action.flat))][:4]}"
            )
        sends = np.empty(holding.shape, bool)
        try:
            # Assignment alone would also accept leading axes of length 1.
            sends[...] = action if action.ndim <= sends.ndim else np.broadcast_to(action, sends.shape)
        except ValueError:
            is_whole_table = len(self.seat.devices) == len(self.seat.table)
            raise CustomPolicyError(
                f"{self._name}.decide must return an array that broadcasts to (episodes, devices) = "
                f"{holding.shape}, not one of shape {action.shape}"
                + ("" if is_whole_table else ": this instance controls only the rows self.seat.devices")
            ) from None
        return sends

    def hear(self, feedback: Ints) -> None:
        shape = (self.seat.episodes, len(self.seat.devices))
        for row in feedback[:, None].copy():
            if not self._has_decided:
                slots_left = self._windows[self.slot].copy() if self._windows else np.zeros(shape, np.int64)
                self._call_decide(np.zeros(shape, bool), slots_left)
            self._invoke(self._sender.hear, row)
            self._sender.slot = self.slot = self.slot + 1
            self._has_decided = False

    def _create_instance(self) -> None:
        self._sender: Sender = self._invoke(self._sender_class, self.seat)
        self._sender.seat, self._sender.slot = self.seat, 0
        self._is_used = self._has_decided = False

    def _call_decide(self, holding: Bools, slots_left: Ints) -> object:
        self._is_used = self._has_decided = True
        action = self._invoke(self._sender.decide, holding, slots_left)
        self._sender.slot = self.slot
        return action


def _convert_action(name: str, returned: object) -> NDArray[Any]:
    try:
        return np.asarray(returned)
    except (ValueError, TypeError, RuntimeError) as error:
        raise CustomPolicyError(f"{name} must return an array: {error}") from None
