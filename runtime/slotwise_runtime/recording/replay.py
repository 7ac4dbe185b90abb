"""Replay a recording, through all the files of its series."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from slotwise_runtime.errors import UserError, describe_error
from slotwise_runtime.mac.cell import Cell
from slotwise_runtime.policies.user_code import UserCode
from slotwise_runtime.recording.file_format import Condition, Header, RecordingReader
from slotwise_runtime.recording.players import (
    DownlinkPlayer,
    RecordingPlayer,
    ReplayContext,
    Row,
    UplinkPlayer,
)
from slotwise_runtime.recording.series import list_later_files
from slotwise_runtime.scenario.schema import Scenario


def replay(
    path: Path, on_row: Callable[[Row], None] | None = None, code: Sequence[UserCode] | None = ()
) -> dict[str, Any]:
    """Return the status at the recording's end, its commands, and how many decisions came out otherwise.

    The metrics cover every file from `path` on. `on_row` gets one row for each slot and device. `code` must
    hold any user's code that the cell ran, or be `None` to leave its decisions unchecked.
    """
    with tempfile.TemporaryDirectory() as directory, _mute_cell_log():
        series = _SeriesReplay(ReplayContext(Path(directory), on_row, code))
        header = series.play_file(path)
        for later_path in list_later_files(path, header) if header.series_id else ():
            series.play_file(later_path)
        return series.summarize()


class _SeriesReplay:
    def __init__(self, context: ReplayContext) -> None:
        self._context = context
        self._player: RecordingPlayer | None = None
        self._earlier_cell: Cell[Any] | None = None
        self._files: list[Path] = []
        self._condition: Condition = "whole"
        self._warnings: list[str] = []
        self._awaited_index: int | None = None
        """The `file_index` of the continuation that the latest file announced."""

    def play_file(self, path: Path) -> Header[Any]:
        with _open_recording(path) as file:
            reader = RecordingReader(path, file)
            header = reader.header
            if header.is_continuation and not self._files:
                raise UserError(f"{path} continues an earlier file: replay the first file of its series")
            if header.is_continuation and header.file_index != self._awaited_index:
                self._check_not_rotated()
                self._warnings.append(f"{path} was left out, as the slots before it are missing")
                return header
            try:
                player = self._player if header.is_continuation else self._restart(header)
                assert player
                for event in reader.iter_events():
                    player.apply(event)
            except (LookupError, ValueError, TypeError, ArithmeticError) as error:
                raise UserError(f"{path} is damaged: its events do not fit together ({error})") from None
        self._files.append(path)
        self._awaited_index = header.file_index + 1 if reader.end_reason == "rotation" else None
        if reader.condition != "whole":
            self._add_fault(reader.condition, f"{path} is {reader.condition}")
        return header

    def summarize(self) -> dict[str, Any]:
        self._check_not_rotated()
        cell, context = self._merge_cells(), self._context
        status = cell.get_status(final=True)
        status.warnings += self._warnings
        for code in context.code or ():
            unused = f"the recording did not run {code.reference}, so --policy had no effect"
            status.warnings += filter(None, [context.code_warnings.get(code.reference, unused)])
        return status.to_dict() | {
            "recording": self._condition,
            "files": [str(path) for path in self._files],
            "decisions": context.decision_count,
            "different_decisions": context.difference_count,
            "first_different_slot": context.first_different_slot,
            "commands": context.commands,
        }

    def _restart(self, header: Header[Any]) -> RecordingPlayer:
        if self._player:
            self._check_not_rotated()
            self._context.first_slot += self._player.cell.slot
            self._earlier_cell = self._merge_cells()
            self._context.commands.append({"slot": self._context.first_slot, "command": "restart"})
            self._check_units(self._earlier_cell.config.scenario, header.config.scenario)
        self._player = (DownlinkPlayer if header.link == "downlink" else UplinkPlayer)(header, self._context)
        return self._player

    def _check_units(self, earlier: Scenario, later: Scenario) -> None:
        """Counts of packets or slots of different sizes do not add up, so the earlier ones are left out."""
        for key in ("slot_ms", "packet_bits"):
            if getattr(earlier, key, None) != getattr(later, key, None):
                self._earlier_cell = None
                self._warnings.append(
                    f"{key} changed at the restart in slot {self._context.first_slot:,}, so the metrics "
                    "leave out the slots before it. --csv has all slots"
                )

    def _merge_cells(self) -> Cell[Any]:
        assert self._player
        if self._earlier_cell:
            self._player.cell.include_earlier_cell(self._earlier_cell)
        return self._player.cell

    def _check_not_rotated(self) -> None:
        if self._awaited_index is not None:
            self._awaited_index = None
            self._add_fault(
                "cut short", f"the file that follows {self._files[-1]} is missing: it is cut short"
            )

    def _add_fault(self, condition: Condition, description: str) -> None:
        assert self._player
        self._condition = "damaged" if self._condition == "damaged" else condition
        self._warnings.append(
            f"{description} after slot {self._context.first_slot + self._player.cell.slot:,}"
        )


def _open_recording(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise UserError(describe_error(error)) from None


@contextmanager
def _mute_cell_log() -> Iterator[None]:
    """A replayed cell would log its past events as if they happened now."""
    logger = logging.getLogger("slotwise_runtime.mac")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
