"""Formatting of names and numbers, shared by the terminal, reports and plots."""

import math

Cell = str | float | bool | None

SIGNIFICANT_DIGITS = 5


def escape_unprintable(text: str) -> str:
    """Escape unprintable characters, so that untrusted names cannot inject terminal commands."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in text
    )


def format_message(severity: str, message: str) -> str:
    """Return a warning or an error as printable text, with its further lines indented."""
    return f"{severity}: " + "\n  ".join(map(escape_unprintable, message.split("\n")))


def format_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return escape_unprintable(cell)
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if cell is None or math.isnan(cell):
        return "-"
    if isinstance(cell, int) or 10**SIGNIFICANT_DIGITS <= abs(cell) < 1e12:
        return f"{cell:.0f}"
    return f"{cell + 0.0:.{SIGNIFICANT_DIGITS}g}"
