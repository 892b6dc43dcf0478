"""The lines that are added to a file, across truncation and rotation. Knows no line format."""

import os
import stat
from pathlib import Path
from typing import BinaryIO

MAX_BYTES_PER_READ = 1_000_000
MAX_LINE_BYTES = 65_536
_KEPT_HEAD_BYTES = 256
_MARK_BYTES = 1024


class Tail:
    """Its methods block, and raise OSError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.behind = False  # whether the last read stopped at its limit
        self._file: BinaryIO | None = None
        self._offset = 0
        self._mark = b""  # the bytes before the offset: while they are still there, this is the same log
        self._partial = b""
        self._skip_line = False

    def skip_to_end(self) -> None:
        self.close()
        if file := self._open():
            self._file = file
            file.seek(max(0, file.seek(0, os.SEEK_END) - _MARK_BYTES))
            self._mark = file.read(_MARK_BYTES)
            self._offset = file.tell()
            self._skip_line = bool(self._mark) and not self._mark.endswith(b"\n")

    def new_lines(self) -> list[str]:
        """Whole lines only: half a line waits for its end."""
        data = self._read()
        self.behind = len(data) == MAX_BYTES_PER_READ
        *lines, partial = (self._partial + data).split(b"\n")
        self._partial = _shortened(partial)
        if self._skip_line and lines:
            lines, self._skip_line = lines[1:], False
        return [_shortened(line).decode("utf-8", errors="replace") for line in lines]

    @property
    def unfinished_line(self) -> str:
        return "" if self._skip_line else self._partial.decode("utf-8", errors="replace")

    def close(self) -> None:
        """Keeps the position, so that reading can go on."""
        file, self._file = self._file, None
        if file:
            file.close()

    def _read(self) -> bytes:
        # A rotated file is read to its end first. Opening anew each time also makes NFS look for new data.
        if self._file and (data := self._rest_of_open_file(self._file)):
            return data
        if (file := self._open()) is None:
            return b""
        if self._file and not os.path.sameopenfile(file.fileno(), self._file.fileno()) and not file.read(1):
            file.close()  # the job may write on to the rotated file until it is told to reopen
            return b""
        self.close()
        self._file = file
        if not self._seek_past_mark(file):
            self._offset, self._mark, self._partial, self._skip_line = file.seek(0), b"", b"", False
        return self._read_on(file)

    def _rest_of_open_file(self, file: BinaryIO) -> bytes:
        try:
            return self._read_on(file) if self._seek_past_mark(file) else b""
        except OSError:  # on NFS, the file was deleted under us
            self.close()
            return b""

    def _seek_past_mark(self, file: BinaryIO) -> bool:
        file.seek(self._offset - len(self._mark))
        return file.read(len(self._mark)) == self._mark

    def _read_on(self, file: BinaryIO) -> bytes:
        data = file.read(MAX_BYTES_PER_READ)
        self._offset += len(data)
        self._mark = (self._mark + data)[-_MARK_BYTES:]
        return data

    def _open(self) -> BinaryIO | None:
        try:
            if not stat.S_ISREG(self.path.stat().st_mode):  # opening a pipe would wait for a writer
                raise OSError("not a regular file")
            return self.path.open("rb", buffering=0)
        except FileNotFoundError:
            return None


def _shortened(line: bytes) -> bytes:
    """Cuts the middle: a launcher's prefix starts a line, and progress follows a bar's many redraws."""
    if len(line) <= MAX_LINE_BYTES:
        return line
    return line[:_KEPT_HEAD_BYTES] + b"\0" + line[_KEPT_HEAD_BYTES + 1 - MAX_LINE_BYTES :]
