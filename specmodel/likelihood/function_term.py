"""A user's objective as one term of a likelihood."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from specmodel._utils.array_types import Floats, Ints
from specmodel.errors import AnalysisError, UsageError
from specmodel.likelihood.expected_objective import average_over_toys, subtract_gradient
from specmodel.likelihood.finite_differences import Expansion
from specmodel.likelihood.function_objective import (
    FunctionObjective,
    compute_gradient,
    compute_nll,
    draw_data,
    format_point,
    has_method,
)
from specmodel.likelihood.protocols import Objective

type Bounds = tuple[Floats, Floats]


@dataclass(frozen=True, eq=False)
class FunctionTerm:
    """Arrays that its methods take cover all the likelihood's parameters."""

    name: str
    objective: Objective  # with the present data
    generator: Any  # the objective as the user gave it, which draws and takes other data
    data: Any  # None if unknown
    indices: Ints  # of the objective's parameters in the likelihood
    rows: slice  # the kernel's rows whose means are those parameters
    first_steps: Sequence[float]  # for finite differences
    is_active: bool = True

    def expand(self, objective: Objective, values: Floats, bounds: Bounds) -> Expansion:
        """Evaluate `objective` at its own `values`. `bounds` are widened to include them."""
        has_gradient = has_method(objective, "gradient")
        return Expansion(
            partial(compute_nll, objective),
            partial(compute_gradient, objective) if has_gradient else None,
            values,
            compute_nll(objective, values.copy()),
            (np.minimum(bounds[0], values), np.maximum(bounds[1], values)),
            self.first_steps,
        )

    def with_data(self, data: Any) -> Self:
        if not has_method(self.generator, "with_data"):
            raise UsageError(
                f"the likelihood term {self.name!r} cannot take other data; give its class a "
                "method with_data(data) that returns a copy."
            )
        return replace(self, objective=self.generator.with_data(data), data=data)

    def deactivate(self) -> Self:
        return replace(self, is_active=False)

    def draw(self, point: Floats, rng: np.random.Generator) -> Self:
        """Return the term with pseudo-data."""
        self.require_method("sample", "sample(values, rng)", "toys and pseudo-data")
        return self.with_data(draw_data(self.generator, point[self.indices], rng))

    def compute_asimov(self, point: Floats, bounds: Bounds, is_fixed: np.ndarray) -> Self:
        """Return the term with the user's Asimov data, or else with its expected objective."""
        values, generator = point[self.indices], self.generator
        if has_method(generator, "asimov"):
            return self._with_asimov_data(generator.asimov(values.copy()), values)
        can_sample = has_method(generator, "sample") and has_method(generator, "with_data")
        term_bounds = bounds[0][self.indices], bounds[1][self.indices]
        with np.errstate(all="ignore"):
            expected = (average_over_toys if can_sample else subtract_gradient)(
                generator if can_sample else self.objective,
                values,
                np.flatnonzero(~is_fixed[self.indices]),
                partial(self.expand, values=values, bounds=term_bounds),
            )
        if expected is None:
            reason = (
                "its pseudo-data have no finite gradient with a mean of zero"
                if can_sample
                else "it is not Gaussian and has no 'sample'"
            )
            raise AnalysisError(
                f"this analysis needs Asimov data for the likelihood term {self.name!r} at "
                f"{format_point(generator.names, values)}, which cannot be derived because "
                f"{reason}. {self._describe_remedy('asimov', 'asimov(values)')}"
            )
        return replace(self, objective=expected, data=None)

    def _with_asimov_data(self, data: Any, values: Floats) -> Self:
        term = self.with_data(data)
        with np.errstate(all="ignore"):
            is_finite = math.isfinite(compute_nll(term.objective, values.copy()))
        if not is_finite:
            raise AnalysisError(
                f"'nll' of the likelihood term {self.name!r} is not finite at "
                f"{format_point(self.generator.names, values)} for the data that 'asimov' returns "
                "there. Asimov counts can be zero or non-integer: write a Poisson term as "
                "mean - scipy.special.xlogy(count, mean), not with logpmf."
            )
        return term

    def require_method(self, method: str, signature: str, purpose: str) -> None:
        if not (has_method(self.generator, method) and has_method(self.generator, "with_data")):
            raise AnalysisError(
                f"the likelihood term {self.name!r} has no {method!r}, which {purpose} need. "
                f"{self._describe_remedy(method, signature)}"
            )

    def _describe_remedy(self, method: str, signature: str) -> str:
        if isinstance(self.generator, FunctionObjective):
            return f"Pass make_likelihood a function {signature} as {method!r}."
        return f"Give its class the methods {signature} and with_data(data)."
