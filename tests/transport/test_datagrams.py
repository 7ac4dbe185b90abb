"""An ingress accounts for every datagram of a flood, at a bounded cost."""

import time

import pytest

from slotwise_runtime.errors import UserError
from slotwise_runtime.transport.datagrams import Ingress
from support.commands import wait_until
from support.datagrams import find_free_address, open_receiver, send_datagrams


def test_a_flood_is_read_at_a_limited_rate_and_the_rest_is_counted():
    ingress = Ingress(find_free_address())

    def is_age_measured():
        send_datagrams(ingress.address, [b"x"])
        time.sleep(0.02)
        return ingress.read_batch().datagrams[0].age_s >= 0.02

    # The kernel turns timestamps on a moment after the first socket asks for them.
    wait_until(is_age_measured)
    send_datagrams(ingress.address, [b"x"] * 5000)
    time.sleep(0.02)
    batch = ingress.read_batch()
    assert 100 < len(batch.datagrams) <= 128
    total_count = 0
    while batch.datagrams:
        total_count += len(batch.datagrams) + batch.overflow_count
        time.sleep(0.01)
        batch = ingress.read_batch()
    ingress.close()
    assert total_count == 5000


def test_a_taken_port_is_named():
    with (
        open_receiver() as (_, address),
        pytest.raises(UserError, match=f"{address}: Address already in use"),
    ):
        Ingress(address)
