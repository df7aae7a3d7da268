"""Pairs each value of a result with its recorded counterpart and its declared tolerance."""

import dataclasses
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from specmodel._utils.quantities import format_path, get_children
from specmodel._utils.tolerances import (
    METADATA_KEY,
    STANDARD_ERROR_COUNT,
    WIDTH_FRACTION,
    Scope,
    ToleranceRule,
    Values,
    evaluate_scale,
    get_max_magnitude,
)
from specmodel.results import Result
from specmodel.spec.records import Tolerance

#: Keys of a result that hold no quantity.
METADATA_KEYS = ("warnings", "provenance")
_NUMERIC_TYPES = {int, float, type(None)}


class Absent(Enum):
    """Stands for a key that only one of the two sides has."""

    KEY = "no such key"


def convert_to_array(value: Any) -> Values | None:
    """Return numbers as an array with NaN for null; None if ragged or of any other type."""
    if type(value) is float:
        return np.array(value)
    try:
        items = np.array(value, dtype=object)
        return items.astype(float) if set(map(type, items.flat)) <= _NUMERIC_TYPES else None
    except ValueError, OverflowError, RuntimeError:
        return None


@dataclass(frozen=True)
class Quantity:
    """A value of the recomputed result, and what the record holds under the same keys."""

    keys: tuple[str, ...]
    recomputed: Any
    recorded: Any
    scope: Scope
    recorded_scope: Scope
    declared_rule: ToleranceRule | None = None
    #: The keys of the field that declares the rule.
    declared_keys: tuple[str, ...] = ()
    #: For an estimate KEY, the recomputed and the recorded KEY_error.
    errors: tuple[Any, Any] = (None, None)
    #: For a KEY_error, the recomputed KEY. Its rule is `declared_rule`.
    estimate: Any = Absent.KEY

    @property
    def path(self) -> str:
        return format_path(self.keys)

    @property
    def is_error(self) -> bool:
        return self.estimate is not Absent.KEY

    @cached_property
    def rule(self) -> ToleranceRule:
        if self.is_error:
            return self._make_error_rule()
        if self.declared_rule:
            return self.declared_rule
        is_integer = np.asarray(self.recomputed, dtype=object).size and all(
            isinstance(item, int) for item in np.asarray(self.recomputed, dtype=object).flat
        )
        return ToleranceRule(relative=0.0) if is_integer else ToleranceRule()

    @property
    def has_sampling_error(self) -> bool:
        error = convert_to_array(self.errors[0])
        return error is not None and get_max_magnitude(error) > 0

    def swap_sides(self) -> Quantity:
        """Return the quantity with the record in the role of the recomputed result."""
        sides = {"recomputed": self.recorded, "scope": self.recorded_scope}
        return replace(self, **sides, errors=self.errors[::-1])

    @property
    def is_error_reproduced(self) -> bool:
        recomputed, recorded = map(convert_to_array, self.errors)
        if recomputed is None or recorded is None or recomputed.shape != recorded.shape:
            return False
        return np.allclose(recorded, recomputed, rtol=1e-4, atol=0, equal_nan=True)

    def compute_absolute_tolerance(self, rule: ToleranceRule, values: Values) -> Values:
        """Return the absolute part of the tolerance at the recomputed `values`."""
        absolute = evaluate_scale(rule.absolute, values, self.scope)
        error = None if self.errors[0] is None else convert_to_array(self.errors[0])
        if error is None or error.shape not in ((), values.shape):
            return absolute
        error = np.where(np.isnan(error), get_max_magnitude(error), error)
        min_error = evaluate_scale(rule.min_error, values, self.scope)
        return absolute + STANDARD_ERROR_COUNT * np.maximum(error, min_error)

    def _make_error_rule(self) -> ToleranceRule:
        """A standard error agrees to 2% in a reproduced run, and else within `error_factor`."""
        rule, estimate = self.declared_rule or ToleranceRule(), convert_to_array(self.estimate)
        if estimate is None or estimate.shape != np.shape(self.recomputed):
            estimate = np.array(0.0)
        # An error far below the estimate's own tolerance is rounding noise of a quadrature.
        noise = WIDTH_FRACTION * (
            evaluate_scale(rule.absolute, estimate, self.scope)
            + rule.relative * np.nan_to_num(np.abs(estimate))
        )
        margin = noise + 2 * evaluate_scale(rule.min_error, estimate, self.scope)
        fraction = (rule.error_factor - 1) / (rule.error_factor + 1)
        return ToleranceRule(
            absolute=lambda *_: noise,
            relative=2 * WIDTH_FRACTION,
            rerun=ToleranceRule(
                absolute=lambda values, _: fraction * values + margin, relative=fraction
            ),
        )


