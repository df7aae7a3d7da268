"""Finds a datacard's templates in ROOT and CSV files. Only local files are ever opened."""

import csv
import os
import re
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.file_access import EXTERNAL_FILE_ERROR, InputFile, record_data_file
from specmodel._utils.findings import (
    Finding,
    format_count,
    format_names,
    format_number,
    format_repr,
    suggest_remedy,
)
from specmodel.formats.datacard.card import NUMBER, Card, CardColumn, CardError, CardLine
from specmodel.formats.root_keys import group_cycles
from specmodel.formats.tables import MAX_HEADER_LINE

Floats = NDArray[np.float64]

_CSV_HEADER = "channel,process,systematic,bin,sum_w,sum_ww"
#: Underflow and overflow below this fraction of a template are rounding errors.
_FLOW_TOLERANCE = 1e-6
#: Bin edges that differ by less than this fraction of the narrowest bin are equal.
_EDGE_TOLERANCE = 1e-3
_DATA_FRAME_SUFFIXES = (".json", ".html", ".pkl", ".xlsx", ".h5", ".parquet")


class Template(NamedTuple):
    values: Floats
    variances: Floats
    edges: list[float] | None = None
    #: The sum of weights in the underflow and overflow bins, which Combine does not read.
    flow: float = 0.0
    #: False for a TH1 without Sumw2, whose variances ROOT takes to equal its contents.
    has_variances: bool = True
    #: The `bin` cells of a CSV template, in the order of `values`.
    labels: list[str | float] | None = None


