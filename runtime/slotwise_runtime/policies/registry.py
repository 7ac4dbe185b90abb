"""The one path from a POLICY argument to a policy, for baselines, ONNX models and users' code.

`resolve_policy` tunes or checks a name once, and returns the `PolicySpec` that is sent to peers and recorded.
`load_policy` turns a spec into a `Policy` wherever it runs. `create_policy` does both, for offline work.
"""

import hashlib
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from slotwise_protocol.policy import PolicySpec
from slotwise_runtime.errors import UserError, format_unknown_name
from slotwise_runtime.models.manifest import SHIPPED, Model
from slotwise_runtime.models.network import Network
from slotwise_runtime.policies import user_code
from slotwise_runtime.policies.base import Capabilities, Policy
from slotwise_runtime.policies.custom import load_user_code, wrap_custom_policy
from slotwise_runtime.policies.downlink import baselines as downlink
from slotwise_runtime.policies.downlink.exported import ExportedDownlinkLayout, ExportedScheduler
from slotwise_runtime.policies.downlink.moq import (
    NETWORK,
    MoqScheduler,
    parse_downlink_layout,
    select_shipped_model,
)
from slotwise_runtime.policies.downlink.observations import WholeCellLayout
from slotwise_runtime.policies.downlink.qos_rules import QOS_RULES, QosScheduler
from slotwise_runtime.policies.downlink.tuning import tune_rule
from slotwise_runtime.policies.uplink import baselines as uplink
from slotwise_runtime.policies.uplink.base import create_seat
from slotwise_runtime.policies.uplink.beliefnet import BeliefNetSender
from slotwise_runtime.policies.uplink.beliefnet_network import is_beliefnet, read_weights
from slotwise_runtime.policies.uplink.exported import ExportedSender
from slotwise_runtime.policies.uplink.own_packets import convert_own_rows
from slotwise_runtime.policies.uplink.seqdqn import LearnedSender, UplinkLayout, find_table_difference
from slotwise_runtime.policies.uplink.tuning import is_tdma_cheap, tune_baseline
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.schema import DownlinkScenario, Link, Scenario, UplinkScenario

BASELINES: dict[Link, list[str]] = {
    "downlink": [*downlink.BASELINES, *QOS_RULES],
    "uplink": [*uplink.BASELINES],
}
LEARNED: dict[Link, str] = {"downlink": "moq", "uplink": "seqdqn"}
"""Each link's default algorithm for `train`."""
BELIEFNET = "beliefnet"
SHIPPED_POLICIES: dict[Link, list[str]] = {"downlink": ["moq"], "uplink": ["seqdqn", BELIEFNET]}
UNTRAINED = PolicySpec("untrained", "untrained")
"""What a cell that learns over the air starts from by default."""

_BASELINE_CAPABILITIES = {
    **dict.fromkeys(QOS_RULES, Capabilities(skips_empty_buffers=True)),
    "belief": Capabilities(uses_kernels=True),
    "edf": Capabilities(is_decentralized=False),
}

PolicySource = str | Path | PolicySpec | Policy | Callable[..., Any] | tuple[str, Callable[..., Any]] | None
"""A name or a model directory, a resolved policy, or the user's code with an optional name."""


def create_policy(source: PolicySource, scenario: Scenario) -> Policy:
    if isinstance(source, Policy):
        return source
    if isinstance(source, PolicySpec):
        return load_policy(source, scenario.link)
    if source is None or isinstance(source, str | Path):
        return load_policy(resolve_policy(None if source is None else str(source), scenario), scenario.link)
    if isinstance(source, tuple):
        return wrap_custom_policy(*source, scenario.link)
    return wrap_custom_policy(getattr(source, "__name__", type(source).__name__), source, scenario.link)


