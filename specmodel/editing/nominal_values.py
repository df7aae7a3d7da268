"""The nominal values of parameters: those at which a pruned systematic is fixed."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache, partial
from graphlib import TopologicalSorter
from typing import Any

lazy import numpy as np

from specmodel.editing.references import (
    expand_definitions,
    find_connected_names,
    find_measurement_dependencies,
    get_all_parameters,
)
from specmodel.expressions import parse_formula
from specmodel.spec import auxiliary
from specmodel.spec.model import Spec
from specmodel.spec.parameters import Parameter, PoissonConstraint
lazy from specmodel.editing.least_squares import solve_least_squares

_MAX_REWEIGHTINGS = 50
_REWEIGHTING_TOLERANCE = 1e-7


class NominalValues:
    """The nominal value of each parameter of a spec, computed on demand.

    In order of precedence, it is the value of a fixed parameter, the centre of its constraint,
    the value that its auxiliary measurements determine, or its start value.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec, self._parameters = spec, get_all_parameters(spec)
        self._solved: dict[str, float] = {}

    def __getitem__(self, name: str) -> float:
        if name not in self._solved and any(name in names for names in self._unknowns.values()):
            self._solved |= self._solve_measurements(name)
        return self._solved.get(name, _get_own_nominal_value(self._parameters[name]))

    def evaluate_formula(self, formula: str | float) -> float:
        names = expand_definitions(self._spec, parse_formula(formula).names)
        values = {name: self[name] for name in names if name in self._parameters}
        return parse_formula(formula).evaluate(self._add_definitions(values, names))

    @cached_property
    def _dependencies(self) -> dict[str, set[str]]:
        return find_measurement_dependencies(self._spec)

    @cached_property
    def _unknowns(self) -> dict[str, set[str]]:
        """The floating parameters without a constraint, by auxiliary measurement."""
        free = {
            name
            for name, entry in self._parameters.items()
            if not (entry.fixed or entry.constraint)
        }
        return {key: names & free for key, names in self._dependencies.items()}

    def _add_definitions(self, values: Mapping[str, float], names: set[str]) -> dict[str, float]:
        """Return `values` with the value of each definition among `names`."""
        definitions = self._spec.definitions
        formulas = {name: parse_formula(definitions[name]) for name in names if name in definitions}
        graph = {name: formula.names for name, formula in formulas.items()}
        result = dict(values)
        for name in TopologicalSorter(graph).static_order():
            if name in formulas:
                result[name] = formulas[name].evaluate(result)
        return result

    def _solve_measurements(self, name: str) -> dict[str, float]:
        """Solve the measurements linked to `name` by iteratively reweighted least squares.

        The weights of counts follow their predicted means, so the solution maximises their
        likelihood. A parameter that the measurements do not determine, as when only a product is
        measured, keeps its start value.
        """
        linked = find_connected_names({name}, self._unknowns.values())
        keys = [key for key, names in self._unknowns.items() if names & linked]
        used = set().union(*(self._dependencies[key] for key in keys))
        known = {
            key: _get_own_nominal_value(self._parameters[key])
            for key in used
            if key in self._parameters
        }
        unknowns = sorted(linked)

        measurements = [self._spec.auxiliary[key] for key in keys]

        def evaluate_names(point: Any) -> dict[str, float]:
            trial = ChainMap(dict(zip(unknowns, point.tolist(), strict=True)), known)
            return self._add_definitions(trial, used)

        def compute_residuals(previous: Mapping[str, float] | None, point: Any) -> Any:
            values = evaluate_names(point)
            return np.array(
                [pull for item in measurements for pull in _compute_pulls(item, values, previous)]
            )

        start = np.array([known[key] for key in unknowns])
        lower, upper = np.array([self._parameters[key].range for key in unknowns]).T
        with np.errstate(all="ignore"):
            values = solve_least_squares(partial(compute_residuals, None), start, lower, upper)
            for _ in range(_MAX_REWEIGHTINGS):
                reweighted = partial(compute_residuals, evaluate_names(values))
                updated = solve_least_squares(reweighted, start, lower, upper)
                if (
                    not np.abs(reweighted(updated) - reweighted(values)).max()
                    > _REWEIGHTING_TOLERANCE
                ):
                    break
                values = updated
        return dict(zip(unknowns, values.tolist(), strict=True))


def _get_own_nominal_value(parameter: Parameter) -> float:
    constraint = parameter.measurement
    if parameter.fixed or constraint is None:
        return parameter.start
    # A datacard's gmM is a gamma density whose mean is 1, although its mode is below 1.
    if (
        isinstance(constraint, PoissonConstraint)
        and parameter.value == 1
        and constraint.scale > 1
        and math.isclose(constraint.observed + 1, constraint.scale, rel_tol=1e-14)
    ):
        return 1.0
    lower, upper = parameter.range
    return min(max(constraint.center, lower), upper)


def _compute_pulls(
    measurement: Any, values: Mapping[str, float], previous: Mapping[str, float] | None
) -> Iterator[float]:
    """Yield (predicted - observed) / standard deviation for each observed number, decorrelated.

    A count's variance is that of its mean at the `previous` values, or else of the observed count.
    """

    def evaluate_previous(formula: str | float, default: float) -> float:
        value = default if previous is None else parse_formula(formula).evaluate(previous)
        return value if value > 0 else default

    def evaluate_current(formula: str | float) -> float:
        return parse_formula(formula).evaluate(values)

    def evaluate_sigma() -> float:
        return sigma if (sigma := evaluate_current(measurement.sigma)) > 0 else math.nan

    observed = measurement.observed
    match measurement:
        case auxiliary.PoissonMeasurement():
            variance = evaluate_previous(measurement.mean, observed or 1)
            yield (evaluate_current(measurement.mean) - observed) / math.sqrt(variance)
        case auxiliary.ScaledPoissonMeasurement():
            variance = evaluate_previous(measurement.mean, observed) / measurement.scale
            yield (evaluate_current(measurement.mean) - observed) / math.sqrt(variance)
        case auxiliary.NormalMeasurement():
            yield (evaluate_current(measurement.mean) - observed) / evaluate_sigma()
        case auxiliary.LogNormalMeasurement():
            ratio = evaluate_current(measurement.median) / observed
            yield math.log(ratio) / evaluate_sigma() if ratio > 0 else math.nan
        case auxiliary.BinomialMeasurement():
            probability = evaluate_previous(measurement.probability, observed / measurement.trials)
            variance = max(measurement.trials * probability * (1 - probability), 0) or 1
            predicted = evaluate_current(measurement.probability) * measurement.trials
            yield (predicted - observed) / math.sqrt(variance)
        case _:
            residuals = np.subtract(list(map(evaluate_current, measurement.mean)), observed)
            yield from _compute_whitening_matrix(measurement.covariance) @ residuals


@lru_cache(maxsize=16)
def _compute_whitening_matrix(covariance: tuple[tuple[float, ...], ...]) -> Any:
    return np.linalg.inv(np.linalg.cholesky(covariance))
