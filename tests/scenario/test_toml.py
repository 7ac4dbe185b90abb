import msgspec
import pytest

from slotwise_runtime.scenario.load import list_builtin_files, load_scenario
from slotwise_runtime.scenario.schema import DownlinkDeviceConfig, UplinkDeviceConfig

PHONE = '[[device]]\nname = "a"\nsnr_db = 20\n'
SENSOR = '[[device]]\nname = "a"\nperiod_ms = 10\n'


def test_keys_left_out_are_moq_papers(write_file):
    scenario = load_scenario(write_file("a.toml", PHONE))
    assert scenario.devices == (DownlinkDeviceConfig("a", 3000, snr_db=20),)
    paper = load_scenario("moq-paper")
    assert (
        msgspec.structs.replace(scenario, name=paper.name, devices=paper.devices, initial_buffer="full")
        == paper
    )


def test_a_device_overrides_the_cells_rate(write_file):
    text = f'format = 1\n[radio]\nfading = "none"\n[traffic]\npackets_per_s = 5\n{PHONE}packets_per_s = 0\n'
    scenario = load_scenario(write_file("a.toml", text + PHONE.replace('"a"', '"b"')))
    assert [device.packets_per_s for device in scenario.devices] == [0, 5]
    assert scenario.radio.fading == "none"


def test_toml_is_utf8_with_an_optional_bom(write_file, load_error):
    text = list_builtin_files()["cell-3"].read_text().replace("ue1", "Süd").replace("\n", "\r\n")
    scenario = load_scenario(write_file("a.TOML", text.encode("utf-8-sig")))
    assert scenario.devices[0] == DownlinkDeviceConfig("Süd", 6500, 292, -17.9)
    for encoding in ("utf-16", "cp1252"):
        assert "save it as UTF-8" in load_error(write_file("a.toml", text.encode(encoding)))


def test_initial_buffer_is_empty_in_files_and_full_in_builtins(write_file):
    assert load_scenario(write_file("a.toml", PHONE)).initial_buffer == "empty"
    full = write_file("a.toml", '[traffic]\ninitial_buffer = "full"\n' + PHONE)
    for source in (full, "moq-paper", "cell-3", "cell-24", "cell:2"):
        assert load_scenario(source).initial_buffer == "full"


def test_every_wrong_device_entry_is_listed(write_file, load_error):
    text = SENSOR + "probability = 2\n" + SENSOR.replace('"a"', '"b"') + "offset_ms = -1\n"
    first, second = load_error(write_file("a.toml", text)).splitlines()
    assert "device 1 ('a'): probability = 2" in first
    assert "device 2 ('b'): offset_ms = -1" in second


def test_device_keys_take_any_time_unit(write_file):
    scenario = load_scenario(write_file("a.toml", SENSOR + "deadline_ns = 2_000_000\noffset_us = 1000"))
    assert scenario.devices == (UplinkDeviceConfig("a", 10, 2, 1),)


@pytest.mark.parametrize(("slot_ms", "period_ms", "slots"), [(0.1, 0.3, 3), (0.125, 10, 80), (0.1, 0.7, 7)])
def test_times_become_slots(write_file, slot_ms, period_ms, slots):
    write_file("t.csv", f"name,period_ms\na,{period_ms}\n")
    for devices in ('devices = "t.csv"', SENSOR.replace("10", str(period_ms))):
        scenario = load_scenario(write_file("a.toml", f"slot_ms = {slot_ms}\n{devices}"))
        assert scenario.devices == (UplinkDeviceConfig("a", slots, slots, 0, 1.0),)
        assert (scenario.slot_ms, scenario.episode_slots) == (slot_ms, max(200, 4 * slots))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format = 2\nnew_key = 1", "format = 2 is not format 1"),
        ("slot_ms = ", "not valid TOML"),
        ("slots_ms = 1\n" + PHONE, "did you mean 'slot_ms'"),
        ("SLOT_MS = 1\n" + PHONE, "did you mean 'slot_ms'"),
        (
            "[radio]\nbandwith_mhz = 1\n" + PHONE,
            "[radio]: unknown key 'bandwith_mhz': did you mean 'bandwidth",
        ),
        ("[radio]\npacket_bits = 1\n" + PHONE, "belongs under [traffic]"),
        ('[radio]\nfading = "raleigh"\n' + PHONE, "did you mean 'rayleigh'"),
        ("[radio]\nfading_correlation = 1.1\n" + PHONE, "1.1 is out of range: it must be from 0 to 1"),
        ("radio = 1\n" + PHONE, "must be a table"),
        ("slot_ms = nan\n" + PHONE, "slot_ms = nan is not a finite number"),
        ("slot_ms = inf\n" + PHONE, "not a finite number"),
        (f"slot_ms = {10**400}\n" + PHONE, "out of range"),
        (SENSOR + f"offset_ms = {10**400}", "is not a number"),
        (SENSOR + "period_s = 1", "gives the period a second time"),
        ('initial_buffer = "full"\n' + PHONE, "belongs under [traffic]"),
        ('columns = { name = "id" }\n' + SENSOR, "maps the headings of a table"),
        ('devices = "t.csv"\ncolumns = { perod_ns = "p" }', "did you mean 'period_ns'"),
        ("slot_ms = true\n" + PHONE, "slot_ms = true is not a number"),
        ('slot_ms = "1"\n' + PHONE, "no quotes"),
        ("slot_ms = 0\n" + SENSOR, "out of range"),
        ("episode_slots = 1.5\n" + PHONE, "not a whole number"),
        ('link = "sidelink"\n' + PHONE, "unknown link 'sidelink'"),
        ('link = "uplink"\n[radio]\n' + SENSOR, "'radio' is not for the uplink"),
        ('link = "uplink"', "no devices"),
        ("[radio]\n" + SENSOR, "'radio' is for the downlink and 'period_ms' is for the uplink"),
        ('[[device]]\nname = "a"', "no key shows the link"),
        ('link = "downlink"\n[[device]]\nname = "a"', "has none"),
        ('[device]\nname = "a"', "double brackets"),
        ('[[devices]]\nname = "a"', "starts with [[device]]"),
        ('devices = "t.csv"\n' + SENSOR, "keep one"),
        ('devices = "t.csv"', "t.csv: no such file"),
        (PHONE + "distance_m = 5", "has distance_m and snr_db"),
        (PHONE + "shadowing_db = 5", "goes with distance_m"),
        (PHONE * 2, "device 2: the name 'a' is used twice: device 1"),
        (PHONE.replace('"a"', '" "'), "the name is empty"),
        (PHONE.replace('"a"', "7"), "put it in quotes"),
        (PHONE.replace('"a"', r'"a\u001b"'), "control character"),
        (PHONE.replace('"a"', f'"{"a" * 65}"'), "limit of 64"),
        (SENSOR + "jitter_ms = 11", "device 1 ('a'): jitter_ms = 11 is past the period"),
        (SENSOR + "offset_ms = 0.5", "not a whole number of slots"),
        (SENSOR + "probability = 2", "out of range"),
        (SENSOR.replace("period", "offset"), "'period_ms' is missing"),
        ('[[device]]\nname = "a"\ntrace = { file = "t.csv", unit = "cqi" }', "'sample_ms' is missing"),
    ],
)
def test_invalid_toml_is_refused(write_file, load_error, tmp_path, text, cause):
    message = load_error(write_file("a.toml", text))
    assert cause in message
    assert message.startswith(str(tmp_path))
