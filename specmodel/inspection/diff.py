"""Describes how two specs differ, in terms of channels, samples, systematics and bins."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from specmodel._utils.findings import (
    JsonPath,
    describe_path,
    format_count,
    format_pointer,
    format_repr,
)
from specmodel._utils.quantities import flatten_result, is_number
from specmodel.loading.load import resolve_spec
from specmodel.results import Result, Table, create_provenance
from specmodel.spec.base import FormulaString, as_tuple
from specmodel.spec.blinding import withhold_results
from specmodel.spec.digest import digest, encode_canonical
from specmodel.spec.events import EventColumn
from specmodel.spec.input_types import SpecSource
from specmodel.spec.model import Spec

MAX_REPEATED_CHANGES = 3


@dataclass(frozen=True)
class Change:
    """One difference. `pointer` is a JSON pointer into the native form of the specs."""

    kind: Literal["added", "removed", "changed"]
    pointer: str
    where: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Difference(Result):
    """`same_model` ignores descriptions, analyses and results, as the digest does."""

    identical: bool
    same_model: bool
    digests: tuple[str, str]
    changes: tuple[Change, ...]

    def tables(self) -> list[Table]:
        if self.identical:
            return [Table("no differences", (), ())]
        # Collapse repeated changes, such as one systematic removed from many samples.
        occurrences: Counter[tuple[str, str]] = Counter()
        lines = []
        for change in self.changes:
            occurrences[key := (change.where.rpartition(", ")[2], change.message)] += 1
            if occurrences[key] <= MAX_REPEATED_CHANGES:
                lines.append(": ".join(filter(None, (change.where, change.message))))
        lines += [
            f"{subject}: {message}, in "
            f"{format_count(occurrence_count - MAX_REPEATED_CHANGES, 'more place')}"
            for (subject, message), occurrence_count in occurrences.items()
            if occurrence_count > MAX_REPEATED_CHANGES
        ]
        status = "the model is the same" if self.same_model else "the models differ"
        title = f"{status}: {format_count(len(self.changes), 'change')}"
        return [Table(title, ("",), [(line,) for line in lines])]


def diff(old: SpecSource, new: SpecSource, /) -> Difference:
    """Compare two specs or files, in any formats. Key order and spelling do not count.

    Args:
        old: A spec, or a path or dict in any format that `load` reads.
        new: The model to compare with `old`.
    """
    before, after = resolve_spec(old), resolve_spec(new)
    changes = tuple(
        _iter_changes(
            _prepare_for_comparison(before, after), _prepare_for_comparison(after, before), ()
        )
    )
    return Difference(
        identical=not changes,
        same_model=digest(before) == digest(after),
        digests=(digest(before), digest(after)),
        changes=changes,
        provenance=create_provenance("diff", lambda: digest(after)),
    )


def _prepare_for_comparison(spec: Spec, other: Spec) -> dict[str, Any]:
    """Return the fields of `spec`, without the counts that are blind in either spec."""
    channels = dict(spec.channels)
    blind_in_other = [name for name, channel in other.channels.items() if channel.blind]
    spec, _ = withhold_results(spec, channels.keys() & blind_in_other)
    for name, channel in (*spec.channels.items(), *other.channels.items()):
        if channel.blind and name in channels:
            channels[name] = channels[name].model_copy(update={"observed": None})
    results = {
        name: flatten_result(record.result) | {"quoted": record.quoted}
        for name, record in spec.results.items()
    }
    return dict(spec) | {"channels": channels, "results": results}


def _iter_changes(old: Any, new: Any, path: JsonPath) -> Iterator[Change]:
    if old == new:
        return
    if old is None or new is None:
        kind: Any = "added" if old is None else "removed"
        yield _create_change(kind, path, kind + _summarize_value(new if old is None else old))
    elif isinstance(old, Mapping | BaseModel) and isinstance(new, Mapping | BaseModel):
        old, new = dict(old), dict(new)
        for key in old | new:
            yield from _iter_changes(old.get(key), new.get(key), (*path, key))
    elif isinstance(old, EventColumn) and isinstance(new, EventColumn):
        yield _create_change("changed", path, _compare_events(old.tolist(), new.tolist()))
    elif (old_objects := _index_objects(old)) and (new_objects := _index_objects(new)):
        yield from _iter_changes(old_objects, new_objects, path)
    elif message := _compare_values(*(_to_tuple(value) for value in (old, new))):
        yield _create_change("changed", path, message)


def _index_objects(value: Any) -> dict[int, Any]:
    """Return a tuple of objects, such as the densities of a sum, by index; otherwise {}."""
    is_list = isinstance(value, tuple) and all(isinstance(item, BaseModel) for item in value)
    return dict(enumerate(value)) if is_list else {}


def _compare_events(old: list[float], new: list[float]) -> str:
    before, after = Counter(old), Counter(new)
    added, removed = (after - before).total(), (before - after).total()
    if not added and not removed:
        return "has the same values in another order"
    return f"has {len(old):,} -> {len(new):,} values: {added:,} added, {removed:,} removed"


def _create_change(kind: Any, path: JsonPath, message: str) -> Change:
    """Split `path` into a description of the named parts and the remaining field path."""
    location = describe_path(path)
    prefix_length = next(
        end for end in range(len(path) + 1) if describe_path(path[:end]) == location
    )
    field = "/".join(map(str, path[prefix_length:]))
    return Change(kind, format_pointer(path), location, f"{field} {message}".lstrip())


def _to_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list) else as_tuple(value)


def _summarize_value(value: Any) -> str:
    """Return a short summary of `value` in parentheses, with a leading space, or ""."""
    if isinstance(value, Mapping | BaseModel):
        fields = dict(value)
        summary = fields.get("type") or fields.get("yields")
        return _summarize_value(summary) if summary else ""
    values = _to_tuple(value)
    if len(values) > 1 and all(map(is_number, values)):
        return f" ({format_count(len(values), 'value')}, total {_format_value(sum(values))})"
    return f" ({', '.join(map(_format_value, values[:5]))}{', ...' * (len(values) > 5)})"


def _compare_values(old: tuple[Any, ...], new: tuple[Any, ...]) -> str | None:
    if len(old) != len(new):
        return f"{_summarize_value(old).strip()} -> {_summarize_value(new).strip()}"
    changed_indices = [
        i for i, (a, b) in enumerate(zip(old, new, strict=True)) if not _are_equivalent(a, b)
    ]
    if not changed_indices or len(old) == 1:
        return _format_transition(old[0], new[0]) if changed_indices else None
    is_numeric = all(map(is_number, old + new))
    index = (
        max(changed_indices, key=lambda i: abs(new[i] - old[i]))
        if is_numeric
        else changed_indices[0]
    )
    text = f"in bin {index}: {_format_transition(old[index], new[index])}"
    if len(changed_indices) > 1:
        text = (
            f"in {len(changed_indices)} of {len(old)} bins, {'most' if is_numeric else 'first'} "
            f"{text}"
        )
    return text + (f"; total {_format_transition(sum(old), sum(new))}" if is_numeric else "")


def _are_equivalent(old: Any, new: Any) -> bool:
    are_formulas = isinstance(old, FormulaString) and isinstance(new, FormulaString)
    return bool(encode_canonical(old) == encode_canonical(new) if are_formulas else old == new)


def _format_transition(old: Any, new: Any) -> str:
    text = f"{_format_value(old)} -> {_format_value(new)}"
    if is_number(old) and is_number(new) and old and old != new:
        text += f" ({100 * (new - old) / abs(old):+.3g}%)"
    return text


def _format_value(value: Any) -> str:
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_defaults=True)
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.7g}" if isinstance(value, float) else format_repr(value)
