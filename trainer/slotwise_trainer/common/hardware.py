"""The processors that a training may use. A run does not store them, so it can resume on others."""

import os
from typing import NamedTuple, Self

import torch

from slotwise_runtime.errors import UserError, format_unknown_name

ACCELERATORS = ("cpu", "cuda")


class Hardware(NamedTuple):
    """The default, one thread and no GPU, is what each job of a sweep gets."""

    accelerator: torch.device = torch.device("cpu")
    """Where the networks and their batches go. The simulators always run on the CPU."""
    thread_count: int = 1
    """The limit for an algorithm's own threads. Its results must not depend on this value."""

    @classmethod
    def select(cls, accelerator: str) -> Self:
        """Return `accelerator` with a thread for each CPU. Raise `UserError` if torch cannot use it."""
        if accelerator not in ACCELERATORS:
            raise UserError(format_unknown_name("accelerator", accelerator, ACCELERATORS))
        if accelerator == "cuda" and not torch.cuda.is_available():
            raise UserError(
                f"--accelerator cuda needs an NVIDIA GPU and a CUDA build of torch, and torch "
                f"{torch.__version__} finds no GPU"
            )
        return cls(torch.device(accelerator), count_available_cpus())


SINGLE_THREAD = Hardware()


def count_available_cpus() -> int:
    """Return the number of CPUs on which this process may run."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
