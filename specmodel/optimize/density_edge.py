"""Minimization subject to non-negative densities, by sequential quadratic programming.

The constraints are the local minima of each density over its observables. Every iterate is
feasible: a step that leaves the domain is projected back onto it before its value is compared.
The likelihood's Hessian is exact, and that of the constraints comes from rank-one updates.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.density_domain import DensityDomain
from specmodel.likelihood.function_term import Bounds
from specmodel.likelihood.protocols import Evaluator
from specmodel.likelihood.unbinned.positivity import NO_PROBES, Constraints, Probes
from specmodel.optimize.minimum import Minimum

MAX_STEPS, MAX_PROJECTIONS, MAX_BACKTRACKS = 100, 40, 12
MAX_CUTS = 200
MIN_TOLERANCE = 1e-9  # of the value, which the tolerance of the constraints limits
STALLED_DISTANCE = 1e-5  # is accepted when no step decreases the value
#: A shorter step is checked at the known minima alone, and the whole range after the last step.
MAX_UNVERIFIED_DISTANCE = 0.3
MIN_EIGENVALUE = 1e-8  # of the scaled Hessian
MIN_NORMAL_EIGENVALUE = 1e-3  # below it, curvature is added along the active constraints' normals


class _Step(NamedTuple):
    """The solution of a quadratic program."""

    target: Floats
    multipliers: Floats  # of the density constraints
    normals: Floats  # of the active constraints and bounds, in the free parameters


class _Projection(NamedTuple):
    point: Floats
    constraints: Constraints
    tracked_jacobian: Floats


def minimize_within_domain(
    likelihood: Likelihood, start: Floats, bounds: Bounds, tolerance: float
) -> Minimum:
    """Return a local minimum with no negative density, from a `start` that may have one."""
    with likelihood.open_evaluator() as evaluator, np.errstate(all="ignore"):
        solver = _Solver(likelihood, evaluator, bounds)
        evaluator.reset_penalty()
        minimum = solver.minimize(start.clip(*bounds), max(tolerance, MIN_TOLERANCE))
        while minimum.is_feasible:  # the penalty on negative means of binned channels
            evaluator.evaluate(minimum.point)
            if not evaluator.increase_penalty():
                break
            if evaluator.is_penalty_exhausted:
                return minimum._replace(value=math.inf, converged=False)
            minimum = solver.minimize(minimum.point, max(tolerance, MIN_TOLERANCE))
        return minimum


class _Solver:
    def __init__(self, likelihood: Likelihood, evaluator: Evaluator, bounds: Bounds) -> None:
        self.evaluator, self.domain = evaluator, DensityDomain(likelihood)
        self.lower, self.upper = bounds
        self.free = np.flatnonzero(self.lower < self.upper)
        #: Points that were negative or active before. They approximate the domain's curved edge.
        self.cuts = NO_PROBES
        self.start_magnitudes = np.abs(likelihood.start[self.free])

    def minimize(self, start: Floats, tolerance: float) -> Minimum:
        value, gradient, hessian = self._expand(start)
        normals, correction = np.zeros((0, len(self.free))), np.zeros_like(hessian)
        projection = self._project(
            start, NO_PROBES, self._factorize(start, gradient, hessian, normals)
        )
        if projection is None:
            return Minimum(start, math.inf, gradient, False)
        point, constraints, _ = projection
        distance, edge = math.inf, None
        for iteration in range(MAX_STEPS):
            value, gradient, hessian = self._expand(point)
            if value == math.inf:
                break
            root = self._factorize(point, gradient, hessian + correction, normals)
            step = self._solve(point, gradient[self.free], root, constraints)
            if step is not None and not iteration and len(step.normals):
                root = self._factorize(point, gradient, hessian, step.normals)
                step = self._solve(point, gradient[self.free], root, constraints)
            if step is None:
                break
            is_active, normals = step.multipliers > 0, step.normals
            active, multipliers = constraints.probes[is_active], step.multipliers[is_active]
            jacobian = constraints.jacobian[is_active]
            self._store_cuts(constraints, is_active)
            distance = -0.5 * gradient @ (step.target - point)
            gradient = gradient - multipliers @ jacobian
            if is_active.any():
                forces = multipliers * np.linalg.norm(jacobian[:, self.free] @ root, axis=1)
                edge = active[forces.argmax()]
            else:
                edge = None
            trial = None
            if distance >= tolerance or not iteration:
                trial = self._search_line(point, value, step.target, distance, active, root)
            if trial is None:
                if not (projection := self._project(point, active, root, scan=True)):
                    return Minimum(point, math.inf, gradient, False)
                if projection.point is point:
                    break
                point, constraints, _ = projection
                continue
            next_point, constraints, moved_jacobian = trial
            shift = (next_point - point)[self.free]
            change = (multipliers @ (jacobian - moved_jacobian))[self.free]
            correction = _update_curvature(correction, shift, change, root)
            point = next_point
        else:
            value, distance = self.evaluator.evaluate(point), math.inf
        is_converged = distance < STALLED_DISTANCE and value < math.inf
        description = None if edge is None else self.domain.describe_probe(edge)
        return Minimum(point, value, gradient, is_converged, density_edge=description)

    def _expand(self, point: Floats) -> tuple[float, Floats, Floats]:
        """Return the value, the gradient, and the Hessian in the free parameters."""
        value, gradient = self.evaluator.evaluate(point), self.evaluator.gradient.copy()
        if value == math.inf or not np.isfinite(gradient[self.free]).all():
            return math.inf, np.zeros_like(point), np.zeros((len(self.free),) * 2)
        hessian = self.evaluator.compute_block_hessian(point).to_dense()[self.free][:, self.free]
        return value, gradient, np.nan_to_num(hessian, posinf=0.0, neginf=0.0)

    def _factorize(
        self, point: Floats, gradient: Floats, hessian: Floats, normals: Floats
    ) -> Floats:
        """Return R, such that R R' is the inverse of a positive definite form of `hessian`."""
        diagonal = np.abs(hessian.diagonal()) + 1e-2 * gradient[self.free] ** 2
        magnitudes = np.maximum(np.abs(point[self.free]), self.start_magnitudes)
        is_flat = ~(diagonal > 1e-200)
        scale = np.where(is_flat, np.where(magnitudes > 0, magnitudes, 1.0), diagonal**-0.5)
        scaled = hessian * scale * scale[:, None] + np.diag(is_flat)
        values, vectors = np.linalg.eigh(scaled)
        if len(normals) and values[0] < MIN_NORMAL_EIGENVALUE:
            # This leaves a step along the active constraints as it is.
            normals = normals * scale
            normals /= np.linalg.norm(normals, axis=1, keepdims=True)
            weight = 1.0 + 10.0 * abs(values[0])
            values, vectors = np.linalg.eigh(scaled + weight * normals.T @ normals)
        return scale[:, None] * vectors / np.sqrt(np.abs(values).clip(MIN_EIGENVALUE))

    def _solve(
        self, point: Floats, gradient: Floats, root: Floats, constraints: Constraints
    ) -> _Step | None:
        """Solve the quadratic program as a least-distance problem. None if it is infeasible."""
        free, count = self.free, len(constraints.values)
        identity = np.eye(len(free))
        normals = np.vstack([constraints.jacobian[:, free], identity, -identity])
        slacks = np.concatenate(
            [constraints.values, (point - self.lower)[free], (self.upper - point)[free]]
        )
        whitened, newton_step = normals @ root, -gradient @ root
        lengths = np.linalg.norm(whitened, axis=1)
        distances = slacks / lengths
        is_usable = np.isfinite(distances) & (lengths < math.inf)
        if (constraints.is_violated & ~is_usable[:count]).any():
            return None
        directions = whitened[is_usable] / lengths[is_usable, None]
        violations = -distances[is_usable] - directions @ newton_step
        multipliers = np.zeros(len(slacks))
        if (unit := violations.max(initial=0.0)) > 0:
            matrix = np.vstack([directions.T, (violations / unit).clip(-1e100)])
            norms = np.linalg.norm(matrix, axis=0)
            try:
                weights, residual = nnls(matrix / norms, np.eye(len(matrix))[-1])
            except RuntimeError:  # its iteration limit
                return None
            if residual < 1e-7:
                return None
            weights /= norms
            weights *= unit / (1.0 - matrix[-1] @ weights)
            multipliers[is_usable] = weights / lengths[is_usable]
            newton_step = newton_step + weights @ directions
        target, is_active = point.copy(), multipliers > 0
        target[free] += root @ newton_step
        for bound, is_on_bound in zip(
            (self.lower, self.upper), is_active[count:].reshape(2, -1), strict=True
        ):
            target[free[is_on_bound]] = bound[free[is_on_bound]]
        return _Step(target.clip(self.lower, self.upper), multipliers[:count], normals[is_active])

    def _project(
        self, point: Floats, tracked: Probes, root: Floats, verify: bool = True, scan: bool = False
    ) -> _Projection | None:
        """Return a nearby point of the domain. The `tracked` probes follow their local minima.

        With `verify` the whole range is scanned at the end, and with `scan` at the start.
        """
        moving, scan = tracked, scan or not len(tracked)
        for _ in range(MAX_PROJECTIONS):
            static_count = len(self.cuts)
            probes = np.concatenate([self.cuts, moving])
            constraints = self.domain.linearize(point, probes, static_count, scan)
            rows = static_count + np.arange(len(tracked))
            if not constraints.is_violated.any():
                if scan or not verify:
                    return _Projection(point, constraints, constraints.jacobian[rows])
                moving, scan = constraints.probes[static_count:], True
                continue
            if (step := self._solve(point, np.zeros(len(self.free)), root, constraints)) is None:
                return None
            is_active = step.multipliers > 0
            is_active[rows] = False
            moving = np.concatenate([constraints.probes[rows], constraints.probes[is_active]])
            self._store_cuts(constraints, constraints.is_violated)
            point, scan = step.target, False
        return None

    def _store_cuts(self, constraints: Constraints, is_selected: NDArray[np.bool_]) -> None:
        """Add the selected probes that are not yet among `cuts`, which `constraints` begin with."""
        new_probes = constraints.probes[len(self.cuts) :][is_selected[len(self.cuts) :]]
        self.cuts = np.concatenate([self.cuts, new_probes])[-MAX_CUTS:]

    def _search_line(
        self,
        point: Floats,
        value: float,
        target: Floats,
        distance: float,
        active: Probes,
        root: Floats,
    ) -> _Projection | None:
        """Return a lower point of the domain, on the way to `target`."""
        for _ in range(MAX_BACKTRACKS if distance > STALLED_DISTANCE else 2):
            verify, max_value = distance > MAX_UNVERIFIED_DISTANCE, value - 1e-4 * distance
            if self.evaluator.evaluate(target) < value:
                projection = self._project(target, active, root, verify)
                if projection and self.evaluator.evaluate(projection.point) < max_value:
                    return projection
            fraction = min(0.3, 3.0 / distance) if distance > 0 else 0.3
            target, distance = point + fraction * (target - point), fraction * distance
        return None


def _update_curvature(curvature: Floats, shift: Floats, change: Floats, root: Floats) -> Floats:
    """Apply the symmetric rank-one update for a `change` of the gradient over `shift`."""
    residual = change - curvature @ shift
    product = residual @ shift
    norm_product = np.linalg.norm(residual @ root) * np.linalg.norm(np.linalg.solve(root, shift))
    if not abs(product) > 1e-2 * norm_product:
        return curvature
    return curvature + np.outer(residual, residual) / product
