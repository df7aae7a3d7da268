"""The posterior distribution of the parameters, from chains."""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from specmodel._utils.array_types import Floats
from specmodel._utils.files import write_atomically
from specmodel._utils.tolerances import (
    EXACT,
    RARE_EVENT_COUNT,
    STANDARD_ERROR_COUNT,
    declare_factor_of_three,
    declare_run_dependent,
)
from specmodel.analyses.fit import FitOptions, select_default_correlated
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.chain_options import ChainOptions
from specmodel.analyses.shared.prediction import get_blind_channels, prepare_prediction
from specmodel.analyses.shared.preparation import format_names, prepare
from specmodel.bayes.modes import find_modes
from specmodel.bayes.predictive import (
    MAX_PREDICTIVE_DRAWS,
    PosteriorPrediction,
    predict_from_draws,
    predict_from_values,
)
from specmodel.bayes.priors import PriorUsed
from specmodel.bayes.sampler import Draws, sample_until_converged
from specmodel.bayes.summary import (
    LIMIT_LEVEL,
    R_HAT,
    Marginal,
    estimate_quantiles,
    summarize_marginal,
)
from specmodel.bayes.tails import check_tails
from specmodel.bayes.target import TargetDensity
from specmodel.errors import AnalysisError, UsageError
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.posterior_density import AT_EDGE, DIVERGED
from specmodel.optimize.covariance import compute_covariance
from specmodel.optimize.masked_parameters import find_masked_only_parameters
from specmodel.options import ONE_SIGMA, OutputPath, ParameterNames, Poi, Probability
from specmodel.results import PYTHON_ONLY, Result, Table

PREDICTIVE_STREAM = 1  # keeps the random numbers of the second posterior apart from the first


class PosteriorOptions(ChainOptions):
    poi: Poi = None
    cl: Probability = Field(
        default=ONE_SIGMA, description="Probability in the intervals; one sigma by default."
    )
    correlate: ParameterNames = FitOptions.model_fields["correlate"]  # type: ignore[assignment]
    save_draws: OutputPath = Field(
        default=None, exclude=True, description="Write the draws to this NumPy .npz file."
    )


#: Products of draws mix several times more slowly than the draws do.
SAMPLED_CORRELATION = declare_run_dependent(
    lambda _, scope: 4 * STANDARD_ERROR_COUNT / np.sqrt(min(scope["min_ess"], scope["kept_draws"])),
    is_uniform=True,
)
CHAIN_DIAGNOSTIC = declare_factor_of_three()
MINIMUM_COUNT = declare_factor_of_three(margin=1)


@dataclass(frozen=True, kw_only=True)
class PosteriorResult(Result):
    poi: tuple[str, ...]
    cl: float = field(metadata=EXACT)
    parameters: Mapping[str, Marginal]  # those that float
    correlations: Mapping[str, Mapping[str, float]] = field(metadata=SAMPLED_CORRELATION)
    predictive: Mapping[str, PosteriorPrediction]  # by channel
    priors: Mapping[str, PriorUsed] = field(metadata=EXACT)
    kept_draws: int = field(metadata=CHAIN_DIAGNOSTIC)  # in all chains together
    minima: int = field(metadata=MINIMUM_COUNT)
    max_r_hat: float = field(metadata=R_HAT)
    min_ess: float = field(metadata=CHAIN_DIAGNOSTIC)
    divergences: int = field(metadata=RARE_EVENT_COUNT)
    # Trajectories that ended where the posterior is zero, which is harmless.
    edge_divergences: int = field(metadata=RARE_EVENT_COUNT)
    step_size: float = field(metadata=CHAIN_DIAGNOSTIC)
    #: By parameter, an array of chains by iterations.
    draws: Mapping[str, Floats] = field(metadata=PYTHON_ONLY, repr=False, compare=False)
    sample_stats: Mapping[str, Any] = field(metadata=PYTHON_ONLY, repr=False, compare=False)

    def to_arviz(self) -> Any:
        """The draws as the `xarray.DataTree` that ArviZ takes."""
        try:
            from arviz_base import from_dict
        except ImportError:
            raise UsageError("this needs ArviZ: pip install arviz-base") from None
        # A DataTree treats a slash as a path separator.
        draws = {name.replace("/", "|"): values for name, values in self.draws.items()}
        return from_dict({"posterior": draws, "sample_stats": dict(self.sample_stats)})

    def tables(self) -> list[Table]:
        names = [*self.poi, *(name for name in self.parameters if name not in self.poi)]
        columns = ("mean", "mean_error", "std", "median", "lower", "upper", "upper_limit")
        headings = ("mean", "MC error", "std", "median", "lower", "upper", "95% limit")
        rows = [
            (
                name,
                *(getattr(summary, key) for key in columns),
                round(summary.ess),
                round(summary.r_hat, 3),
            )
            for name in names
            for summary in [self.parameters[name]]
        ]
        title = (
            f"Posterior, with central {100 * self.cl:.4g}% intervals, from {self.kept_draws} draws "
            f"({self.divergences} divergent)"
        )
        tables = [Table(title, ("parameter", *headings, "ESS", "R-hat"), rows)]
        if self.poi:
            shortest = [
                (name, self.parameters[name].shortest_lower, self.parameters[name].shortest_upper)
                for name in self.poi
            ]
            tables.append(Table("Shortest intervals", ("parameter", "lower", "upper"), shortest))
        ordered_priors = {name: self.priors[name] for name in names}
        return [*tables, create_prior_table(ordered_priors, {*self.poi, *self.correlations})]


