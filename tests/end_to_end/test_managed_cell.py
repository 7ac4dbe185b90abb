"""`api.Cell`, with real processes."""

import pandas as pd
import pytest

from slotwise_runtime import api
from support.commands import is_alive

pytestmark = pytest.mark.usefixtures("terminal")


def test_a_cell_is_steered_and_ends_with_its_block():
    devices = pd.DataFrame({"name": ["a", "b"], "period_ms": [4, 6]})
    with pytest.raises(KeyError), api.Cell(devices, "round-robin", clock="lockstep", seed=3) as cell:  # noqa: PT012
        status = cell.status()
        assert (status["scenario"], status["seed"], status["clock"]) == ("scenario", 3, "lockstep")
        assert cell.swap("grant-free")["policy"] == "grant-free"
        with pytest.raises(api.UserError, match=r"^a cell named 'default' is already running"):
            api.Cell(devices, "round-robin").__enter__()
        with pytest.raises(TimeoutError):
            cell.wait(0.01)
        raise KeyError
    assert not any(map(is_alive, [status["pid"], *(device["pid"] for device in status["devices"])]))
    assert cell.status()["policy"] == "grant-free"


def test_a_wrong_argument_raises_user_error():
    with pytest.raises(api.UserError, match=r"FILE\.py:NAME"):
        api.Cell("cell-3", max)
    with pytest.raises(api.UserError, match="No such option: --slot"):
        api.Cell("cell-3", slot=5).__enter__()
