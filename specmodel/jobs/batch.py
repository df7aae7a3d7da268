"""The result that jobs of several analyses share."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from specmodel._utils.findings import format_names
from specmodel.results import Result, Table


@dataclass(frozen=True, kw_only=True)
class Batch(Result):
    """Results by name. `failed` has the error message of each job that failed."""

    # Each is a `Result`, whose subclass is known only at run time.
    results: Mapping[str, Any]
    failed: Mapping[str, str]

    def tables(self) -> list[Table]:
        return [
            table._replace(title=": ".join(filter(None, (name, table.title))))
            for name, result in self.results.items()
            for table in result.tables()
        ]


def merge_warnings(results: Mapping[str, Result]) -> tuple[str, ...]:
    """Return each distinct warning, prefixed with the names of the results that have it."""
    names_by_warning = defaultdict(list)
    for name, result in results.items():
        for warning in result.warnings:
            names_by_warning[warning].append(name)
    return tuple(
        f"{format_names(names, max_count=3)}: {warning}"
        for warning, names in names_by_warning.items()
    )