def create_prior_table(priors: Mapping[str, PriorUsed], included_names: set[str]) -> Table:
    rows = [
        (name, prior.density, prior.min, prior.max, "" if prior.proper else "improper")
        for name, prior in priors.items()
        if prior.declared or name in included_names
    ]
    title = (
        "Priors" if len(rows) == len(priors) else "Priors (the others are flat over their ranges)"
    )
    return Table(title, ("parameter", "prior", "min", "max", ""), rows)


@analysis(PosteriorOptions)
def posterior(likelihood: Likelihood, options: PosteriorOptions) -> PosteriorResult:
    """Sample the likelihood times the priors. A parameter without one is flat over its range."""
    unprepared = likelihood
    likelihood, fitter, warnings = prepare(likelihood, options)
    target = TargetDensity(_fix_masked_only_parameters(likelihood, options, warnings))
    if not target.size:
        raise AnalysisError("every parameter is fixed, so there is no posterior. Free one.")
    axis_by_name = {name: axis for axis, name in enumerate(target.names)}
    for name in filter(None, (options.poi, *options.correlate)):
        likelihood.index(name)
        if name not in axis_by_name:
            raise AnalysisError(f"{name!r} is fixed, so it has no posterior. Free it.")
    poi = (options.poi,) if options.poi else likelihood.structure.poi
    poi = tuple(name for name in poi if name in axis_by_name)

    modes = find_modes(target, fitter)
    warnings += check_tails(target, modes)
    chains, _ = options.warm_up_chains(target, modes)
    draws = Draws(chains, *options.get_draw_limits(chains))
    monitored_axes = (
        [] if options.draws else [axis_by_name[name] for name in poi] or range(target.size)
    )

    def estimate_required_growth() -> list[float]:
        errors = (_estimate_relative_error(draws.values[axis].ravel()) for axis in monitored_axes)
        return [(max(errors, default=0.0) / options.precision) ** 2]

    warnings += sample_until_converged([draws], estimate_required_growth)
    draws.values.flags.writeable = False
    parameters = {
        name: summarize_marginal(values, options.cl, (prior.lower, prior.upper), mixing)
        for name, values, prior, mixing in zip(
            target.names, draws.values, target.priors, draws.diagnostics, strict=True
        )
    }
    draws_by_name = dict(zip(target.names, draws.values, strict=True))
    if options.save_draws:
        _save_draws(draws_by_name, Path(options.save_draws))
    correlated = options.correlate or [*poi, *select_default_correlated(likelihood, target.names)]
    if get_blind_channels(unprepared, options):
        predictive = _predict_without_blind_channels(unprepared, options, warnings)
    else:
        predictive = predict_from_draws(draws, options.cl)
    return PosteriorResult(
        poi=poi,
        cl=options.cl,
        parameters=parameters,
        correlations=_compute_correlations(draws, list(dict.fromkeys(correlated))),
        predictive=predictive,
        priors=target.prior_summaries,
        kept_draws=draws.transitions.size,
        minima=len(modes.points),
        max_r_hat=max(mixing.r_hat for mixing in draws.diagnostics),
        min_ess=min(mixing.ess for mixing in draws.diagnostics),
        divergences=draws.count_terminations(DIVERGED),
        edge_divergences=draws.count_terminations(AT_EDGE),
        step_size=chains.step,
        draws=draws_by_name,
        sample_stats={
            "diverging": draws.transitions["termination"] == DIVERGED,
            "acceptance_rate": draws.transitions["acceptance"],
            "n_steps": draws.transitions["leapfrog_count"],
        },
        warnings=(*warnings, *_iter_truncation_warnings(draws, poi)),
    )


