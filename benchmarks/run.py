"""Time every interface beside its baseline, and print Markdown tables. Run it on idle cores.

`python benchmarks/run.py [PART]...` runs some parts only.
"""

import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import live
import nr
import offline

from slotwise_runtime.daemon.processes import run_in_child

PARTS = {part.__name__.removeprefix("measure_"): part for part in (*live.PARTS, *offline.PARTS, *nr.PARTS)}


def main() -> None:
    for name in sys.argv[1:] or PARTS:
        print(f"\n### {name}\n\n{PARTS[name].__doc__}\n", flush=True)
        # Each part starts from a clean process: an imported torch would count in the next one's memory.
        rows = run_in_child(name, lambda name=name: [*PARTS[name]()])
        for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
            print(
                "|",
                " | ".join(f"{c:,.3g}" if isinstance(c, float) else str(c) for c in cells),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
