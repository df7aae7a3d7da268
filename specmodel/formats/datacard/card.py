"""The parsed text of a datacard, before any template is read."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

from specmodel._utils.findings import MAX_FINDINGS, Finding, Level, format_repr

NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
SHAPE = re.compile(r"shape(?P<log>N)?(?:2a?)?(?P<flat>U)?(?P<optional>\?)?")
MAX_SCANNED_COLUMNS = 20_000_000


class CardError(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class CardLine(NamedTuple):
    """A line of a datacard, split at whitespace. `number` counts from 1."""

    number: int
    tokens: list[str]

    def raise_error(self, message: str, code: str = "malformed-card") -> NoReturn:
        raise CardError(Finding(code, self.number, message))

    def raise_unsupported(self, feature: str, remedy: str) -> NoReturn:
        self.raise_error(f"{feature} cannot be converted; {remedy}.", "unsupported")

    def parse_number(self, token: str) -> float:
        if not NUMBER.fullmatch(token) or not math.isfinite(float(token)):
            hint = "write a decimal point" if "," in token else "correct it"
            self.raise_error(f"expected a number but found {format_repr(token)}; {hint}.")
        return float(token)

    def parse_integer(self, token: str) -> int:
        if not (value := self.parse_number(token)).is_integer():
            self.raise_error(f"expected a whole number but found {format_repr(token)}; correct it.")
        return int(value)

    def check_token_count(self, min_count: int, max_count: float, syntax: str) -> None:
        if not min_count <= len(self.tokens) <= max_count:
            self.raise_error(f"the line has {len(self.tokens)} words; write it as '{syntax}'.")


class CardColumn(NamedTuple):
    channel: str
    process: str

    def __str__(self) -> str:
        return f"process {format_repr(self.process)} in bin {format_repr(self.channel)}"


class NuisanceValue(NamedTuple):
    """A nuisance's value in one column. `template` is its name in the shape file."""

    value: float
    down: float | None
    template: str


def parse_nuisance_value(
    line: CardLine, kind: str, token: str, template: str
) -> NuisanceValue | None:
    """Parse VALUE or DOWN/UP. Return None if the value has no effect."""
    if not token.strip("-"):
        return None
    down, slash, up = token.rpartition("/")
    nuisance_value = NuisanceValue(
        line.parse_number(up), line.parse_number(down) if slash else None, template
    )
    if slash and kind not in ("lnN", "lnU") and not kind.endswith("?"):
        line.raise_error(f"a {kind} takes one number for each column, not {format_repr(token)}.")
    up_value, down_value, _ = nuisance_value
    is_negative = up_value < 0 and kind not in ("trG", "unif")
    if is_negative or (down_value is not None and min(up_value, down_value) <= 0):
        line.raise_error(f"the {kind} value {format_repr(token)} must be positive.", "out-of-range")
    return (
        None
        if nuisance_value.value == 0 or (kind == "lnN" and nuisance_value[:2] == (1, None))
        else nuisance_value
    )


@dataclass
class CardNuisance:
    line: CardLine
    name: str
    kind: str
    arguments: list[float]
    entries: dict[CardColumn, NuisanceValue]


class AutoMcStats(NamedTuple):
    """An autoMCStats line."""

    line: CardLine
    threshold: float
    includes_signal: bool
    separates_normalization: bool


@dataclass
class Card:
    #: The header's lines, by keyword.
    lines: dict[str, CardLine]
    #: By (channel, process), either of which may be "*".
    shapes: dict[tuple[str, str], CardLine]
    #: By channel; None without an observation line.
    observed: dict[str, float | None]
    rates: dict[CardColumn, float]
    signals: set[str]
    nuisances: list[CardNuisance] = field(default_factory=list)
    #: Native entries, with their lines, by section of the spec and name.
    declarations: dict[tuple[str, str], tuple[CardLine, Any]] = field(default_factory=dict)
    factors: dict[CardColumn, list[tuple[CardLine, str]]] = field(default_factory=dict)
    bin_errors: dict[str, AutoMcStats] = field(default_factory=dict)
    groups: dict[str, dict[str, CardLine]] = field(default_factory=dict)
    frozen: set[str] = field(default_factory=set)
    scanned_column_count: int = 0
    findings: list[Finding] = field(default_factory=list)

    @property
    def has_errors(self) -> bool:
        return any(finding.level == "error" for finding in self.findings)

    @cached_property
    def processes(self) -> list[str]:
        return list(dict.fromkeys(column.process for column in self.rates))

    def check_count(self, keyword: str, actual_count: int, noun: str) -> None:
        """Raise CardError if the `keyword` line declares a count other than `actual_count`."""
        line = self.lines.get(keyword)
        if (
            line
            and (declared_count := (line.tokens[1:] or "*")[0]) != "*"
            and line.parse_integer(declared_count) != actual_count
        ):
            message = f"{keyword} is {declared_count}, but the number of {noun} is {actual_count}"
            line.raise_error(f"{message}; correct it, or write *.", "wrong-length")

    def scan_columns(self, line: CardLine) -> list[CardColumn]:
        """Return all columns, and count them against `MAX_SCANNED_COLUMNS`."""
        self.scanned_column_count += len(self.rates)
        if self.scanned_column_count > MAX_SCANNED_COLUMNS:
            line.raise_error(
                f"rateParam and edit lines times columns exceed {MAX_SCANNED_COLUMNS:,}.",
                "too-large",
            )
        return list(self.rates)

    def add_warning(self, code: str, line: CardLine, message: str, level: Level = "advice") -> None:
        self._add_finding(Finding(code, line.number, message, level))

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Record a CardError and continue, so that one pass reports every error."""
        try:
            yield
        except CardError as error:
            if error.finding.code == "too-large":
                raise
            self._add_finding(error.finding)

    def _add_finding(self, finding: Finding) -> None:
        same_level = [existing for existing in self.findings if existing.level == finding.level]
        if len(same_level) < MAX_FINDINGS and not any(
            existing[:2] == finding[:2] for existing in same_level
        ):
            self.findings.append(finding)
