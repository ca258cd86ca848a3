"""Read source files, and confine what a document includes to its own directory tree."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from mlemap.errors import DataError, MlemapError
from mlemap.notes.source_map import Source

MAX_BYTES = 50_000_000
MAX_INCLUDE_DEPTH = 16
MAX_INCLUDE_COUNT = 1000


class ExtractionError(MlemapError):
    """A part of a document cannot be extracted. Its reader records an omission and continues."""


def normalize_text(text: str) -> str:
    """Remove a byte-order mark, and end every line with a line feed."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_stream(stream: BinaryIO) -> str:
    """Return the text of `stream`. Raise `DataError` unless it is UTF-8 and has at most `MAX_BYTES`."""
    content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise DataError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB.")
    encoding_error = DataError("it is not UTF-8 text. Save it with the encoding UTF-8.")
    if b"\0" in content:  # UTF-16 without a byte-order mark can be valid UTF-8.
        raise encoding_error
    try:
        return normalize_text(content.decode())
    except UnicodeDecodeError:
        raise encoding_error from None


def read_file(path: str | Path) -> str:
    try:
        with open(path, "rb") as stream:
            return read_stream(stream)
    except OSError as error:
        raise DataError(f"it cannot be read: {error.strerror}.") from None


class IncludeResolver:
    """Opens the files that the document at `path` includes. A document without a path can include none."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.included_files: list[str] = []  # Real paths, with repeats.
        self._character_count = 0

    def find_file(self, name: str, suffix: str, including_file: str) -> Path | None:
        """Return the file `name`, with or without `suffix`, beside the document or else beside `including_file`."""
        if self.path is None:
            return None
        directories = (self.path.parent, Path(including_file).parent)
        candidates = [directory / (name + ending) for directory in directories for ending in (suffix, "")]
        return next((candidate for candidate in candidates if os.path.isfile(candidate)), None)

    def open_source(self, name: str, suffix: str, open_files: Sequence[str]) -> Source:
        """Return the source of the file `name`. `open_files` are those being read, the including one last."""
        if self.path is None:
            raise ExtractionError(f"{name} is not included, because only a file can include another")
        path = self.find_file(name, suffix, open_files[-1])
        if path is None:
            raise ExtractionError(f"the included file {name} does not exist")
        real_path = os.path.realpath(path)
        if not Path(real_path).is_relative_to(os.path.realpath(self.path.parent)):
            raise ExtractionError(f"the included file {name} lies outside the document's directory")
        if real_path in map(os.path.realpath, open_files):
            raise ExtractionError(f"the file {name} includes itself")
        if len(open_files) > MAX_INCLUDE_DEPTH:
            raise ExtractionError(f"including {name} exceeds the limit of {MAX_INCLUDE_DEPTH} nested files")
        if len(self.included_files) >= MAX_INCLUDE_COUNT or self._character_count > MAX_BYTES:
            limit = f"{MAX_INCLUDE_COUNT:,} files or {MAX_BYTES // 10**6} MB"
            raise ExtractionError(f"including {name} exceeds the limit of {limit} in a document")
        try:
            text = read_file(path)
        except DataError as error:
            raise ExtractionError(f"{name} is not included: {str(error).removesuffix('.')}") from None
        self.included_files.append(real_path)
        self._character_count += len(text)
        return Source(text, str(path))
