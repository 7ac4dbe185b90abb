"""The bridge, against a gNB that is written byte by byte from the published field numbers."""

import os
import socket
import struct

import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from slotwise_runtime.daemon.edgeric import describe_denied_access
from slotwise_runtime.policies import registry
from support.commands import wait_until
from support.gnb import create_bridge

POLICIES = ["moq", *registry.BASELINES["downlink"]]


def encode_varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_field(number, value):
    if isinstance(value, bytes):
        return encode_varint(number << 3 | 2) + encode_varint(len(value)) + value
    return encode_varint(number << 3) + encode_varint(value)


def encode_metrics(slot, devices):
    """`devices` maps each RNTI to its CQI, backlog and bytes scheduled. Fields 4, 22 and 99 are not ours."""
    macs = {
        rnti: encode_field(1, cqi)
        + encode_field(3, backlog)
        + encode_field(4, 777)
        + encode_field(5, scheduled)
        + encode_field(22, 1)
        for rnti, (cqi, backlog, scheduled) in devices.items()
    }
    return (
        encode_field(1, slot)
        + encode_field(99, b"more")
        + b"".join(encode_field(3, encode_field(1, r) + encode_field(2, m)) for r, m in macs.items())
    )


def iter_fields(content):
    stream = iter(content)

    def read_varint(byte):
        return byte if byte < 128 else byte & 127 | read_varint(next(stream)) << 7

    for key in stream:
        if key & 7 == 5:
            yield key >> 3, struct.unpack("<f", bytes(next(stream) for _ in range(4)))[0]
        else:
            value = read_varint(next(stream))
            yield key >> 3, bytes(next(stream) for _ in range(value)) if key & 7 == 2 else value


def decode_weights(answer):
    entries = [dict(iter_fields(value)) for number, value in iter_fields(answer) if number == 3]
    return dict(iter_fields(answer)).get(2, 0), {entry.get(1, 0): entry.get(2, 0.0) for entry in entries}


def exchange_frame(bridge, slot, devices):
    now = bridge.cell.slot / 1e3
    frame = bridge.handle_frame(encode_metrics(slot, devices), now, 0.0)
    return decode_weights(frame) if frame is not None and bridge.admit_answer(now) else None


BYTES = st.sampled_from([0, 0, 1, 90, 5000, 10_000_000, 2**32 - 1])
DEVICES = st.dictionaries(st.integers(0, 12), st.tuples(st.integers(0, 16), BYTES, BYTES), max_size=10)


@given(
    st.sampled_from(POLICIES), st.booleans(), st.lists(st.tuples(st.integers(0, 50), DEVICES), max_size=12)
)
def test_each_answer_is_one_that_the_gnb_can_use(policy, idle_weights, frames):
    bridge = create_bridge(policy, idle_weights=idle_weights)
    for slot, devices in frames:
        if not (answered := exchange_frame(bridge, slot, devices)):
            continue
        echo, given_weights = answered
        with_data = {rnti for rnti, (cqi, backlog, _) in devices.items() if cqi and backlog}
        assert echo == slot
        if with_data:
            assert sorted(given_weights.values()) == [0] * (len(given_weights) - 1) + [1]
            assert max(given_weights, key=given_weights.get) in with_data
        assert given_weights.keys() == (with_data if idle_weights or not with_data else devices.keys())
        assert {device["name"] for device in bridge.control.get_status()["devices"]} == {*map(str, devices)}
        assert bridge.cell.failure is None


def test_skipped_frames_count_and_a_restart_does_not():
    bridge, devices = create_bridge(), {1: (9, 100, 1250)}
    assert [bool(exchange_frame(bridge, slot, devices)) for slot in (2**32 - 1, 0, 0, 5, 1)] == [
        True,
        True,
        False,
        True,
        True,
    ]
    assert bridge.handle_frame(b"\xff\xff", 0.0, 0.0) is None
    status = bridge.control.get_status()
    assert (status["slots"], status["dropped_messages"]) == (8, {"repeated": 1, "malformed": 1})
    assert status["throughput_mbps"] == pytest.approx(4 * 10 / 8)
    bridge.handle_idle(5.0)
    assert not bridge.control.get_status()["devices"][0]["connected"]


def test_a_long_stall_counts_in_full():
    bridge, frame = create_bridge(), {1: (9, 100, 1250)}
    for slot in (*range(500), *range(3500, 4000)):
        if bridge.handle_frame(encode_metrics(slot, frame), slot / 1e3, 0.0):
            bridge.admit_answer(slot / 1e3)
    status = bridge.control.get_status()
    assert (status["slots"], status["on_time_ratio"]) == (4000, pytest.approx(0.24, abs=0.005))
    assert "only 48% of the latest slots" in status["warnings"][0]


def test_the_command_serves_a_gnb_that_starts_later_and_restarts(terminal):
    # 0.0.0.0 counts as remote. Without the check, the connection would reach only this test's own socket.
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "--allow-remote" in terminal.run_expecting_error(
            f"edgeric --bandwidth-mhz 10 --metrics tcp://0.0.0.0:{server.getsockname()[1]} --weights ipc://w"
        )
    (terminal.directory / "own.py").write_text("def longest(queues, _): return queues.backlog.argmax(-1)")
    daemon = terminal.start(
        "edgeric --metrics ipc://m --weights ipc://w --bandwidth-mhz 10 --record gnb.rec --json "
        "--allow-code own.py:longest"
    )
    assert "no frame comes" in terminal.wait_for_status(bool)["warnings"][0]
    for policy in ("own.py:longest", "moq"):
        terminal.run_json(f"swap {policy}")
        with zmq.Context() as context, context.socket(zmq.PUB) as frames, context.socket(zmq.SUB) as answers:
            frames.linger = 0
            frames.bind(f"ipc://{terminal.directory}/m")
            answers.subscribe(b"")
            answers.connect(f"ipc://{terminal.directory}/w")
            slots = iter(range(1, 10**6))

            def exchange(frames=frames, answers=answers, slots=slots):
                frames.send(encode_metrics(next(slots), {17: (12, 0, 0), 18: (4, 900, 0)}))
                return answers.poll(20) and decode_weights(answers.recv())[1]

            assert wait_until(exchange)[18] > 0.9
    assert terminal.run_json("preference 0.1")["preference"] == 0.1
    terminal.run_json("stop")
    live, replayed = (
        terminal.wait_for_result(daemon),
        terminal.run_json("replay gnb.rec --policy own.py:longest"),
    )
    assert (replayed["slots"], replayed["policy"], replayed["different_decisions"]) == (
        live["slots"],
        "moq",
        0,
    )


def test_a_metrics_socket_without_write_access_is_named(tmp_path, monkeypatch):
    endpoint, bridge = f"ipc://{tmp_path}/metrics", create_bridge()
    assert describe_denied_access(endpoint) is None
    (tmp_path / "metrics").touch(0o644)
    assert describe_denied_access(endpoint) is None
    # File modes do not bind root.
    monkeypatch.setattr(os, "access", lambda _path, mode: not mode & os.W_OK)
    bridge.set_silence_cause(describe_denied_access(endpoint))
    (warning,) = bridge.control.get_status()["warnings"]
    assert f"{tmp_path}/metrics takes write access" in warning
