import signal
import tempfile

import pytest
from hypothesis import settings

from support.commands import Terminal

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def terminal(tmp_path, monkeypatch):
    """A user's terminal, whose cells no other test and no real cell can meet."""
    with tempfile.TemporaryDirectory() as sockets:
        monkeypatch.setenv("SLOTWISE_RUNTIME_DIR", sockets)
        opened = Terminal(tmp_path)
        yield opened
        opened.close()
