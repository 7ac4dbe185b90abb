"""`slotwise reconfigure`, with real processes."""

import os
import signal

from support.commands import get_connected_names, is_alive, wait_until

HEADER = "name,period_ms,deadline_ms\n"


def test_agents_start_and_end_to_match_and_the_table_survives_a_crash(terminal):
    (terminal.directory / "old.csv").write_text(HEADER + "servo,8,8\nagv,16,16\n")
    (terminal.directory / "new.csv").write_text(HEADER + "camera,16,16\nservo,4,4\n")
    command = "run old.csv --policy tdma --clock lockstep --record cell.rec"
    cell = terminal.start(command)
    servo_pid, agv_pid = (device["pid"] for device in terminal.wait_for_status()["devices"])
    result = terminal.run_json("reconfigure new.csv")
    assert [result[key] for key in ("policy", "added", "removed", "edited")] == [
        "tdma", ["camera"], ["agv"], ["servo"],
    ]  # fmt: skip
    status = terminal.wait_for_slots(1500)
    assert (status["devices"][0]["pid"], status["devices"][1]["expired"]) == (servo_pid, 0)
    assert (status["recent"]["urllc_score"], status["warnings"]) == (1, [])
    wait_until(lambda: not is_alive(agv_pid))

    os.kill(servo_pid, signal.SIGKILL)
    terminal.wait_for_status(lambda status: status["devices"][0]["pid"] != servo_pid)
    assert terminal.wait_for_slots(1500)["recent"]["urllc_score"] == 1

    os.killpg(cell.pid, signal.SIGKILL)
    cell.wait()
    terminal.start(command)
    status = terminal.wait_for_status()
    assert status["restored"] == "the policy tdma, the table new.csv"
    assert {*get_connected_names(status)} == {"camera", "servo"}
    assert "on the downlink" in terminal.run_expecting_error("reconfigure cell-3")
    terminal.run_json("stop")
    assert terminal.run_json("replay cell.rec")["different_decisions"] == 0
