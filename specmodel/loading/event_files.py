"""Reads the event files that a spec names into the spec itself."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from specmodel._utils.file_access import EXTERNAL_FILE_ERROR, record_data_file, record_input
from specmodel._utils.findings import (
    Finding,
    JsonPath,
    create_finding,
    format_names,
    format_repr,
    suggest_remedy,
)
from specmodel.spec.base import FrozenDict, Node
from specmodel.spec.events import EventColumn, Events
from specmodel.spec.model import Spec
from specmodel.validation.checks.unused_events import find_events_uses
lazy from specmodel.formats.tables import TableError, read_table

#: Names that people give to a column of event weights.
_WEIGHT_NAME = re.compile(r"s?w|wt|.*(weight|wgt).*", re.IGNORECASE)


def load_event_files(spec: Spec, directory: Path) -> tuple[Spec, list[Finding]]:
    """Return `spec` with the used columns of its event files, except blind channels'."""
    findings = []
    for channel in spec.channels.values():
        if channel.blind and isinstance(channel.observed, Events) and channel.observed.file:
            record_input(directory / channel.observed.file, "blind data")
    for path, events, names in find_events_uses(spec):
        if events.file is None:
            continue
        for name in events.columns.keys() - names:
            message = f"{format_repr(name)} is not an observable here.{suggest_remedy(name, names)}"
            findings.append(create_finding("undeclared-name", (*path, "columns", name), message))
        sources = {name: events.columns.get(name, name) for name in names}
        input_file = record_data_file(directory / events.file, events.file, directory)
        try:
            table = read_table(directory / events.file, list(sources.values()), events.tree)
        except TableError as error:
            reason = f"{events.file}: {EXTERNAL_FILE_ERROR}" if input_file.is_external else error
            findings.append(create_finding("bad-table", (*path, "file"), str(reason)))
            continue
        file_name = Path(events.file).name
        unused_weights = _describe_unused_weights(file_name, table.column_names, sources.values())
        for warning in (*table.warnings, *unused_weights):
            findings.append(create_finding("suspect-table", (*path, "file"), warning, "caution"))
        columns = {
            name: EventColumn((table.columns[key] + 0.0).tobytes()) for name, key in sources.items()
        }
        spec = _replace_at_path(spec, path, Events(events=columns, read_from=file_name))
    return spec, findings


def _describe_unused_weights(
    file: str, column_names: list[str], used_columns: Iterable[str]
) -> list[str]:
    used_names = {name.casefold() for name in used_columns}
    weights = [name for name in map(str.strip, column_names) if _WEIGHT_NAME.fullmatch(name)]
    if not weights or any(name.casefold() in used_names for name in weights):
        return []
    return [f"{file}: the column {format_names(weights, 3)} is not used; every event has weight 1."]


def _replace_at_path(node: Any, path: JsonPath, value: Events) -> Any:
    """Return a copy of `node` with `value` at `path`."""
    if not path:
        return value
    key, remaining_path = path[0], path[1:]
    if isinstance(node, Node):
        return node.model_copy(
            update={str(key): _replace_at_path(getattr(node, str(key)), remaining_path, value)}
        )
    if isinstance(key, int):
        return (*node[:key], _replace_at_path(node[key], remaining_path, value), *node[key + 1 :])
    return FrozenDict({**node, key: _replace_at_path(node[key], remaining_path, value)})
