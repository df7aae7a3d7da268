"""Reads the lines below a datacard's rate line."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Any

from specmodel._utils.findings import format_count, format_repr, suggest_remedy
from specmodel.expressions import FormulaError, quote
from specmodel.formats.datacard.card import (
    NUMBER,
    SHAPE,
    AutoMcStats,
    Card,
    CardLine,
    CardNuisance,
    parse_nuisance_value,
)
from specmodel.formats.datacard.edits import apply_edit
from specmodel.formats.root_formula import find_integer_mismatch, translate_from_root

#: Kinds with a value for each column, and how many arguments come before those.
PER_COLUMN_KINDS = {"lnN": 0, "lnU": 0, "gmN": 1, "gmM": 0, "trG": 0, "unif": 2}
_SHAPE_KINDS = [f"shape{log}{rest}" for log in ("", "N") for rest in ("", "?", "2", "U")]
_UNSUPPORTED_KINDS = {
    "discrete": "keep one function of the envelope",
    "dFD": "use lnU or unif",
    "dFD2": "use lnU or unif",
    "shapeL": "use shape",
}
#: The default range of a `param`, in sigmas on each side of its mean.
PARAM_RANGE_SIGMAS = 4
_VALUE = re.compile(rf"-|{NUMBER.pattern}(?:/{NUMBER.pattern})?")


def parse_kind(token: str) -> str | None:
    """Return the canonical spelling of a nuisance or directive kind; None if unknown."""
    return token if SHAPE.fullmatch(token) else _KINDS.get(token.lower())


def read_directives(card: Card, lines: Iterable[CardLine]) -> None:
    kinds = []
    for line in lines:
        with card.collect_errors():
            if not line.tokens[1:] and not re.search(r"[,;]", line.tokens[0]):
                continue
            token = line.tokens[1] if line.tokens[1:] else line.tokens[0]
            if (kind := parse_kind(token)) is None:
                hint = suggest_remedy(token, _KINDS.values(), "Start a comment with #.")
                line.raise_error(
                    f"{format_repr(token)} is not a kind of nuisance.{hint}", "unknown-type"
                )
            if kind in _UNSUPPORTED_KINDS:
                line.raise_unsupported(
                    f"the {kind} nuisance {format_repr(line.tokens[0])}", _UNSUPPORTED_KINDS[kind]
                )
            kinds.append(kind)
            if line.tokens[0].endswith("[nofloat]"):
                message = (
                    f"the flag of {format_repr(line.tokens[0])} is not used: the parameter "
                    "floats, where Combine's HybridNew fixes it at its global observable. Use "
                    "--fix to fix it here."
                )
                card.add_warning("unused-setting", line, message, "caution")
            line.tokens[:2] = line.tokens[0].removesuffix("[nofloat]"), kind
            _READERS.get(kind, _read_per_column_nuisance)(card, line)
    if "edit" not in kinds and not card.has_errors:
        nuisance_count = sum(kind not in _READERS or kind in ("param", "constr") for kind in kinds)
        card.check_count("kmax", nuisance_count, "nuisances")


def _read_per_column_nuisance(card: Card, line: CardLine) -> None:
    name, kind, *tokens = line.tokens
    start, column_count = PER_COLUMN_KINDS.get(kind, 0), len(card.rates)
    values, comment = tokens[start : start + column_count], tokens[start + column_count :]
    if len(values) < column_count:
        description = f"{format_repr(name)} has {format_count(len(values), 'value')}"
        line.raise_error(
            f"{description} for {column_count} columns; write - where it has no effect.",
            "wrong-length",
        )
    extra_values = list(takewhile(_VALUE.fullmatch, comment))
    # A dash before text starts a comment.
    if extra_values and (extra_values == comment or set(extra_values) != {"-"}):
        message = (
            f"{format_repr(name)} has {len(values + extra_values)} values for {column_count} "
            "columns, and as in Combine, only the first ones are read; remove the others."
        )
        card.add_warning("extra-values", line, message, "caution")
    entries = {
        column: nuisance_value
        for column, token in zip(card.rates, values, strict=True)
        if token != "-" and (nuisance_value := parse_nuisance_value(line, kind, token, name))
    }
    arguments = [line.parse_number(token) for token in tokens[:start]]
    card.nuisances.append(CardNuisance(line, name, kind, arguments, entries))


def _read_rate_parameter(card: Card, line: CardLine) -> None:
    line.check_token_count(5, math.inf, "NAME rateParam BIN PROCESS VALUE [MIN,MAX]")
    name, _, channel, process, *definition = line.tokens
    channels = set(_match_names(card, line, channel, card.observed, "bin"))
    processes = set(_match_names(card, line, process, card.processes, "process"))
    for column in card.scan_columns(line):
        if column.channel in channels and column.process in processes:
            card.factors.setdefault(column, []).append((line, name))
    _define_parameter(card, line, definition)


def _match_names(
    card: Card, line: CardLine, pattern: str, names: Collection[str], noun: str
) -> list[str]:
    matches = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
    if not matches:
        message = f"no {noun} matches {format_repr(pattern)}.{suggest_remedy(pattern, names)}"
        if "*" not in pattern:
            line.raise_error(message, "undeclared-name")
        card.add_warning("unused-setting", line, message, "caution")
    return matches


def _read_external_argument(card: Card, line: CardLine) -> None:
    line.check_token_count(3, math.inf, "NAME extArg VALUE [MIN,MAX]")
    _define_parameter(card, line, line.tokens[2:])


def _define_parameter(card: Card, line: CardLine, tokens: list[str]) -> None:
    """Declare a parameter (value and optional range) or a formula with its arguments."""
    name, value_text, suffix = line.tokens[0], tokens[0], "".join(tokens[1:])
    if ".root:" in value_text:
        line.raise_unsupported(
            f"{format_repr(name)}, which is in a RooWorkspace,", "give its value or formula"
        )
    if suffix and not suffix.startswith("["):
        line.check_token_count(6, 6, "NAME rateParam BIN PROCESS FORMULA ARGUMENT,ARGUMENT")
        section, native = "definitions", _parse_root_formula(line, value_text, suffix)
    else:
        section, native = (
            "parameters",
            {"value": line.parse_number(value_text), **_parse_range(line, suffix)},
        )
        _clip_initial_value(card, line, native)
    previous_line, existing = card.declarations.setdefault((section, name), (line, native))
    if previous_line.tokens[1] == "param":
        _warn_about_replaced_range(card, line, native, existing)
    elif existing != native:
        message = (
            f"line {previous_line.number} has defined {format_repr(name)} differently; that is "
            "used."
        )
        card.add_warning("unused-setting", line, message, "caution")


def _warn_about_replaced_range(card: Card, line: CardLine, declared: Any, effective: Any) -> None:
    """Report a range on a rateParam or extArg `line` that a `param` line overrides."""
    if any(
        key in declared and declared[key] != effective.get(key) for key in ("min", "max", "fixed")
    ):
        message = (
            f"the range of {format_repr(line.tokens[0])} is not used, as in Combine: its 'param' "
            f"line sets [{effective['min']:g},{effective['max']:g}]. State the range on that line."
        )
        card.add_warning("unused-setting", line, message, "caution")


def _clip_initial_value(card: Card, line: CardLine, parameter: dict[str, Any]) -> None:
    """Clip the initial value of `parameter` to its range, as RooFit does."""
    value, bounds = (
        parameter["value"],
        [parameter[key] for key in ("min", "max") if key in parameter],
    )
    if bounds and (clipped := sorted([value, *bounds])[1]) != value:
        message = (
            f"{format_repr(line.tokens[0])} starts at {clipped:g}, since {value:g} is out of range."
        )
        card.add_warning("unused-setting", line, message, "caution")
        parameter["value"] = clipped


def _parse_root_formula(line: CardLine, text: str, arguments: str) -> Any:
    try:
        formula = translate_from_root(text := text.strip("\"'"), arguments.strip("{}").split(","))
        if mismatch := find_integer_mismatch(text):
            raise FormulaError(mismatch)
        return formula
    except FormulaError as error:
        line.raise_error(f"{error}.", "invalid-formula")


def _parse_range(line: CardLine, text: str) -> dict[str, Any]:
    if text in ("", "[const]"):
        return {"fixed": True} if text else {}
    if not (match := re.fullmatch(r"\[([^,]+),([^,]+)\]", text)):
        line.raise_error(f"expected a range, [MIN,MAX], but found {format_repr(text)}; correct it.")
    lower, upper = map(line.parse_number, match.groups())
    return {"min": lower, "max": upper} | ({"fixed": True} if lower == upper else {})


def _read_param(card: Card, line: CardLine) -> None:
    """Read a `param` line, whose value and range override a rateParam of the same name."""
    line.check_token_count(4, math.inf, "NAME param MEAN SIGMA [MIN,MAX]")
    name, _, mean_text, sigma, *extra_tokens = line.tokens
    mean, (down, _, up) = line.parse_number(mean_text), sigma.partition("/")
    sigma_down, sigma_up = (
        (-line.parse_number(down), line.parse_number(up)) if up else [line.parse_number(down)] * 2
    )
    if min(sigma_down, sigma_up) <= 0:
        line.raise_error(
            f"the width {format_repr(sigma)} must be positive, or be written -DOWN/+UP."
        )
    native: dict[str, Any] = {"value": mean}
    native |= {
        "min": mean - PARAM_RANGE_SIGMAS * sigma_down,
        "max": mean + PARAM_RANGE_SIGMAS * sigma_up,
    }
    if extra_tokens and extra_tokens[0].startswith("["):
        native |= _parse_range(line, "".join(extra_tokens))
    elif extra_tokens and NUMBER.match(extra_tokens[0].lstrip("({")):
        message = (
            f"{format_repr(' '.join(extra_tokens))} after the width of {format_repr(name)} is not "
            "used; write a range as [MIN,MAX], two widths as -DOWN/+UP, and start a comment with "
            "#."
        )
        card.add_warning("extra-values", line, message, "caution")
    if sigma_down == sigma_up:
        native["constraint"] = {"type": "normal", "observed": mean, "sigma": sigma_up}
    else:
        offset = f"{quote(name)} - {mean!r}"
        pull = f"min({offset}, 0) / {sigma_down!r} + max(0, {offset}) / {sigma_up!r}"
        _add_normal_measurement(card, line, pull, 1.0)
    previous_line, existing = card.declarations.get(("parameters", name), (line, native))
    if previous_line.tokens[1] == "param" and existing != native:
        line.raise_error(
            f"line {previous_line.number} constrains {format_repr(name)} differently.",
            "duplicate-name",
        )
    if previous_line.tokens[1] != "param":
        _warn_about_replaced_range(card, previous_line, existing, native)
    card.declarations["parameters", name] = line, native


def _read_constraint(card: Card, line: CardLine) -> None:
    line.check_token_count(4, 5, "NAME constr FORMULA ARGUMENT,ARGUMENT SIGMA")
    formula, *arguments, sigma = line.tokens[2:]
    width = float(sigma) if NUMBER.fullmatch(sigma) else quote(sigma)
    _add_normal_measurement(
        card, line, _parse_root_formula(line, formula, "".join(arguments)), width
    )


def _add_normal_measurement(card: Card, line: CardLine, mean: str, sigma: float | str) -> None:
    measurement = {"type": "normal", "observed": 0, "mean": mean, "sigma": sigma}
    name = line.tokens[0]
    previous_line, existing = card.declarations.setdefault(("auxiliary", name), (line, measurement))
    if existing != measurement:
        message = (
            f"line {previous_line.number} has another constraint named {format_repr(name)}; "
            "rename one."
        )
        line.raise_error(message, "duplicate-name")


def _read_group(card: Card, line: CardLine) -> None:
    name, _, *tokens = line.tokens
    if tokens[:1] != ["+=" if name in card.groups else "="]:
        line.raise_error(
            "write 'NAME group = MEMBERS' once, and 'NAME group += MEMBERS' after that."
        )
    card.groups.setdefault(name, {}).update(dict.fromkeys(tokens[1:], line))


def _read_auto_mc_stats(card: Card, line: CardLine) -> None:
    line.check_token_count(3, 5, "BIN autoMCStats THRESHOLD [INCLUDE_SIGNAL] [HIST_MODE]")
    pattern, _, threshold, signal, mode = line.tokens + ["0", "1"][len(line.tokens) - 3 :]
    if line.parse_integer(mode) not in (1, 2):
        line.raise_error(f"the hist-mode is {mode}; use 1 or 2.", "out-of-range")
    setting = AutoMcStats(
        line,
        line.parse_number(threshold),
        line.parse_integer(signal) != 0,
        line.parse_integer(mode) == 1,
    )
    card.bin_errors |= dict.fromkeys(
        _match_names(card, line, pattern, card.observed, "bin"), setting
    )


_READERS: dict[str, Callable[[Card, CardLine], None]] = {
    "rateParam": _read_rate_parameter,
    "extArg": _read_external_argument,
    "param": _read_param,
    "constr": _read_constraint,
    "group": _read_group,
    "autoMCStats": _read_auto_mc_stats,
    "edit": apply_edit,
    "flatParam": lambda card, line: None,  # It only marks a parameter that is free already.
}
_KINDS = {
    kind.lower(): kind
    for kind in (*PER_COLUMN_KINDS, *_SHAPE_KINDS, *_READERS, *_UNSUPPORTED_KINDS)
}
