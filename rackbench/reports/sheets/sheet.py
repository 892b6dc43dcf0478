"""A worksheet that is written from the top down. Text is only ever written as text."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from xlsxwriter import Workbook

from rackbench.reports.sections import SIMULATED_NOTICE

Style = dict[str, Any]

BASE: Style = {"font_name": "Arial", "font_size": 10, "valign": "top", "text_wrap": True}
BOLD: Style = {"bold": True}
TITLE: Style = {"bold": True, "font_size": 14}
HEADING: Style = {"bold": True, "font_size": 11}
NOTE: Style = {"font_color": "#5a6672"}
NOTICE: Style = {"bold": True, "bg_color": "#fdf0cf"}
MARKED: Style = {"bold": True, "bg_color": "#edf5fa"}
HEADER: Style = {**BOLD, **NOTE, "bottom": 1, "valign": "bottom"}
LEFT: Style = {"align": "left", "indent": 1}
RIGHT: Style = {"align": "right"}

LONGEST_NAME = 31
TALLEST_ROW_PT = 409


@dataclass(frozen=True)
class Cell:
    value: str | float | None
    style: Style = field(default_factory=dict)
    formula: str = ""  # `value` is its result, for programs that do not calculate


class Sheet:
    def __init__(self, book: Workbook, name: str, widths: Sequence[float], simulated: bool) -> None:
        """`widths` are in characters."""
        self.book, self.widths, self.row = book, widths, 0
        self.page = book.add_worksheet(_free_name(book, name))
        self.page.hide_gridlines(2)
        self.page.set_landscape()
        self.page.fit_to_pages(1, 0)
        self.page.set_header("&R&BSimulated" if simulated else "")
        self.page.set_footer("&L&A&RPage &P of &N")
        for column, width in enumerate(widths):
            self.page.set_column(column, column, width)
        if simulated:
            self.line(f"Simulated. {SIMULATED_NOTICE}", NOTICE)

    def line(self, text: str, style: Style | None = None) -> None:
        """Text across the whole sheet."""
        style = {**BASE, **LEFT, **(style or {})}
        look = self.book.add_format(style)
        self.page.merge_range(self.row, 0, self.row, len(self.widths) - 1, "", look)
        self.page.write_string(self.row, 0, text, look)
        self._end_row(_height_pt(text, sum(self.widths), style))

    def heading(self, text: str, style: Style = HEADING) -> None:
        self.row += 1 if self.row else 0
        self.line(text, style)

    def cells(self, *cells: Cell) -> None:
        heights = []
        for column, cell in enumerate(cells):
            style = {**BASE, **cell.style}
            look = self.book.add_format(style)
            if cell.formula:
                self.page.write_formula(self.row, column, cell.formula, look, cell.value)
            elif cell.value is None or cell.value == "":
                self.page.write_blank(self.row, column, None, look)
            elif isinstance(cell.value, str):
                self.page.write_string(self.row, column, cell.value, look)
            else:
                self.page.write_number(self.row, column, cell.value, look)
            text = cell.value if isinstance(cell.value, str) else ""
            heights.append(_height_pt(text, self.widths[column], style))
        self._end_row(max(heights))

    def _end_row(self, height_pt: float) -> None:
        self.page.set_row(self.row, min(height_pt, TALLEST_ROW_PT))
        self.row += 1


def _height_pt(text: str, width: float, style: Style) -> float:
    """Spreadsheets do not fit a row to merged cells."""
    size_pt: int = style["font_size"]
    lines = textwrap.wrap(text, max(1, int((width - 1) * 11 / size_pt)))
    return 1.3 * size_pt * max(1, len(lines)) + 3


def _free_name(book: Workbook, wanted: str) -> str:
    taken = {sheet.name.lower() for sheet in book.worksheets()}
    name = stem = re.sub(r"[\[\]:*?/\\'\x00-\x1f]", " ", wanted)[:LONGEST_NAME].strip()
    number = 1
    while name.lower() in taken:
        number += 1
        name = f"{stem[: LONGEST_NAME - 5]} ({number})"
    return name
