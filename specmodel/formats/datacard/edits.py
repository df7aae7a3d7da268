"""The `nuisance edit` lines of a datacard, which act on the lines above them."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from specmodel._utils.findings import MAX_NAME_LENGTH, format_names, format_repr
from specmodel.formats.datacard.card import (
    SHAPE,
    Card,
    CardColumn,
    CardLine,
    CardNuisance,
    NuisanceValue,
    parse_nuisance_value,
)

#: Each repeat or choice in a pattern multiplies the time that a failing match can take.
MAX_BACKTRACKING_STEPS = 10**8
_REPEAT = re.compile(r"[*+{]")


def apply_edit(card: Card, line: CardLine) -> None:
    action = line.tokens[2] if line.tokens[2:] else ""
    if action not in _ACTIONS:
        line.raise_unsupported(
            f"'nuisance edit {action}'", f"use {format_names(_ACTIONS)}, or edit the values"
        )
    forms, apply_action = _ACTIONS[action]
    arguments = [
        token for token in line.tokens[3:] if token not in ("ifexists", "addq", "overwrite")
    ]
    if len(arguments) not in (len(form.split()) for form in forms):
        line.raise_error(f"write it as 'nuisance edit {action} {forms[0]}'.")
    if not apply_action(card, line, *arguments) and "ifexists" not in line.tokens:
        message = f"'{' '.join(line.tokens[2:])[:200]}' matches nothing above it"
        card.add_warning(
            "unused-setting", line, f"{message}; correct it, or add 'ifexists'.", "caution"
        )


def _match_regex(line: CardLine, pattern: str, names: Iterable[str]) -> set[str]:
    """Return the `names` that match the regular expression `pattern`, or all for `*`."""
    unique_names = set(names)
    if pattern == "*":
        return unique_names
    max_length = min(max(map(len, unique_names), default=0), MAX_NAME_LENGTH) + 2
    branch_count = pattern.count("?") + min(pattern.count("|"), pattern.count("("))
    log_step_count = len(_REPEAT.findall(pattern)) * math.log(max_length) + branch_count * math.log(
        2
    )
    if log_step_count > math.log(MAX_BACKTRACKING_STEPS) or re.search(r"\)[*+{]", pattern):
        line.raise_unsupported(
            f"the pattern {format_repr(pattern)}, with so many repeats,", "simplify it"
        )
    try:
        return {name for name in unique_names if re.fullmatch(pattern, name[:MAX_NAME_LENGTH])}
    except (re.error, RecursionError, OverflowError) as error:
        line.raise_error(f"{format_repr(pattern)} is not a regular expression: {error}.")


def _match_columns(card: Card, line: CardLine, process: str, channel: str) -> list[CardColumn]:
    processes = _match_regex(line, process, card.processes)
    channels = _match_regex(line, channel.replace("+", r"\+"), card.observed)
    return [c for c in card.scan_columns(line) if c.process in processes and c.channel in channels]


def _match_nuisances(card: Card, line: CardLine, pattern: str) -> list[CardNuisance]:
    names = _match_regex(line, pattern, (nuisance.name for nuisance in card.nuisances))
    return [nuisance for nuisance in card.nuisances if nuisance.name in names]


def _get_or_add_nuisance(card: Card, nuisance: CardNuisance) -> CardNuisance:
    """Return the nuisance with the name and kind of `nuisance`, adding it if absent."""
    for existing in card.nuisances:
        if (existing.name, existing.kind) == (nuisance.name, nuisance.kind):
            return existing
    card.nuisances.append(nuisance)
    return nuisance


def _add_nuisance(
    card: Card, line: CardLine, process: str, channel: str, name: str, kind: str, value: str
) -> bool:
    if kind not in ("lnN", "lnU") and not SHAPE.fullmatch(kind):
        line.raise_unsupported(
            f"adding a nuisance of kind {format_repr(kind)}", "give it a line of its own"
        )
    columns, added = (
        _match_columns(card, line, process, channel),
        parse_nuisance_value(line, kind, value, name),
    )
    target = _get_or_add_nuisance(card, CardNuisance(line, name, kind, [], {}))
    for column in columns:
        if added is None:
            break
        if column not in target.entries or "overwrite" in line.tokens:
            target.entries[column] = added
        elif "addq" in line.tokens and kind in ("lnN", "lnU"):
            target.entries[column] = _add_in_quadrature(line, target.entries[column], added)
        else:
            line.raise_error(
                f"{format_repr(name)} has a value for {column}; add 'overwrite' or 'addq'."
            )
    return bool(columns)


def _add_in_quadrature(
    line: CardLine, first: NuisanceValue, second: NuisanceValue
) -> NuisanceValue:
    def combine_factors(a: float, b: float) -> float:
        if math.log(a) * math.log(b) < 0:
            line.raise_error(
                f"{a:g} and {b:g} vary in opposite directions; cannot add in quadrature."
            )
        return math.exp(math.copysign(math.hypot(math.log(a), math.log(b)), a * b - 1))

    down = combine_factors(first.down or 1 / first.value, second.down or 1 / second.value)
    return NuisanceValue(combine_factors(first.value, second.value), down, first.template)


def _drop_nuisance(card: Card, line: CardLine, process: str, channel: str, name: str) -> bool:
    columns, nuisances = (
        _match_columns(card, line, process, channel),
        _match_nuisances(card, line, name),
    )
    for nuisance in nuisances:
        for column in columns:
            nuisance.entries.pop(column, None)
    return bool(columns and nuisances)


def _rename_nuisance(card: Card, line: CardLine, *arguments: str) -> bool:
    *column_patterns, old_name, new_name = arguments
    if ("parameters", old_name) in card.declarations:
        line.raise_unsupported(
            f"renaming the parameter {format_repr(old_name)}", "change the name on its own lines"
        )
    columns = _match_columns(card, line, *(column_patterns or "**"))
    nuisances = [candidate for candidate in card.nuisances if candidate.name == old_name]
    for nuisance in nuisances:
        moved = {c: nuisance.entries.pop(c) for c in columns if c in nuisance.entries}
        target = _get_or_add_nuisance(card, replace(nuisance, name=new_name, entries={}))
        if target.entries.keys() & moved.keys():
            line.raise_error(
                f"{format_repr(old_name)} and {format_repr(new_name)} act on the same process; "
                "drop one first."
            )
        target.entries |= moved
    return bool(columns and nuisances)


def _change_kind(card: Card, line: CardLine, name: str, kind: str) -> bool:
    nuisances = _match_nuisances(card, line, name)
    for nuisance in nuisances:
        pair = {nuisance.kind, kind}
        if not (pair <= {"lnN", "lnU"} or all(map(SHAPE.fullmatch, pair))):
            line.raise_unsupported(
                f"a change from {nuisance.kind} to {format_repr(kind)}", "rewrite its line"
            )
        nuisance.kind = kind
    return bool(nuisances)


def _freeze_nuisance(card: Card, line: CardLine, name: str) -> bool:
    names = [nuisance.name for nuisance in card.nuisances] + [name for _, name in card.declarations]
    card.frozen |= (matches := _match_regex(line, name, names))
    return bool(matches)


_ACTIONS: dict[str, tuple[tuple[str, ...], Callable[..., bool]]] = {
    "add": (("PROCESS BIN NAME KIND VALUE",), _add_nuisance),
    "drop": (("PROCESS BIN NAME",), _drop_nuisance),
    "rename": (("PROCESS BIN OLD NEW", "OLD NEW"), _rename_nuisance),
    "changepdf": (("NAME KIND",), _change_kind),
    "freeze": (("NAME",), _freeze_nuisance),
}
