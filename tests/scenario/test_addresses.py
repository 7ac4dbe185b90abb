"""`ingress` and `egress` in tables and TOML files, and the loopback rule."""

import pytest

from slotwise_runtime.errors import UserError
from slotwise_runtime.scenario.addresses import check_loopback
from slotwise_runtime.scenario.load import load_scenario


def load_table(tmp_path, ingress, egress, delimiter=","):
    rows = ["Name,Period (ms),Ingress,Egress", f"a,10,{ingress},{egress}", "b,20,,"]
    (tmp_path / "plant.csv").write_text("\n".join(rows).replace(",", delimiter))
    return load_scenario(tmp_path / "plant.csv")


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_a_table_and_a_toml_file_give_the_same_devices(tmp_path, delimiter):
    (tmp_path / "plant.toml").write_text(
        '[[device]]\nname = "a"\nperiod_ms = 10\ningress = "localhost:5001"\negress = "[::1]:5002"\n'
        '[[device]]\nname = "b"\nperiod_ms = 20\n'
    )
    devices = load_table(tmp_path, " localhost:5001", "[::1]:5002", delimiter).devices
    assert devices == load_scenario(tmp_path / "plant.toml").devices
    assert [(row.ingress, row.egress) for row in devices] == [("localhost:5001", "[::1]:5002"), (None, None)]
    check_loopback(devices)


@pytest.mark.parametrize(
    ("ingress", "cause"),
    [
        ("", "needs an ingress too"),
        *((text, "is not HOST:PORT") for text in ("5001", "a:0", "a:65536", "::1:5")),
    ],
)
def test_an_invalid_address_is_refused_with_its_row(tmp_path, ingress, cause):
    with pytest.raises(UserError, match=f"row 2.*{cause}"):
        load_table(tmp_path, ingress, "127.0.0.1:5002")


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1", "localhost.example", "127.1", "0177.0.0.1"])
def test_anything_but_a_literal_loopback_address_is_remote(tmp_path, host):
    with pytest.raises(UserError, match="--allow-remote"):
        check_loopback(load_table(tmp_path, "127.0.0.1:5001", f"{host}:5002").devices)