def resolve_policy(name: str | None, scenario: Scenario, *, live: bool = False) -> PolicySpec:
    """Tune a baseline, or find a model or allowed code and check it against `scenario`.

    `None` is the shipped model: on the uplink, the SeqDQN model of this table, or else `beliefnet`.
    """
    link = scenario.link
    if name is None:
        needs_beliefnet = isinstance(scenario, UplinkScenario) and not _find_shipped_seqdqn(
            msgspec.structs.replace(scenario, devices=convert_own_rows(scenario.devices))
            if live
            else scenario
        )
        name = BELIEFNET if needs_beliefnet else LEARNED[link]
    if name in BASELINES[link]:
        if live and name not in _list_baselines(link, live=True):
            raise UserError(
                f"{name} sees every buffer, so no device can run it: it is for `slotwise evaluate`"
            )
        if isinstance(scenario, DownlinkScenario):
            tuned = tune_rule(name, scenario) if name in QOS_RULES else ()
        else:
            tuned = tune_baseline(name, convert_own_rows(scenario.devices) if live else scenario.devices)
        parameters = tuple(map(float, tuned))
        fingerprint = hashlib.sha256(msgspec.json.encode((name, parameters))).hexdigest()[:16]
        return PolicySpec(name, fingerprint, None, parameters)
    if user_code.is_code_reference(name):
        spec = user_code.get_allowed_code(name).spec
        _create_instance(load_policy(spec, link), scenario)
        return spec
    if name == "seqdqn" and isinstance(scenario, UplinkScenario):
        reference = _find_shipped_seqdqn(scenario) or _raise_no_shipped_seqdqn(scenario, live)
    elif name == "moq" and isinstance(scenario, DownlinkScenario):
        reference = select_shipped_model(scenario)
    else:
        reference = name if name in SHIPPED_POLICIES[link] else _find_directory(name, link, live)
    model = _open_model_for_link(name, reference, scenario)
    spec = PolicySpec(name, model.fingerprint, reference)
    if _is_exported(model):
        _create_instance(load_policy(spec, link), scenario)
    elif isinstance(scenario, DownlinkScenario):
        policy = load_policy(spec, link)
        if live:
            # The base station runs the model once before it decides. That would import numba here.
            Network(model, NETWORK)
        else:
            _create_instance(policy, scenario)
    elif is_beliefnet(model):
        # A sender would import numba, which a process that only names the policy does not need.
        read_weights(model)
    elif difference := find_table_difference(model, scenario.devices):
        raise UserError(f"{name} was trained for another table: {difference}. {_describe_training(scenario)}")
    else:
        _create_instance(load_policy(spec, link), scenario)
    return spec


def load_policy(spec: PolicySpec, link: Link, model: Model | None = None) -> Policy:
    """Return the policy that `spec` names. `model` replaces its directory, and must have its fingerprint."""
    if user_code.is_code_spec(spec):
        return load_user_code(spec.name, user_code.get_allowed_code(spec.name, spec.fingerprint), link)
    if spec.model is None:
        return _load_baseline(spec, link)
    model = model or Model.open(SHIPPED / spec.model)
    model.check_fingerprint(spec)
    if _is_exported(model):
        return _load_exported_model(spec, link, model)
    if link == "uplink" and is_beliefnet(model):
        capabilities = Capabilities(uses_kernels=True)
        create_sender = partial(BeliefNetSender, weights=read_weights(model))
        return Policy(spec.name, capabilities, create_sender, spec.fingerprint, model)
    if link == "uplink":
        is_advised = any(
            view.teacher and not view.teacher.owners for view in model.parse_layout(UplinkLayout).views
        )
        capabilities = Capabilities(uses_kernels=is_advised)
        return Policy(spec.name, capabilities, partial(LearnedSender, model=model), spec.fingerprint, model)
    layout = parse_downlink_layout(model)
    capabilities = Capabilities(
        uses_preference=True,
        skips_empty_buffers=not isinstance(layout, WholeCellLayout),
        equalizes_service=True,
        device_count=layout.devices if isinstance(layout, WholeCellLayout) else None,
    )
    return Policy(
        spec.name, capabilities, lambda scenario, _: MoqScheduler(model, scenario), spec.fingerprint, model
    )


def resolve_again(spec: PolicySpec, scenario: Scenario) -> PolicySpec:
    """Return the live policy that `spec` names, tuned or checked for `scenario`."""
    source = spec.model if spec.model and Path(spec.model).is_absolute() else spec.name
    return msgspec.structs.replace(resolve_policy(source, scenario, live=True), name=spec.name)


def resolve_fallback(scenario: Scenario) -> PolicySpec:
    """Return the rule that takes over from a policy that fails. On the uplink, it never collides."""
    if isinstance(scenario, DownlinkScenario):
        return resolve_policy("max-weight", scenario)
    name = "tdma" if is_tdma_cheap(convert_own_rows(scenario.devices)) else "round-robin"
    return resolve_policy(name, scenario, live=True)


def resolve_initial_policy(name: str | None, scenario: Scenario) -> PolicySpec:
    """Return what learning over the air starts from: nothing, or a model for any table."""
    if isinstance(scenario, DownlinkScenario):
        raise UserError(f"--learn is for the uplink, and {scenario.name} is on the downlink")
    if any(device.ingress for device in scenario.devices):
        raise UserError("--learn trains on the modelled traffic: remove the table's ingress and egress")
    if name is None:
        return UNTRAINED
    if name in BASELINES["uplink"]:
        raise UserError(f"--learn starts from a model or from nothing, and {name} is a fixed rule")
    if user_code.is_code_reference(name):
        raise UserError(f"--learn starts from a seqdqn model or from nothing, and {name} is code")
    if name == LEARNED["uplink"]:
        tables = {
            model.directory.name: model.parse_layout(UplinkLayout).table for model in _open_shipped_seqdqn()
        }
        reference = min(tables, key=lambda shipped: len({*tables[shipped]} ^ {*scenario.devices}))
    else:
        reference = name if name == BELIEFNET else _find_directory(name, "uplink", live=True)
    model = _open_model_for_link(name, reference, scenario)
    if is_beliefnet(model) or _is_exported(model):
        kind = "a beliefnet model" if is_beliefnet(model) else "from export_policy"
        raise UserError(f"--learn starts from a seqdqn model or from nothing, and {name} is {kind}")
    return PolicySpec(name, model.fingerprint, reference)


