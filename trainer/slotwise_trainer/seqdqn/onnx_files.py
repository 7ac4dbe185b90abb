"""Convert a Q-network to and from an ONNX file.

The graph is written node by node: it is one GRU and three matrix products, and tracing a hundred of them
would take minutes.
"""

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from slotwise_runtime.errors import UserError
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.policies.uplink.observations import PACKET_FEATURES
from slotwise_runtime.policies.uplink.seqdqn import UplinkLayout
from slotwise_trainer.seqdqn.network import QNetwork, load_network

# The newest versions that every supported ONNX Runtime loads.
_IR_VERSION, _OPSET = 10, 20
_GRU = {"W": ["weight_ih_l0"], "R": ["weight_hh_l0"], "B": ["bias_ih_l0", "bias_hh_l0"]}


def to_onnx(network: QNetwork) -> bytes:
    spec, weights = network.spec, dict(network.state_dict())
    for name, parts in _GRU.items():
        weights[name] = torch.cat([_swap_gates(weights.pop(f"trunk.gru.{part}")) for part in parts])[None]
    weights["first_axis"] = torch.tensor([0])

    def declare_tensor(name: str, *shape: int | str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    def make_linear_node(layer: str, source: str, result: str) -> onnx.NodeProto:
        return helper.make_node("Gemm", [source, f"{layer}.weight", f"{layer}.bias"], [result], transB=1)

    inputs, outputs = (
        [declare_tensor("history", "T", "E", spec.feature_count)],
        [declare_tensor("values", "E", 2)],
    )
    is_stateful = not spec.is_windowed
    if is_stateful:
        inputs += [
            declare_tensor("state", 1, "E", spec.state_size),
            declare_tensor("packet", "E", PACKET_FEATURES),
        ]
        outputs.append(declare_tensor("next_state", 1, "E", spec.state_size))
    gru_inputs = ["history", *_GRU, *(["", "state"] if is_stateful else [])]
    nodes = [
        helper.make_node(
            "GRU", gru_inputs, ["", "next_state"], hidden_size=spec.state_size, linear_before_reset=1
        ),
        helper.make_node("Squeeze", ["next_state", "first_axis"], ["memory"]),
        make_linear_node("trunk.linear", "memory", "trunk_sum"),
        helper.make_node("Relu", ["trunk_sum"], ["features"]),
        helper.make_node(
            "Concat", ["features", "packet"] if is_stateful else ["features"], ["situation"], axis=1
        ),
        make_linear_node("hidden", "situation", "hidden_sum"),
        helper.make_node("Relu", ["hidden_sum"], ["hidden"]),
        make_linear_node("output", "hidden", "values"),
    ]
    tensors = [numpy_helper.from_array(tensor.numpy(), name) for name, tensor in weights.items()]
    graph = helper.make_graph(nodes, "q_network", inputs, outputs, tensors)
    model = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", _OPSET)])
    content: bytes = model.SerializeToString()
    return content


def from_onnx(model: Model, device: str) -> QNetwork | None:
    """Return the network of `device`, read from its file alone, or `None` if `model` does not name it."""
    layout = model.parse_layout(UplinkLayout)
    if (device_spec := layout.devices.get(device)) is None:
        return None
    content = model.read(device_spec.file)
    try:
        tensors = onnx.load_from_string(content).graph.initializer
        if any(tensor.external_data for tensor in tensors):
            raise ValueError("it names files outside itself")
        weights = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in tensors}
        del weights["first_axis"]
        for name, parts in _GRU.items():
            for part, tensor in zip(parts, weights.pop(name)[0].chunk(len(parts)), strict=True):
                weights[f"trunk.gru.{part}"] = _swap_gates(tensor)
        return load_network(layout.views[device_spec.view], weights)
    except Exception as error:  # protobuf, onnx and torch share no narrower base.
        raise UserError(
            f"{model.directory / device_spec.file} is not a network that slotwise wrote: {error}"
        ) from None


def _swap_gates(tensor: Tensor) -> Tensor:
    """torch orders a GRU's gates (reset, update, new), and ONNX (update, reset, new)."""
    first, second, new = tensor.chunk(3)
    return torch.cat([second, first, new])
