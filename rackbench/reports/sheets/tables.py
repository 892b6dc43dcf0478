"""A report's tables as cells, with figures as numbers that look as they do in print."""

import re
from collections.abc import Iterator
from dataclasses import replace

from rackbench.reports.sections import Column, Table
from rackbench.reports.sheets.sheet import HEADER, LEFT, MARKED, NOTE, RIGHT, Cell, Sheet

FIGURE = re.compile(
    r"(?P<number>[+-]?(?:0|[1-9][0-9,]{0,18})(?:\.(?P<decimals>[0-9]+))?)(?P<unit>%| [A-Za-z°/]+|)"
)
NARROWEST, WIDEST = 11, 60


def widths_of(table: Table) -> list[int]:
    longest = [max(map(len, [*column.cells, *column.heading.split()])) for column in _columns(table)]
    return [min(max(length + 3, NARROWEST), WIDEST) for length in longest]


def write_table(sheet: Sheet, table: Table) -> None:
    columns = list(_columns(table))
    sheet.cells(*(Cell(each.heading, {**HEADER, **(RIGHT if each.numeric else LEFT)}) for each in columns))
    for row, cells in enumerate(zip(*map(_cells, columns), strict=True)):
        mark = MARKED if row == table.marked_row else {}
        sheet.cells(*(replace(cell, style={**cell.style, **mark}) for cell in cells))
    if table.note:
        sheet.line(table.note, NOTE)


def _columns(table: Table) -> Iterator[Column]:
    """A figure's margin gets a column of its own, so that both are numbers."""
    for column in table.filled_columns():
        if column.numeric and any(" ± " in cell for cell in column.cells):
            figures, _, margins = zip(*(cell.partition(" ± ") for cell in column.cells), strict=True)
            yield from (replace(column, cells=figures), Column("±", margins))
        else:
            yield column


def _cells(column: Column) -> list[Cell]:
    if not column.numeric:
        return [Cell(text, LEFT) for text in column.cells]
    figures = [FIGURE.fullmatch(text) for text in column.cells]
    # As numbers, 900 W and 1.2 kW would sort and add up wrongly.
    one_unit = len({figure["unit"] for figure in figures if figure}) == 1
    return [
        _number(figure) if figure and one_unit else Cell(text, RIGHT)
        for text, figure in zip(column.cells, figures, strict=True)
    ]


def _number(figure: re.Match[str]) -> Cell:
    value, unit = float(figure["number"].replace(",", "")), figure["unit"]
    look = "#,##0" if "," in figure["number"] else "0"
    look += "." + "0" * len(figure["decimals"]) if figure["decimals"] else ""
    look += unit if unit in ("", "%") else f'"{unit}"'
    look = f"+{look}" if figure["number"].startswith("+") else look
    return Cell(value / 100 if unit == "%" else value, {**RIGHT, "num_format": look})
