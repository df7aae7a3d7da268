"""How the maximum-likelihood estimates behave over many toys."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from pydantic import Field

from specmodel._utils.array_types import Floats
from specmodel._utils.tolerances import EXACT, STANDARD_ERROR_COUNT, declare_run_dependent
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.preparation import choose_poi, format_names
from specmodel.analyses.shared.toy_results import (
    SampledResult,
    declare_python_only,
    get_toy_fields,
    prepare_truth,
)
from specmodel.errors import AnalysisError
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.covariance import compute_covariance
from specmodel.optimize.minimum import Minimum
from specmodel.options import OneOrMoreParameters
from specmodel.results import Table
from specmodel.toys.batch import ToyBatch
from specmodel.toys.moments import Moments
from specmodel.toys.options import ToyCount, ToyOptions
from specmodel.toys.runner import ToyRunner

MAX_STORED_PARAMETERS = 8  # parameters whose estimates are kept toy by toy, unless they are named
WARNING_FRACTION = 0.05
FLAT_SENTINEL = -1.0  # in place of an error


class EnsembleOptions(ToyOptions):
    toys: ToyCount = Field(default=2000, ge=2)
    poi: OneOrMoreParameters = Field(
        default=(), description="Parameter to study; by default all that float."
    )
    errors: bool = Field(default=True, description="Compute each toy's errors, which pulls need.")


BOUND_FRACTION = declare_run_dependent(
    lambda values, scope: (
        STANDARD_ERROR_COUNT * np.sqrt((values * (1 - values) + 1 / scope["toys"]) / scope["toys"])
    )
)


@dataclass(frozen=True)
class Estimator:
    """The pull is (estimate - truth) / error. It is None without errors."""

    truth: float = field(metadata=EXACT)
    bias: float
    bias_error: float
    variance: float
    variance_error: float
    mean_square_error: float
    mean_square_error_error: float
    pull_mean: float | None
    pull_mean_error: float | None
    pull_width: float | None
    pull_width_error: float | None
    at_bound: float = field(metadata=BOUND_FRACTION)  # the fraction of toys


@dataclass(frozen=True, kw_only=True)
class EnsembleResult(SampledResult):
    parameters: Mapping[str, Estimator]
    estimates: Mapping[str, Floats] = declare_python_only()  # toy by toy
    pulls: Mapping[str, Floats] = declare_python_only()  # NaN where a toy gives no error

    def tables(self) -> list[Table]:
        keys = ["truth", "bias", "bias_error", "variance", "mean_square_error"]
        keys += ["pull_mean", "pull_width"]
        rows = [
            (name, *(getattr(estimator, key) for key in keys))
            for name, estimator in self.parameters.items()
        ]
        columns = ("parameter", *(key.replace("_", " ") for key in keys))
        return [Table(f"Estimates in {self.toys} toys", columns, rows)]


@dataclass(frozen=True)
class _EstimatesStatistic:
    """Each toy's estimates, then their errors: `FLAT_SENTINEL` if undetermined, and 0 if fixed."""

    indices: list[int]
    with_errors: bool

    def __call__(self, toys: ToyBatch) -> Floats:
        fits = toys.fit_all(toys.truth)
        errors = np.zeros_like(fits.points)
        for row, toy in enumerate(toys if self.with_errors else ()):
            if math.isfinite(fits.values[row]):
                point = fits.points[row]
                covariance = compute_covariance(toy, Minimum(point, 0.0, point, True))
                errors[row] = np.where(
                    covariance.is_flat, FLAT_SENTINEL, np.sqrt(covariance.compute_variances())
                )
        fits.points[~np.isfinite(fits.values)] = np.nan
        return np.hstack([fits.points[:, self.indices], np.nan_to_num(errors[:, self.indices])])


@analysis(EnsembleOptions)
def ensemble(likelihood: Likelihood, options: EnsembleOptions) -> EnsembleResult:
    """The bias, variance, mean square error and pull of each estimate."""
    names = [choose_poi(likelihood, options, name) for name in dict.fromkeys(options.poi)]
    likelihood, fitter, warnings = prepare_truth(likelihood, options)
    names = names or [likelihood.names[i] for i in np.flatnonzero(np.less(*likelihood.bounds))]
    if not names:
        raise AnalysisError("no parameter floats, so nothing is estimated. Free one.")
    indices, point = [likelihood.index(name) for name in names], likelihood.create_point(options.at)
    truth, lower, upper = point[indices], likelihood.lower[indices], likelihood.upper[indices]
    store_all = options.poi or len(names) <= MAX_STORED_PARAMETERS
    stored_indices = [
        i for i, name in enumerate(names) if store_all or name in likelihood.structure.poi
    ]
    residual, squared_residual, pull, at_bound = Moments(), Moments(), Moments(), Moments()
    estimates, pulls, is_flat = [], [], np.zeros(len(names), bool)
    with ToyRunner(likelihood, fitter, options) as runner:
        for block in runner.iter_blocks(
            "truth", point, _EstimatesStatistic(indices, options.errors)
        ):
            values, errors = np.hsplit(block, 2)
            block_pulls = (values - truth) / np.where(errors > 0, errors, np.nan)
            is_flat |= (errors == FLAT_SENTINEL).any(axis=0)
            residual.add_rows(values - truth)
            squared_residual.add_rows((values - truth) ** 2)
            pull.add_rows(block_pulls)
            at_bound.add_rows(((values <= lower) | (values >= upper)).astype(float))
            estimates.append(values[:, stored_indices])
            pulls.append(block_pulls[:, stored_indices])
    pull_width = np.sqrt(pull.variance)
    columns = [
        *(truth, residual.mean, residual.mean_error, residual.variance, residual.variance_error),
        *(squared_residual.mean, squared_residual.mean_error, pull.mean, pull.mean_error),
        *(pull_width, pull.variance_error / np.maximum(2 * pull_width, 1e-300), at_bound.mean),
    ]
    if names_at_bound := [names[i] for i in np.flatnonzero(at_bound.mean > WARNING_FRACTION)]:
        warnings.append(
            f"Often at a bound, which biases estimates and pulls: {format_names(names_at_bound)}."
        )
    is_flat &= pull.count == 0
    if is_flat.any():
        warnings.append(
            "The likelihood is flat along "
            f"{format_names(names[i] for i in np.flatnonzero(is_flat))}: their estimates are "
            "arbitrary and they have no pulls. Fix or constrain one of them."
        )
    names_without_errors = [
        names[i]
        for i in np.flatnonzero((pull.count < (1 - WARNING_FRACTION) * residual.count) & ~is_flat)
    ]
    if options.errors and names_without_errors:
        warnings.append(
            f"Many toys give no error, and so no pull, for {format_names(names_without_errors)}."
        )
    return EnsembleResult(
        parameters={
            name: Estimator(*(None if math.isnan(x) else x for x in row))  # type: ignore[arg-type]
            for name, row in zip(names, np.transpose(columns).tolist(), strict=True)
        },
        estimates=dict(
            zip([names[i] for i in stored_indices], np.concatenate(estimates).T, strict=True)
        ),
        pulls=dict(zip([names[i] for i in stored_indices], np.concatenate(pulls).T, strict=True)),
        **get_toy_fields(runner, warnings),
    )
