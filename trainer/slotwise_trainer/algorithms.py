"""The algorithm registry. An algorithm's package is imported on first use."""

import pkgutil
from pathlib import Path

from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.scenario.schema import DeviceTable
from slotwise_trainer.common.run_directory import State
from slotwise_trainer.common.training import Algorithm

_IMPORT_PATHS = {
    "moq": "slotwise_trainer.moq.algorithm:MOQ",
    "seqdqn": "slotwise_trainer.seqdqn.algorithm:SEQDQN",
    "idqn": "slotwise_trainer.seqdqn.algorithm:IDQN",
    "beliefnet": "slotwise_trainer.beliefnet.algorithm:BELIEFNET_ALGORITHM",
    "qmix": "slotwise_trainer.seqdqn.algorithm:QMIX",
}
_ONLINE_MODEL_LOADERS = {"seqdqn": "slotwise_trainer.seqdqn.online.run_directory:gather"}


def load_algorithm(name: str) -> Algorithm:
    """Return the algorithm `name`, or raise `UserError` if there is none."""
    algorithm: Algorithm = pkgutil.resolve_name(_get_import_path("algorithm", name, _IMPORT_PATHS))
    return algorithm


def load_online_model(name: str, run: Path, table: DeviceTable) -> State:
    """Return the model that the devices of `table` trained online with algorithm `name`, stored in `run`."""
    load_model = pkgutil.resolve_name(_get_import_path("online algorithm", name, _ONLINE_MODEL_LOADERS))
    model: State = load_model(run, table)
    return model


def _get_import_path(kind: str, name: str, import_paths: dict[str, str]) -> str:
    if name not in import_paths:
        raise UserError(format_unknown_name(kind, name, import_paths))
    return import_paths[name]
