"""Time users' own policies beside a baseline, in processor microseconds for one slot or decision."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from slotwise_runtime import api
from slotwise_runtime.environments import DownlinkEnv

EXAMPLE = Path(__file__).parents[1] / "examples/own_policies.py"
SLOTS = 2000


def measure_us(run: Callable[[], object], count: int = SLOTS) -> float:
    """Return the median of three runs, each of which does `count` slots or decisions."""
    run()
    seconds = []
    for _ in range(3):
        start_time = time.process_time()
        run()
        seconds.append(time.process_time() - start_time)
    return 1e6 * statistics.median(seconds) / count


def measure_call_us(call: Callable[[], object]) -> float:
    return measure_us(lambda: [call() for _ in range(SLOTS)])


def create_network(input_count: int, output_count: int) -> torch.nn.Module:
    """Return the actor of Stable-Baselines3's MlpPolicy."""
    linear, tanh = torch.nn.Linear, torch.nn.Tanh()
    layers = (linear(input_count, 64), tanh, linear(64, 64), tanh, linear(64, output_count))
    return torch.nn.Sequential(torch.nn.Flatten(), *layers)


def print_row(name: str, own_us: float, baseline: str, baseline_us: float) -> None:
    print(
        f"| {name} | {own_us:.1f} | {baseline} | {baseline_us:.1f} | {own_us / baseline_us:.2f} |", flush=True
    )


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    print("| Case | us | Baseline | us | Ratio |\n|---|---|---|---|---|")
    for scenario, name, baseline in (
        ("cell-24", "serve_most_packets", "max-weight"),
        ("dense-12", "Backoff", "belief"),
    ):
        for episodes in (1, 100):
            own_us, baseline_us = (
                measure_us(partial(api.evaluate, scenario, [policy], episodes=episodes, slots=SLOTS))
                for policy in (f"{EXAMPLE}:{name}", baseline)
            )
            print_row(f"evaluate {scenario}, {name}, E = {episodes}", own_us, baseline, baseline_us)

    with tempfile.TemporaryDirectory() as directory:
        env = DownlinkEnv("cell-24")
        observation, _ = env.reset(seed=0)
        network, queues = create_network(observation.size, 24), env.queues
        api.export_policy(network, "cell-24", f"{directory}/downlink")
        own_us = measure_call_us(partial(api.load_scheduler(f"{directory}/downlink", "cell-24"), queues, 0.5))
        torch_us = measure_call_us(lambda: network(torch.from_numpy(env.observe(queues))).argmax().item())
        print_row("exported downlink decision", own_us, "torch", torch_us)

        network = create_network(5, 2)
        api.export_policy(network, "dense-12", f"{directory}/uplink")
        sender = api.load_sender(f"{directory}/uplink", "dense-12", "dev01")
        torch_us = measure_call_us(lambda: network(torch.from_numpy(np.ones((1, 5), "f4"))).argmax().item())
        print_row(
            "exported uplink decision", measure_call_us(partial(sender.decide_packet, 3)), "torch", torch_us
        )


if __name__ == "__main__":
    main()
