"""The file names of device keys."""

from slotwise_runtime.transport.keys import make_keys, read_key


def test_every_legal_name_gets_its_own_key_file(tmp_path):
    names = ["../x/y", "温" * 63 + "a", "温" * 63 + "b", "last"]
    _, _, *files = make_keys(tmp_path, names)
    authorized_keys = read_key(tmp_path / "station.key", "station").devices
    assert [read_key(file, "device").public for file in files] == [authorized_keys[name] for name in names]
    assert files[0].name == "device-..%2Fx%2Fy.key"
    assert make_keys(tmp_path, names) == []