def pair_quantities(
    result: Result,
    recorded: Mapping[str, Any] | None = None,
    released_keys: Mapping[str, Sequence[str]] | None = None,
) -> list[Quantity]:
    """Return each scalar and array of `result` or of `recorded`.

    Args:
        result: The recomputed result, whose fields declare the tolerances.
        recorded: A record's JSON data; by default that of `result`.
        released_keys: The keys that an earlier release gave. Fields added since are left out.
    """
    data = result.to_dict()
    sides = [
        {key: value for key, value in side.items() if key not in METADATA_KEYS}
        for side in (data, data if recorded is None else recorded)
    ]
    root = Quantity((), sides[0], sides[1], {}, {})
    return list(_walk_quantities(root, result, "", released_keys))


def _walk_quantities(
    parent: Quantity, node: Any, field_name: str, released_keys: Mapping[str, Sequence[str]] | None
) -> Iterator[Quantity]:
    """`node` is the Python object behind `parent`, and lies in the field `field_name`."""
    recomputed, recorded = get_children(parent.recomputed), get_children(parent.recorded)
    is_list = isinstance(parent.recomputed, list)
    if recomputed is None or recorded is None or is_list != isinstance(parent.recorded, list):
        yield parent
        return
    scopes, rules = (parent.scope, parent.recorded_scope), {}
    if is_dataclass := dataclasses.is_dataclass(node):
        scopes = ChainMap(dict(recomputed), scopes[0]), ChainMap(dict(recorded), scopes[1])  # type: ignore[arg-type]
        rules = {field.name: field.metadata.get(METADATA_KEY) for field in dataclasses.fields(node)}
        if released_keys is not None:
            released_names = released_keys.get(field_name, ())
            recomputed = {key: value for key, value in recomputed.items() if key in released_names}
    for key in dict.fromkeys([*recomputed, *recorded]):
        keys, rule = (*parent.keys, key), rules.get(key)
        estimate = _get_child(parent.estimate, key, Absent.KEY)
        errors = _get_child(parent.errors[0], key), _get_child(parent.errors[1], key)
        if is_dataclass:
            errors = recomputed.get(f"{key}_error"), recorded.get(f"{key}_error")
            estimate_key = key.removesuffix("_error")
            if rule is None and estimate_key != key and estimate_key in recomputed:
                estimate, rule = recomputed[estimate_key], rules.get(estimate_key)
        child = Quantity(
            keys,
            recomputed.get(key, Absent.KEY),
            recorded.get(key, Absent.KEY),
            ChainMap({"key": key}, scopes[0]),  # type: ignore[arg-type]
            ChainMap({"key": key}, scopes[1]),  # type: ignore[arg-type]
            rule or parent.declared_rule,
            keys if rule else parent.declared_keys,
            errors,
            estimate,
        )
        if get_children(child.recomputed) is None:
            yield child
        elif is_dataclass:
            yield from _walk_quantities(child, getattr(node, key, None), key, released_keys)
        else:
            item = None if node is None else node[int(key) if is_list else key]
            yield from _walk_quantities(child, item, field_name, released_keys)


def _get_child(value: Any, key: str, default: Any = None) -> Any:
    return value.get(key, default) if isinstance(value, Mapping) else default


def compute_tolerances(quantities: Sequence[Quantity]) -> dict[str, Tolerance]:
    """Return a record's `tolerances`, to two digits.

    Exact values and standard errors have no entry. A field with `is_uniform` has a single one.
    """
    tolerances = {}
    for quantity in quantities:
        values = convert_to_array(quantity.recomputed)
        if quantity.is_error or values is None or not np.isfinite(values).any():
            continue
        rule = quantity.rule.rerun or quantity.rule
        absolute = quantity.compute_absolute_tolerance(rule, values)
        if absolute.ndim and not rule.is_curve:
            absolute = np.broadcast_to(absolute, values.shape)
        items = tuple(float(f"{item:.2g}") for item in absolute.flat)
        if any(items) or rule.relative:
            keys = quantity.declared_keys if quantity.rule.is_uniform else quantity.keys
            tolerances[format_path(keys)] = Tolerance(
                absolute=items if len(items) > 1 else items[0], relative=rule.relative
            )
    return tolerances
