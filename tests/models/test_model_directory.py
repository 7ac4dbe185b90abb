"""A model is data: whatever a directory holds, it runs or is refused with its cause."""

import contextlib
import json
import os
import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise_runtime.api import UserError, evaluate
from slotwise_runtime.models.manifest import MAX_NETWORK_BYTES, SHIPPED
from support.models import copy_with_change


def evaluate_model(scenario, directory):
    return evaluate(scenario, [directory], episodes=1, slots=40)


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(SHIPPED / "moq", tmp_path / "model")


def test_a_changed_missing_or_huge_network_is_refused(directory):
    network = directory / "scheduler.onnx"
    network.write_bytes(network.read_bytes()[:-1])
    with pytest.raises(UserError, match="damaged or was changed"):
        evaluate_model("cell-3", directory)
    os.truncate(network, MAX_NETWORK_BYTES + 1)
    with pytest.raises(UserError, match="limit of 256 MB"):
        evaluate_model("cell-3", directory)
    network.unlink()
    with pytest.raises(UserError, match="is missing"):
        evaluate_model("cell-3", directory)


def test_later_format_and_other_link_or_table_are_refused(directory):
    with pytest.raises(UserError, match="a model for the downlink"):
        evaluate_model("dense-4", directory)
    with pytest.raises(UserError, match="trained for another table"):
        evaluate_model("dense-4", SHIPPED / "seqdqn-dense-12")
    (directory / "manifest.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match="format 2"):
        evaluate_model("cell-3", directory)


def test_external_tensors_are_not_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def externalize_tensor(graph):
        tensor = max(graph.initializer, key=lambda tensor: np.prod(tensor.dims))
        (tmp_path / "weights.bin").write_bytes(onnx.numpy_helper.to_array(tensor).tobytes())
        onnx.external_data_helper.set_external_data(tensor, "weights.bin")
        tensor.ClearField("raw_data")

    with pytest.raises(UserError, match="does not load"):
        evaluate_model("cell-3", copy_with_change("moq", tmp_path / "model", externalize_tensor))


def test_shipped_networks_name_no_path_and_telemetry_is_off():
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    files = [path for path in SHIPPED.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 20e6
    assert not [
        path for path in files if b"site-packages" in path.read_bytes() or b"/tmp/" in path.read_bytes()
    ]


def iter_entries(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 2)):
        if key != "training":
            yield node, key
            if isinstance(node[key], dict | list):
                yield from iter_entries(node[key])


@pytest.fixture(scope="module")
def model_copies(tmp_path_factory):
    return shutil.copytree(SHIPPED, tmp_path_factory.mktemp("copies") / "shipped")


@settings(max_examples=150)
@given(
    st.sampled_from([("cell-3", "moq"), ("dense-12", "seqdqn-dense-12")]),
    st.integers(0, 10**6),
    st.sampled_from([None, 0, -1, 3, 10**12, 0.5, "", "../manifest.json", [], {}, True]),
)
def test_no_manifest_crashes_the_runtime(model_copies, model, entry_index, value):
    scenario, name = model
    manifest = json.loads((SHIPPED / name / "manifest.json").read_text())
    entries = [*iter_entries(manifest)]
    node, key = entries[entry_index % len(entries)]
    node[key] = value
    (model_copies / name / "manifest.json").write_text(json.dumps(manifest))
    with contextlib.suppress(UserError):
        assert evaluate_model(scenario, model_copies / name)[0].policy == str(model_copies / name)
