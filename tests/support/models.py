"""Model directories that pass every check, and then fail while they run."""

import hashlib
import json
import shutil

import numpy as np
import onnx
from onnx import helper, numpy_helper

from slotwise_runtime.models.manifest import SHIPPED


def copy_with_change(shipped, directory, modify):
    """A copy of a shipped model, in which `modify(graph)` has edited the first network.

    The networks make every decision.
    """
    shutil.copytree(SHIPPED / shipped, directory)
    manifest = json.loads((directory / "manifest.json").read_text())
    file = next(iter(manifest["files"]))
    model = onnx.load(directory / file)
    modify(model.graph)
    (directory / file).write_bytes(model.SerializeToString())
    manifest["files"][file] = hashlib.sha256((directory / file).read_bytes()).hexdigest()
    for device_spec in manifest["inputs"].get("devices", {}).values():
        device_spec["chances"] = None
    (directory / "manifest.json").write_text(json.dumps(manifest))
    return str(directory)


def make_nan_above(source, limit):
    """The first output becomes NaN once a value of the input `source` is above `limit`."""

    def modify(graph):
        output = graph.output[0].name
        graph.initializer.append(numpy_helper.from_array(np.array(limit, np.float32), "test_limit"))
        graph.node.extend([
            helper.make_node("ReduceMax", [source], ["test_top"], keepdims=0),
            helper.make_node("Sub", ["test_limit", "test_top"], ["test_room"]),
            helper.make_node("Sqrt", ["test_room"], ["test_root"]),
            helper.make_node("Sub", ["test_root", "test_root"], ["test_zero"]),
            helper.make_node("Add", [output, "test_zero"], ["test_output"]),
        ])  # fmt: skip
        graph.output[0].name = "test_output"

    return modify


def create_failing_moq(directory):
    """NaN at W above 0.9."""
    return copy_with_change("moq", directory, make_nan_above("weights", 0.9))


def create_failing_seqdqn(directory):
    """For dense-12: NaN in one device's second call."""
    return copy_with_change("seqdqn-dense-12", directory, make_nan_above("state", 0.0))
