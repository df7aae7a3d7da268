"""Tables of text and numbers, and their plain-text form for the terminal and `print`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from specmodel._utils.text import Cell, escape_unprintable, format_cell

MAX_COLUMN_WIDTH = 60


class Table(NamedTuple):
    """Text and numbers, which the terminal, Jupyter and reports each render in their own format."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def format_table(table: Table) -> str:
    """Align text columns left and numeric columns right. Cells are never truncated."""
    lines = [escape_unprintable(table.title)] if table.title else []
    columns = []
    for heading, *cells in zip(table.columns, *table.rows, strict=False):
        texts = [format_cell(cell) for cell in (heading, *cells)]
        width = min(max(map(len, texts)), MAX_COLUMN_WIDTH)
        texts.insert(1, "-" * width)
        is_numeric = any(isinstance(cell, int | float) for cell in cells)
        columns.append([text.rjust(width) if is_numeric else text.ljust(width) for text in texts])
    rows = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join(lines + (rows if any(table.columns) else rows[2:]))


def format_tables(tables: Iterable[Table]) -> str:
    return "\n\n".join(map(format_table, tables))
