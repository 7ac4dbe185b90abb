"""Limits that both ends of the wire enforce."""

MAX_DEVICES = 1024
MAX_NAME_CHARACTERS = 64
MAX_REASON_CHARACTERS = 1000
MAX_BUFFER_PACKETS = 10_000_000
MAX_PACKETS_PER_S = 1e9
MAX_PACKET_BITS = 1_000_000_000
MAX_CQI_BYTES = 4096
MAX_RATE_MBPS = 1e9
MAX_SEED = 2**63 - 1

MAX_SLEEP_SLOTS = 200
"""The longest interval between two polls of a device, which bounds the time to detect its failure."""

MAX_FEEDBACK_SLOTS = 256
"""The feedback that a base station keeps. A device that missed more restarts its policy."""

MAX_FRAME_BYTES_TO_STATION = 8 * 1024
MAX_FRAME_BYTES_FROM_STATION = 4 * 1024 * 1024

MAX_DATAGRAM_BYTES = 2048
MAX_DATAGRAMS_PER_MESSAGE = 1000
MAX_OWN_PACKETS = 100
"""The length of an uplink device's queue of announced packets."""

CHUNK_BYTES = 32 * 1024
MAX_DOWNLOAD_BYTES = 256 * 1024 * 1024

HELLO_INTERVAL_S = 0.25
"""A device that receives nothing for this long repeats its hello."""
