"""How well a cell holds a fairness target: `fairness_target.py TARGET SCENARIO...`, starting from W = 1."""

import sys

from slotwise_runtime import api
from slotwise_runtime.metrics.counters import SlidingWindow
from slotwise_runtime.metrics.downlink import compute_jain_index
from slotwise_runtime.policies.downlink.fairness_controller import FairnessController
from slotwise_runtime.rng import Seed
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs
from slotwise_runtime.traffic.queues import SERVED

WARMUP_SLOTS, SETTLING_SLOTS, MEASURED_SLOTS = 1000, 5000, 20_000


def simulate_states(name: str, target: float) -> dict[int, str]:
    """Return the controller's state after each update, by the slots since the target was set."""
    scenario = api.load_scenario(name)
    scheduler = api.load_scheduler("moq", scenario)
    simulator = DownlinkSimulator(SampledInputs(scenario, Seed(0), 1))
    totals, window = simulator.totals[:, 0], SlidingWindow(3, len(scenario.devices))
    preference, states = 1.0, {}
    controller = FairnessController(target, preference)
    for slot in range(1 - WARMUP_SLOTS, SETTLING_SLOTS + MEASURED_SLOTS + 1):
        simulator.step(scheduler(simulator.queues, preference))
        window.record(totals)
        if slot > 0 and controller.is_due(slot):
            preference = controller.update(float(compute_jain_index(window.compute_recent(totals)[SERVED])))
            states[slot] = controller.state
    return states


def main() -> None:
    for name in sys.argv[2:]:
        states = simulate_states(name, float(sys.argv[1]))
        settled = [state for slot, state in states.items() if slot > SETTLING_SLOTS]
        shares = ", ".join(
            f"{state} {settled.count(state) / len(settled):.1%}" for state in sorted(set(settled))
        )
        first_slot = min(slot for slot, state in states.items() if state == "holding")
        print(f"{name}: first held after {first_slot:,} slots; from slot {SETTLING_SLOTS:,} on: {shares}")


if __name__ == "__main__":
    main()
