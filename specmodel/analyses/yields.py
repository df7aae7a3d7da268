"""Expected yields before and after the fit, with their uncertainties."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Literal

import numpy as np
from pydantic import Field
lazy from scipy.special import gammaincinv

from specmodel._utils.array_types import Floats
from specmodel._utils.tolerances import (
    DEFAULT_RELATIVE,
    EXACT,
    ROUNDING,
    WIDTH_FRACTION,
    Scope,
    ToleranceRule,
    Values,
    declare_tolerance,
    get_numbers,
)
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.prediction import prepare_prediction
from specmodel.analyses.shared.preparation import collect_fit_warnings, format_names
from specmodel.diagnostics.binning import ChannelBinning, bin_channels, project_yields
from specmodel.diagnostics.prefit import compute_prefit
from specmodel.diagnostics.propagation import (
    PROPAGATION_STEPS,
    HistogramPredictor,
    PropagatedYields,
    propagate_errors,
)
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.covariance import FactoredCovariance, Mask, compute_covariance
from specmodel.options import ONE_SIGMA, Options
from specmodel.results import PYTHON_ONLY, Cell, Result, Table

MAX_BINS_IN_TABLE = 30
CURVE_POINTS = 600
#: Shifts are rejected if a fitted bin's error exceeds its plausible maximum by this factor.
MAX_ERROR_RATIO = 1.25
_PREDICTION_COLUMNS = ("pre-fit", "+-", "post-fit", "+-")


class YieldsOptions(Options):
    propagation: Literal["auto", "shift", "slope"] = Field(
        default="auto",
        description="Post-fit errors from one-sigma shifts, or from derivatives. auto uses "
        "shifts unless they overestimate the errors.",
    )
    bins: int = Field(
        default=40, ge=1, le=10_000, description="Bins in which to show an unbinned channel."
    )


#: In events. It covers a sample whose normalisation is fitted to 0 within rounding.
NEGLIGIBLE_YIELD = 1e-9


def _declare_yield(error_key: str) -> dict[str, ToleranceRule]:
    """Allow each yield 1% of its own error, or 0.1% of itself if it has none."""

    def get_scale(values: Values, scope: Scope) -> Values:
        errors = get_numbers(scope, error_key)
        scale = np.where(errors > 0, WIDTH_FRACTION * errors, DEFAULT_RELATIVE * np.abs(values))
        return scale + NEGLIGIBLE_YIELD

    return declare_tolerance(absolute=get_scale, relative=ROUNDING)


def _declare_yield_error(value_key: str) -> dict[str, ToleranceRule]:
    return declare_tolerance(
        absolute=lambda _, scope: (
            NEGLIGIBLE_YIELD + ROUNDING * np.abs(get_numbers(scope, value_key))
        ),
        relative=2 * WIDTH_FRACTION,
    )


@dataclass(frozen=True)
class Yield:
    """A sum over bins, and the bins. An error that the data do not determine is NaN."""

    value: float = field(metadata=_declare_yield("error"))
    error: float = field(metadata=_declare_yield_error("value"))
    bins: tuple[float, ...] = field(metadata=_declare_yield("bin_errors"))
    bin_errors: tuple[float, ...] = field(metadata=_declare_yield_error("bins"))


@dataclass(frozen=True)
class Prediction:
    total: Yield
    samples: Mapping[str, Yield]


@dataclass(frozen=True)
class ChannelYields:
    observed: tuple[float, ...] | None = field(metadata=EXACT)  # None if blind
    data: str  # "fitted", "masked", "asimov" or "blind"
    prefit: Prediction
    postfit: Prediction
    signal: tuple[str, ...]  # the samples that change with a parameter of interest
    edges: tuple[float, ...] | None = field(metadata=EXACT)
    labels: tuple[str, ...] | None
    axis: str | None
    #: An unbinned channel is shown in its first observable, and here in each of the others.
    projections: Mapping[str, ChannelYields]
    #: By stage and sample, an unbinned channel's yield per bin at evenly spaced points.
    curves: Mapping[str, Mapping[str, Floats]] = field(
        metadata=PYTHON_ONLY, repr=False, compare=False
    )


@dataclass(frozen=True, kw_only=True)
class YieldsResult(Result):
    propagation: str
    channels: Mapping[str, ChannelYields]

    def tables(self) -> list[Table]:
        rows = [
            (
                name,
                _sum_observed(channel),
                *_get_total_cells(channel.prefit.total, channel.postfit.total),
                _format_data_status(channel),
            )
            for name, channel in self.channels.items()
        ]
        tables = [Table("Yields", ("channel", "observed", *_PREDICTION_COLUMNS, ""), rows)]
        for name, channel in self.channels.items():
            prefit, postfit = channel.prefit.samples, channel.postfit.samples
            samples = [
                (sample, *_get_total_cells(prefit[sample], postfit[sample])) for sample in postfit
            ]
            tables.append(Table(f"{name}, by sample", ("sample", *_PREDICTION_COLUMNS), samples))
            if 1 < len(channel.postfit.total.bins) <= MAX_BINS_IN_TABLE:
                tables.append(_create_bin_table(name, channel))
        return tables


def _get_total_cells(*yields: Yield) -> list[Cell]:
    return [number for entry in yields for number in (entry.value, entry.error)]


def _sum_observed(channel: ChannelYields) -> Cell:
    return None if channel.observed is None else math.fsum(channel.observed)


def _format_data_status(channel: ChannelYields) -> str:
    return "" if channel.data == "fitted" else channel.data


def _create_bin_table(name: str, channel: ChannelYields) -> Table:
    prefit, postfit = channel.prefit.total, channel.postfit.total
    bins = range(len(postfit.bins))
    columns = (channel.labels or bins, channel.observed or [None for _ in bins])
    numbers = (prefit.bins, prefit.bin_errors, postfit.bins, postfit.bin_errors)
    rows = list(zip(*columns, *numbers, strict=True))
    return Table(f"{name}, by bin", ("bin", "observed", *_PREDICTION_COLUMNS), rows)


def compute_garwood_errors(counts: Floats) -> Floats:
    """How far Garwood's central one-sigma interval reaches below and above each count."""
    tail = (1 - ONE_SIGMA) / 2
    lower = np.where(counts > 0, gammaincinv(counts.clip(1e-300), tail), 0.0)
    return np.array([counts - lower, gammaincinv(counts + 1, 1 - tail) - counts])


