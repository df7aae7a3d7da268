"""Checks of auxiliary measurements."""

import math
from collections.abc import Iterator, Sequence

lazy import numpy as np

from specmodel._utils.findings import Finding, JsonPath, create_finding, format_count, format_number
from specmodel.spec import auxiliary as models
from specmodel.validation.checks.bounds import FormulaBounds
from specmodel.validation.checks.effects_recorder import iter_formulas
from specmodel.validation.checks.validation_context import ValidationContext


def check_measurements(context: ValidationContext) -> Iterator[Finding]:
    for name, measurement in context.spec.auxiliary.items():
        path = ("auxiliary", name)
        if (
            isinstance(measurement, models.BinomialMeasurement)
            and measurement.observed > measurement.trials
        ):
            message = (
                f"{format_number(measurement.observed)} successes "
                f"cannot come from {measurement.trials} trials."
            )
            yield create_finding("out-of-range", (*path, "observed"), message)
        elif isinstance(measurement, models.ScaledPoissonMeasurement):
            if not 1e-300 < measurement.scale * measurement.observed < 1e300:
                message = (
                    f"'error' is {format_number(measurement.error)}, "
                    "so the count (B/dB)^2 is out of range."
                )
                yield create_finding("out-of-range", (*path, "error"), message)
        elif isinstance(measurement, models.MultivariateNormalMeasurement):
            yield from _check_multivariate(path, measurement)


def _check_multivariate(
    path: JsonPath, measurement: models.MultivariateNormalMeasurement
) -> Iterator[Finding]:
    size, matrix = len(measurement.observed), measurement.covariance
    lists: dict[JsonPath, Sequence[object]] = {("mean",): measurement.mean, ("covariance",): matrix}
    if len(matrix) == size:
        lists |= {("covariance", index): row for index, row in enumerate(matrix)}
    wrong_lengths = {key: len(values) for key, values in lists.items() if len(values) != size}
    for key, length in wrong_lengths.items():
        subject = f"row {key[1]} of 'covariance'" if key[1:] else repr(key[0])
        message = (
            f"{subject} has {format_count(length, 'item')}, "
            f"but 'observed' has {size}; make them equal."
        )
        yield create_finding("wrong-length", path + key, message)
    if not wrong_lengths.keys() - {("mean",)}:
        yield from _check_covariance((*path, "covariance"), matrix)


def _check_covariance(path: JsonPath, matrix: Sequence[Sequence[float]]) -> Iterator[Finding]:
    for index, row in enumerate(matrix):
        if row[index] <= 0:
            message = (
                f"the variance in row {index} is {format_number(row[index])}; it must be above 0."
            )
            yield create_finding("invalid-covariance", (*path, index, index), message)
            return
    with np.errstate(all="ignore"):
        sigmas = np.sqrt(np.diag(matrix))
        correlation = np.clip(matrix / sigmas / sigmas[:, None], -2, 2)
    if len(asymmetric_indices := np.argwhere(abs(correlation - correlation.T) > 1e-9)):
        i, j = asymmetric_indices[0].tolist()
        message = (
            "the covariance is not symmetric: "
            f"row {i}, column {j} is {format_number(matrix[i][j])}, "
            f"but row {j}, column {i} is {format_number(matrix[j][i])}. Make them equal."
        )
        yield create_finding("invalid-covariance", (*path, i, j), message)
    elif (min_eigenvalue := np.linalg.eigvalsh(correlation)[0]) < 1e-13:
        message = (
            "the covariance is not positive definite: the correlation matrix has the eigenvalue "
            f"{min_eigenvalue:.3g}. Give more digits, or drop a row that the others determine."
        )
        yield create_finding("invalid-covariance", path, message)


def check_arguments(context: ValidationContext) -> Iterator[Finding]:
    """Check that each argument is finite at the start values, and can reach its valid domain."""
    bounds = FormulaBounds(context)
    for name, measurement in context.spec.auxiliary.items():
        if not context.is_evaluable("auxiliary", name):
            continue
        for path, formula in iter_formulas(measurement, ("auxiliary", name)):
            if not math.isfinite(context.evaluate_at_start(formula)):
                yield create_undefined_finding(path, formula)
        for key, domain_min, domain_max in _iter_argument_domains(measurement):
            lower, upper = bounds.bound_expression(getattr(measurement, key))
            if upper < domain_min or lower > domain_max:
                actual = (
                    format_number(upper) if lower == upper else f"between {lower:g} and {upper:g}"
                )
                expected = "above 0" if domain_min else "at least 0"
                if domain_max < math.inf:
                    expected += " and at most 1" if domain_max == 1 else " and below 1"
                message = f"{key!r} can only be {actual}, but must be {expected}."
                yield create_finding("out-of-range", ("auxiliary", name, key), message)


def _iter_argument_domains(measurement: models.Auxiliary) -> Iterator[tuple[str, float, float]]:
    """The lowest and highest value of each argument at which the observation is possible."""
    min_positive = 1e-300
    if isinstance(measurement, models.PoissonMeasurement | models.ScaledPoissonMeasurement):
        yield "mean", min_positive * (measurement.observed > 0), math.inf
    if isinstance(measurement, models.BinomialMeasurement):
        max_probability = math.nextafter(1, 0) if measurement.observed < measurement.trials else 1
        yield "probability", min_positive * (measurement.observed > 0), max_probability
    yield from (
        (key, min_positive, math.inf) for key in ("median", "sigma") if hasattr(measurement, key)
    )


def create_undefined_finding(path: JsonPath, formula: str) -> Finding:
    message = f"{formula[:80]!r} has no finite value at the start; change the start values."
    return create_finding("undefined-at-start", path, message)
