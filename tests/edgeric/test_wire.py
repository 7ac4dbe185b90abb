"""The decoder of a gNB's frames, against the protobuf library."""

import contextlib

import numpy as np
import pytest
from gnb_model import Metrics
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from slotwise_protocol.codec import PeerError
from slotwise_runtime.edgeric import wire
from support.commands import SHARED
from support.gnb import create_bridge

MAC_ROWS = {
    "cqi": wire.CQI,
    "backlog_bytes": wire.BACKLOG_BYTES,
    "uplink_backlog_bytes": wire.UPLINK_BACKLOG_BYTES,
    "scheduled_bytes": wire.SCHEDULED_BYTES,
    "uplink_bytes": wire.UPLINK_BYTES,
    "scheduled_prbs": wire.SCHEDULED_PRBS,
}
COUNTS = st.sampled_from([0, 1, 127, 128, 10**7, 2**32 - 1])
DEVICES = st.fixed_dictionaries(
    {
        "rnti": COUNTS,
        "mac": st.dictionaries(st.sampled_from([*MAC_ROWS, "uplink_snr_db", "acked_bytes"]), COUNTS),
        "bearers": st.lists(
            st.fixed_dictionaries({"admitted_sdus": COUNTS, "dropped_sdus": COUNTS}), max_size=2
        ),
    }
)
FRAMES = st.builds(Metrics, slot=COUNTS, unix_us=st.integers(0, 2**62), devices=st.lists(DEVICES, max_size=4))


def decode_with_kernel(frame):
    reports = np.full((wire.REPORT_ROWS, 8), -1)
    slot, unix_us, device_count = wire.decode_metrics(np.frombuffer(frame, np.uint8), reports)
    rows = [wire.RNTI, *MAC_ROWS.values(), wire.ADMITTED_SDUS, wire.DROPPED_SDUS]
    return slot, unix_us, reports[rows, :device_count].T.tolist()


def decode_with_library(frame):
    message = Metrics.FromString(frame)
    devices = [
        [
            device.rnti,
            *(getattr(device.mac, name) for name in MAC_ROWS),
            sum(bearer.admitted_sdus for bearer in device.bearers),
            sum(bearer.dropped_sdus for bearer in device.bearers),
        ]
        for device in message.devices
    ]
    return message.slot, message.unix_us, devices


@given(FRAMES, st.integers(0, 200), st.binary(max_size=12))
def test_frames_decode_as_in_the_library_and_damaged_ones_raise_peer_error(message, length, damage):
    frame = message.SerializeToString()
    assert decode_with_kernel(frame) == decode_with_library(frame)
    try:
        expected = decode_with_library(frame[:length])
    except DecodeError:
        with pytest.raises(PeerError):
            decode_with_kernel(frame[:length])
    else:
        assert decode_with_kernel(frame[:length]) == expected
    with contextlib.suppress(PeerError):
        decode_with_kernel(frame[:length] + damage + frame[length:])


@pytest.mark.parametrize("rntis", [[7, 7], range(1025)])
def test_a_frame_with_a_repeated_rnti_or_too_many_devices_is_dropped(rntis):
    bridge, frame = create_bridge(), Metrics(slot=1, devices=[{"rnti": rnti} for rnti in rntis])
    assert bridge.handle_frame(frame.SerializeToString(), 0.0, 0.0) is None
    assert bridge.dropped == {"malformed": 1}


def test_frames_of_a_real_gnb_are_decoded_and_answered():
    if not (path := SHARED / "edgeric/frames.bin").is_file():
        pytest.skip("the captured frames are not beside this checkout")
    content, bridge, answer_count = path.read_bytes(), create_bridge(cqi_table="cqi"), 0
    while content:
        size = int.from_bytes(content[:4], "little")
        frame, content = content[4 : 4 + size], content[4 + size :]
        assert decode_with_kernel(frame) == decode_with_library(frame)
        now = bridge.cell.slot / 1e3
        if answer := bridge.handle_frame(frame, now, 0.0):
            answer_count += bridge.admit_answer(now)
            assert sum(entry.weight for entry in wire.Weights.FromString(answer).weights) == 1
    status = bridge.control.get_status()
    assert answer_count > 150
    assert [device["name"] for device in status["devices"]] == ["68", "69", "70", "71"]
    assert status["throughput_mbps"] == pytest.approx(31, abs=2)
    assert not any("suspended" in warning for warning in status["warnings"])
