"""`api.export_policy`: a user's torch network as a model directory, if ONNX Runtime agrees with torch."""

import io
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from slotwise_runtime.arrays import Floats
from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.models.manifest import MODEL_DIRECTORY, Model
from slotwise_runtime.models.network import ModelError, Network
from slotwise_runtime.policies.downlink import rollout as downlink
from slotwise_runtime.policies.downlink.exported import (
    DownlinkObserver,
    ExportedDownlinkLayout,
    ExportedScheduler,
)
from slotwise_runtime.policies.downlink.moq import NETWORK
from slotwise_runtime.policies.uplink import rollout as uplink
from slotwise_runtime.policies.uplink.base import create_seat
from slotwise_runtime.policies.uplink.exported import (
    MAX_STATE_SIZE,
    OBSERVATION,
    ExportedSender,
    ExportedUplinkLayout,
)
from slotwise_runtime.policies.uplink.feedback_loss import create_table_sender
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DownlinkScenario, Scenario, UplinkScenario
from slotwise_runtime.sim.downlink import DownlinkSimulator, SampledInputs
from slotwise_runtime.storage import check_directory
from slotwise_trainer.common.run_directory import format_file_stem, get_library_versions
from slotwise_trainer.common.training import Exported
from slotwise_trainer.export import TOLERANCE, write_checked_model

Modules = Mapping[str, torch.nn.Module]
"""Each ONNX file's module."""

_SHARED_NETWORK = "sender.onnx"
_CHECK_SEED, _CHECK_SLOTS = Seed(0, "validation"), 100
_CHECK_EPISODE_COUNTS = (1, 3)
"""A live cell has one episode. Neither count is that of the traced example, so a frozen batch size shows."""
_TRACED_BATCH_SIZE = 2


def export_policy(
    module: Any, scenario: Scenario, out: Path, *, state_size: int, overwrite: bool
) -> dict[str, Any]:
    """Write `module`, or on the uplink a mapping of device names to modules, to the model directory `out`."""
    modules = _assign_files(module, scenario)
    if not isinstance(state_size, int) or not 0 <= state_size <= MAX_STATE_SIZE:
        raise UserError(f"state_size must be an integer from 0 to {MAX_STATE_SIZE:,}, not {state_size!r}")
    if state_size and isinstance(scenario, DownlinkScenario):
        raise UserError(
            "state_size is for the uplink: a downlink network gets running means among its inputs"
        )
    check_directory(out, MODEL_DIRECTORY, overwrite=overwrite)
    with _enter_evaluation_mode(modules.values()):
        if isinstance(scenario, DownlinkScenario):
            exported = _export_downlink(modules[NETWORK], scenario)
        else:
            exported = _export_uplink(modules, scenario, state_size)
        training = {"scenario": Path(scenario.name).name, "versions": get_library_versions()}
        compare = partial(_compare_on_episodes, modules, scenario)
        return write_checked_model(
            out, scenario.link, "exported", exported, training, compare, overwrite=overwrite
        )


def _assign_files(module: Any, scenario: Scenario) -> Modules:
    modules = {NETWORK if isinstance(scenario, DownlinkScenario) else _SHARED_NETWORK: module}
    if isinstance(scenario, UplinkScenario) and isinstance(module, Mapping | torch.nn.ModuleDict):
        names = [device.name for device in scenario.devices]
        if unknown := [name for name in module if name not in names]:
            raise UserError(format_unknown_name("device", str(unknown[0]), names))
        if missing := [name for name in names if name not in module]:
            raise UserError(f"there is no module for the device {missing[0]!r} of {scenario.name}")
        modules = {
            f"{format_file_stem(scenario.devices, index)}.onnx": module[name]
            for index, name in enumerate(names)
        }
    for each in modules.values():
        if not isinstance(each, torch.nn.Module):
            raise UserError(f"export_policy takes a torch.nn.Module, not {type(each).__name__}")
    return modules


def _export_downlink(module: torch.nn.Module, scenario: DownlinkScenario) -> Exported:
    observer = DownlinkObserver.create_default(scenario)
    queues = DownlinkSimulator(SampledInputs(scenario, _CHECK_SEED, _TRACED_BATCH_SIZE)).queues
    observations = observer.observe_queues(queues, 0.5)
    content = _trace_module(
        module, {"observations": observations}, {"scores": queues.shape}, ("batch", "devices")
    )
    layout = ExportedDownlinkLayout(
        observer.features,
        None if _accepts_other_counts(module, content, observations) else len(scenario.devices),
        observer.has_qos_columns,
        "weights" if scenario.radio.model == "nr" else "device",
    )
    return Exported(layout, {NETWORK: content})


def _export_uplink(modules: Modules, scenario: UplinkScenario, state_size: int) -> Exported:
    inputs: dict[str, Floats] = {"observations": np.zeros((_TRACED_BATCH_SIZE, len(OBSERVATION)), np.float32)}
    output_shapes = {"scores": (_TRACED_BATCH_SIZE, 2)}
    if state_size:
        inputs["state"] = np.zeros((_TRACED_BATCH_SIZE, state_size), np.float32)
        output_shapes["next_state"] = (_TRACED_BATCH_SIZE, state_size)
    files = {
        file: _trace_module(module, inputs, output_shapes, ("batch",)) for file, module in modules.items()
    }
    if _SHARED_NETWORK in files:
        return Exported(ExportedUplinkLayout(_SHARED_NETWORK, state_size), files)
    networks = {device.name: file for device, file in zip(scenario.devices, files, strict=True)}
    return Exported(ExportedUplinkLayout(networks, state_size), files)


