"""Event selection by the likelihood ratio of a channel's signal and background."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from specmodel._utils.array_types import Floats
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.preparation import apply_restrictions, format_names
from specmodel.errors import AnalysisError, UsageError, suggest_name
from specmodel.likelihood.compiled import Likelihood
from specmodel.options import OneOrMoreNames, PoiOptions, RefersTo
from specmodel.selection.cuts import DiscriminantSample
from specmodel.selection.result import RATIO, CutOptions, SelectResult, choose_cuts

GRID_CELL_COUNT = 20_000  # for a single observable
INTEGRATION_DRAW_COUNT = 400_000  # for several observables
DISCRIMINANT_DIGITS = (
    12  # of the discriminant, so that rounding splits no region in which it is constant
)


# Shared by value, since a second base class would hide the keywords from Jedi.
CUT_FIELDS: dict[str, Any] = CutOptions.model_fields


class SelectOptions(PoiOptions):
    size: float = CUT_FIELDS["size"]
    background_uncertainty: float = CUT_FIELDS["background_uncertainty"]
    bins: int = CUT_FIELDS["bins"]
    points: int = CUT_FIELDS["points"]
    channel: Annotated[str, RefersTo("channel")] | None = Field(
        default=None, description="The channel to select from, if there are several."
    )
    signal: OneOrMoreNames = Field(
        default=(), description="A signal sample; by default those that change with the POI."
    )
    seed: int = Field(
        default=0, ge=0, description="Seed of the integration over several observables."
    )


def _get_cut_options(options: SelectOptions) -> CutOptions:
    return CutOptions(**options.model_dump(include=set(CUT_FIELDS)))


@analysis(SelectOptions)
def select(likelihood: Likelihood, options: SelectOptions) -> SelectResult:
    """The ROC curve of f_s / (f_s + f_b), and its best cut, at the spec's values and `at`."""
    likelihood, _, warnings = apply_restrictions(likelihood, options)
    name, point = _choose_channel(likelihood, options), likelihood.create_point(options.at)
    expected, info = likelihood.expected(point)[name], likelihood.structure.channels[name]
    signal = _find_signal_samples(likelihood, point, name, options)
    sample_groups = [signal, [sample for sample in expected if sample not in signal]]
    for label, samples in zip(("signal", "background"), sample_groups, strict=True):
        if not (total := sum(expected[sample].sum() for sample in samples)) > 0:
            raise AnalysisError(
                f"the {label} ({format_names(samples) or 'no sample'}) of channel {name!r} expects "
                f"{total:g} events. Choose the signal with --signal, and values with --at."
            )
    has_data = info.has_data(likelihood.data) and not options.asimov
    if info.is_unbinned:
        fields = _select_unbinned(
            Discriminant(likelihood, name, point, sample_groups), options, has_data
        )
    else:
        outcomes = _create_outcomes(
            *(np.sum([expected[sample] for sample in group], 0) for group in sample_groups)
        )
        observed = (outcomes.discriminant, likelihood.data.values[info.rows])
        fields = choose_cuts(
            outcomes, _get_cut_options(options), observed=observed if has_data else None
        )
        fields["kept"] = tuple(np.flatnonzero(outcomes.discriminant >= fields["best"].cut).tolist())
    return SelectResult(
        discriminant=RATIO, **fields | {"warnings": (*warnings, *fields["warnings"])}
    )


@dataclass(frozen=True)
class Discriminant:
    """Call it with a row for each event, and the observables' columns in order of name."""

    likelihood: Likelihood
    channel: str
    point: Floats
    sample_groups: Sequence[Sequence[str]]  # the samples of the signal, and of the background

    def __call__(self, events: Floats) -> Floats:
        spectrum = self.likelihood.spectrum(self.channel, self.point)
        columns = np.reshape(events, (-1, len(spectrum.observables))).T
        points = dict(zip(spectrum.observables, columns, strict=True))
        totals = [sum(spectrum.yields[sample] for sample in group) for group in self.sample_groups]
        signal, background = self.sum_by_group(lambda sample: spectrum.density(sample, points))
        return _compute_signal_fraction(signal / totals[0], background / totals[1])

    def sum_by_group(self, shape: Any) -> list[Floats]:
        """The signal and the background: sums of yield times `shape(sample)`."""
        yields = self.likelihood.spectrum(self.channel, self.point).yields
        return [
            np.sum([yields[sample] * shape(sample) for sample in group], 0)
            for group in self.sample_groups
        ]


