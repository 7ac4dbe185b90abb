"""The `slotwise` command's first lines."""

import os
import sys

_OPERATOR_COMMANDS = ("status", "watch", "preference", "swap", "reconfigure")


def main() -> None:
    # Starting Python takes a core for a hundred slots. These commands give way to the cell before any import.
    if len(sys.argv) > 1 and sys.argv[1] in _OPERATOR_COMMANDS:
        os.nice(10)

    from slotwise_runtime.cli import main as cli

    cli.main()


if __name__ == "__main__":
    main()
