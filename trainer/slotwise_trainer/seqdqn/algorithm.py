"""SeqDQN, iDQN and QMIX as the trainer's algorithms. They differ only in which devices train at a time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from slotwise_runtime.errors import UserError
from slotwise_runtime.models.manifest import Model
from slotwise_runtime.scenario.schema import UplinkScenario
from slotwise_trainer.common.training import Algorithm, Training
from slotwise_trainer.seqdqn.context import TrainingContext
from slotwise_trainer.seqdqn.export import compare_with_torch, export_model
from slotwise_trainer.seqdqn.idqn import train_independently
from slotwise_trainer.seqdqn.imitation import imitate_teacher
from slotwise_trainer.seqdqn.network import (
    QNetwork,
    create_networks,
    create_observation_spec,
    deserialize_networks,
    serialize_networks,
)
from slotwise_trainer.seqdqn.onnx_files import from_onnx
from slotwise_trainer.seqdqn.qmix import train_with_mixer
from slotwise_trainer.seqdqn.search import find_teacher
from slotwise_trainer.seqdqn.sequential import train_sequentially
from slotwise_trainer.seqdqn.settings import PAPER, PAPER_SIMULTANEOUS, TUNED, TUNED_WITHOUT_TEACHER, Settings

LearningStage = Callable[[TrainingContext, list[QNetwork]], None]


def _train(learn: LearningStage, scenario: UplinkScenario, settings: Settings, training: Training) -> None:
    context = TrainingContext(scenario.devices, settings, training, scenario.feedback_loss)
    if "learning" in context.state:
        networks = deserialize_networks(context.state["learning"]["networks"])
    elif settings.imitate and not settings.start_model:
        networks = imitate_teacher(context, find_teacher(context))
    else:
        networks = _create_initial_networks(scenario, settings)
        context.validate_networks(networks)
    learn(context, networks)


def _create_initial_networks(scenario: UplinkScenario, settings: Settings) -> list[QNetwork]:
    """Return the networks of `start_model`, or else new ones, which never transmit."""
    table = scenario.devices
    if not settings.start_model:
        return create_networks(create_observation_spec(table, settings), settings, len(table))
    model, networks = Model.open(Path(settings.start_model)), []
    if model.manifest.algorithm not in ("seqdqn", "idqn", "qmix"):
        raise UserError(
            f"start_model={settings.start_model} is a {model.manifest.algorithm} model, not seqdqn"
        )
    for device in table:
        if (network := from_onnx(model, device.name)) is None:
            raise UserError(f"start_model={settings.start_model} has no device {device.name!r}")
        networks.append(network)
    return deserialize_networks(serialize_networks(networks))


def _check_settings(scenario: UplinkScenario, settings: Settings) -> None:
    if settings.start_model:
        _create_initial_networks(scenario, settings)
    if settings.imitate and settings.history_slots:
        raise UserError("imitation trains a GRU that carries its state: set history_slots=0 or imitate=false")
    if settings.imitate and settings.search_share + settings.imitation_share > 1:
        raise UserError("search_share and imitation_share are shares of one budget: together at most 1")


def _create_algorithm(learn: LearningStage, tuned: Settings, paper: Settings) -> Algorithm:
    return Algorithm(
        link="uplink",
        recipes={"tuned": tuned, "paper": paper},
        train=partial(_train, learn),
        export=export_model,
        compare=compare_with_torch,
        check=_check_settings,
    )


SEQDQN = _create_algorithm(train_sequentially, TUNED, PAPER)
IDQN = _create_algorithm(train_independently, TUNED_WITHOUT_TEACHER, PAPER_SIMULTANEOUS)
QMIX = _create_algorithm(train_with_mixer, TUNED_WITHOUT_TEACHER, PAPER_SIMULTANEOUS)