def _select_unbinned(function: Discriminant, options: SelectOptions, has_data: bool) -> Any:
    likelihood, name = function.likelihood, function.channel
    if density_error := likelihood.find_density_problem(function.point):
        raise AnalysisError(density_error)
    spectrum, events = likelihood.spectrum(name, function.point), likelihood.events(name)
    data = events.points if has_data else None
    weights = np.ones(int(events.total)) if events.weights is None else events.weights
    if len(spectrum.observables) == 1:
        [(observable, bounds)] = spectrum.observables.items()
        # The quadrature nodes resolve narrow peaks.
        edges = np.union1d(
            np.linspace(bounds.min, bounds.max, GRID_CELL_COUNT + 1),
            spectrum.build_quadrature()[0][0],
        )
        outcomes = _create_outcomes(
            *function.sum_by_group(lambda sample: spectrum.projection(sample, observable, edges))
        )
        counts = None if data is None else np.histogram(data[0], edges, weights=weights)[0]
        observed = None if counts is None else (outcomes.discriminant, counts.astype(float))
        fields = choose_cuts(outcomes, _get_cut_options(options), observed=observed)
        changes = np.diff(outcomes.discriminant >= fields["best"].cut, prepend=False, append=False)
        selected_ranges = tuple(map(tuple, edges[changes].reshape(-1, 2).tolist()))
        return fields | {"kept": selected_ranges, "function": function}
    # Importance sampling: the events of all samples are reweighted to signal and background.
    rng, samples = np.random.default_rng(options.seed), list(spectrum.yields)
    drawn = [
        spectrum.draw(sample, INTEGRATION_DRAW_COUNT // len(samples), rng) for sample in samples
    ]
    points = {
        key: np.concatenate([columns[key] for columns in drawn]) for key in spectrum.observables
    }
    densities = {sample: spectrum.density(sample, points) for sample in samples}
    proposal = np.sum(list(densities.values()), 0)
    importance_weights = {sample: density / proposal for sample, density in densities.items()}
    signal, background = function.sum_by_group(
        lambda sample: importance_weights[sample] / importance_weights[sample].sum()
    )
    discriminant = function(np.column_stack(list(points.values())))
    outcomes = DiscriminantSample(discriminant, signal, background, is_simulated=True)
    observed = None if data is None else (function(data.T), weights)
    return choose_cuts(outcomes, _get_cut_options(options), observed=observed) | {
        "function": function
    }


def _compute_signal_fraction(signal: Floats, background: Floats) -> Floats:
    signal, total = signal.clip(0), signal.clip(0) + background.clip(0)
    mantissa, exponent = np.frexp(signal / np.where(total > 0, total, 1.0))
    return np.ldexp(mantissa.round(DISCRIMINANT_DIGITS), exponent)


def _create_outcomes(signal: Floats, background: Floats) -> DiscriminantSample:
    discriminant = _compute_signal_fraction(signal / signal.sum(), background / background.sum())
    return DiscriminantSample(discriminant, signal, background, is_simulated=False)


def _choose_channel(likelihood: Likelihood, options: SelectOptions) -> str:
    channel_names = [
        name for name in likelihood.structure.channels if name not in likelihood.masked_channels
    ]
    if options.channel in channel_names or (options.channel is None and len(channel_names) == 1):
        return options.channel or channel_names[0]
    if not channel_names:
        raise AnalysisError("the model has no channel to select events from.")
    remedy = suggest_name(options.channel or "", channel_names)
    raise UsageError(
        f"name one of the channels {format_names(channel_names)} with --channel.{remedy}"
    )


def _find_signal_samples(
    likelihood: Likelihood, point: Floats, channel: str, options: SelectOptions
) -> list[str]:
    nominal_yields = likelihood.expected(point)[channel]
    for name in options.signal:
        if name not in nominal_yields:
            remedy = (
                suggest_name(name, nominal_yields) or f" It has {format_names(nominal_yields)}."
            )
            raise AnalysisError(f"channel {channel!r} has no sample {name!r}.{remedy}")
    if options.signal:
        return [name for name in nominal_yields if name in options.signal]
    shifted_point = point.copy()
    for name in [options.poi] if options.poi else likelihood.structure.poi[:1]:
        shifted_point[likelihood.index(name)] += 1e-3 * max(abs(point[likelihood.index(name)]), 1.0)
    shifted_yields = likelihood.expected(shifted_point)[channel]
    return [name for name in nominal_yields if (nominal_yields[name] != shifted_yields[name]).any()]