@analysis(YieldsOptions)
def yields(likelihood: Likelihood, options: YieldsOptions) -> YieldsResult:
    """Each sample's yield in each bin, before and after the fit, beside the observed counts."""
    (fitted_likelihood, fitter, warnings), fixed_values = prepare_prediction(likelihood, options)
    # A masked channel still shows its data, unless the others have Asimov data.
    displayed_likelihood = fitted_likelihood if options.asimov else likelihood.without_masks()
    histograms, binnings = bin_channels(displayed_likelihood, options.bins)
    prefit, fitted_likelihood = (
        compute_prefit(fitted_likelihood),
        fitted_likelihood.with_fixed(fixed_values),
    )
    minimum = fitter.minimise(fitted_likelihood)
    warnings += collect_fit_warnings(fitted_likelihood, minimum)
    prefit_yields = propagate_errors(
        fitted_likelihood, histograms, prefit.point, prefit.covariance, PROPAGATION_STEPS["shift"]
    )
    covariance = compute_covariance(fitted_likelihood, minimum)
    method = "slope" if options.propagation == "slope" else "shift"
    postfit_yields = propagate_errors(
        fitted_likelihood, histograms, minimum.point, covariance, PROPAGATION_STEPS[method]
    )
    is_fitted = [binning.channel not in fitted_likelihood.masked_channels for binning in binnings]
    if options.propagation == "auto" and _has_excessive_errors(
        postfit_yields, postfit_yields, is_fitted, use_linear_errors=False
    ):
        linear_yields = propagate_errors(
            fitted_likelihood, histograms, minimum.point, covariance, PROPAGATION_STEPS["slope"]
        )
        if _has_excessive_errors(postfit_yields, linear_yields, is_fitted, use_linear_errors=True):
            method, postfit_yields = "slope", linear_yields
    if covariance.is_flat.any():
        warnings += _drop_undetermined(
            fitted_likelihood, histograms, minimum.point, covariance, postfit_yields, is_fitted
        )
    is_poi = np.isin(fitted_likelihood.names, fitted_likelihood.structure.poi)
    is_signal = _find_dependent_samples(histograms, prefit.point, is_poi)
    channels: dict[str, ChannelYields] = {}
    for i, binning in enumerate(binnings):
        stages = {"prefit": prefit.point, "postfit": minimum.point} if binning.observable else {}
        curves = {
            stage: _compute_curves(fitted_likelihood, point, binning)
            for stage, point in stages.items()
        }
        channel_yields = _create_channel_yields(
            _get_data_status(fitted_likelihood, options, binning),
            binning,
            curves,
            prefit_yields[i],
            postfit_yields[i],
            is_signal[i],
        )
        if first_projection := channels.get(binning.channel):
            channel_yields = replace(
                first_projection,
                projections={
                    **first_projection.projections,
                    str(binning.observable): channel_yields,
                },
            )
        channels[binning.channel] = channel_yields
    return YieldsResult(propagation=method, channels=channels, warnings=tuple(warnings))


