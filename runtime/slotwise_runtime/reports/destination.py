"""The result files of `evaluate`: checked before the evaluation, and written atomically after it."""

import csv
import hashlib
import io
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from slotwise_runtime.errors import UserError
from slotwise_runtime.storage import FileKind, Replace, check_file, open_file

# A checksum inside a CSV file would change its documented columns, so it is an extended attribute.
_CHECKSUM_ATTRIBUTE = "user.slotwise.sha256"
PLOT_CREATOR = f"slotwise sha256:{'0' * 64}"
"""The creator in a plot's metadata. `embed_checksum` fills the digits in, so a copy is recognized too."""
_PLOT_CHECKSUM = re.compile(rb"slotwise sha256:[0-9a-f]{64}")
_HTML_GENERATOR_TAG = b'<meta name="generator" content="slotwise'
_METRICS_WITHOUT_INTERVAL = frozenset(
    ("worst_device_score", "unmet_devices", "delay_ms_p50", "delay_ms_p99", "late_ratio", "best_effort_mbps")
)
_NON_CSV_SUFFIXES = frozenset((".xlsx", ".xls", ".ods", ".parquet", ".json", ".pdf"))
_NON_HTML_SUFFIXES = frozenset(
    (".pdf", ".ps", ".eps", ".svg", ".png", ".jpg", ".jpeg", ".tex", ".md", ".docx", ".pptx", ".xlsx", ".csv")
)


def check(files: Mapping[str, Path | None], *, overwrite: bool) -> None:
    """Raise `UserError` unless each of `files`, a path by option name, can be written.

    An earlier, unedited result is always replaced. Any other existing file requires `overwrite`.
    """
    option_by_path: dict[str, str] = {}
    for option, file in files.items():
        if file is None:
            continue
        try:
            check_file(file, _RESULT_FILE, overwrite=overwrite)
        except UserError as error:
            raise UserError(f"{option} {error}") from None
        if (other_option := option_by_path.setdefault(os.path.realpath(file), option)) != option:
            raise UserError(f"{other_option} and {option} both name {file}")
        if option.lstrip("-") == "report" and file.suffix.casefold() in _NON_HTML_SUFFIXES:
            raise UserError(f"{option} {file}: a report is HTML, not {file.suffix}: end the name in .html")
        if option.endswith("csv") and file.suffix.casefold() in _NON_CSV_SUFFIXES:
            raise UserError(f"{option} {file}: it is CSV text, not {file.suffix}: end the name in .csv")


def write(file: Path, text: str | bytes, *, overwrite: bool) -> None:
    """Replace `file` with `text`. `overwrite` is the value that `check` was given."""
    # A file name that is not valid Unicode can appear in a title.
    content = text.encode(errors="replace") if isinstance(text, str) else text
    with open_file(file, _RESULT_FILE, overwrite=overwrite) as output:
        output.write(content)
        # Not every platform and file system has extended attributes.
        with suppress(OSError, AttributeError):
            os.setxattr(output.fileno(), _CHECKSUM_ATTRIBUTE, hashlib.sha256(content).digest())


def embed_checksum(plot: bytes) -> bytes:
    """Return `plot` with the SHA-256 of its content in its `PLOT_CREATOR`, at an unchanged length."""
    blank = _PLOT_CHECKSUM.sub(PLOT_CREATOR.encode(), plot)
    return _PLOT_CHECKSUM.sub(f"slotwise sha256:{hashlib.sha256(blank).hexdigest()}".encode(), blank)


def _is_unedited_result(file: Path) -> bool:
    """Compare the checksum of `file`. A copy, or a file of release 0.1.0, has none: check its structure."""
    with file.open("rb") as stream:
        with suppress(OSError, AttributeError):
            return os.getxattr(file, _CHECKSUM_ATTRIBUTE) == hashlib.file_digest(stream, "sha256").digest()
        head = stream.read(256)
        if file.suffix in (".pdf", ".svg"):
            plot = head + stream.read()
            return bool(_PLOT_CHECKSUM.search(plot)) and embed_checksum(plot) == plot
        if _HTML_GENERATOR_TAG in head:
            return (head + stream.read()).rstrip().endswith(b"</html>")
        try:
            return head.startswith(b"policy,preference,") and _is_result_csv((head + stream.read()).decode())
        except (ValueError, csv.Error):
            return False


def _is_result_csv(text: str) -> bool:
    """Return whether `text` has only the columns, the row lengths and the number format of `evaluate`."""
    header, *rows = csv.reader(io.StringIO(text))
    metrics = {name.removesuffix("_ci95") for name in header if name.endswith("_ci95")}
    text_columns = {"policy", "device", "unmet_devices"}
    numeric_columns = {"preference", *metrics, *(f"{name}_ci95" for name in metrics)}
    if (
        not rows
        or "\r" in text
        or not text.endswith("\n")
        or not metrics & {"throughput_mbps", "urllc_score"}
    ):
        return False
    if not set(header) <= text_columns | numeric_columns | _METRICS_WITHOUT_INTERVAL:
        return False
    return all(
        name in text_columns or not value or value == repr(float(value))
        for row in rows
        for name, value in zip(header, row, strict=True)
    )


_RESULT_FILE = FileKind(
    "an unedited result of slotwise", _is_unedited_result, own=Replace.ALWAYS, foreign=Replace.WITH_OVERWRITE
)