def _trace_module(
    module: torch.nn.Module,
    inputs: Mapping[str, Floats],
    output_shapes: Mapping[str, tuple[int, ...]],
    dynamic_axes: tuple[str, ...],
) -> bytes:
    """Return the ONNX file of `module`, after checking that it maps `inputs` to `output_shapes`."""
    given = " and ".join(f"{name} of shape {array.shape}" for name, array in inputs.items())
    expected = " and ".join(f"{name} of shape {shape}" for name, shape in output_shapes.items())
    try:
        outputs = _run_module(module, inputs)
    except Exception as error:  # The user's module decides what it raises.
        raise UserError(f"the module must map float32 {given} to {expected}, and raised {error!r}") from error
    if [each.shape for each in outputs] != [*output_shapes.values()] or outputs[0].dtype != np.float32:
        returned = " and ".join(f"{each.dtype} of shape {each.shape}" for each in outputs)
        raise UserError(f"the module must map float32 {given} to float32 {expected}, not to {returned}")
    content: Any = io.BytesIO()
    try:
        # The tracer needs no further package, and takes a hundredth of the time of torch.export. What it
        # warns of, a branch on a value, shows in the comparison with torch.
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module, _convert_inputs(module, inputs), content, dynamo=False, opset_version=20,
                input_names=[*inputs], output_names=[*output_shapes],
                dynamic_axes={name: dict(enumerate(dynamic_axes)) for name in (*inputs, *output_shapes)},
            )  # fmt: skip
    except RuntimeError as error:
        raise UserError(f"torch cannot export the module to ONNX: {error}") from error
    return bytes(content.getvalue())


def _accepts_other_counts(module: torch.nn.Module, content: bytes, observations: Floats) -> bool:
    """Return whether the ONNX file `content` agrees with `module` on fewer and on more devices."""
    import onnxruntime

    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    device_count = observations.shape[1]
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        for count in (1, 2 * device_count + 1):
            inputs = {"observations": observations.take(range(count), axis=1, mode="wrap")}
            (expected,), (actual,) = _run_module(module, inputs), session.run(None, inputs, options)
            if (
                actual.shape != (len(observations), count)
                or _compute_difference(actual, expected) > TOLERANCE
            ):
                return False
    except Exception:  # Neither torch's errors nor ONNX Runtime's share a narrower base.
        return False
    return True


def _compare_on_episodes(modules: Modules, scenario: Scenario, model: Model) -> float:
    """Return the largest relative difference between the outputs of `model` and of torch."""
    differences: list[float] = []

    class ComparedNetwork(Network):
        def __call__(self, inputs: dict[str, Floats]) -> list[Floats]:
            outputs = super().__call__(inputs)
            differences.extend(
                map(_compute_difference, outputs, _run_module(modules[self.path.name], inputs))
            )
            return outputs

    try:
        for episode_count in _CHECK_EPISODE_COUNTS:
            if isinstance(scenario, DownlinkScenario):
                scheduler = ExportedScheduler(model, scenario, open_network=ComparedNetwork)
                inputs = SampledInputs(scenario, _CHECK_SEED, episode_count)
                downlink.simulate(
                    inputs, [(scheduler, preference) for preference in (0, 0.5, 1)], _CHECK_SLOTS
                )
            else:
                seat = create_seat(scenario, range(len(scenario.devices)), _CHECK_SEED, episode_count)
                create_sender = partial(ExportedSender, model=model, open_network=ComparedNetwork)
                uplink.simulate(create_table_sender(seat, create_sender), _CHECK_SLOTS)
    except ModelError as error:
        raise UserError(f"nothing was written: {str(error).removeprefix(f'{model.directory}/')}") from None
    return float(np.max(differences))


def _compute_difference(actual: Floats, expected: Floats) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return float(np.abs(actual - expected).max() / max(np.abs(expected).max(), 1))


def _run_module(module: torch.nn.Module, inputs: Mapping[str, Floats]) -> list[Floats]:
    with torch.no_grad():
        outputs = module(*_convert_inputs(module, inputs))
    return [each.cpu().numpy() for each in (outputs if isinstance(outputs, tuple | list) else [outputs])]


def _convert_inputs(module: torch.nn.Module, inputs: Mapping[str, Floats]) -> tuple[torch.Tensor, ...]:
    device = next((parameter.device for parameter in module.parameters()), None)
    return tuple(torch.tensor(array, device=device) for array in inputs.values())


@contextmanager
def _enter_evaluation_mode(modules: Iterable[torch.nn.Module]) -> Iterator[None]:
    """Turn dropout and batch statistics off, and then restore each submodule's mode."""
    modes = {part: part.training for module in modules for part in module.modules()}
    for part in modes:
        part.training = False
    try:
        yield
    finally:
        for part, is_training in modes.items():
            part.training = is_training
