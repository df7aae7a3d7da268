"""Cross-field checks of a spec. The compiler assumes that a spec has passed them."""

from specmodel.validation.checks.run import (
    check_spec,
    collect_impossible_counts,
    is_deferrable,
    mark_validated,
    require_valid,
)

__all__ = [
    "check_spec",
    "collect_impossible_counts",
    "is_deferrable",
    "mark_validated",
    "require_valid",
]
