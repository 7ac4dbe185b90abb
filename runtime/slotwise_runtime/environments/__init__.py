"""The two simulators as environments for Gymnasium, MO-Gymnasium and PettingZoo. Needs the `rl` extra."""

from slotwise_runtime.extras import needs_extra

with needs_extra("rl"):
    import gymnasium

    from slotwise_runtime.environments.downlink import DownlinkEnv, MODownlinkEnv
    from slotwise_runtime.environments.uplink import UplinkEnv

__all__ = ["DownlinkEnv", "MODownlinkEnv", "UplinkEnv"]

gymnasium.register("slotwise/Downlink-v0", f"{__name__}:DownlinkEnv")
# Gymnasium's checker takes a vector reward for a mistake.
gymnasium.register("slotwise/MODownlink-v0", f"{__name__}:MODownlinkEnv", disable_env_checker=True)
