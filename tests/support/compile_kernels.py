"""Fill the kernel cache, so that parallel test processes do not each compile the same kernels."""

import importlib
from pathlib import Path

from slotwise_runtime.jit import compile_package_kernels

ROOT = Path(__file__).parents[2]

if __name__ == "__main__":
    for source_directory in (ROOT / "runtime", ROOT / "trainer"):
        for path in sorted(source_directory.rglob("*.py")):
            if "@kernel(" in path.read_text():
                importlib.import_module(".".join(path.relative_to(source_directory).with_suffix("").parts))
    compile_package_kernels("slotwise_")