def _fix_masked_only_parameters(
    likelihood: Likelihood, options: PosteriorOptions, warnings: list[str]
) -> Likelihood:
    """Fix the nuisance parameters whose posterior a mask makes improper. Appends to `warnings`."""
    requested = {*likelihood.structure.poi, options.poi, *options.correlate}
    lower, upper = likelihood.bounds
    improper = [
        index
        for index, (name, info) in enumerate(likelihood.structure.parameters.items())
        if info.prior is None and info.width is None and name not in requested
        if upper[index] - lower[index] == np.inf
    ]
    masked_only = find_masked_only_parameters(likelihood, improper)
    fixed_values = {likelihood.names[index]: likelihood.start.item(index) for index in masked_only}
    if fixed_values:
        warnings.append(
            f"Only masked channels depend on {format_names(fixed_values)}, which have no prior "
            "and are fixed at their start values."
        )
    return likelihood.with_fixed(fixed_values)


def _predict_without_blind_channels(
    likelihood: Likelihood, options: PosteriorOptions, warnings: list[str]
) -> dict[str, PosteriorPrediction]:
    """Sample a second posterior, without the Asimov data of blind channels.

    Appends to `warnings`.
    """
    (masked, fitter, setup_warnings), fixed_values = prepare_prediction(likelihood, options)
    warnings += setup_warnings
    masked = masked.with_fixed(fixed_values)
    try:
        minimum = fitter.minimise(masked)
        # With no data and no prior, a parameter would have an improper posterior.
        undetermined = {
            masked.names[index]: minimum.point.item(index)
            for index in np.flatnonzero(compute_covariance(masked, minimum).is_flat)
            if masked.structure.parameters[masked.names[index]].prior is None
        }
        if undetermined:
            warnings.append(
                "Without the blind channels the data do not determine "
                f"{format_names(undetermined)}, so 'predictive' has no uncertainty from them. "
                "Give them priors or constraints."
            )
        target = TargetDensity(masked.with_fixed(undetermined))
        if not target.size:
            rng = np.random.default_rng(options.seed)
            return predict_from_values(target, np.empty((MAX_PREDICTIVE_DRAWS, 0)), rng, options.cl)
        modes = find_modes(target, fitter)
        warnings += check_tails(target, modes)
        chains, _ = options.warm_up_chains(target, modes, PREDICTIVE_STREAM)
        draws = Draws(chains, *options.get_draw_limits(chains))
        warnings += sample_until_converged([draws], lambda: [0.0])
    except AnalysisError as error:
        warnings.append(f"'predictive' is empty, since without the blind channels {error}")
        return {}
    return predict_from_draws(draws, options.cl)


def _estimate_relative_error(series: Floats) -> float:
    """The larger error of the ends of the central 90% interval, over its length."""
    values, errors = estimate_quantiles(series, np.sort(series), [1 - LIMIT_LEVEL, LIMIT_LEVEL])
    return float(errors.max() / (values[1] - values[0])) if values[1] > values[0] else 1.0


def _compute_correlations(draws: Draws, names: Sequence[str]) -> dict[str, dict[str, float]]:
    if not names:
        return {}
    selected_draws = draws.values[[draws.chains.target.names.index(name) for name in names]]
    matrix = np.atleast_2d(np.corrcoef(selected_draws.reshape(len(names), -1))).tolist()
    return {
        name: dict(zip(names, row, strict=True)) for name, row in zip(names, matrix, strict=True)
    }


def _iter_truncation_warnings(draws: Draws, poi: tuple[str, ...]) -> Iterator[str]:
    """Warn if a POI's upper bound, often set only for fits, truncates its posterior."""
    target = draws.chains.target
    for name in poi:
        axis = target.names.index(name)
        values, prior = draws.values[axis], target.priors[axis]
        if (
            not prior.summary.declared
            and (values > prior.upper - 0.25 * values.std()).mean() > 0.003
        ):
            yield f"The posterior of {name} is cut off by the end of its range, {prior.upper:g}."


def _save_draws(draws: Mapping[str, Floats], path: Path) -> None:
    """Write an .npz file. `np.savez` is not used: its keywords could clash with parameter names."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, values in draws.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)
    write_atomically(path, content.getvalue())
