"""MOQ from start to end: baseline runs, then each stage in rounds, keeping what validates best.

The paper's recipe has one stage, envelope Q-learning. The tuned one polishes its result with
evolution strategies. All stages train the same network, each continuing from the previous one.
"""

import math
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

import torch

from slotwise_runtime.errors import UserError
from slotwise_runtime.policies.downlink.observations import PerDeviceLayout, QosLayout
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.flows import is_paper_model
from slotwise_runtime.scenario.schema import DownlinkScenario
from slotwise_trainer.common.run_directory import State
from slotwise_trainer.common.training import Algorithm, Training
from slotwise_trainer.moq.envelope import EnvelopeLearner
from slotwise_trainer.moq.episode_sources import PaperModelSource, create_episode_source
from slotwise_trainer.moq.evolution import EvolutionLearner
from slotwise_trainer.moq.export import compare_model, export, import_scorer
from slotwise_trainer.moq.networks import PerDeviceNetwork, QNetwork
from slotwise_trainer.moq.normalization import BaselineRollouts
from slotwise_trainer.moq.settings import QOS_RECIPE, RECIPES, RELEASED_SETTINGS, Settings
from slotwise_trainer.moq.stages import Stage, create_stages
from slotwise_trainer.moq.validation import Validator

Learner = EnvelopeLearner | EvolutionLearner

_ROUNDS_PER_VALIDATION = {"warm start": 200, "Q-learning": 5, "polish": 200}


def train(scenario: DownlinkScenario | None, settings: Settings, training: Training) -> None:
    with ThreadPoolExecutor(
        training.hardware.thread_count, initializer=torch.set_num_threads, initargs=(1,)
    ) as executor:
        _run_stages(scenario, settings, training, executor)


def _run_stages(
    scenario: DownlinkScenario | None, settings: Settings, training: Training, executor: Executor
) -> None:
    source = create_episode_source(scenario, settings)
    network: QNetwork
    if isinstance(source, PaperModelSource):
        training.set_stage("baseline runs")
        rollouts = BaselineRollouts.collect(source, settings, training.seed)
        network = rollouts.create_network(source, settings)
    else:
        network = PerDeviceNetwork(QosLayout(settings.drop_weight), settings)
    if settings.initial_model and not training.resumed:
        assert isinstance(network, PerDeviceNetwork)
        import_scorer(network, settings.initial_model)
    network.move_to(training.hardware.accelerator)
    validator = Validator(source)

    def validate_network(stage_name: str) -> None:
        metrics = validator.evaluate_network(network)
        training.log({f"validation/{name}": value for name, value in metrics.items()})
        if metrics["utility"] > training.best.get("utility", -math.inf):
            training.save_best_model(network.to_stored_state(), metrics | {"stage": stage_name})

    stages, round_count, resumed = create_stages(settings, training), 0, training.resumed
    if resumed:
        network.load_state_dict(resumed["network"])
        round_count = resumed["rounds"]
        stages = stages[[stage.name for stage in stages].index(resumed["stage"]) :]
    else:
        validate_network("untrained")

    for stage in stages:
        if stage.done == 1 and not resumed:
            continue
        training.set_stage(stage.name)
        learner: Learner
        if stage.name == "Q-learning":
            assert isinstance(source, PaperModelSource)
            learner = EnvelopeLearner(network, source, settings, rollouts.compute_reward_scale(settings))
        else:
            assert isinstance(network, PerDeviceNetwork)
            learner = EvolutionLearner(network, source, settings, executor)
        if resumed:
            learner.load_state_dict(resumed["learner"])
            resumed = None
        while stage.done < 1:
            training.log(learner.train_round(Seed(training.seed, "training", round_count), stage))
            round_count += 1
            if round_count % _ROUNDS_PER_VALIDATION[stage.name] == 0 and stage.done < 1:
                validate_network(stage.name)
            training.save_checkpoint_if_due(partial(_create_checkpoint, network, learner, stage, round_count))
        validate_network(stage.name)


def _create_checkpoint(network: QNetwork, learner: Learner, stage: Stage, round_count: int) -> State:
    return {
        "network": network.state_dict(),
        "learner": learner.state_dict(),
        "stage": stage.name,
        "rounds": round_count,
    }


def adapt_recipe(scenario_name: str, scenario: DownlinkScenario | None, recipe: Settings) -> Settings:
    is_qos = scenario_name == "random-qos-cells" if scenario is None else not is_paper_model(scenario)
    return QOS_RECIPE if is_qos and recipe.network == "per-device" else recipe


def check_settings(scenario: DownlinkScenario | None, settings: Settings) -> None:
    evolution_share = settings.warm_start_share + settings.polish_share
    if evolution_share > 1 + 1e-9:
        raise UserError(f"warm_start_share and polish_share add up to {evolution_share:g}, which is over 1")
    if settings.network == "qos":
        if evolution_share < 1 - 1e-9:
            raise UserError(
                "Q-learning needs one device a slot and the paper's traffic, so with network=qos, "
                "warm_start_share and polish_share must add up to 1"
            )
    elif scenario and not is_paper_model(scenario):
        raise UserError(
            f"network={settings.network} needs the paper's radio and traffic, and {scenario.name} has "
            "NR, QoS or other traffic: use --recipe tuned, with its network=qos"
        )
    if settings.network != "whole-cell":
        if settings.initial_model:
            layout_type = QosLayout if settings.network == "qos" else PerDeviceLayout
            import_scorer(
                PerDeviceNetwork(layout_type(settings.drop_weight), settings), settings.initial_model
            )
    elif scenario is None:
        raise UserError(
            "the paper's network fits one cell, so it cannot learn a distribution of cells: "
            "give a scenario, or use --recipe tuned"
        )
    elif evolution_share or settings.initial_model:
        raise UserError(
            "evolution strategies and initial_model need network=per-device: set warm_start_share and "
            "polish_share to 0, and give no initial_model"
        )


MOQ = Algorithm(
    "downlink", RECIPES, train, export, compare_model, check_settings, RELEASED_SETTINGS, adapt_recipe
)
