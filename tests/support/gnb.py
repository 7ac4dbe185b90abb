"""A bridge and the stand-in gNB, with no sockets and no clock."""

from functools import cache

from gnb_model import Device, Link

from slotwise_runtime.edgeric.bridge import Bridge
from slotwise_runtime.edgeric.config import GnbConfig
from slotwise_runtime.mac.config import CellConfig
from slotwise_runtime.policies import registry
from support.simulated_network import InlineExecutor

_resolve_policy = cache(registry.resolve_policy)


def create_bridge(policy="moq", preference=0.5, journal=None, bandwidth_mhz=10, **options):
    gnb = GnbConfig(bandwidth_mhz, **options)
    scenario = gnb.create_scenario()
    spec, fallback = _resolve_policy(policy, scenario), _resolve_policy("max-weight", scenario)
    config = CellConfig(scenario, spec, fallback, preference=preference, bridged=True)
    return Bridge(config, gnb, InlineExecutor(), journal)


def create_devices(cqis, *, has_uplink=False):
    """Return devices that are saturated on the downlink, and on the uplink if `has_uplink`."""
    return [Device(cqi, uplink=Link(is_saturated=has_uplink)) for cqi in cqis]


def run_slots(gnb, bridge, slot_count, delay_s=0.0):
    """Return the bridge's status. Each answer takes `delay_s`, and a late one misses a slot."""
    pending = []
    for _ in range(slot_count):
        gnb.run_slot()
        gnb.answers.extend(pending)
        pending.clear()
        now = gnb.slot / 1e3
        answer = bridge and bridge.handle_frame(gnb.encode_metrics(), now, 1e9)
        if answer is not None and bridge.admit_answer(now + delay_s):
            (pending if delay_s > 1e-3 else gnb.answers).append(answer)
    return bridge and bridge.control.get_status()


def list_mbps(gnb, direction="downlink"):
    return [getattr(device, direction).total_bytes * 8 / gnb.slot / 1e3 for device in gnb.devices.values()]