class ShapeFiles(ExitStack):
    """Opens shape files on demand, and reports template warnings on exit."""

    def __init__(self, card: Card, directory: Path, mass: float | str | None) -> None:
        super().__init__()
        self.card, self.directory = card, directory
        is_numeric = mass is not None and NUMBER.fullmatch(str(mass))
        self.mass = format_number(float(str(mass))) if is_numeric else mass
        self.uses_mass = False
        #: The name and the template that was read first in each channel.
        self._first_templates: dict[str, tuple[str, Template]] = {}
        self._files: dict[str, _RootFile | _CsvFile] = {}
        self._input_files: dict[str, InputFile] = {}
        self._flow_templates: dict[CardColumn, Template] = {}
        self._without_variances: dict[CardColumn, None] = {}
        self.callback(self._report_template_warnings)

    def find_shapes_line(self, column: CardColumn) -> CardLine | None:
        """Return the `shapes` line for `column`, or None if it is a counting experiment."""
        channel, process = column
        for key in ((channel, process), (channel, "*"), ("*", process), ("*", "*")):
            if line := self.card.shapes.get(key):
                return None if line.tokens[3] == "FAKE" else line
        for line in self.card.shapes.values():
            remedy = f"add one, or 'shapes * {channel} FAKE' if the bin is only counted"
            line.raise_error(f"no 'shapes' line covers {column}; {remedy}.", "missing-template")
        return None

    def find_template(
        self, column: CardColumn, systematic: str = "", required: bool = True
    ) -> Template | None:
        """Return the nominal template of `column`, or its `systematic` variation."""
        if (line := self.find_shapes_line(column)) is None:
            return None
        if systematic and len(line.tokens) < 6:
            if not required:
                return None
            message = f"{column} needs the template {format_repr(systematic)}; add a pattern"
            line.raise_error(f"{message} such as $PROCESS_$SYSTEMATIC.", "missing-template")
        path, name = (
            self._expand_pattern(line, pattern, column, systematic)
            for pattern in (line.tokens[3], line.tokens[5 if systematic else 4])
        )
        if path not in self._input_files:
            self._input_files[path] = record_data_file(self._find_file(path), path, self.directory)
        try:
            return self._read_template(line, column, systematic, path, name, required)
        except CardError as error:
            if not self._input_files[path].is_external or error.finding.code == "missing-extra":
                raise
        line.raise_error(f"{format_repr(path)}: {EXTERNAL_FILE_ERROR}", "unreadable")

    def _find_file(self, name: str) -> Path:
        """The file beside the card or, if it is only there, the one in the working directory."""
        path = self.directory / name
        return Path(name) if not os.path.isfile(path) and os.path.isfile(name) else path

    def _read_template(
        self,
        line: CardLine,
        column: CardColumn,
        systematic: str,
        path: str,
        name: str,
        required: bool,
    ) -> Template | None:
        try:
            if path not in self._files:
                self._files[path] = self._open_file(line, path)
            template = self._files[path].read_template(line, name)
        except CardError:
            raise
        except Exception as error:  # A damaged file can fail anywhere inside its reader.
            reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
            line.raise_error(f"cannot read {format_repr(path)}: {reason}.", "unreadable")
        if template is None and required:
            hint = suggest_remedy(name, self._files[path].names, "Correct the pattern or the file.")
            line.raise_error(
                f"{format_repr(path)} has no {format_repr(name)}, for {column}.{hint}",
                "missing-template",
            )
        if template and not np.isfinite(template.values.sum()):
            line.raise_error(
                f"{format_repr(name)} has a bin that is not finite; correct it.", "not-finite"
            )
        if template:
            self._compare_binning(line, column, name, template)
        if template and not systematic:
            self._record_template_warnings(column, template)
        return template

    def _compare_binning(
        self, line: CardLine, column: CardColumn, name: str, template: Template
    ) -> None:
        """Warn if edges or labels differ within a channel; Combine pairs bins by index."""
        first_name, first = self._first_templates.setdefault(column.channel, (name, template))
        if len(template.values) != len(first.values):
            return  # The caller reports that as an error.
        differs = bool(template.labels and first.labels and template.labels != first.labels)
        if template.edges and first.edges and template.edges != first.edges:
            tolerance = _EDGE_TOLERANCE * np.diff(first.edges).min()
            differs = not np.allclose(template.edges, first.edges, rtol=1e-6, atol=tolerance)
        if differs:
            message = (
                f"the bins of {format_repr(name)} differ from those of {format_repr(first_name)} "
                "in their edges or labels, and are paired by index, as in Combine; give them one "
                "binning."
            )
            self.card.add_warning("assumed-meaning", line, message, "caution")

    def _record_template_warnings(self, column: CardColumn, template: Template) -> None:
        if abs(template.flow) > _FLOW_TOLERANCE * np.abs(template.values).sum():
            self._flow_templates[column] = template
        setting = self.card.bin_errors.get(column.channel)
        needs_variances = setting and setting.threshold >= 0 and column in self.card.rates
        if needs_variances and not template.has_variances and (template.values % 1).any():
            self._without_variances[column] = None

    def _report_template_warnings(self) -> None:
        """Add one warning of each kind for the whole card, at the first affected `shapes` line."""
        for path, file in self._files.items():
            if isinstance(file, _RootFile) and file.ambiguous_keys:
                message = (
                    f"{format_repr(path)} stores "
                    f"{format_count(len(file.ambiguous_keys), 'histogram')} in several cycles. As "
                    "in ROOT and Combine, the first in its key list is read: "
                    f"{format_names(file.ambiguous_keys, 100)}. Write each histogram once."
                )
                line = next(iter(file.ambiguous_keys.values()))
                # Files can share a line, where `card.warn` would keep only the first message.
                self.card.findings.append(
                    Finding("several-cycles", line.number, message, "caution")
                )
        if self._flow_templates:
            totals = {
                c: template.flow + template.values.sum()
                for c, template in self._flow_templates.items()
            }
            column = max(totals, key=lambda c: abs(self._flow_templates[c].flow / (totals[c] or 1)))
            self._warn_about_templates(
                "ignored-events",
                [column, *(other for other in totals if other != column)],
                f"has {self._flow_templates[column].flow:.6g} of {totals[column]:.6g} events in "
                "underflow or overflow, which are left out, as in Combine",
                "add them to the outer bins to use them",
            )
        if self._without_variances:
            self._warn_about_templates(
                "assumed-meaning",
                list(self._without_variances),
                "has non-integer contents and no Sumw2, so autoMCStats takes sqrt(content) as "
                "the error of each bin, as in Combine",
                "store the bin errors",
            )

    def _warn_about_templates(
        self, code: str, columns: list[CardColumn], problem: str, remedy: str
    ) -> None:
        suffix = (
            f" (likewise {format_count(len(columns) - 1, 'other template')})" if columns[1:] else ""
        )
        if line := self.find_shapes_line(columns[0]):
            message = f"the template of {columns[0]} {problem}{suffix}; {remedy}."
            self.card.add_warning(code, line, message, "caution")

    def _expand_pattern(
        self, line: CardLine, pattern: str, column: CardColumn, systematic: str
    ) -> str:
        """Substitute $CHANNEL, $PROCESS, $MASS and $SYSTEMATIC in `pattern`."""
        if "$MASS" in pattern and self.mass is None:
            line.raise_error("the card uses $MASS; give its value with --mass.", "missing-value")
        self.uses_mass |= "$MASS" in pattern
        substitutions = {
            "CHANNEL": column.channel,
            "PROCESS": column.process,
            "MASS": str(self.mass),
        }
        substitutions["SYSTEMATIC"] = systematic

        def substitute_keyword(keyword: re.Match[str]) -> str:
            if keyword[1] not in substitutions:
                line.raise_unsupported(f"the keyword {keyword[0]}", "write its value in the card")
            return substitutions[keyword[1]]

        return re.sub(rf"\$({'|'.join(substitutions)}|\w+)", substitute_keyword, pattern)

    def _open_file(self, line: CardLine, name: str) -> _RootFile | _CsvFile:
        if name.partition(":")[0].endswith(_DATA_FRAME_SUFFIXES):
            line.raise_unsupported(f"the data frame {format_repr(name)}", "save it as CSV")
        if not (path := self._find_file(name)).is_file():
            line.raise_error(
                f"there is no file {format_repr(name)} beside the card; put it there.", "unreadable"
            )
        if path.suffix.lower() == ".csv":
            return _CsvFile(line, path)
        try:
            import uproot
        except ImportError:
            line.raise_error("ROOT files need uproot: pip install uproot.", "missing-extra")
        stream = self.enter_context(path.open("rb"))
        return _RootFile(self.enter_context(uproot.open(stream, object_cache=None)))


