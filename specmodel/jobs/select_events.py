"""Event selection from tables of weighted simulated events."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Protocol, Self, cast

import numpy as np
from pydantic import ConfigDict, Field, ValidationError, model_validator

from specmodel._utils.array_types import Floats
from specmodel._utils.signatures import declare_keywords
from specmodel.errors import AnalysisError, UsageError
from specmodel.formats.tables import TableError, read_columns
from specmodel.options import OneOrMoreNames, create_usage_error
from specmodel.results import Provenance
from specmodel.selection.cuts import DiscriminantSample
from specmodel.selection.result import RATIO, CutOptions, SelectResult, choose_cuts
from specmodel.spec.input_types import EventTable
lazy from specmodel.selection.ratio import estimate_ratio

MAX_OBSERVABLES = 4


class EventOptions(CutOptions):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    score: str | None = Field(
        default=None, description="Column to cut on; signal has the high values."
    )
    observable: OneOrMoreNames = Field(
        default=(), description="Column in which to estimate the densities, for their ratio."
    )
    density: Literal["kernel", "histogram"] = Field(
        default="kernel", description="Density estimation method."
    )
    width: float | None = Field(
        default=None,
        ge=0.01,
        le=8,
        description="Kernel or bin width, in normal scores; by default from Scott's rule.",
    )
    label: str | None = Field(default=None, description="Column of signal and background labels.")
    signal_label: float = Field(
        default=1.0, description="The label of signal events; all others are background."
    )
    weight: str | None = Field(default=None, description="Column of weights; by default each is 1.")
    signal_yield: float | None = Field(
        default=None, gt=0, description="Scale the signal to this total."
    )
    background_yield: float | None = Field(
        default=None, gt=0, description="Scale the background to this total."
    )
    min_events: float = Field(
        default=20.0,
        ge=1,
        description="Effective simulated background events that a cut must keep.",
    )
    tree: str | None = Field(default=None, description="The tree, if a ROOT file has several.")
    seed: int = Field(default=0, ge=0, description="Seed of the split into folds.")

    @model_validator(mode="after")
    def _check_discriminant(self) -> Self:
        if (self.score is None) == (not self.observable):
            raise ValueError("give either a 'score' column, or one or more 'observable' columns")
        if len(self.observable) > MAX_OBSERVABLES:
            raise ValueError(
                f"densities in over {MAX_OBSERVABLES} observables need too many events; train a "
                "classifier, and give its 'score'"
            )
        return self


class _Selector[**Keywords](Protocol):
    def __call__(
        self,
        events: EventTable,
        background: EventTable | None = None,
        /,
        *invalid: Keywords.args,
        **keywords: Keywords.kwargs,
    ) -> SelectResult: ...


# Jedi skips this alias, and so reads the decorated function.
type _SelectorDecorator[**Keywords] = Callable[[Callable[..., SelectResult]], _Selector[Keywords]]


def _declare_options[**Keywords](
    options_class: Callable[Keywords, CutOptions],
) -> _SelectorDecorator[Keywords]:
    """Show the fields of `options_class` as keywords, to type checkers, `inspect` and `help`."""

    def add_keywords(function: Any) -> Any:
        declare_keywords(function, cast("type[CutOptions]", options_class).model_fields)
        return function

    return add_keywords


@_declare_options(EventOptions)
def select_events(
    events: EventTable, background: EventTable | None = None, /, **keywords: Any
) -> SelectResult:
    """The ROC curve and the best cut, from a table with a `label`, or signal and background tables.

    Args:
        events: The signal events, or all events if `label` is given: a file, or anything that
            gives columns by name, such as a dictionary of arrays.
        background: The background events, unless `label` is given.
    """
    try:
        options = EventOptions(**keywords)
    except ValidationError as error:
        raise create_usage_error("select", EventOptions, error) from None
    values, is_signal, weights = _read_events(events, background, options)
    warnings, function = _normalize_weights(weights, is_signal, options), None
    discriminant = values[:, 0]
    if options.observable:
        discriminant, function = estimate_ratio(
            values, is_signal, weights, options.density, options.width, options.seed
        )
    outcomes = DiscriminantSample(
        discriminant, weights * is_signal, weights * ~is_signal, is_simulated=True
    )
    fields = choose_cuts(outcomes, options, options.min_events)
    if options.score and fields["auc"] < 0.5:
        warnings.append(
            f"The signal has the lower values of {options.score}, so a lower threshold removes "
            "it. Give that column as an observable, which finds the best region on either side."
        )
    digest = hashlib.sha256(np.column_stack([values, is_signal, weights]).tobytes()).hexdigest()
    fields["warnings"] = (*warnings, *fields["warnings"])
    return SelectResult(
        discriminant=options.score or RATIO,
        function=function,
        provenance=Provenance("select", options, digest.__str__),
        **fields,
    )


def _read_events(events: Any, background: Any, options: EventOptions) -> tuple[Floats, Any, Floats]:
    """Return the discriminant columns with one row per event, the signal mask, and the weights."""
    if (background is None) == (options.label is None):
        raise UsageError(
            "give one table and its 'label' column, or a signal and a background table."
        )
    value_names = [options.score] if options.score else list(options.observable)
    names = [*value_names, *filter(None, (options.weight, options.label))]
    tables = [
        _read_table_columns(table, names, options.tree)
        for table in (events, background)
        if table is not None
    ]
    columns = {name: np.concatenate([table[name] for table in tables]) for name in names}
    is_signal = np.arange(len(columns[names[0]])) < len(tables[0][names[0]])
    if options.label:
        is_signal = columns[options.label] == options.signal_label
        if is_signal.all() or not is_signal.any():
            label_values = ", ".join(
                f"{label:g}" for label in np.unique(columns[options.label])[:6]
            )
            raise AnalysisError(
                f"column {options.label!r} must be {options.signal_label:g} for the signal alone, "
                f"but it holds {label_values or 'nothing'}. Set --signal-label."
            )
    weights = columns[options.weight].copy() if options.weight else np.ones(len(is_signal))
    return np.column_stack([columns[name] for name in value_names]), is_signal, weights


def _read_table_columns(table: Any, names: list[str], tree: str | None) -> dict[str, Floats]:
    if isinstance(table, str | os.PathLike):
        return read_columns(Path(table), names, tree)
    columns = {}
    for name in names:
        try:
            columns[name] = column = np.asarray(table[name], dtype=float)
        except LookupError, TypeError, ValueError:
            raise TableError(f"the table has no column of numbers called {name!r}.") from None
        if column.ndim != 1 or column.shape != columns[names[0]].shape:
            raise TableError(f"column {name!r} must hold one number for each event.")
        for row in np.flatnonzero(~np.isfinite(column))[:1]:
            raise TableError(f"row {row}, column {name!r}: {column[row]} is not a finite number.")
    return columns


def _normalize_weights(weights: Floats, is_signal: Any, options: EventOptions) -> list[str]:
    """Scale `weights` in place to the requested signal and background yields. Return warnings."""
    warnings = []
    for name, mask in (("signal", is_signal), ("background", ~is_signal)):
        total, target_yield = weights[mask].sum(), getattr(options, f"{name}_yield")
        if not total > 0:
            raise AnalysisError(f"the total {name} weight is {total:g}; it must be positive.")
        if target_yield:
            weights[mask] *= target_yield / total
        elif not options.weight:
            warnings.append(
                f"Z takes the {total:g} {name} rows as that many expected events. "
                f"Give --weight or --{name}-yield if they are not."
            )
    return warnings
