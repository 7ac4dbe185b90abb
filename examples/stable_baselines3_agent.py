"""Train Stable-Baselines3's PPO on a cell, compare it with moq on the same draws, and run it live.

pip install ".[rl,train]" stable-baselines3
python examples/stable_baselines3_agent.py [STEPS]
"""

import sys

import torch
from stable_baselines3 import PPO

from slotwise_runtime import api
from slotwise_runtime.environments import DownlinkEnv

SCENARIO, PREFERENCE, MODEL = "cell-3", 0.5, "ppo-model"
steps = int(sys.argv[1]) if len(sys.argv) > 1 else 40_000

torch.set_num_threads(1)
# The seed differs from the evaluation's, whose episodes the agent must not have seen.
agent = PPO("MlpPolicy", DownlinkEnv(SCENARIO, PREFERENCE), gamma=0.9, batch_size=256, seed=1).learn(steps)

# These three layers map observations to each device's logit, and the agent serves the highest.
policy = agent.policy
actor = torch.nn.Sequential(policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net)
api.export_policy(actor, SCENARIO, MODEL, overwrite=True)

ROW = "{policy:12} {throughput_mbps:5.2f} Mbit/s, fairness {fairness:.3f}, drops {drop_ratio:.3f}"
for result in api.evaluate(SCENARIO, [MODEL, "moq", "max-weight", "round-robin"], [PREFERENCE], seed=0):
    print(ROW.format(**result.row()))

# The same as `slotwise run cell-3 --policy ppo-model --slots 1000`. Its processes never import torch.
with api.Cell(SCENARIO, MODEL, preference=PREFERENCE, slots=1000) as cell:
    status = cell.wait()
print(ROW.format(**status | {"policy": "live"}), f"({status['on_time_ratio']:.1%} of the slots on time)")
