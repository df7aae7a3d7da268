"""Recognises the parts of a text table that are not event data: row names and summary rows."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

#: The bytes kept of each cell in an unused column, which suffice to find a summary label.
LABEL_DTYPE = "S8"
#: How spreadsheets and pandas label a row that summarises the others.
SUMMARY_LABEL = re.compile(
    r"\W*((grand\W*|sub\W*)?totals?(\b.*)?|(sum|mean|average|all)\W*)", re.IGNORECASE
)
#: A row name, a separator other than a comma, and a number with a decimal comma.
NAMED_DECIMAL_COMMA = re.compile(r"""(("[^"]*"|\d+)[;\t| ]|[^",;\t|\n]+[;\t|]) *[-+]?\d+,\d""")
_SUMMARY_PREFIX = re.compile(rb"\W*(grand|sub|total|sum|mean|average|all)", re.IGNORECASE)
#: For each byte, whether a cell that starts with it is a number or is empty.
_STARTS_NUMBER = np.isin(np.arange(256), list(b"0123456789+-.\0"))
_MIN_SUMMED_ROWS = 3


def has_row_names(header: Sequence[str], rows: Sequence[Sequence[str]], is_ambiguous: bool) -> bool:
    """Whether each of `rows` starts with a name for which `header` has no cell, as R writes them.

    Row names are distinct, and are text or unsigned integers. `is_ambiguous` means that the
    separator is an unquoted comma, so that `1,5` may be a single number.
    """
    if not rows or any(len(row) != len(header) + 1 for row in rows):
        return False
    names = [row[0].strip() for row in rows]
    if len(set(names)) < len(names) or not all(names) or not any(row[-1].strip() for row in rows):
        return False
    if any(re.fullmatch(r"[-+.,\d]+([eE][-+]?\d+)?", n) and not n.isdecimal() for n in names):
        return False
    has_point = any("." in cell for row in rows for cell in row)
    return not is_ambiguous or has_point or not any(map(str.isdecimal, names))


def is_row_numbering(cells: Sequence[str]) -> bool:
    """Whether `cells` are 1, 2, 3 and so on, for at least three rows."""
    return len(cells) >= 3 and all(cell == str(number) for number, cell in enumerate(cells, 1))


def may_contain_summary_label(cells: NDArray[np.bytes_]) -> bool:
    """Whether a column of `LABEL_DTYPE` cells needs checking row by row for `SUMMARY_LABEL`."""
    packed_cells = cells.view("<u8")
    labels, counts = np.unique_counts(packed_cells[~_STARTS_NUMBER[packed_cells.astype(np.uint8)]])
    return any(map(_SUMMARY_PREFIX.match, labels[counts == 1].view(cells.dtype).tolist()))


def ends_with_sum(values: NDArray[np.float64]) -> bool:
    """Whether the last value equals the sum of the others, to six digits, and is the largest."""
    if len(values) <= _MIN_SUMMED_ROWS:
        return False
    last, preceding = values[-1], values[:-1]
    with np.errstate(all="ignore"):
        return bool(
            abs(preceding.sum() - last) <= 5e-6 * abs(last) and abs(last) > abs(preceding).max()
        )
