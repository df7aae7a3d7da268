"""Lowers auxiliary measurements and parameters' constraints to rows and constraint terms."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from specmodel.compiler.builder import ModelBuilder
from specmodel.compiler.tape import Product
from specmodel.expressions import OPERATIONS
from specmodel.kernels.model import layout
from specmodel.likelihood.terms import MeasurementTerms, Term, compute_poisson_constant
from specmodel.spec import auxiliary as measurements
from specmodel.spec.parameters import Constraint, NormalConstraint, PoissonConstraint

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class DirectMeasurement(NamedTuple):
    """A measurement of one parameter, which needs no row."""

    parameter: int
    constraint: Constraint
    name: str
    unit: float = 1.0  # converts the constraint's value to the measured value


def lower_auxiliary(
    builder: ModelBuilder, name: str, spec: measurements.Auxiliary
) -> MeasurementTerms | DirectMeasurement:
    lower = builder.tape.lower_formula
    if isinstance(spec, measurements.PoissonMeasurement):
        return _lower_poisson(builder, name, spec.observed, lower(spec.mean), 1.0)
    if isinstance(spec, measurements.ScaledPoissonMeasurement):
        return _lower_poisson(builder, name, spec.observed, lower(spec.mean), spec.scale)
    if isinstance(spec, measurements.NormalMeasurement):
        mean, sigma = lower(spec.mean), lower(spec.sigma)
        if (parameter := _find_single_parameter(builder, mean)) is not None and not sigma.nodes:
            observed, width = spec.observed / mean.constant, sigma.constant / mean.constant
            direct = NormalConstraint(type="normal", observed=observed, sigma=width)
            return DirectMeasurement(parameter, direct, name, mean.constant)
        return MeasurementTerms(_lower_normal(builder, Term.MEAN, spec.observed, mean, sigma))
    if isinstance(spec, measurements.LogNormalMeasurement):
        mean = builder.tape.apply_operation(OPERATIONS["log"], lower(spec.median))
        rows = _lower_normal(
            builder, Term.LOG_MEAN, math.log(spec.observed), mean, lower(spec.sigma)
        )
        return MeasurementTerms(rows)
    if isinstance(spec, measurements.BinomialMeasurement):
        return _lower_binomial(builder, spec)
    return _lower_multivariate_normal(builder, spec)


def lower_direct_measurement(builder: ModelBuilder, direct: DirectMeasurement) -> MeasurementTerms:
    parameter, constraint, _, unit = direct
    if isinstance(constraint, PoissonConstraint):
        term = builder.add_constraint(Term.COUNT, parameter, constraint.scale, constraint.observed)
        return MeasurementTerms(term, unit)
    sigma = constraint.sigma
    builder.constant += HALF_LOG_TWO_PI + math.log(sigma * unit)
    term = builder.add_constraint(Term.PULL, parameter, 1 / sigma, constraint.observed / sigma)
    return MeasurementTerms(term, sigma * unit)


def _find_single_parameter(builder: ModelBuilder, mean: Product) -> int | None:
    """Return the index of the parameter if `mean` is a positive multiple of one, else None."""
    is_single = len(mean.nodes) == 1 and mean.nodes[0] < builder.tape.parameter_count
    return mean.nodes[0] if is_single and mean.constant > 0 else None


def _lower_poisson(
    builder: ModelBuilder, name: str, observed: float, mean: Product, scale: float
) -> MeasurementTerms | DirectMeasurement:
    mean, count = Product(scale * mean.constant, mean.nodes), scale * observed
    if (parameter := _find_single_parameter(builder, mean)) is not None:
        direct = PoissonConstraint(type="poisson", observed=count, scale=mean.constant)
        return DirectMeasurement(parameter, direct, name, 1 / scale)
    rows = builder.add_block(layout.POISSON, [Term.COUNT], [count], [builder.create_sample([mean])])
    return MeasurementTerms(rows, 1 / scale)


def _lower_normal(
    builder: ModelBuilder, term: Term, observed: float, mean: Product, sigma: Product
) -> slice:
    builder.constant += HALF_LOG_TWO_PI
    samples = [builder.create_sample([mean, sigma])]
    rows = builder.add_block(layout.NORMAL, [term, Term.SIGMA], [observed, 0.0], samples)
    return slice(rows.start, rows.start + 1)


def _lower_binomial(
    builder: ModelBuilder, spec: measurements.BinomialMeasurement
) -> MeasurementTerms:
    """Lower successes and failures as two Poisson counts, conditional on their sum."""
    probability, trials = builder.tape.lower_formula(spec.probability), float(spec.trials)
    successes = trials * probability.constant
    samples = [
        builder.create_sample(
            [Product(successes, probability.nodes), Product(-successes, probability.nodes)]
        ),
        builder.create_sample([Product(0.0), Product(trials)]),
    ]
    builder.constant -= compute_poisson_constant(trials)
    data = [spec.observed, trials - spec.observed]
    rows = builder.add_block(layout.POISSON, [Term.SUCCESSES, Term.FAILURES], data, samples)
    return MeasurementTerms(slice(rows.start, rows.start + 1))


def _lower_multivariate_normal(
    builder: ModelBuilder, spec: measurements.MultivariateNormalMeasurement
) -> MeasurementTerms:
    """Whiten the measurement to independent unit normal rows, with one sample for each mean."""
    cholesky_factor = np.linalg.cholesky(np.array(spec.covariance, dtype=float))
    whitening = np.tril(np.linalg.inv(cholesky_factor))
    samples = []
    for column, mean in zip(whitening.T, spec.mean, strict=True):
        samples.append(builder.create_sample([Product(weight) for weight in column.tolist()]))
        samples[-1].scale(mean)
    builder.constant += (
        len(cholesky_factor) * HALF_LOG_TWO_PI + np.log(np.diag(cholesky_factor)).sum()
    )
    data: Sequence[float] = (whitening @ spec.observed).tolist()
    rows = builder.add_block(layout.UNIT_NORMAL, [Term.PULL] * len(cholesky_factor), data, samples)
    return MeasurementTerms(rows, cholesky_factor)
