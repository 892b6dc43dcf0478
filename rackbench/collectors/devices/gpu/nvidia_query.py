"""The CSV of `nvidia-smi --query-gpu`, and the list of fields that a driver offers."""

import csv
import re

from rackbench.collectors.devices.gpu.boards import Board, Cell, Cells
from rackbench.collectors.devices.gpu.nvidia_fields import VOCABULARY, nvidia_board
from rackbench.core.errors import SourceError

MAX_LINE_CHARACTERS = 100_000
_KNOWN_FIELDS = [name for names in VOCABULARY.metrics.values() for name in names if "." in name]
_HEADER_SIGN = re.compile("|".join(map(re.escape, [*_KNOWN_FIELDS, "pci.bus_id", "vbios_version"])))
_COLUMN = re.compile(r"([a-z][A-Za-z0-9_.]*)(?: \[([^\]]*)\])?")
_LINES_BEFORE_HEADER = 50  # a prompt, or a login script's greeting


def offered_fields(help_text: str) -> list[Cell]:
    """The first name of each field in `--help-query-gpu`, which is the one that headers use."""
    lines = enumerate(help_text.split("\n"), 1)
    return [Cell(found[1], number) for number, line in lines if (found := re.match(r'"([\w.]+)"', line))]


def csv_boards(text: str) -> tuple[list[Board], list[str]]:
    if not any(map(_columns, text.split("\n", _LINES_BEFORE_HEADER)[:_LINES_BEFORE_HEADER])):
        return [], []
    columns: list[str] = []
    rows, unread = [], []
    for number, line in enumerate(text.split("\n"), 1):
        texts = _split(line)
        if texts and not texts[0][:1].isdigit() and (header := _columns(line)):
            columns = header
        elif columns and len(texts) == len(columns):
            rows.append({name: Cell(text, number) for name, text in zip(columns, texts, strict=True)})
        elif columns and line.strip():
            unread.append(number)
    return _numbered(rows), unread_lines(unread)


def unread_lines(numbers: list[int]) -> list[str]:
    if not numbers:
        return []
    return [f"Lines that do not fit the header were left out: {len(numbers):,}, from line {numbers[0]}."]


def _split(line: str) -> list[str]:
    if len(line) > MAX_LINE_CHARACTERS:
        return []
    return [text.strip() for text in next(csv.reader([line.replace("\r", "")], skipinitialspace=True))]


def _columns(line: str) -> list[str]:
    if not _HEADER_SIGN.search(line, 0, MAX_LINE_CHARACTERS):
        return []
    found = [_COLUMN.fullmatch(text) for text in _split(line)]
    return [column[1] for column in found if column] if all(found) else []


def _numbered(rows: list[Cells]) -> list[Board]:
    boards = []
    numbers: dict[str, int] = {}
    for cells in rows:
        identity = cells.get("pci.bus_id") or cells.get("uuid")
        if "index" in cells:
            if re.fullmatch("[0-9]{1,4}", cells["index"].text):  # a lost GPU has words there
                boards.append(nvidia_board(int(cells["index"].text), cells))
        elif identity or len(rows) == 1:
            number = numbers.setdefault(identity.text if identity else "", len(numbers))
            boards.append(nvidia_board(number, cells))
        else:
            raise SourceError("its rows do not say which GPU they are of; add index to --query-gpu")
    return boards
