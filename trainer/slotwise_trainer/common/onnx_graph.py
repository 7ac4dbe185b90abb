"""ONNX files from graphs in ONNX's text syntax. Each node costs the 1 ms clock about a microsecond."""

from collections.abc import Mapping
from typing import Any

import onnx.parser
from numpy.typing import NDArray
from onnx import numpy_helper

_HEADER = '<ir_version: 10, opset_import: ["" : 20], producer_name: "slotwise">'


def serialize_graph(graph: str, constants: Mapping[str, NDArray[Any]]) -> bytes:
    """Return the ONNX file of `graph`, with `constants` as its initializers."""
    model = onnx.parser.parse_model(_HEADER + graph)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    content: bytes = model.SerializeToString()
    return content
