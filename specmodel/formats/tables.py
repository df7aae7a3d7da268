"""Named columns of numbers from a CSV, NumPy or ROOT file."""

import csv
import io
import math
import re
import warnings
import zipfile
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.findings import format_count, format_names, format_repr, suggest_remedy
from specmodel.errors import SpecmodelError
from specmodel.formats import table_rows
from specmodel.formats.root_keys import group_cycles

Columns = dict[str, NDArray[np.float64]]

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
MAX_ROW_COUNT = 50_000_000
MAX_HEADER_LINE = 100  # lines
SEPARATORS = (",", ";", "\t", "|", " ")


class TableError(SpecmodelError, ValueError):
    """A table cannot be read. The message names the file, and the row and column if it can."""


class LoadedTable(NamedTuple):
    columns: Columns
    #: The names of all the file's columns, those that were not read too.
    column_names: list[str]
    warnings: list[str]


def read_columns(path: str | Path, names: Sequence[str], tree: str | None = None) -> Columns:
    """The columns of `read_table`. Its warnings are issued as Python warnings."""
    table = read_table(path, names, tree)
    for message in table.warnings:
        warnings.warn(message, stacklevel=2)
    return table.columns


def read_table(path: str | Path, names: Sequence[str], tree: str | None = None) -> LoadedTable:
    """The named columns, as finite floats of equal length. `tree` is for a ROOT file."""
    file, names = Path(path), list(dict.fromkeys(names))
    suffix = file.suffix.lower()
    try:
        if suffix not in (*TEXT_SUFFIXES, ".npy", ".npz", ".root"):
            raise TableError(
                f"a table's name must end in {', '.join(TEXT_SUFFIXES)}, .npy, .npz or .root."
            )
        if not file.is_file():
            raise TableError("there is no such file.")
        if suffix in TEXT_SUFFIXES:
            table = _read_text(file, names)
        else:
            table = _read_root(file, names, tree) if suffix == ".root" else _read_numpy(file, names)
            if len({np.shape(column)[:1] for column in table.columns.values()}) > 1:
                raise TableError(f"the columns {format_names(names)} differ in length.")
            table.columns.update(
                {name: _to_finite_floats(name, table.columns[name]) for name in names}
            )
        if tree and suffix != ".root":
            table.warnings.append(
                f"the tree {format_repr(tree)} is not used; only ROOT files have one."
            )
        if not any(map(len, table.columns.values())):
            table.warnings.append("it has no rows, so it is read as zero events.")
        return table._replace(warnings=[f"{file.name}: {message}" for message in table.warnings])
    except UnicodeError:
        raise TableError(f"{path}: it is not UTF-8 text; save it as 'CSV UTF-8'.") from None
    except (OSError, ValueError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise TableError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _match_column(name: str, column_names: Collection[str]) -> str:
    """Return the column `name`, falling back to a match that ignores case and padding."""
    matches = [column_name for column_name in column_names if column_name.strip() == name] or [
        column_name
        for column_name in column_names
        if _normalize_name(column_name) == _normalize_name(name)
    ]
    if len(matches) > 1:
        raise TableError(
            f"{len(matches)} columns are called {format_repr(name)}; rename all but one."
        )
    if not matches:
        remedy = suggest_remedy(
            name, column_names, f"Its columns are {format_names(column_names)}."
        )
        raise TableError(f"it has no column {format_repr(name)}.{remedy}")
    return matches[0]


def _normalize_name(name: str) -> str:
    return name.strip().casefold()


def _check_row_count(row_count: int) -> None:
    if row_count > MAX_ROW_COUNT:
        raise TableError(
            f"it has over {MAX_ROW_COUNT:,} rows; select the events first, or bin them."
        )


def _to_finite_floats(name: str, column: Any) -> NDArray[np.float64]:
    if column.ndim != 1 or column.dtype.kind not in "biuf":
        raise TableError(f"column {format_repr(name)} must hold one number for each event.")
    _check_row_count(len(column))
    values = np.array(column, float)
    for row in np.flatnonzero(~np.isfinite(values))[:1]:
        raise TableError(
            f"row {row}, column {format_repr(name)}: {values[row]} is not a finite number."
        )
    return values


def _read_numpy(file: Path, names: Sequence[str]) -> LoadedTable:
    try:
        stored = np.load(file, mmap_mode="r", allow_pickle=False)
    except ValueError:
        raise TableError("it is not a complete NumPy file of numbers; use numpy.save.") from None
    if not isinstance(stored, np.ndarray):
        with stored:
            for member in stored.zip.infolist():
                _check_row_count(member.file_size // 8 - 1024)
            columns = {
                name: np.asarray(stored[_match_column(name, stored.files)]) for name in names
            }
            return LoadedTable(columns, stored.files, [])
    if fields := stored.dtype.names:
        return LoadedTable(
            {name: stored[_match_column(name, fields)] for name in names}, list(fields), []
        )
    if len(names) > 1 or stored.shape[1:] not in ((), (1,)):
        raise TableError("its columns have no names; save them by name, with numpy.savez.")
    return LoadedTable({names[0]: stored.ravel()}, [], [])


def _read_root(file: Path, names: Sequence[str], tree: str | None) -> LoadedTable:
    try:
        import uproot
    except ImportError:
        raise TableError("ROOT files need uproot: pip install uproot.") from None
    # Pass an open file, so that no part of the name is ever interpreted as a URL.
    with open(file, "rb") as stream:
        try:
            root = uproot.open(stream)
            cycles = group_cycles(root.keys(filter_classname=["TTree", "TNtuple*", "*RNTuple"]))
            trees = [name for name, keys in cycles.items() if name not in keys]
            if tree not in cycles and (tree or len(trees) != 1):
                raise TableError(
                    f"set 'tree' to one of its trees: {format_names(trees) or 'none'}."
                )
            key, *other_keys = cycles[tree or trees[0]]
            table = root[key]
            _check_row_count(table.num_entries)
            branches = table.keys()
            columns = {
                name: table[_match_column(name, branches)].array(library="np") for name in names
            }
            message = (
                f"the tree is stored in several cycles. As in ROOT, {format_repr(key)} is read, "
                f"and not {format_names(other_keys)}; to choose one, give it with its cycle as "
                "'tree'."
            )
            return LoadedTable(columns, branches, [message] if other_keys else [])
        except TableError:
            raise
        except Exception as error:  # uproot raises many kinds on a damaged file
            reason = str(error).partition("\n")[0]
            raise TableError(f"uproot cannot read it: {reason}") from None


class _Header(NamedTuple):
    line: int  # from 1
    separator: str
    #: With an empty first cell if the rows start with row names.
    cells: list[str]


def _read_text(file: Path, names: Sequence[str]) -> LoadedTable:
    with open(file, encoding="utf-8-sig") as stream:
        header = _find_header(first_lines := list(islice(stream, MAX_HEADER_LINE)), names)
        column_indices = {
            name: header.cells.index(_match_column(name, header.cells)) for name in names
        }
        _check_first_lines(first_lines, header)
        stream.seek(0)
        if (columns := _read_with_loadtxt(stream, header, column_indices)) is None:
            stream.seek(0)
            columns = _read_by_row(
                _iter_rows(islice(stream, header.line, None), header), column_indices
            )
    _check_row_count(max(map(len, columns.values())))
    messages = [
        f"the last value of column {format_repr(name)} is the sum of the others, and is read as an "
        "event. If it is a total, remove its row."
        for name, values in columns.items()
        if table_rows.ends_with_sum(values)
    ]
    return LoadedTable(columns, header.cells, messages)


def _check_first_lines(lines: list[str], header: _Header) -> None:
    """Refuse events above the header, and row numbers that could be integer parts of decimals."""
    preceding_rows = list(_split_lines(lines[: header.line - 1], header.separator))
    numeric_rows = [
        row
        for row, cells in enumerate(preceding_rows, 1)
        if len(cells) == len(header.cells) and all(math.isfinite(_parse_number(c)) for c in cells)
    ]
    if len(numeric_rows) > 1:
        raise TableError(
            f"rows {numeric_rows[0]} to {numeric_rows[-1]} hold numbers above the header in row "
            f"{header.line}; move the header to the top."
        )
    if len(header.cells) == 1:
        pairs = [line.strip().partition(",") for line in lines[header.line :] if line.strip()]
        if all(fraction for _, _, fraction in pairs) and table_rows.is_row_numbering(
            [p[0] for p in pairs]
        ):
            raise TableError(
                f"row {header.line + 1}: {format_repr(''.join(pairs[0]))} is ambiguous, as it may "
                "start with a row name; write decimals with a point, or give row names a header "
                "cell."
            )


def _split_lines(lines: Any, separator: str) -> Any:
    stripped = map(str.strip, lines) if separator == " " else lines
    return csv.reader(stripped, delimiter=separator, skipinitialspace=True)


def _find_header(lines: list[str], names: Sequence[str]) -> _Header:
    """Return the first line that matches the most `names`, skipping titles and comments."""
    required_names, best_header, best_score = (
        set(map(_normalize_name, names)),
        _Header(0, ",", []),
        (-1, False, 0),
    )
    for separator in SEPARATORS:
        rows: list[list[str]] = [
            next(_split_lines([line.lstrip("#")], separator), []) for line in lines
        ]
        for line, cells in enumerate(rows, 1):
            if required_names.intersection(map(_normalize_name, cells)):
                following_rows = [row for row in rows[line:] if any(row) and row != cells]
                body = "".join(lines[line:]).lstrip()
                is_ambiguous = separator == "," and not body.startswith('"')
                is_decimal = separator == "," and table_rows.NAMED_DECIMAL_COMMA.match(body)
                is_title = any(
                    required_names.intersection(map(_normalize_name, row))
                    for row in following_rows[:1]
                )
                if not (is_title or is_decimal) and table_rows.has_row_names(
                    cells, following_rows, is_ambiguous
                ):
                    cells = ["", *cells]
            is_wide_enough = len(cells) >= max(map(len, rows[line:]), default=0)
            is_wide_enough &= separator != " " or _is_numeric(rows[line:])  # a title has spaces too
            match_count = len(required_names.intersection(map(_normalize_name, cells))) * (
                is_wide_enough or separator != " "
            )
            if (
                score := (match_count, is_wide_enough, len(cells) * is_wide_enough)
            ) > best_score and any(cells):
                best_header, best_score = _Header(line, separator, cells), score
    if not best_header.cells:
        raise TableError("it is empty.")
    if not best_score[0] and _is_numeric([best_header.cells]):
        for line, text in enumerate(lines, 1):
            if required_names <= set(map(_normalize_name, text.replace('"', " ").split())):
                raise TableError(
                    f"row {line} names {format_names(names)}, but rows below it have more values; "
                    "give each column a name."
                )
        raise TableError(f"it has no header; add a first line that names {format_names(names)}.")
    return best_header


def _is_numeric(rows: list[list[str]]) -> bool:
    return any(math.isfinite(_parse_number(cell)) for row in rows[:1] for cell in row)


def _read_with_loadtxt(
    stream: io.TextIOBase, header: _Header, column_indices: dict[str, int]
) -> Columns | None:
    """Fast path: return None unless all rows are complete and the used cells are numeric."""
    dtypes = [
        (str(i), float if i in column_indices.values() else table_rows.LABEL_DTYPE)
        for i in range(len(header.cells))
    ]
    separator = None if header.separator == " " else header.separator
    try:
        with warnings.catch_warnings(action="ignore"):  # a table may have no rows
            table = np.loadtxt(
                stream, dtypes, None, separator, skiprows=header.line, quotechar='"', ndmin=1
            )
    except ValueError:
        return None
    unused_columns = (table[field] for field, dtype in dtypes if dtype is not float)
    if any(map(table_rows.may_contain_summary_label, unused_columns)):
        return None
    columns = {name: np.ascontiguousarray(table[str(i)]) for name, i in column_indices.items()}
    return columns if all(np.isfinite(column).all() for column in columns.values()) else None


def _iter_rows(lines: Iterator[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the row number and cells of each data row, checking its column count."""
    reader, column_count = _split_lines(lines, header.separator), len(header.cells)
    for cells in reader:
        row = header.line + reader.line_num
        if not any(map(str.strip, cells)) or (
            cells[0].startswith("#") and len(cells) != column_count
        ):
            continue
        if cells == header.cells or ["", *cells] == header.cells:  # repeated header
            continue
        if any(map(str.strip, cells[column_count:])) or any(
            map(str.strip, header.cells[len(cells) :])
        ):
            hint = "; write decimals with a point" * (len(cells) > column_count)
            description = f"row {row} has {format_count(len(cells), 'value')}"
            raise TableError(
                f"{description}, but the header has {format_count(column_count, 'column')}{hint}."
            )
        yield row, cells


def _parse_number(cell: str) -> float:
    """Return `cell` as a float, or NaN if it is not a number."""
    try:
        return math.nan if "_" in cell else float(cell.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def _read_by_row(rows: Iterator[tuple[int, list[str]]], column_indices: dict[str, int]) -> Columns:
    """Slow path: accept decimal commas, and report the row and column of any error."""
    columns = {name: array("d") for name in column_indices}
    first_comma_cells: dict[str, str] = {}  # the first cell with one, in each column
    decimal_point_columns, decimal_comma_columns = set(), set()
    labelled_rows: dict[str, list[int]] = defaultdict(list)
    for row, cells in rows:
        labels = list(filter(table_rows.SUMMARY_LABEL.fullmatch, cells))
        for label in labels:
            labelled_rows[label.strip()].append(row)
        for name, index in column_indices.items():
            cell = cells[index].strip()
            if not math.isfinite(value := _parse_number(cell.replace(",", "."))):
                problem = f"{format_repr(cell)} is not a finite number" if cell else "it is empty"
                remedy = (
                    f"remove this {format_repr(labels[0])} row" if labels else "correct the row"
                )
                raise TableError(f"row {row}, column {format_repr(name)}: {problem}; {remedy}.")
            columns[name].append(value)
            if "." in cell:
                decimal_point_columns.add(name)
            elif "," in cell:
                first_comma_cells.setdefault(
                    name, f"row {row}, column {format_repr(name)}: {format_repr(cell)}"
                )
                if not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
                    decimal_comma_columns.add(name)
    for label, (row, *other_rows) in labelled_rows.items():
        if not other_rows:  # A label in several rows is a category of events.
            raise TableError(
                f"row {row} is labelled {format_repr(label)}, so it seems to summarise the others; "
                "remove the row or, if it is an event, the label."
            )
    for name, cell in first_comma_cells.items():
        if name in decimal_point_columns or name not in decimal_comma_columns:
            raise TableError(f"{cell} is ambiguous; write decimals with a point, and no commas.")
    return {name: np.array(column) for name, column in columns.items()}
