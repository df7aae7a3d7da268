"""The maximum-likelihood fit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from pydantic import Field

from specmodel._utils.array_types import Floats
from specmodel._utils.tolerances import (
    CORRELATION,
    FITTED_ERROR,
    FITTED_VALUE,
    RUN_DEPENDENT_FLAG,
    declare_tolerance,
)
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.preparation import collect_fit_warnings, format_names, prepare
from specmodel.errors import AnalysisError, UsageError, suggest_name
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.covariance import Covariance, DenseCovariance, compute_covariance
from specmodel.optimize.fitter import Fitter
from specmodel.optimize.minimum import Minimum
from specmodel.options import Options, ParameterNames
from specmodel.results import PYTHON_ONLY, Cell, LazyMapping, Result, Table
lazy from specmodel.optimize.minuit import run_hesse

MAX_CORRELATION_SIZE = 20


class FitOptions(Options):
    errors: bool = Field(default=True, description="Work out errors and correlations.")
    correlate: ParameterNames = Field(
        default=(),
        description=f"Parameters of the correlation matrix. By default all, or with over "
        f"{MAX_CORRELATION_SIZE} those of interest and the unconstrained ones.",
    )


NLL = declare_tolerance(absolute=0.001, relative=0.0)


@dataclass(frozen=True)
class Estimate:
    value: float = field(metadata=FITTED_VALUE)
    # None if fixed, not asked for, or not determined by the data.
    error: float | None = field(metadata=FITTED_ERROR)
    at_bound: bool = field(metadata=RUN_DEPENDENT_FLAG)
    fixed: bool


@dataclass(frozen=True, kw_only=True)
class FitResult(Result):
    parameters: Mapping[str, Estimate]
    nll: float = field(metadata=NLL)
    converged: bool
    several_minima: bool = field(metadata=RUN_DEPENDENT_FLAG)
    correlations: Mapping[str, Mapping[str, float]] | None = field(metadata=CORRELATION)
    point: Floats = field(metadata=PYTHON_ONLY, repr=False, compare=False)
    factors: Covariance | None = field(metadata=PYTHON_ONLY, repr=False, compare=False)

    def covariance(self, names: Sequence[str]) -> Floats:
        """The covariance matrix of any parameters."""
        if self.factors is None:
            raise AnalysisError("this fit was made without errors; leave 'errors' on.")
        index, names = {name: i for i, name in enumerate(self.parameters)}, list(names)
        for name in names:
            if name not in index:
                remedy = (
                    suggest_name(str(name), index) or " Give a list of names from `parameters`."
                )
                raise UsageError(f"the fit has no parameter {name!r}.{remedy}")
        return self.factors.compute_submatrix(np.array([index[name] for name in names], dtype=int))

    def tables(self) -> list[Table]:
        rows = [
            (
                name,
                estimate.value,
                estimate.error,
                "fixed" if estimate.fixed else "at bound" * estimate.at_bound,
            )
            for name, estimate in self.parameters.items()
        ]
        tables = [
            Table(f"Best fit, -ln L = {self.nll:.4f}", ("parameter", "value", "error", ""), rows)
        ]
        if self.correlations and 1 < len(self.correlations) <= 8:
            matrix: list[tuple[Cell, ...]] = [
                (name, *(round(value, 3) + 0.0 for value in row.values()))
                for name, row in self.correlations.items()
            ]
            tables.append(Table("Correlations", ("", *self.correlations), matrix))
        return tables


@analysis(FitOptions)
def fit(likelihood: Likelihood, options: FitOptions) -> FitResult:
    """Maximise the likelihood. Errors come from the curvature at the maximum."""
    likelihood, fitter, warnings = prepare(likelihood, options)
    minimum = fitter.minimise(likelihood)
    warnings += collect_fit_warnings(likelihood, minimum)
    is_at_bound, errors = minimum.is_at_bound(likelihood), None
    covariance = correlations = None
    if options.errors:
        covariance = _estimate_covariance(likelihood, minimum, fitter)
        is_determined = covariance.is_free & ~covariance.is_flat
        errors = np.where(is_determined, np.sqrt(covariance.compute_variances()), math.nan)
        correlations = _compute_correlations(likelihood, covariance, errors, options.correlate)
        if covariance.is_flat.any():
            flat_names = format_names(
                likelihood.names[i] for i in np.flatnonzero(covariance.is_flat)
            )
            warnings.append(
                f"The likelihood is flat along {flat_names}: their values are arbitrary and they "
                "have no errors. Fix or constrain one of them."
            )

    def create_estimate(i: int) -> Estimate:
        error = None if errors is None or math.isnan(errors[i]) else errors.item(i)
        return Estimate(minimum.point.item(i), error, is_at_bound.item(i), likelihood.fixed.item(i))

    return FitResult(
        parameters=LazyMapping(likelihood.structure.index, create_estimate),
        nll=minimum.value + likelihood.constant,
        converged=minimum.converged,
        several_minima=minimum.has_other_minima,
        correlations=correlations,
        point=minimum.point,
        factors=covariance,
        warnings=tuple(warnings),
    )


def _estimate_covariance(likelihood: Likelihood, minimum: Minimum, fitter: Fitter) -> Covariance:
    exact, is_free = compute_covariance(likelihood, minimum), ~likelihood.fixed
    # HESSE works through a transform that is singular at a bound, and hides flat directions.
    is_regular = is_free.any() and not (
        minimum.is_at_bound(likelihood).any() or exact.is_flat.any()
    )
    if fitter.minimizer == "minuit" and is_regular:
        estimate = exact.compute_submatrix(np.flatnonzero(is_free))
        if (matrix := run_hesse(likelihood, minimum, estimate, fitter.tolerance)) is not None:
            return DenseCovariance(matrix, is_free)
    return exact


def select_default_correlated(likelihood: Likelihood, names: list[str]) -> list[str]:
    """Return the subset of `names` that a correlation matrix shows by default."""
    if len(names) <= MAX_CORRELATION_SIZE:
        return names
    parameter_info = likelihood.structure.parameters
    poi = [name for name in likelihood.structure.poi if name in names]
    unconstrained = [
        n for n in names if parameter_info[n].width is None and not parameter_info[n].per_bin
    ]
    return list(dict.fromkeys(poi + unconstrained))[:MAX_CORRELATION_SIZE]


def _compute_correlations(
    likelihood: Likelihood, covariance: Covariance, errors: Floats, names: Sequence[str]
) -> dict[str, dict[str, float]]:
    names = names or select_default_correlated(
        likelihood, [likelihood.names[i] for i in np.flatnonzero(errors > 0)]
    )
    index = {name: i for name in names if errors[i := likelihood.index(name)] > 0}
    indices = np.array(list(index.values()), dtype=int)
    matrix = (covariance.compute_submatrix(indices) / errors[indices] / errors[indices, None]).clip(
        -1, 1
    )
    np.fill_diagonal(matrix, 1.0)
    return {
        name: dict(zip(index, row, strict=True))
        for name, row in zip(index, matrix.tolist(), strict=True)
    }
