"""Where training gets its episodes: one scenario, or a distribution of cells."""

from typing import Protocol

from slotwise_runtime.rng import Seed, create_rng
from slotwise_runtime.scenario.flows import resolve_flows
from slotwise_runtime.scenario.nr_draws import draw_nr_cell
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_trainer.moq.episodes import Episodes, StoredEpisodes
from slotwise_trainer.moq.qos_episodes import QosEpisodes
from slotwise_trainer.moq.random_cells import DEVICE_COUNTS, EPISODE_SLOTS, sample_random_cell
from slotwise_trainer.moq.random_qos_cells import QOS_DEVICE_COUNTS, QOS_EPISODE_SLOTS, sample_random_qos_cell
from slotwise_trainer.moq.settings import Settings

MAX_EPISODE_SLOTS = 2000
"""Longer episodes are truncated: by then the running means are moving ones, and a round must stay short."""


class EpisodeSource(Protocol):
    episode_slots: int
    validation_batch_count: int
    max_validation_episodes: int
    """The limit for each validation batch."""

    def get_device_count(self, seed: Seed) -> int:
        """Return K of the batch that `seed` names."""

    def get_example_scenario(self) -> DownlinkScenario:
        """Return one fixed scenario that a model trained on this source must serve."""

    def sample_episodes(self, seed: Seed, episode_count: int, slot_count: int) -> Episodes:
        """Return the batch that `seed` names."""


class ScenarioSource:
    """Episodes of one scenario on the paper's model."""

    normalization_batch_count = 1
    validation_batch_count = 1
    max_validation_episodes = 48

    def __init__(self, scenario: DownlinkScenario) -> None:
        self._scenario = scenario
        self.episode_slots = min(scenario.episode_slots, MAX_EPISODE_SLOTS)

    def get_device_count(self, seed: Seed) -> int:
        return len(self._scenario.devices)

    def get_example_scenario(self) -> DownlinkScenario:
        return self._scenario

    def sample_episodes(self, seed: Seed, episode_count: int, slot_count: int) -> StoredEpisodes:
        return StoredEpisodes.sample(self._scenario, seed, episode_count, slot_count)


class RandomCellSource:
    """A new random cell for each episode. Successive batches take `DEVICE_COUNTS` in a shuffled cycle."""

    episode_slots = EPISODE_SLOTS
    normalization_batch_count = 5
    validation_batch_count = len(DEVICE_COUNTS)
    max_validation_episodes = 16

    def get_device_count(self, seed: Seed) -> int:
        return _cycle_device_counts(seed, DEVICE_COUNTS)

    def get_example_scenario(self) -> DownlinkScenario:
        return sample_random_cell(8, create_rng(Seed(0, "validation"), "", "export"))

    def sample_episodes(self, seed: Seed, episode_count: int, slot_count: int) -> StoredEpisodes:
        rng, device_count = create_rng(seed, "", "random cells"), self.get_device_count(seed)
        episodes = []
        for _ in range(episode_count):
            scenario = sample_random_cell(device_count, rng)
            episode_seed = seed._replace(value=int(rng.integers(2**62)))
            episodes.append(StoredEpisodes.sample(scenario, episode_seed, 1, slot_count))
        return StoredEpisodes.concatenate(episodes)


class QosScenarioSource:
    """Episodes of one scenario that is not on the paper's model."""

    validation_batch_count = 1
    max_validation_episodes = 12

    def __init__(self, scenario: DownlinkScenario) -> None:
        self._scenario = scenario
        longest_budget = max(flow.budget_slots for flow in resolve_flows(scenario))
        self.episode_slots = min(
            scenario.episode_slots, max(QOS_EPISODE_SLOTS, 5 * longest_budget), MAX_EPISODE_SLOTS
        )

    def get_device_count(self, seed: Seed) -> int:
        return len(self._scenario.devices)

    def get_example_scenario(self) -> DownlinkScenario:
        return self._scenario

    def sample_episodes(self, seed: Seed, episode_count: int, slot_count: int) -> QosEpisodes:
        return QosEpisodes(self._scenario, seed, episode_count, slot_count)


class RandomQosCellSource:
    """A new random cell for each batch."""

    episode_slots = QOS_EPISODE_SLOTS
    validation_batch_count = 2 * len(QOS_DEVICE_COUNTS)
    max_validation_episodes = 2

    def get_device_count(self, seed: Seed) -> int:
        return _cycle_device_counts(seed, QOS_DEVICE_COUNTS)

    def get_example_scenario(self) -> DownlinkScenario:
        return draw_nr_cell("random-qos-cells", 8, Seed(0, "validation"))

    def sample_episodes(self, seed: Seed, episode_count: int, slot_count: int) -> QosEpisodes:
        scenario = sample_random_qos_cell(self.get_device_count(seed), seed)
        return QosEpisodes(scenario, seed, episode_count, slot_count)


def create_episode_source(scenario: DownlinkScenario | None, settings: Settings) -> EpisodeSource:
    """Convert the scenario argument of `Algorithm`'s functions, which is `None` for a distribution."""
    if settings.network == "qos":
        return RandomQosCellSource() if scenario is None else QosScenarioSource(scenario)
    return RandomCellSource() if scenario is None else ScenarioSource(scenario)


def _cycle_device_counts(seed: Seed, device_counts: tuple[int, ...]) -> int:
    cycle, index = divmod(seed.batch, len(device_counts))
    return int(create_rng(seed._replace(batch=cycle), "", "cell sizes").permutation(device_counts)[index])


PaperModelSource = ScenarioSource | RandomCellSource
"""The sources of `StoredEpisodes`, which Q-learning needs."""
