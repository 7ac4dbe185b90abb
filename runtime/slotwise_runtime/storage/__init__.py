"""Every file and directory that slotwise writes goes through this package."""

from slotwise_runtime.storage.atomic import open_atomically, report_write_errors, write_atomically
from slotwise_runtime.storage.directories import (
    DirectoryKind,
    OutputDirectory,
    check_directory,
    find_own_files,
    open_directory,
)
from slotwise_runtime.storage.files import FileKind, Replace, check_file, open_file, open_stream, write_file
from slotwise_runtime.storage.locks import lock_directory
from slotwise_runtime.storage.versioned_json import encode_json, read_versioned_json

__all__ = [
    "DirectoryKind",
    "FileKind",
    "OutputDirectory",
    "Replace",
    "check_directory",
    "check_file",
    "encode_json",
    "find_own_files",
    "lock_directory",
    "open_atomically",
    "open_directory",
    "open_file",
    "open_stream",
    "read_versioned_json",
    "report_write_errors",
    "write_atomically",
    "write_file",
]
