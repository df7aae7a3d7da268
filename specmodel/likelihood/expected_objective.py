"""The Asimov likelihood of an objective that has no `asimov` method.

The Asimov likelihood at a true point is the expectation of -ln L over data drawn there. Its
gradient vanishes at that point.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel._utils.random_streams import create_random_stream
from specmodel.likelihood.finite_differences import Expansion
from specmodel.likelihood.function_objective import (
    compute_gradient,
    compute_nll,
    draw_data,
    has_method,
)
from specmodel.likelihood.protocols import Objective

MIN_DATASET_COUNT, DATASETS_PER_PARAMETER = 100, 20
#: The accepted relative change of the curvature between the true point and the best fit.
MAX_CURVATURE_CHANGE = 0.02

type Expand = Callable[[Objective], Expansion]


@dataclass(frozen=True, eq=False)
class ExpectedObjective:
    """The weighted sum of `objectives`, less `gradient_offset @ (values - origin)`."""

    names: Sequence[str]
    objectives: Sequence[Objective]
    weights: Floats
    origin: Floats
    gradient_offset: Floats

    def nll(self, values: Floats) -> float:
        terms = [compute_nll(objective, values.copy()) for objective in self.objectives]
        if math.inf in terms:
            return math.inf
        return math.fsum(self.weights * terms) - float(
            self.gradient_offset @ (values - self.origin)
        )

    @property
    def gradient(self) -> Callable[[Floats], Floats] | None:
        return self._compute_gradient if has_method(self.objectives[0], "gradient") else None

    def _compute_gradient(self, values: Floats) -> Floats:
        gradients = [compute_gradient(objective, values.copy()) for objective in self.objectives]
        return self.weights @ np.array(gradients) - self.gradient_offset


def average_over_toys(
    objective: Objective, point: Floats, indices: np.ndarray, expand: Expand
) -> ExpectedObjective | None:
    """Average over a fixed set of toys, with their gradients at `point` as control variates.

    The weights make the mean gradient zero. That removes all sampling error where -ln L is linear
    in as many statistics as there are parameters, as for Gaussian data or a single count.
    """
    toy_count = MIN_DATASET_COUNT + DATASETS_PER_PARAMETER * len(indices)
    draw = partial(draw_data, objective, rng=create_random_stream(0, "asimov", 0))
    toys = [objective.with_data(draw(point.copy())) for _ in range(toy_count)]  # type: ignore[attr-defined]
    expansions = [expand(toy) for toy in toys]
    if any(expansion.value == math.inf for expansion in expansions):
        return None
    scores = np.array([expansion.compute_gradient(indices)[indices] for expansion in expansions])
    if not np.isfinite(scores).all():
        return None
    scale = np.sqrt(np.mean(scores**2, axis=0))
    scores /= np.where(scale > 0, scale, 1.0)
    mean = scores.mean(axis=0)
    weights = 1 / toy_count - np.linalg.lstsq((scores - mean).T, mean, rcond=1e-5)[0]
    if np.abs(weights @ scores).max(initial=0) > 1e-4:
        return None  # the gradient has the same sign for all data, as at the edge of a support
    return ExpectedObjective(objective.names, toys, weights, point, np.zeros_like(point))


def subtract_gradient(
    objective: Objective, point: Floats, indices: np.ndarray, expand: Expand
) -> ExpectedObjective | None:
    """Subtract the tangent plane at `point`, which is exact for a Gaussian of constant width.

    Return None unless the objective is quadratic from `point` to its minimum, and for a standard
    deviation around `point`: otherwise the result would depend on the observed data.
    """
    expansion = expand(objective)
    if expansion.value == math.inf:
        return None
    gradient, spectrum = expansion.compute_gradient(indices), expansion.compute_hessian(indices)
    if (spectrum.eigenvalues < 0).any() or not np.isfinite(gradient).all():
        return None
    hessian, is_curved = spectrum.build_matrix(), spectrum.eigenvalues > 0
    scale = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1.0))
    if gradient[indices][hessian.diagonal()[indices] == 0].any():
        return None
    factors = spectrum.factors[:, is_curved] * np.sqrt(spectrum.eigenvalues[is_curved])
    axes = np.linalg.pinv(factors / scale[:, None]) / scale  # rows of one standard deviation
    for shift in (-(axes @ gradient) @ axes, *axes):
        for sign in (1, -1):
            step = (point + sign * shift).clip(*expansion.bounds) - point
            change = compute_nll(objective, point + step) - expansion.value - gradient @ step
            predicted = step @ hessian @ step / 2
            if not abs(change - predicted) <= MAX_CURVATURE_CHANGE * predicted + 1e-6:
                return None
    return ExpectedObjective(objective.names, [objective], np.ones(1), point, gradient)
