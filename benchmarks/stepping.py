"""Print the microseconds of one offline slot. It uses only the documented API, so any release runs it."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import gymnasium

from slotwise_runtime import api, environments

SLOTS = 20_000


def print_slot_us(name: str, run_slots: Callable[[int], object]) -> None:
    """Print the median of three runs. Subtracting a 100-slot run leaves out the setup."""

    def measure_seconds(slot_count: int) -> float:
        start_time = time.perf_counter()
        run_slots(slot_count)
        return time.perf_counter() - start_time

    run_slots(100)
    seconds = statistics.median(measure_seconds(SLOTS + 100) - measure_seconds(100) for _ in range(3))
    print(f"{name}\t{1e6 * seconds / SLOTS}")


def evaluate_episode(scenario: str, policy: str, slot_count: int) -> None:
    api.evaluate(scenario, [policy], episodes=1, slots=slot_count)


def step_downlink(slot_count: int) -> None:
    env = gymnasium.make("slotwise/Downlink-v0", slots=slot_count)
    env.reset(seed=0)
    for slot in range(slot_count):
        env.step(slot % 8)


def step_uplink(slot_count: int) -> None:
    env = environments.UplinkEnv("dense-12", slot_count)
    env.reset(seed=0)
    actions = {name: index % 2 for index, name in enumerate(env.agents)}
    while env.agents:
        env.step(actions)


if __name__ == "__main__":
    for scenario, policy in (
        ("moq-paper", "moq"), ("moq-paper", "max-weight"), ("cell:64", "moq"),
        ("dense-12", "seqdqn"), ("dense-28", "seqdqn"), ("dense-28", "tdma"), ("dense-28", "belief"),
    ):  # fmt: skip
        print_slot_us(f"evaluate {scenario}, {policy}", partial(evaluate_episode, scenario, policy))
    print_slot_us("Gymnasium, moq-paper", step_downlink)
    print_slot_us("PettingZoo, dense-12", step_uplink)
