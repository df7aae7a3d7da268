"""Keeps the counts and events of blind channels out of findings and recorded results."""

from collections.abc import Collection, Iterator
from typing import Any

from specmodel._utils.findings import Finding, JsonPath, create_finding, format_repr
from specmodel.errors import suggest_name
from specmodel.spec.base import FrozenDict
from specmodel.spec.channels import Channel
from specmodel.spec.digest import digest
from specmodel.spec.events import EventColumn, Events
from specmodel.spec.model import Spec
from specmodel.spec.records import Record

WITHHELD_MESSAGE = "The value is not shown, since the channel is blind."

#: Findings with these codes quote keys alone.
_KEY_CODES = ("unknown-key", "missing-key", "invalid-name")
_RULES = {
    "out-of-range": "cannot be negative",
    "not-finite": "must hold only finite numbers",
    "wrong-length": "cannot be empty",
}
_GENERAL_RULE = (
    "must be a number, a list of numbers, or an object with either 'file', or 'events' with "
    "equally long lists of numbers"
)


def find_blind_channels(data: Any) -> set[str]:
    """The channels of unvalidated `data` that are meant to be blind, even with a typo."""
    return {
        name
        for channels in _get_similar_values(data, "channels")
        if isinstance(channels, dict)
        for name, channel in channels.items()
        if any(_get_similar_values(channel, "blind"))
    }


def _get_similar_values(data: Any, expected_key: str) -> Iterator[Any]:
    """The values under `expected_key`, and under unknown keys that resemble it."""
    for key, value in data.items() if isinstance(data, dict) else ():
        is_known = key in Channel.model_fields or key in Spec.model_fields
        if key == expected_key or (not is_known and suggest_name(str(key)[:99], [expected_key])):
            yield value


def is_blind_path(path: JsonPath, blind_channels: Collection[str]) -> bool:
    """Whether `path` leads to or into a value that may hold data of `blind_channels`."""
    if not blind_channels or len(path) < 3:
        return False
    if path[0] == "results":
        return path[2] != "provenance"
    is_data_key = path[2] == "observed" or path[2] not in Channel.model_fields
    is_channel = path[0] == "channels" or path[0] not in Spec.model_fields
    return is_channel and path[1] in blind_channels and is_data_key


def strip_event_index(path: JsonPath) -> JsonPath:
    """The index of an event is a lower bound of the number of events."""
    return path[:5] if path[2:4] == ("observed", "events") else path


def redact_finding(finding: Finding, blind_channels: Collection[str]) -> Finding:
    """A structural finding without the value that it quotes, if that value is blind."""
    path = finding.path
    if isinstance(path, int) or finding.code in _KEY_CODES:
        return finding
    if not is_blind_path(path, blind_channels):
        return finding
    if path[0] == "results":
        message = f"{format_repr(path[-1])} is invalid; correct or remove it. {WITHHELD_MESSAGE}"
        return create_finding(finding.code, path, message, finding.level)
    message = f"'observed' {_RULES.get(finding.code, _GENERAL_RULE)}. {WITHHELD_MESSAGE}"
    return create_finding(finding.code, strip_event_index(path), message, finding.level)


def mark_channels_blind(spec: Spec, names: Collection[str]) -> Spec:
    """`spec` with `blind` set in these channels, where error recovery dropped an invalid flag."""
    unmarked = [name for name in names if name in spec.channels and not spec.channels[name].blind]
    return _update_channels(spec, {name: {"blind": True} for name in unmarked})


def replace_blind_data(spec: Spec) -> Spec:
    """`spec` with placeholders for blind data, so that no check can quote or depend on them."""
    updates = {
        name: {"observed": _create_placeholder(channel.observed)}
        for name, channel in spec.channels.items()
        if channel.blind and channel.observed is not None
    }
    return _update_channels(spec, updates)


def _create_placeholder(observed: Any) -> Any:
    if not isinstance(observed, Events):
        return (1.0,) * len(observed) if isinstance(observed, tuple) else 1.0
    if observed.events is None:
        return observed
    columns = FrozenDict(dict.fromkeys(observed.events, EventColumn(bytes(8))))
    return observed.model_copy(update={"events": columns})


def _update_channels(spec: Spec, updates: dict[str, dict[str, Any]]) -> Spec:
    if not updates:
        return spec
    changed = {name: spec.channels[name].model_copy(update=updates[name]) for name in updates}
    return spec.model_copy(update={"channels": FrozenDict(spec.channels | changed)})


def withhold_results(spec: Spec, blind_channels: Collection[str]) -> tuple[Spec, tuple[str, ...]]:
    """Remove recorded values that may reveal `blind_channels`; also return those results' names.

    Any number that was computed from the counts can reveal them, so a result keeps its values only
    if its digest shows that it was computed with these channels blind. A withheld result keeps its
    keys and provenance, and so fails `verify`.
    """
    if not blind_channels or not spec.results:
        return spec, ()
    is_blind = set(blind_channels) <= set(list_channels_without_data(spec))
    safe_digest = digest(spec) if is_blind else None
    changed = {
        name: redacted
        for name, record in spec.results.items()
        if (redacted := _redact_record(record, blind_channels, safe_digest)) != record
    }
    if not changed:
        return spec, ()
    return spec.model_copy(update={"results": FrozenDict(spec.results | changed)}), tuple(changed)


def list_channels_without_data(spec: Spec) -> list[str]:
    return [
        name for name, channel in spec.channels.items() if channel.blind or channel.observed is None
    ]


def _redact_record(
    record: Record, blind_channels: Collection[str], safe_digest: str | None
) -> Record:
    prefixes = tuple(f"channels/{name}/observed" for name in blind_channels)
    quoted = {path: quote for path, quote in record.quoted.items() if not path.startswith(prefixes)}
    update: dict[str, Any] = {"quoted": FrozenDict(quoted)}
    if record.provenance is None or record.provenance.digest != safe_digest:
        update |= dict.fromkeys(record.result) | {"tolerances": FrozenDict()}
    return record.model_copy(update=update)
