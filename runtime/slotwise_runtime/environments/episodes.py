"""The scenario, length and seed of an episode, for the environments of both links."""

from typing import TypeVar

import numpy as np

from slotwise_runtime.errors import UserError
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import ScenarioSource, load_scenario
from slotwise_runtime.scenario.schema import DownlinkScenario, UplinkScenario

LinkScenario = TypeVar("LinkScenario", DownlinkScenario, UplinkScenario)


def load_link_scenario(
    scenario: ScenarioSource, kind: type[LinkScenario], slots: int | None
) -> tuple[LinkScenario, int]:
    """Return the validated `scenario`, which must be of type `kind`, and the slots of an episode."""
    loaded = load_scenario(scenario)
    if not isinstance(loaded, kind):
        raise UserError(f"{loaded.name} is on the {loaded.link}, and this environment is for the {kind.link}")
    if slots is not None and slots < 1:
        raise UserError(f"an episode needs 1 slot or more, not {slots}")
    return loaded, slots or loaded.episode_slots


def create_episode_seed(seed: int | None, generator: np.random.Generator) -> Seed:
    """Return the seed of `evaluate --episodes 1 --seed seed`, or a training seed if `seed` is `None`."""
    return Seed(int(generator.integers(2**63)), "training") if seed is None else Seed(seed)
