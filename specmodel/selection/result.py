"""The result of an event selection, from a model or simulated events, and its export as a spec."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from specmodel._utils.array_types import Floats
from specmodel._utils.tolerances import (
    EXACT,
    Scope,
    Values,
    declare_run_dependent,
    declare_tolerance,
    get_max_magnitude,
)
from specmodel.errors import UsageError
from specmodel.results import PYTHON_ONLY, Result, Table
from specmodel.selection.cuts import Cut, CutScan, DiscriminantSample, compute_expected_z

RATIO = "f_s / (f_s + f_b)"


class CutOptions(BaseModel):
    size: float = Field(
        default=0.05,
        gt=0,
        le=1,
        description="Also find the cut that keeps this fraction of the background.",
    )
    background_uncertainty: float = Field(
        default=0.0, ge=0, le=100, description="Relative uncertainty of the background: 0.1 is 10%."
    )
    bins: int = Field(
        default=20, ge=1, le=1000, description="Maximum number of bins of the binned discriminant."
    )
    points: int = Field(default=200, ge=10, description="Roughly the number of cuts on the curve.")


@dataclass(frozen=True)
class CutCurve:
    cut: tuple[float, ...]
    size: tuple[float, ...]
    power: tuple[float, ...]
    z: tuple[float | None, ...]  # None where too few simulated events pass
    s_over_sqrt_b: tuple[float | None, ...]


def _is_simulated(scope: Scope) -> bool:
    return bool(scope["best"]["z_error"])


def _align_cuts(recorded: Values, recomputed: Values, old: Scope, new: Scope) -> Values:
    """Interpolate `recomputed` at the relative indices of `recorded`: cuts vary by simulation."""
    is_finite = np.isfinite(recomputed)
    if not _is_simulated(new) or recorded.ndim != 1 or not recorded.size or not is_finite.any():
        return recomputed
    old_index, new_index = (np.linspace(0, 1, len(values)) for values in (recorded, recomputed))
    interpolated = np.interp(old_index, new_index[is_finite], recomputed[is_finite])
    return np.where(np.isnan(recorded), np.nan, interpolated)


CUT = declare_run_dependent(lambda values, scope: 0.2 * values * _is_simulated(scope))
SUMMARY = declare_tolerance(absolute=lambda values, scope: 0.02 * values * _is_simulated(scope))
CUT_SERIES = declare_run_dependent(
    lambda values, scope: get_max_magnitude(values) / 2 * _is_simulated(scope), align=_align_cuts
)


@dataclass(frozen=True)
class BinnedDiscriminant:
    """The discriminant in bins, the most signal-like first. Each starts at its `cut`."""

    cut: tuple[float, ...]
    signal: tuple[float, ...]
    background: tuple[float, ...]
    observed: tuple[float, ...] | None
    z: float = field(metadata=SUMMARY)


class Roc(NamedTuple):
    size: Floats
    power: Floats
    cut: Floats


@dataclass(frozen=True, kw_only=True)
class SelectResult(Result):
    discriminant: str
    auc: float = field(metadata=SUMMARY)
    best: Cut = field(metadata=CUT)
    at_size: Cut | None = field(metadata=CUT)  # None if even the tightest cut keeps more background
    no_cut: Cut = field(metadata=CUT)
    z_whole: float = field(metadata=SUMMARY)  # from fitting the whole discriminant
    background_uncertainty: float = field(metadata=EXACT)
    kept: tuple[Any, ...] | None = None  # by the best cut: bins, or ranges of a single observable
    binned: BinnedDiscriminant = field(metadata=CUT_SERIES)
    curve: CutCurve = field(metadata=CUT_SERIES)
    roc: Roc = field(metadata=PYTHON_ONLY, repr=False, compare=False)
    #: Gives the discriminant of other events: a row for each, a column for each observable.
    function: Callable[[Floats], Floats] | None = field(
        default=None, metadata=PYTHON_ONLY, repr=False, compare=False
    )

    def tables(self) -> list[Table]:
        cuts = {"best cut": self.best, "at the size": self.at_size, "no cut": self.no_cut}
        rows = [(name, *astuple(cut)) for name, cut in cuts.items() if cut]
        columns = ("", "cut", "size", "power", "signal", "background", "Z", "+-", "s/sqrt(b)")
        summary_rows: list[Any] = [
            ("area under the ROC curve", self.auc),
            ("Z of the whole discriminant", self.z_whole),
        ]
        if self.kept:
            parts = [f"{k[0]:.6g} to {k[1]:.6g}" if np.ndim(k) else f"bin {k}" for k in self.kept]
            summary_rows.append(
                ("the best cut keeps", ", ".join(parts[:8]) + ", ..." * (len(parts) > 8))
            )
        return [
            Table(f"Cuts on {self.discriminant}", columns, rows),
            Table("", ("", ""), summary_rows),
        ]

    def spec(self, kind: Literal["counting", "binned"] = "counting") -> dict[str, Any]:
        """The events that pass the best cut, or the binned discriminant, as a spec's JSON data."""
        if kind not in ("counting", "binned"):
            raise UsageError(f"a selection gives a 'counting' or a 'binned' spec, not {kind!r}.")
        binned, passing_bin_count = self.binned, self.binned.cut.index(self.best.cut) + 1

        def format_counts(values: tuple[float, ...]) -> Any:
            return (
                math.fsum(values[:passing_bin_count]) if kind == "counting" else list(values[::-1])
            )

        scale_modifiers = (
            {"background_scale": {"type": "normfactor"}} if self.background_uncertainty else {}
        )
        samples = {
            "signal": {
                "yields": format_counts(binned.signal),
                "modifiers": {"mu": {"type": "normfactor"}},
            },
            "background": {
                "yields": format_counts(binned.background),
                "modifiers": scale_modifiers,
            },
        }
        channel = (
            {"observed": format_counts(binned.observed)} if binned.observed else {"blind": True}
        )
        if kind == "binned":
            channel |= {"labels": [f"from {cut:.5g}" for cut in binned.cut[::-1]]}
            channel |= {"axis": self.discriminant}
        parameters: dict[str, Any] = {"mu": {"value": 1, "min": 0}}
        if scale_modifiers:
            count = self.background_uncertainty**-2
            constraint = {"type": "poisson", "observed": count, "scale": count}
            parameters["background_scale"] = {"min": 0, "constraint": constraint}
        min_cut = self.best.cut if kind == "counting" else binned.cut[-1]
        return {
            "specmodel": 1,
            "description": f"Events with {self.discriminant} >= {min_cut!r}.",
            "poi": ["mu"],
            "parameters": parameters,
            "channels": {"selected": channel | {"samples": samples}},
            "analyses": {"discovery": {"type": "significance"}, "limit": {"type": "limit"}},
        }


