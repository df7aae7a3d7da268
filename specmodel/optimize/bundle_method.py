"""A bundle method for minima at which the gradient is discontinuous, such as at a yield floor.

The gradient does not vanish there, so Newton steps and Minuit stall. The local model is the
quadratic form of the Hessian plus the maximum of the tangent planes at nearby points, which
sample each side of the discontinuity. It has converged when the model's predicted decrease is
below the tolerance.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.protocols import Evaluator
from specmodel.optimize.minimum import Minimum

MAX_STEPS = 300
MAX_PLANES = 60
MIN_DECREASE = 1e-8
HESSIAN_UPDATE_DECREASE = 1e-4  # the decrease after which the Hessian is recomputed
#: A plane from a distance d, in standard deviations, is lowered by at least this times d**3.
DISTANCE_PENALTY = 0.1


class _Evaluation(NamedTuple):
    point: Floats
    value: float
    gradient: Floats


def minimize_with_bundle(
    likelihood: Likelihood, start: Floats, bounds: tuple[Floats, Floats], tolerance: float
) -> Minimum:
    with likelihood.open_evaluator() as evaluator:
        point = start.clip(*bounds)
        evaluator.reset_penalty()
        previous_value = math.inf
        while True:
            minimum = _Bundle(evaluator, point, bounds).run_iterations(max(tolerance, MIN_DECREASE))
            point = minimum.point
            evaluator.evaluate(point)
            is_penalized = evaluator.increase_penalty()
            # Near a kink the penalty's multiplier does not converge, but the value does.
            is_stationary = (
                abs(minimum.value - previous_value) < 10 * MIN_DECREASE
                and likelihood.nll(point) < math.inf
            )
            is_done, previous_value = not is_penalized or is_stationary, minimum.value
            if is_done or evaluator.is_penalty_exhausted or not minimum.converged:
                return minimum._replace(converged=minimum.converged and is_done)


class _Bundle:
    def __init__(self, evaluator: Evaluator, start: Floats, bounds: tuple[Floats, Floats]) -> None:
        self.evaluator, self.bounds = evaluator, bounds
        self.free_indices = np.flatnonzero(bounds[0] < bounds[1])
        self.snap_distances = np.zeros_like(start)  # a parameter this close to a bound is put on it
        self.center = self.evaluate_point(start)
        self.evaluations = [self.center]

    def evaluate_point(self, point: Floats) -> _Evaluation:
        return _Evaluation(point, self.evaluator.evaluate(point), self.evaluator.gradient.copy())

    def run_iterations(self, tolerance: float) -> Minimum:
        gradient, predicted_decrease, value_at_update = self.center.gradient, math.inf, math.inf
        for _ in range(MAX_STEPS if len(self.free_indices) and self.center.value < math.inf else 0):
            if value_at_update - self.center.value > HESSIAN_UPDATE_DECREASE:
                value_at_update = self.center.value
                if not self.update_hessian():
                    break
            step, predicted_decrease, gradient = self.compute_step()
            if predicted_decrease < tolerance or not self.try_step(step, predicted_decrease):
                break
        return Minimum(
            self.center.point, self.center.value, gradient, predicted_decrease < 100 * tolerance
        )

    def update_hessian(self) -> bool:
        """Factorize the Hessian with its eigenvalues made positive. False if it is not finite."""
        hessian = self.evaluator.compute_block_hessian(self.center.point).to_dense()[
            np.ix_(self.free_indices, self.free_indices)
        ]
        if not np.isfinite(hessian).all():
            return False
        # Without curvature, the gradient sets a parameter's scale.
        scale = np.sqrt(np.abs(hessian.diagonal()))
        scale = np.where(scale > 0, scale, np.abs(self.center.gradient[self.free_indices]))
        scale[scale == 0] = 1.0
        self.snap_distances[self.free_indices] = 1e-11 / scale
        values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
        positive_hessian = (vectors * np.maximum(np.abs(values), 1e-10)) @ vectors.T
        self.cholesky_factor = scale[:, None] * np.linalg.cholesky(positive_hessian)
        return True

    def compute_planes(self, evaluations: list[_Evaluation]) -> tuple[Floats, Floats]:
        """Return the planes' gradients less the quadratic term, and their linearization errors."""
        points, values, gradients = map(np.array, zip(*evaluations, strict=True))
        offsets, free_gradients = (
            (points - self.center.point)[:, self.free_indices],
            gradients[:, self.free_indices],
        )
        whitened = offsets @ self.cholesky_factor
        squares = (whitened**2).sum(axis=1)
        intercepts = values - (free_gradients * offsets).sum(axis=1) + squares / 2
        linearization_errors = np.maximum(
            np.abs(self.center.value - intercepts), DISTANCE_PENALTY * squares**1.5
        )
        return free_gradients - whitened @ self.cholesky_factor.T, linearization_errors

    def compute_step(self) -> tuple[Floats, float, Floats]:
        """Return the step to the model's minimum, its decrease, and the aggregate gradient."""
        plane_gradients, linearization_errors = self.compute_planes(self.evaluations)
        center, identity = self.center.point[self.free_indices], np.eye(len(self.free_indices))
        bound_distances = np.concatenate(
            [center - self.bounds[0][self.free_indices], self.bounds[1][self.free_indices] - center]
        )
        finite_bounds = np.flatnonzero(bound_distances < np.inf)
        normals = np.concatenate(
            [plane_gradients, np.concatenate([-identity, identity])[finite_bounds]]
        )
        columns = solve_triangular(self.cholesky_factor, normals.T, lower=True)
        costs = np.concatenate([linearization_errors, bound_distances[finite_bounds]])
        weights = _solve_dual(columns, costs, len(linearization_errors))
        aggregate_gradient = columns @ weights
        step = -solve_triangular(self.cholesky_factor.T, aggregate_gradient)
        plane_weights = weights[: len(linearization_errors)]
        gradient = plane_weights @ np.array(
            [evaluation.gradient for evaluation in self.evaluations]
        )
        surplus_count = len(plane_weights) - MAX_PLANES
        self.evaluations = [
            evaluation
            for index, evaluation in enumerate(self.evaluations)
            if index >= surplus_count or plane_weights[index] > 0 or evaluation is self.center
        ]
        return step, float(aggregate_gradient @ aggregate_gradient / 2 + weights @ costs), gradient

    def try_step(self, step: Floats, predicted_decrease: float) -> bool:
        """Accept the step, or add a plane that cuts it off. Return False if neither succeeds."""
        for length in 0.5 ** np.arange(40):
            point = self.center.point.copy()
            point[self.free_indices] += length * step
            evaluation = self.evaluate_point(
                _snap_to_bounds(point, self.bounds, self.snap_distances)
            )
            if not (evaluation.value < math.inf and np.isfinite(evaluation.gradient).all()):
                continue
            if evaluation.value < self.center.value - 0.1 * length * predicted_decrease:
                self.evaluations.append(evaluation)
                self.center = evaluation
                return True
            (plane_gradient,), (linearization_error,) = self.compute_planes([evaluation])
            if (
                plane_gradient @ step
                - linearization_error
                + np.sum((step @ self.cholesky_factor) ** 2) / 2
                > -0.5 * predicted_decrease
            ):
                self.evaluations.append(evaluation)
                return True
        return False


def _snap_to_bounds(point: Floats, bounds: tuple[Floats, Floats], snap_distances: Floats) -> Floats:
    """Clip `point` to `bounds`, and move values within `snap_distances` of a bound onto it."""
    for bound in bounds:
        point = np.where(np.abs(point - bound) < snap_distances, bound, point)
    return point.clip(*bounds)


def _solve_dual(columns: Floats, costs: Floats, plane_count: int) -> Floats:
    """Return the w >= 0 that minimize |columns @ w|**2 / 2 + costs @ w.

    The weights of the planes sum to 1. It is solved as non-negative least squares, with a row
    of small weight for the costs and a row of large weight for the sum.
    """
    cost_weight, sum_weight = 1e-4, 1e4
    is_plane = np.arange(len(costs)) < plane_count
    matrix = np.vstack([columns, cost_weight * costs, sum_weight * is_plane])
    target = np.concatenate([np.zeros(len(columns)), [-1 / cost_weight, sum_weight]])
    weights = nnls(matrix, target, maxiter=30 * len(costs))[0]
    return weights / weights[:plane_count].sum()
