"""Live cells with events, jitter, queues, errors and feedback loss."""

import pytest
from msgspec.structs import replace

from slotwise_runtime.daemon.prometheus import iter_samples
from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.mac.clock import Clock
from slotwise_runtime.recording import file_format
from slotwise_runtime.recording.replay import replay
from slotwise_runtime.scenario.load import load_scenario
from support.simulated_network import SimulatedNetwork, create_config
from support.uplink import MIXED


@pytest.mark.parametrize(
    ("name", "policy"),
    [("factory-14", "tdma"), ("factory-14", "grant-free"), ("factory-14", "belief"), ("dense-12", "seqdqn")],
)
def test_lockstep_equals_evaluate_and_replay_with_feedback_loss(name, policy, tmp_path):
    scenario = replace(load_scenario(name), feedback_loss=0.05)
    config = create_config(scenario, policy, seed=3, clock=Clock.LOCKSTEP, slots=1500)
    records = [file_format.encode_header(file_format.create_header(config))]
    network = SimulatedNetwork(
        config, on_event=lambda event: records.append(file_format.encode_record(event))
    )
    status = network.run(slots=1500)
    (offline,) = evaluate(scenario, [config.policy], episodes=1, slots=1500, seed=3)
    pairs = [
        (status, offline.figures),
        *((each, offline.devices[each["name"]]) for each in status["devices"]),
    ]
    for live, expected in pairs:
        metrics = {key: value for key, value in expected.items() if not key.endswith("_ci95")}
        assert {key: live[key] for key in metrics} == metrics
    rarest = min(scenario.devices, key=lambda device: device.packets_per_slot)
    reply_counts = {peer.device.config.name: peer.device.reply_count for peer in network.peers.values()}
    assert reply_counts[rarest.name] < 1500 / 4

    file = tmp_path / "cell.rec"
    file.write_bytes(b"".join([*records, file_format.encode_record(file_format.EndOfFile("stop"))]))
    replayed = replay(file)
    assert replayed["decisions"] > 300
    assert replayed["different_decisions"] == 0


def test_recent_metrics_and_prometheus_cover_delays_and_unmet_devices():
    status = SimulatedNetwork(create_config(MIXED, "grant-free", clock=Clock.LOCKSTEP)).run(slots=900)
    assert status["recent"] == {key: status[key] for key in status["recent"]}
    samples = {sample.name: sample.value for sample in iter_samples(status) if not sample.labels}
    assert (status["unmet_devices"], samples["unmet_devices"]) == (["alarm"], 1)
    assert samples["recent_delay_ms_p99"] == status["delay_ms_p99"] > status["delay_ms_p50"]
