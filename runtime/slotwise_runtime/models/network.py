"""Run one ONNX file."""

import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.errors import UserError
from slotwise_runtime.models.manifest import Model

# ONNX Runtime sends telemetry unless this is set before the import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


class ModelError(UserError):
    """A network that does not load, does not run, or gives NaN."""


class Network:
    """An ONNX Runtime session on one thread: a pool would spin, and starve the other agents.

    `lean` is for a small graph on small inputs: without graph optimization and a memory arena, the session
    opens faster and holds less memory.
    """

    def __init__(self, model: Model, file: str, *, lean: bool = False) -> None:
        self.path = model.directory / file
        content = model.read(file)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        if lean:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        # External tensors name paths on disk. Nothing lies under this one, so they cannot load.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        try:
            self.session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise ModelError(f"{self.path} does not load: {error}") from None
        self.output_names = [output.name for output in self.session.get_outputs()]

    def __deepcopy__(self, _memo: object) -> "Network":
        """A session holds no state between calls, so copies share it."""
        return self

    def __call__(self, inputs: dict[str, Floats]) -> list[Floats]:
        """Return every output, in order. Raise `ModelError` unless the first one is finite."""
        try:
            outputs: list[Floats] = self.session.run(self.output_names, inputs)
        except Exception as error:
            raise ModelError(f"{self.path} does not run: {error}") from None
        first = outputs[0]
        # In a process that has just woken, numpy's sum costs far more than Python's on a few numbers.
        if not math.isfinite(sum(first.ravel().tolist()) if first.size < 100 else first.sum()):
            raise ModelError(f"{self.path} gives NaN or infinity")
        return outputs

    def check_shapes(self, inputs: dict[str, Floats], *expected: tuple[int, ...]) -> None:
        """Raise `ModelError` unless the outputs for `inputs` have the shapes `expected`."""
        shapes = [np.shape(output) for output in self(inputs)]
        if shapes != [*expected]:
            raise ModelError(f"{self.path} gives outputs of shapes {shapes}, not {[*expected]}")


class TensorBuffer(NamedTuple):
    """A float32 tensor of `shape`, stored at the start of `data`."""

    data: bytearray | Floats
    shape: tuple[int, ...]


class BoundCall:
    """A call of `network` that reads `inputs` and writes `outputs` in place, so it converts no array."""

    def __init__(
        self, network: Network, inputs: Mapping[str, TensorBuffer], outputs: list[TensorBuffer]
    ) -> None:
        self._network, self._inputs, self._outputs = network, inputs, outputs
        self._binding = binding = network.session.io_binding()
        self._run = network.session.run_with_iobinding
        self._first_output = np.frombuffer(outputs[0].data, np.float32).data
        # ONNX Runtime keeps raw addresses. These arrays stop the buffers from being resized or freed.
        self._arrays = []
        named_outputs = zip(network.output_names, outputs, strict=True)
        for bind, buffers in ((binding.bind_input, inputs.items()), (binding.bind_output, named_outputs)):
            for name, (data, shape) in buffers:
                array = np.frombuffer(data, np.float32, math.prod(shape))
                self._arrays.append(array)
                bind(name, "cpu", 0, np.float32, shape, array.ctypes.data)

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a deep copy bind its own buffers."""
        return BoundCall, (self._network, self._inputs, self._outputs)

    def run(self) -> list[float]:
        """Run the network and return its first output, flattened. Raise `ModelError` unless it is finite."""
        try:
            self._run(self._binding)
        except Exception as error:
            raise ModelError(f"{self._network.path} does not run: {error}") from None
        values: list[Any] = self._first_output.tolist()
        if not math.isfinite(sum(values)):
            raise ModelError(f"{self._network.path} gives NaN or infinity")
        return values
