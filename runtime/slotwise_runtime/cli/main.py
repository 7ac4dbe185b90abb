"""The command table, and the one place where a user's mistake becomes a message and exit status 2."""

import io
import os
import sys

import typer

from slotwise_runtime.cli import (
    bench,
    capacity,
    daemons,
    demo,
    edgeric,
    evaluate,
    operate,
    replay,
    research,
    train,
)
from slotwise_runtime.errors import UserError, describe_error

app = typer.Typer(
    help="Train radio schedulers offline, and run them on a 1 ms clock.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("demo")(demo.run_demo)
app.command("scenarios")(capacity.scenarios)
app.command("check")(capacity.check)
app.command("evaluate")(evaluate.evaluate)
app.command("train")(train.train)
app.command("export")(train.export)
app.command("sweep")(research.sweep)
app.command("reproduce")(research.reproduce)
app.command("run")(daemons.run_cell)
app.command("bs")(daemons.run_base_station)
app.command("device")(daemons.run_device)
app.command("edgeric")(edgeric.run_bridge)
app.command("status")(operate.show_status)
app.command("watch")(operate.watch_cell)
# So that `preference -0.5` is refused as a value, and not as an option.
app.command("preference", context_settings={"ignore_unknown_options": True})(operate.set_preference)
app.command("swap")(operate.swap_policy)
app.command("reconfigure")(operate.reconfigure_cell)
app.command("stop")(operate.stop_cell)
app.command("keys")(operate.create_keys)
app.command("replay")(replay.replay_recording)
app.command("bench")(bench.run_bench)


@app.callback(invoke_without_command=True)
def _print_version(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        from importlib.metadata import version as get_version

        typer.echo(f"slotwise {get_version('slotwise')}")
        raise typer.Exit


def main() -> None:
    # Our matrices are small: a pool of BLAS threads in each agent would only cost memory and time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="slotwise")
    except (UserError, OSError) as error:
        typer.echo(f"error: {describe_error(error)}", err=True)
        sys.exit(2)
    except ModuleNotFoundError as error:
        typer.echo(f"error: this install lacks {error.name}. In a clone, run: pip install .", err=True)
        sys.exit(2)
