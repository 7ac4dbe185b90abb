"""The columns for events, jitter, errors and targets."""

import pytest

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import UplinkDeviceConfig


def load_text(directory, text, name="table.csv"):
    (directory / name).write_text(text)
    return load_scenario(directory / name)


def test_factory_14_has_every_kind_of_traffic():
    scenario = load_scenario("factory-14")
    devices = {device.name: device for device in scenario.devices}
    assert devices["vibration1"] == UplinkDeviceConfig("vibration1", 10, 20, 3, 0.8, 0.99, 0, 2, 0.01)
    assert devices["scanner"] == UplinkDeviceConfig("scanner", 1, 30, 0, 1, 0.99, 0.02, 0, 0.01)
    assert devices["camera1"].reliability is None
    assert scenario.episode_slots == 11_000
    assert load_scenario(scenario) == scenario


def test_a_table_of_events_needs_no_period_column(tmp_path):
    scenario = load_text(tmp_path, "Name,Events/s,Deadline (ms),Error code\nestop,2,4,E17\n")
    assert scenario.devices == (UplinkDeviceConfig("estop", 1, 4, events_per_slot=0.002),)


def test_toml_gives_feedback_loss_and_scales_events_to_the_slot(tmp_path):
    text = 'slot_ms = 0.5\nfeedback_loss = 0.05\n[[device]]\nname = "a"\nevents_per_s = 10\ndeadline_ms = 2\n'
    scenario = load_text(tmp_path, text, "cell.toml")
    assert scenario.feedback_loss == 0.05
    assert scenario.devices == (UplinkDeviceConfig("a", 1, 4, events_per_slot=0.005),)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,10,5,4,,", "has no period: keep one"),
        ("a,,5,4,1,", "has no jitter"),
        ("a,,5,,,", "needs a deadline_ms"),
        ("a,,0,4,,", "needs a rate above 0"),
        ("a,,1001,4,,", "from 0 to 1000"),
        ("a,,,4,,", "the period of 'a' is empty"),
        ("a,10,,4,11,", "jitter cannot exceed its period"),
        ("a,10,,4,,99.9", "from 0 to 1"),
    ],
)
def test_an_inconsistent_row_is_refused(tmp_path, row, message):
    with pytest.raises(UserError, match=f"row 2, .*{message}"):
        load_text(tmp_path, f"name,period_ms,events_per_s,deadline_ms,jitter_ms,reliability\n{row}\n")


def test_a_misspelled_column_is_refused(tmp_path):
    with pytest.raises(UserError, match="did you mean 'reliability'"):
        load_text(tmp_path, "name,period_ms,reliabilty\na,10,0.99\n")
