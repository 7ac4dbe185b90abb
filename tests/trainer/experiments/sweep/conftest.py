import subprocess
import sys
import time

import pytest

SCENARIO = """
link = "downlink"
episode_slots = 50

[[device]]
name = "near"
snr_db = 30
packets_per_s = 9000

[[device]]
name = "car"
packets_per_s = 9000
trace = { file = "drive.csv", unit = "snr_db", sample_ms = 10 }
"""


@pytest.fixture
def trace_scenario(tmp_path):
    (tmp_path / "drive.csv").write_text("snr\n10\n20\n15\n")
    (tmp_path / "cell.toml").write_text(SCENARIO)
    return tmp_path / "cell.toml"


@pytest.fixture
def start_sweep(tmp_path):
    started = []

    def start(arguments):
        command = [sys.executable, "-m", "slotwise_runtime", "sweep", "--json", *arguments.split()]
        started.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def wait_until():
    def wait(condition, process):
        for _ in range(6000):
            if found := condition():
                return found
            assert process.poll() is None, "the sweep ended first"
            time.sleep(0.05)
        pytest.fail("the sweep hangs")

    return wait
