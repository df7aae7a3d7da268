"""Selects the plots of a result by its type. Each plot module registers its result classes."""

from functools import singledispatch

from specmodel.plots.style import View


@singledispatch
def create_views(result: object) -> dict[str, View]:
    """Return the plots of `result` by kind, the default first; empty if it has none."""
    return {}