def _has_excessive_errors(
    shifted_yields: list[PropagatedYields],
    linear_yields: list[PropagatedYields],
    fitted_flags: list[bool],
    *,
    use_linear_errors: bool,
) -> bool:
    """Return whether a fitted bin's error exceeds both its Poisson error and the linear error.

    With many events the effects of parameters must cancel closely, which finite shifts break.
    """
    for shifted, linear, is_fitted in zip(shifted_yields, linear_yields, fitted_flags, strict=True):
        max_error = np.maximum(
            np.sqrt(shifted.values[-1].clip(1)), linear.errors[-1] * use_linear_errors
        )
        if is_fitted and (shifted.errors[-1] > MAX_ERROR_RATIO * max_error).any():
            return True
    return False


def _find_dependent_samples(
    histograms: HistogramPredictor, point: Floats, is_selected: Mask
) -> list[Mask]:
    """Which samples of each histogram depend on any of these parameters."""
    distinct_factors = np.sqrt(
        np.arange(2, len(point) + 2) / len(point)
    )  # so that no effects cancel
    shifted_point = point + 1e-3 * is_selected * distinct_factors * np.maximum(np.abs(point), 1.0)
    pairs = zip(histograms.predict(point), histograms.predict(shifted_point), strict=True)
    return [(nominal != shifted).any(axis=1) for nominal, shifted in pairs]


def _drop_undetermined(
    likelihood: Likelihood,
    histograms: HistogramPredictor,
    point: Floats,
    covariance: FactoredCovariance,
    propagated: list[PropagatedYields],
    fitted_flags: list[bool],
) -> list[str]:
    """Set the errors that depend on a flat direction to NaN, and return warnings.

    Parameters that affect no fitted data are treated as fixed.
    """
    is_unmeasured = covariance.is_flat & (likelihood.compute_block_hessian(point).diagonal() == 0)
    is_degenerate, warnings = covariance.is_flat & ~is_unmeasured, []
    if is_unmeasured.any():
        assumptions = format_names(
            f"{likelihood.names[i]} = {point[i]:g}" for i in np.flatnonzero(is_unmeasured)
        )
        warnings.append(
            f"No fitted data constrain {assumptions}; the yields treat these values as fixed."
        )
    if is_degenerate.any():
        for histogram, is_affected, is_fitted in zip(
            propagated,
            _find_dependent_samples(histograms, point, is_degenerate),
            fitted_flags,
            strict=True,
        ):
            histogram.errors[np.append(is_affected, is_affected.any() and not is_fitted)] = math.nan
        names = format_names(likelihood.names[i] for i in np.flatnonzero(is_degenerate))
        warnings.append(
            f"The likelihood is flat along {names}: yields that depend on them are arbitrary and "
            "have no errors. Fix or constrain one of them."
        )
    return warnings


def _compute_curves(
    likelihood: Likelihood, point: Floats, binning: ChannelBinning
) -> dict[str, Floats]:
    edges = binning.edges or ()
    fine_yields = project_yields(
        likelihood, point, binning, np.linspace(edges[0], edges[-1], CURVE_POINTS + 1)
    )
    return dict(zip(binning.samples, fine_yields * CURVE_POINTS / (len(edges) - 1), strict=True))


def _get_data_status(likelihood: Likelihood, options: Options, binning: ChannelBinning) -> str:
    if binning.observed is None:
        return "blind"
    if binning.channel in likelihood.masked_channels:
        return "masked"
    return "asimov" if options.asimov else "fitted"


def _create_channel_yields(
    data_status: str,
    binning: ChannelBinning,
    curves: Mapping[str, Mapping[str, Floats]],
    prefit: PropagatedYields,
    postfit: PropagatedYields,
    is_signal: Mask,
) -> ChannelYields:
    return ChannelYields(
        observed=None if binning.observed is None else tuple(binning.observed.tolist()),
        data=data_status,
        prefit=_create_prediction(binning, prefit),
        postfit=_create_prediction(binning, postfit),
        signal=tuple(compress(binning.samples, is_signal)),
        edges=binning.edges,
        labels=binning.labels,
        axis=binning.axis,
        projections={},
        curves=curves,
    )


def _create_prediction(binning: ChannelBinning, propagated: PropagatedYields) -> Prediction:
    *samples, total = (
        Yield(values[-1], errors[-1], tuple(values[:-1]), tuple(errors[:-1]))
        for values, errors in zip(
            propagated.values.tolist(), propagated.errors.tolist(), strict=True
        )
    )
    return Prediction(total, dict(zip(binning.samples, samples, strict=True)))
