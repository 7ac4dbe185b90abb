"""A loaded policy of either link: how to instantiate it, and what its users may assume about it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from slotwise_runtime.models.manifest import Model
from slotwise_runtime.policies.downlink.base import Scheduler
from slotwise_runtime.policies.uplink.base import Seat, Sender
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DownlinkScenario


@dataclass(frozen=True)
class Capabilities:
    uses_preference: bool = False
    """Its decisions depend on W."""
    skips_empty_buffers: bool = False
    """It grants an empty buffer only when all eligible buffers are empty."""
    equalizes_service: bool = False
    """It compares the devices' mean service directly. Other rules let a better channel have a larger mean."""
    device_count: int | None = None
    """The number of devices that it requires, or `None` if it takes any."""
    is_decentralized: bool = True
    """Each uplink device can run it alone."""
    uses_kernels: bool = False
    """An uplink device that runs it imports numba."""


@dataclass(frozen=True)
class Policy:
    """`factory` takes (scenario, seed) on the downlink and a `Seat` on the uplink."""

    name: str
    capabilities: Capabilities
    factory: Callable[..., Any] = field(compare=False)
    identity: object
    """Equal for two policies that decide alike: a fingerprint, or the user's own object."""
    model: Model | None = field(default=None, compare=False)
    """The files that a recording must include."""

    def create_scheduler(self, scenario: DownlinkScenario, seed: Seed) -> Scheduler:
        scheduler: Scheduler = self.factory(scenario, seed)
        return scheduler

    def create_sender(self, seat: Seat) -> Sender:
        sender: Sender = self.factory(seat)
        return sender
