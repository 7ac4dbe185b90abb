"""morl-baselines' `Envelope` on `moq-paper`, with the paper's network and Table I: its speed and its front.

Run it in an environment of its own: pip install morl-baselines ".[rl]"
"""

import argparse
import time

import numpy as np
import torch
from gymnasium.wrappers import FlattenObservation
from moq_front import PREFERENCES, TABLE_II, evaluate_rules
from morl_baselines.multi_policy.envelope.envelope import Envelope

from slotwise_runtime.arrays import Ints
from slotwise_runtime.environments.downlink import DROP_WEIGHT, MODownlinkEnv
from slotwise_runtime.policies.downlink.observations import compute_objective_weights
from slotwise_runtime.rng import Seed
from slotwise_runtime.traffic.queues import Queues

PAPER_STEPS = 3000 * 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--episodes", type=int, default=20)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    env = MODownlinkEnv("moq-paper")
    env.reset(seed=0)
    agent = Envelope(
        FlattenObservation(env), learning_rate=1e-4, gamma=0.99, tau=0.005, target_net_update_freq=1,
        net_arch=[256, 256], batch_size=32, num_sample_w=4, per=False, buffer_size=100_000,
        initial_epsilon=1.0, final_epsilon=0.05, epsilon_decay_steps=arguments.steps // 2,
        log=False, seed=0, device="cpu",
    )  # fmt: skip
    wall, processor = time.monotonic(), time.process_time()
    agent.train(arguments.steps)
    wall, processor = time.monotonic() - wall, time.process_time() - processor
    speed = arguments.steps / processor
    print(
        f"{arguments.steps:,} steps in {wall:.0f} s, {processor:.0f} s on the processor: {speed:.0f} steps/s"
    )
    print(f"At that speed the paper's {PAPER_STEPS:,} steps take {PAPER_STEPS / speed / 60:.0f} minutes")

    @torch.no_grad()
    def select_greedy_action(queues: Queues, preference: float) -> Ints:
        observations = torch.from_numpy(env.observe(queues)).flatten(1)
        weights = torch.from_numpy(compute_objective_weights(preference, DROP_WEIGHT) / (1 + DROP_WEIGHT))
        return np.asarray(
            (agent.q_net(observations, weights.expand(len(observations), -1)) @ weights).argmax(1)
        )

    rules = [lambda queues, _, w=w: select_greedy_action(queues, w) for w in PREFERENCES]
    front = evaluate_rules(rules, env.scenario, Seed(0), arguments.episodes, env.slots)
    print(f"Fastest: {front.format_at(0)}")
    for mbps, fairness in TABLE_II:
        print(f"Table II has {mbps} at {fairness}: {front.format_at(fairness)}")


if __name__ == "__main__":
    main()
