import json
import logging
import time

from slotwise_runtime.daemon.logs import LogFormat, log_to_stderr


def test_a_burst_is_rate_limited_and_the_dropped_lines_are_counted(capfd):
    logger = logging.getLogger("slotwise_runtime.test")
    with log_to_stderr(LogFormat.JSON):
        for number in range(1000):
            logger.warning(f"line {number}")
        time.sleep(0.2)
        logger.error("an error always passes")
    entries = [json.loads(line) for line in capfd.readouterr().err.splitlines()]
    assert 200 < len(entries) < 400
    assert len(entries) + sum(entry.get("left_out", 0) for entry in entries) == 1001
    assert entries[-1]["message"] == "an error always passes"
