"""Child processes. They are forked, so that they share the pages of everything imported before."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

from slotwise_runtime.errors import UserError, describe_error

Result = TypeVar("Result")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_PR_SET_PDEATHSIG = 1
_FORK = multiprocessing.get_context("fork")


class ChildDiedError(UserError):
    """A child ended with no result."""


class ChildProcess(Generic[Result]):
    """Runs `target(notify)` in a process that cannot outlive this one. `notify` sends a message back."""

    def __init__(self, name: str, target: Callable[[Callable[[Any], None]], Result]) -> None:
        self.connection, child_connection = _FORK.Pipe(duplex=False)
        self.process = _FORK.Process(
            target=_run_child, args=(target, child_connection, os.getpid()), name=name
        )
        # Until the child has handlers of its own, a signal would run the parent's.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
            child_connection.close()

    def receive_message(self) -> Any:
        """Return the next message, or the result. Raises the child's `UserError`."""
        try:
            message = self.connection.recv()
        except EOFError:
            self.process.join()
            code = self.process.exitcode or 0
            cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
            raise ChildDiedError(f"{self.process.name} {cause}") from None
        if isinstance(message, UserError):
            raise message
        return message

    def close(self, timeout_s: float = 0.0) -> None:
        self.process.join(timeout_s)
        self.process.kill()
        self.process.join()
        self.connection.close()


def run_in_child(name: str, target: Callable[[], Result]) -> Result:
    """Run `target` in a short-lived process, so that this one keeps none of its imports."""
    child: ChildProcess[Result] = ChildProcess(name, lambda _: target())
    try:
        result: Result = child.receive_message()
        return result
    finally:
        child.close()


class StopSignal:
    """Turns Ctrl-C, SIGTERM and a closed terminal into a flag that a loop reads."""

    def __init__(self, numbers: tuple[signal.Signals, ...] = STOP_SIGNALS) -> None:
        self.is_raised = False
        for number in numbers:
            # Under nohup, a hang-up is meant to be ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._handle_signal)

    def _handle_signal(self, *_: object) -> None:
        self.is_raised = True


def exit_with_parent(parent: int, number: int) -> bool:
    """Have this process get the signal `number` once `parent` ends. Returns whether `parent` still runs."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
    else:
        threading.Thread(target=_wait_for_parent_exit, args=(parent, number), daemon=True).start()
    return os.getppid() == parent


def _run_child(target: Callable[[Callable[[Any], None]], Any], connection: Connection, parent: int) -> None:
    # A terminal signals the whole group. The parent ends its children, in order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    if exit_with_parent(parent, signal.SIGKILL):
        try:
            connection.send(target(connection.send))
        except (UserError, OSError) as error:
            connection.send(UserError(describe_error(error)))


def _wait_for_parent_exit(parent: int, number: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os.kill(os.getpid(), number)