def choose_cuts(
    sample: DiscriminantSample,
    options: CutOptions,
    min_events: float = 0.0,
    observed: tuple[Floats, Floats] | None = None,
) -> dict[str, Any]:
    """Most fields of a `SelectResult`. `observed` is the data's discriminant, with counts."""
    cuts = CutScan(sample, options.background_uncertainty, min_events)
    best_index, size_index, last_index = (
        cuts.find_best_cut(),
        cuts.find_cut_at_size(options.size),
        len(cuts.cut) - 1,
    )
    curve_indices = cuts.select_curve_indices(
        options.points, [best_index, best_index if size_index is None else size_index]
    )
    binned = _bin_discriminant(cuts, options.bins, best_index, observed)
    z_whole = binned.z
    if not min_events:  # each outcome has its exact ratio, so they need no binning
        has_background = sample.background > 0
        parts = sample.signal[has_background], sample.background[has_background]
        z_whole = max(z_whole, float(compute_expected_z(*parts, cuts.uncertainty)))
    cut_columns = [
        tuple(column[curve_indices].tolist()) for column in (cuts.cut, cuts.size, cuts.power)
    ]
    significance_columns = [
        tuple(
            np.where(
                cuts.is_reliable[curve_indices],
                column[curve_indices].astype(object),
                np.array(None),
            )
        )
        for column in (cuts.z, cuts.s_over_sqrt_b)
    ]
    return {
        "auc": cuts.compute_auc(),
        "best": cuts.create_cut(best_index),
        "at_size": None if size_index is None else cuts.create_cut(size_index),
        "no_cut": cuts.create_cut(last_index),
        "z_whole": z_whole,
        "background_uncertainty": cuts.uncertainty,
        "binned": binned,
        "curve": CutCurve(*cut_columns, *significance_columns),
        "roc": Roc(np.append(0, cuts.size), np.append(0, cuts.power), np.append(np.inf, cuts.cut)),
        "warnings": tuple(_collect_warnings(cuts, best_index, size_index, bool(min_events))),
    }


def _bin_discriminant(
    cuts: CutScan, bin_count: int, best_index: int, observed: tuple[Floats, Floats] | None
) -> BinnedDiscriminant:
    ends = cuts.find_bin_ends(bin_count, best_index)
    signal, background = (
        np.diff(column[ends], prepend=0) for column in (cuts.signal, cuts.background)
    )
    counts = None
    if observed is not None:
        bin_indices = np.searchsorted(-cuts.cut[ends], -observed[0])
        bin_indices = bin_indices.clip(max=len(ends) - (ends[-1] == len(cuts.cut) - 1))
        counts = tuple(np.bincount(bin_indices, observed[1], len(ends) + 1)[:-1].tolist())
    columns = [tuple(column.tolist()) for column in (cuts.cut[ends], signal, background)]
    z = float(compute_expected_z(signal, background, cuts.uncertainty))
    return BinnedDiscriminant(columns[0], columns[1], columns[2], counts, z)


def _collect_warnings(
    cuts: CutScan, best_index: int, size_index: int | None, is_simulated: bool
) -> list[str]:
    too_few, warnings = f"under {cuts.min_events:g} effective background events", []
    if not cuts.is_reliable.any():
        warnings.append(f"There are {too_few} in all, too few to choose a cut. Simulate more.")
    elif (
        cuts.background[best_index] ** 2
        < 1.25 * cuts.min_events * cuts.background_variance[best_index]
    ):
        warnings.append(
            f"Tighter cuts may be better, but leave {too_few}. Simulate more events to evaluate "
            "them."
        )
    if not is_simulated and cuts.background[0] <= 0:
        warnings.append(
            "Some signal lies where there is no background, which would make Z infinite. "
            "Only cuts that keep some background are considered."
        )
    if size_index is None:
        warnings.append(
            "No cut reaches the requested 'size' (background efficiency); the tightest cut has a "
            f"size of {cuts.size[0]:.3g}."
        )
    elif is_simulated and not cuts.is_reliable[size_index]:
        warnings.append(f"The cut at the given size keeps {too_few}.")
    return warnings
