"""Arguments and options that several commands share."""

import math
from typing import Annotated, TypeVar

import typer

from slotwise_protocol.limits import MAX_SEED
from slotwise_runtime.errors import UserError
from slotwise_runtime.policies.downlink.preference import check_preference

MAX_EPISODES = 1_000_000

Names = TypeVar("Names", bound=str | list[str] | None)


def check_positive(param: typer.CallbackParam, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise UserError(f"{param.opts[0]} takes a number above 0, not {value:g}")
    return value


def allow_policy_code(value: Names) -> Names:
    """Let this process import the code that a POLICY option names. Nothing else on a command line does."""
    if value:
        from slotwise_runtime.policies.user_code import allow_code

        allow_code(value if isinstance(value, list) else [value])
    return value


def allow_listed_code(param: typer.CallbackParam, value: list[str] | None) -> list[str] | None:
    """Do `allow_policy_code` for an option that takes nothing but code."""
    if value:
        from slotwise_runtime.policies.user_code import check_code_references

        check_code_references(value, param.opts[0])
    return allow_policy_code(value)


Scenario = Annotated[
    str,
    typer.Argument(
        metavar="SCENARIO", help="A file, a built-in name, or a draw such as dense:12 or cell:8:1."
    ),
]
POLICY_HELP = "A baseline, moq, seqdqn, beliefnet, a model directory, FILE.py:NAME or MODULE:NAME."
Policy = Annotated[
    str | None,
    typer.Option(
        metavar="POLICY", callback=allow_policy_code, help=f"{POLICY_HELP} Default: the shipped model."
    ),
]
AllowCode = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FILE.py:NAME",
        callback=allow_listed_code,
        help="Import this policy of your own, so that `swap` may select it. Repeats.",
    ),
]
Preference = Annotated[
    float,
    typer.Option(metavar="W", callback=check_preference, help="Weight of throughput; fairness gets 1 - W."),
]
Seed = Annotated[int, typer.Option(metavar="S", min=0, max=MAX_SEED, help="Seed of the random draws.")]
OptionalSeed = Annotated[
    int | None, typer.Option(metavar="S", min=0, max=MAX_SEED, help="Seed of the random draws.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what slotwise wrote to --out before.")]