def _create_instance(policy: Policy, scenario: Scenario) -> None:
    """Raise `UserError` unless `policy` can be instantiated for `scenario`."""
    if isinstance(scenario, DownlinkScenario):
        policy.create_scheduler(scenario, Seed(0))
    else:
        policy.create_sender(create_seat(scenario, range(len(scenario.devices)), Seed(0)))


def _is_exported(model: Model) -> bool:
    """Return whether `model` has the contract of `api.export_policy`, whose tag both links share."""
    return model.manifest.inputs.get("layout") == ExportedDownlinkLayout.__struct_config__.tag


def _load_exported_model(spec: PolicySpec, link: Link, model: Model) -> Policy:
    if link == "uplink":
        return Policy(
            spec.name, Capabilities(), partial(ExportedSender, model=model), spec.fingerprint, model
        )
    device_count = model.parse_layout(ExportedDownlinkLayout).device_count
    capabilities = Capabilities(uses_preference=True, device_count=device_count)
    return Policy(
        spec.name,
        capabilities,
        lambda scenario, _: ExportedScheduler(model, scenario),
        spec.fingerprint,
        model,
    )


def _load_baseline(spec: PolicySpec, link: Link) -> Policy:
    if spec.name not in BASELINES[link]:
        raise UserError(format_unknown_name("policy", spec.name, BASELINES[link]))
    capabilities = _BASELINE_CAPABILITIES.get(spec.name, Capabilities())
    if link == "downlink" and spec.name in QOS_RULES:
        return Policy(
            spec.name, capabilities, lambda *_: QosScheduler(spec.name, spec.parameters), spec.fingerprint
        )
    if link == "downlink":
        return Policy(
            spec.name, capabilities, lambda _, seed: downlink.BASELINES[spec.name](seed), spec.fingerprint
        )
    return Policy(
        spec.name,
        capabilities,
        lambda seat: uplink.BASELINES[spec.name](seat, spec.parameters),
        spec.fingerprint,
    )


def _list_baselines(link: Link, live: bool) -> list[str]:
    return [
        name
        for name in BASELINES[link]
        if not live or _BASELINE_CAPABILITIES.get(name, Capabilities()).is_decentralized
    ]


def _open_model_for_link(name: str, reference: str, scenario: Scenario) -> Model:
    """`reference` is a shipped model's name, or an absolute path."""
    model = Model.open(SHIPPED / reference)
    if model.manifest.link != scenario.link:
        raise UserError(
            f"{name} is a model for the {model.manifest.link}, and {scenario.name} is on the {scenario.link}"
        )
    return model


def _open_shipped_seqdqn() -> list[Model]:
    return [Model.open(directory) for directory in sorted(SHIPPED.glob("seqdqn-*"))]


def _find_directory(name: str, link: Link, live: bool) -> str:
    if name and Path(name).is_dir():
        return str(Path(name).resolve())
    choices = [*_list_baselines(link, live), *SHIPPED_POLICIES[link]]
    for other_link in LEARNED:
        if name in [*BASELINES[other_link], *SHIPPED_POLICIES[other_link]]:
            raise UserError(
                f"{name} is a policy for the {other_link}. For the {link}, choose from {', '.join(choices)}"
            )
    if name.endswith((".py", ".py:")):
        raise UserError(f"name a function or a class in the file, as {name.removesuffix(':')}:NAME")
    if Path(name).is_file():
        raise UserError(f"{name} is a file. A model is the whole directory that `slotwise export` wrote")
    if "/" in name:
        raise UserError(f"there is no model directory {name!r}")
    raise UserError(format_unknown_name("policy", name, choices))


def _find_shipped_seqdqn(scenario: UplinkScenario) -> str | None:
    for model in _open_shipped_seqdqn():
        if not find_table_difference(model, scenario.devices):
            return model.directory.name
    return None


def _raise_no_shipped_seqdqn(scenario: UplinkScenario, live: bool) -> NoReturn:
    raise UserError(
        f"no shipped seqdqn model fits {scenario.name}. Give --policy {BELIEFNET}, which fits any table, "
        f"one of {', '.join(_list_baselines('uplink', live))}, or a model directory. "
        f"{_describe_training(scenario)}"
    )


def _describe_training(scenario: Scenario) -> str:
    train = f"slotwise train {shlex.quote(scenario.name)} --out RUN --minutes 10"
    return f"To train one: `{train}`, then `slotwise export RUN --out MODEL`"
