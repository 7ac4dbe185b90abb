"""The codec, against the msgpack library and against arbitrary bytes."""

import contextlib
import math

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise_protocol import codec, messages

DECODERS = (codec.decode_at_station, codec.decode_at_device, codec.decode_request, codec.decode_response)
HELLO = {"type": "hello", "version": 1, "name": "a", "instance": 1, "scenario": {}}
REPORT = {"type": "report", "slot": 7, "rate_mbps": 1.5}


def test_a_frame_is_an_array_of_maps():
    frame = codec.encode([messages.Grant(7, 30), messages.Slot(7)])
    assert msgpack.unpackb(frame) == [
        {"type": "grant", "slot": 7, "packets": 30},
        {"type": "slot", "slot": 7},
    ]
    assert codec.decode_at_station(msgpack.packb([REPORT])) == [messages.Report(7, 1.5)]


@pytest.mark.parametrize(
    "frame",
    [
        [],
        REPORT,
        [REPORT | {"rate_mbps": math.nan}],
        [REPORT | {"rate_mbps": math.inf}],
        [REPORT | {"rate_mbps": -1}],
        [REPORT | {"slot": -1}],
        [REPORT | {"slot": 1.5}],
        [REPORT | {"slot": 2**63}],
        [REPORT | {"extra": 1}],
        [{"type": "grant", "slot": 1, "packets": 1}],
        [HELLO | {"name": ""}],
        [HELLO | {"name": "x" * 65}],
        [HELLO | {"name": "a\n"}],
        [HELLO | {"name": "\x1b[2J"}],
    ],
)
def test_what_is_out_of_range_is_the_peers_error(frame):
    with pytest.raises(codec.PeerError):
        codec.decode_at_station(msgpack.packb(frame))


@pytest.mark.parametrize("preference", [math.nan, -0.1, 1.1])
def test_a_preference_is_checked_on_the_wire_too(preference):
    with pytest.raises(codec.PeerError):
        codec.decode_request(msgpack.packb([{"type": "preference", "version": 1, "preference": preference}]))


def test_a_later_version_is_named_even_if_its_hello_has_changed():
    with pytest.raises(codec.VersionError, match="is 1 at the base station, not 2"):
        codec.decode_at_station(msgpack.packb([{"type": "hello", "version": 2, "novelty": True}]))


def test_deep_nesting_and_huge_lengths_are_refused():
    for frame in (b"\x91\x81\xa1x" + b"\x91" * 8000, b"\xdd\xff\xff\xff\xff", b"\x91\xdf\xff\xff\xff\xff"):
        for decode in DECODERS:
            with pytest.raises(codec.PeerError):
                decode(frame)


@given(st.sampled_from([HELLO, REPORT]), st.integers(0, 60), st.binary(max_size=8), st.integers(0, 8))
def test_any_damage_gives_messages_or_the_peers_error(message, position, junk, replaced):
    frame = msgpack.packb([message])
    for decode in DECODERS:
        with contextlib.suppress(codec.PeerError):
            decoded = decode(frame[:position] + junk + frame[position + replaced :])
            assert decode(codec.encode(decoded)) == decoded
