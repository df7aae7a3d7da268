"""The `tolerances` that 0.1.0 wrote into a record, which it derived from the result's key names.

`verify` uses them only to check that a stored record's `tolerances` are unedited.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from specmodel._utils.quantities import flatten_array, format_path, get_children, is_number
from specmodel.spec.records import Tolerance

_DIAGNOSTIC = re.compile(
    r"warnings|provenance|(.*_)?(ess|r_hat|divergences|evaluations|iterations|toys|draws|edm)"
    r"|ess_.*|at_bound|(several_)?minima|minimizer|lines|warmup|step_size|acceptance"
)
_PROBABILITY = re.compile(r"(.*_)?(p_values?|cls|cl_b|cl_sb|bayes_factor)(_.*)?")
_UNITLESS = re.compile(r"(.*_)?(z|q|q0|t|statistic|threshold|pull|constraint|correlations?)(_.*)?")


class _Entry(NamedTuple):
    keys: tuple[str, ...]
    value: Any
    siblings: Mapping[str, Any]
    error: Any
    is_error: bool


def compute_tolerances(
    result: Mapping[str, Any], *, is_development_build: bool = False
) -> dict[str, Tolerance]:
    """Return the nonzero tolerances by path, given a result with its `provenance`."""
    entries = list(_walk_entries(_Entry((), result, {}, None, False)))
    if is_development_build:  # It paired only adjacent keys, and gave an `error` no absolute part.
        entries = [
            entry._replace(
                siblings={k: v for k, v in entry.siblings.items() if k != "value"},
                error=entry.siblings.get(f"{entry.keys[-1]}_error"),
                is_error=entry.is_error and entry.keys[-1].endswith("_error"),
            )
            for entry in entries
        ]
    errors = [error for entry in entries if entry.is_error for error in _list_numbers(entry.value)]
    is_sampled = result["provenance"]["seed"] is not None and (
        any(errors) or bool(errors and result.get("toys"))
    )
    estimates = [
        entry
        for entry in entries
        if not entry.is_error
        and _list_numbers(entry.value)
        and not any(map(_DIAGNOSTIC.fullmatch, (entry.keys[0], entry.keys[-1])))
    ]
    magnitudes: dict[tuple[str, str], float] = defaultdict(float)
    for entry in estimates:
        kind = entry.keys[0], entry.keys[-1]
        magnitudes[kind] = max(magnitudes[kind], *map(abs, _list_numbers(entry.value)))
    tolerances = {}
    for entry in estimates:
        path = format_path(entry.keys)
        if is_sampled:
            tolerances[path] = _compute_sampled_tolerance(entry)
        elif entry.keys[0].startswith("correlation"):
            tolerances[entry.keys[0]] = _make_tolerance(0.01)
        else:
            magnitude = magnitudes[entry.keys[0], entry.keys[-1]]
            tolerances[path] = _compute_exact_tolerance(entry, magnitude)
    return {path: tolerance for path, tolerance in tolerances.items() if tolerance != Tolerance()}


def _list_numbers(value: Any) -> list[float]:
    return list(filter(is_number, flatten_array(value)))


def _walk_entries(parent: _Entry) -> Iterator[_Entry]:
    node, errors = parent.value, parent.error if isinstance(parent.error, dict) else {}
    for key, value in node.items():
        is_error = parent.is_error or (key.endswith("_error") and key[:-6] in node)
        error = node.get(f"{key}_error", errors.get(key))
        entry = _Entry((*parent.keys, key), value, node, error, is_error)
        children = get_children(value)
        yield from [entry] if children is None else _walk_entries(entry._replace(value=children))


def _compute_exact_tolerance(entry: _Entry, magnitude: float) -> Tolerance:
    key, value, siblings = entry.keys[-1], entry.value, entry.siblings
    if (
        isinstance(value, list)
        and len(value) >= 8
        and all(isinstance(p, list) and len(p) == 2 and all(map(is_number, p)) for p in value)
    ):
        axes = zip(*value, strict=True)
        return _make_tolerance(*(0.01 * (max(axis) - min(axis)) / 2 + 1e-12 for axis in axes))
    if key in ("value", "best_fit", "lower", "upper"):
        if is_number(siblings.get("error")):
            width = siblings["error"]
        elif is_number(siblings.get("lower")) and is_number(siblings.get("upper")):
            width = abs(siblings["upper"] - siblings["lower"]) / 2
        else:
            width = 0.0
        if width:
            return _make_tolerance(0.01 * width)
    if key == "value":
        return _make_tolerance(0.002 * max(magnitude, 1.0))
    if key == "error":
        fitted = siblings["value"] if is_number(siblings.get("value")) else 0.0
        return _make_tolerance(1e-9 * abs(fitted), relative=0.02)
    if key == "nll":
        return _make_tolerance(0.001, relative=1e-10)
    if _PROBABILITY.fullmatch(key):
        depth = max((abs(math.log(abs(p))) for p in _list_numbers(value) if p), default=0)
        return _make_tolerance(1e-300, relative=0.001 * max(2, depth))
    return _make_tolerance(0.001 * max(magnitude, 2.0 if _UNITLESS.fullmatch(key) else 1e-6))


def _compute_sampled_tolerance(entry: _Entry) -> Tolerance:
    errors = list(flatten_array(entry.error))
    if _list_numbers(errors) and len(errors) == len(list(flatten_array(entry.value))):
        largest = max(_list_numbers(errors))
        allowed = (6 * (error if is_number(error) else largest) for error in errors)
        return _make_tolerance(*allowed, relative=0.001)
    if not is_number(entry.value) or entry.keys[0].startswith("correlation"):
        return Tolerance()
    if entry.keys[-1] == "statistic":
        return _make_tolerance(0.001 * min(abs(entry.value), 1.0) + 1e-6, relative=0.01)
    errors = [v for key, v in entry.siblings.items() if key.endswith("_error") and is_number(v)]
    return _make_tolerance(max(6 * max(errors, default=0), 1e-6), relative=0.1)


def _make_tolerance(*absolute: float, relative: float = 0.0) -> Tolerance:
    return Tolerance(absolute=absolute if len(absolute) > 1 else absolute[0], relative=relative)