class _RootFile:
    def __init__(self, directory: Any) -> None:
        #: Each directory that was opened, with the cycles of its keys, by path.
        self.directories = {"": (directory, group_cycles(directory.keys(recursive=False)))}
        #: The `PATH;CYCLE` that was read, and its `shapes` line, for each name with several cycles.
        self.ambiguous_keys: dict[str, CardLine] = {}

    @property
    def names(self) -> list[str]:
        return self.directories[""][0].keys(cycle=False)

    def _find_key(self, line: CardLine, path: str) -> Any:
        parent, _, name = path.rpartition("/")
        if parent not in self.directories:
            key = self._find_key(line, parent)
            if key is None or not key.fClassName.startswith("TDirectory"):
                return None
            directory = key.get()
            self.directories[parent] = directory, group_cycles(directory.keys(recursive=False))
        directory, cycles = self.directories[parent]
        if name not in cycles:
            return None
        if len(cycles[name]) > 1:
            self.ambiguous_keys[f"{parent}/{cycles[name][0]}".lstrip("/")] = line
        return directory.key(cycles[name][0])

    def read_template(self, line: CardLine, name: str) -> Template | None:
        key_path, separator, _ = name.partition(":")
        if (key := self._find_key(line, key_path.strip("/"))) is None:
            return None
        # The class is checked first, since uproot builds code for those that it does not know.
        if not re.fullmatch("TH1[CSIFD]", kind := key.fClassName) or separator:
            line.raise_unsupported(
                f"{format_repr(name)}, from a {kind},", "give TH1 templates instead"
            )
        histogram = key.get()
        values, variances = (
            np.array(f(), dtype=float) for f in (histogram.values, histogram.variances)
        )
        flow = float(histogram.values(flow=True)[[0, -1]].sum(dtype=float))
        edges = histogram.axis().edges().tolist()
        return Template(values, np.abs(variances), edges, flow, bool(histogram.weighted))


def _read_csv_rows(path: Path) -> list[list[str]]:
    """The non-empty rows from the header on. The header is the first row with a `bin` cell."""
    lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    separator, header_index = next(
        (
            (separator, index)
            for index, line in enumerate(lines[:MAX_HEADER_LINE])
            for separator in ",;\t"
            if "bin" in (cell.strip('" \t\n').lower() for cell in line.split(separator)[1:])
        ),
        (",", 0),
    )
    reader = csv.reader(lines[header_index:], delimiter=separator)
    return [cells for row in reader if any(cells := [cell.strip() for cell in row])]


class _CsvFile:
    """A CSV file of templates: label columns, then bin, sum of weights and sum of squares."""

    def __init__(self, line: CardLine, path: Path) -> None:
        header, *self.rows = _read_csv_rows(path) or [[]]
        self.header = [title.lower() for title in header]
        if len(header) < 4 or any(len(row) != len(header) for row in self.rows):
            line.raise_error(
                f"every row of {path.name} must have the same columns, as in {_CSV_HEADER}."
            )
        layout = _CSV_HEADER.split(",")
        if set(layout) <= set(self.header) and set(layout[-2:]) != set(self.header[-2:]):
            indices = [self.header.index(title) for title in layout]
            self.header, self.rows = layout, [[row[i] for i in indices] for row in self.rows]
        self.histograms = defaultdict(list)
        for row in self.rows:
            self.histograms[":".join(row[:-3])].append(row)
        self.names = list(self.histograms)

    def read_template(self, line: CardLine, name: str) -> Template | None:
        labels, _, columns = name.partition(",")
        sum_columns = (columns.lower() or "sum_w:sum_ww").split(":")
        if sorted(sum_columns) != sorted(self.header[-2:]):
            problem = (
                f"the table's last columns are {format_names(self.header[-2:])}, not "
                f"{format_names(sum_columns)}"
            )
            line.raise_error(f"{problem}; start it with a header such as {_CSV_HEADER}.")
        if not (rows := self.histograms.get(labels + ":nominal" * (labels.count(":") < 2))):
            return None
        if len({row[-3] for row in rows}) < len(rows):
            line.raise_error(
                f"the table lists a bin of {format_repr(name)} twice; remove one.", "duplicate-name"
            )
        if all(NUMBER.fullmatch(row[-3]) for row in rows):
            rows = sorted(rows, key=lambda row: float(row[-3]))
        table = [
            [line.parse_number(row[self.header.index(column)]) for row in rows]
            for column in sum_columns
        ]
        bins = [float(row[-3]) if NUMBER.fullmatch(row[-3]) else row[-3] for row in rows]
        return Template(np.array(table[0]), np.abs(table[1]), labels=bins)
