"""iminuit's MIGRAD, HESSE and MINOS. Minuit gets the free parameters, and the gradient only."""

import math

import numpy as np
from iminuit import Minuit

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.protocols import Evaluator
from specmodel.optimize.minimum import Minimum

UNDEFINED_COST = 1e30  # Minuit can step back from a large value, but not from infinity
MAX_EDM = 1e-6
MAX_CALLS = 10_000
HESSE_STEP = 0.1  # times HESSE's usual step, at which third derivatives show in the fifth digit


class _Cost:
    """Minuit's coordinates are the free parameters divided by `units`.

    Its transform at a bound and its precision limits assume coordinates of order 1.
    """

    errordef = Minuit.LIKELIHOOD

    def __init__(self, evaluator: Evaluator, point: Floats, bounds: tuple[Floats, Floats]) -> None:
        self.evaluator, self.offset = evaluator, 0.0
        self.lower, self.upper = bounds
        self.point = point.clip(self.lower, self.upper)
        self.free_indices = np.flatnonzero(self.lower < self.upper)
        self.units = np.ones(len(self.free_indices))
        evaluator.reset_penalty()

    def __call__(self, values: Floats) -> float:
        self.point[self.free_indices] = values * self.units
        return min(self.evaluator.evaluate(self.point) - self.offset, UNDEFINED_COST)

    def grad(self, values: Floats) -> Floats:
        self(values)
        return np.nan_to_num(self.evaluator.gradient[self.free_indices]) * self.units

    def run_migrad(self, tolerance: float) -> Minuit:
        """Run MIGRAD, increasing the penalty on the model's domain until it is inactive."""
        while True:
            steps = self._compute_initial_steps()
            self.units = 2.0 ** np.round(np.log2(steps))  # so that bounds convert exactly
            start, lower, upper = (
                values[self.free_indices] / self.units
                for values in (self.point, self.lower, self.upper)
            )
            minuit = Minuit(self, start)
            minuit.limits = list(zip(lower, upper, strict=True))
            minuit.errors = steps / self.units
            minuit.tol = max(tolerance, 1e-12) / (0.002 * self.errordef)
            minuit.strategy = 0
            minuit.print_level = -1  # its error messages would go to standard output
            minuit.migrad(MAX_CALLS, iterate=1)
            minuit.strategy = 1  # continues with a numerical Hessian, for a reliable EDM
            minuit.migrad(MAX_CALLS, iterate=2)
            self(np.array(minuit.values))
            if not self.evaluator.increase_penalty() or self.evaluator.is_penalty_exhausted:
                return minuit

    def _compute_initial_steps(self) -> Floats:
        """First steps of about one standard deviation, whatever the parameter's units."""
        curvature = np.abs(
            self.evaluator.compute_block_hessian(self.point).diagonal()[self.free_indices]
        )
        gradient_magnitudes, magnitudes = (
            np.abs(x[self.free_indices]) for x in (self.evaluator.gradient, self.point)
        )
        with np.errstate(all="ignore"):
            steps = 1 / np.sqrt(np.where(curvature > 0, curvature, gradient_magnitudes**2))
        is_usable = (steps > 1e-150) & (steps < 1e150)
        steps = np.where(is_usable, steps, 0.1 * np.where(magnitudes > 0, magnitudes, 1.0))
        return np.minimum(steps, 0.1 * (self.upper - self.lower)[self.free_indices])

    def snap_to_bounds(self) -> None:
        """Move parameters onto nearby active bounds, which Minuit's transform only approaches."""
        value = self.evaluator.evaluate(self.point)
        gradient = self.evaluator.gradient.copy()
        bound = np.where(gradient > 0, self.lower, self.upper)
        is_near = np.isfinite(bound) & (gradient != 0)
        is_near[is_near] = (
            np.abs(gradient[is_near] * (bound[is_near] - self.point[is_near])) < MAX_EDM
        )
        max_distance = np.zeros_like(self.point)
        max_distance[self.free_indices] = 1e-2 * self.units
        is_near[is_near] = np.abs(bound[is_near] - self.point[is_near]) < max_distance[is_near]
        snapped_point = np.where(is_near, bound, self.point)
        if self.evaluator.evaluate(snapped_point) <= value + 1e-12:
            self.point = snapped_point


def run_migrad(
    likelihood: Likelihood, start: Floats, bounds: tuple[Floats, Floats], tolerance: float
) -> Minimum:
    with likelihood.open_evaluator() as evaluator:
        cost = _Cost(evaluator, start, bounds)
        state = cost.run_migrad(tolerance).fmin
        assert state is not None
        converged = state.edm < MAX_EDM and not state.has_reached_call_limit
        cost.snap_to_bounds()
        value = evaluator.evaluate(cost.point)
        converged &= value < math.inf and not evaluator.is_penalty_exhausted
        return Minimum(cost.point, value, evaluator.gradient.copy(), converged)


def run_hesse(
    likelihood: Likelihood, minimum: Minimum, estimate: Floats, tolerance: float
) -> Floats | None:
    """The covariance of the parameters that float, if HESSE finds an accurate one.

    It works along the axes of an `estimate`, since strong correlations would magnify the errors
    of its finite differences to several per cent.
    """
    gradient = likelihood.gradient(minimum.point)[np.less(*likelihood.bounds)]
    if gradient @ estimate @ gradient > 1e-4:
        return None  # the minimum is on a kink or at a mean of zero, where differences mislead
    with likelihood.open_evaluator() as evaluator:
        cost = _Cost(evaluator, minimum.point, likelihood.bounds)
        cost.offset = minimum.value  # HESSE's steps grow with the value, and lose accuracy
        center = np.array(cost.run_migrad(tolerance).values) * cost.units
        errors = np.sqrt(estimate.diagonal())
        variances, axes = np.linalg.eigh(estimate / errors / errors[:, None])
        axes = errors[:, None] * axes * np.sqrt(np.abs(variances))
        minuit = Minuit(lambda steps: cost((center + axes @ steps) / cost.units), 0 * center)
        # Strategy 2 would shorten the steps until rounding errors dominate the differences.
        minuit.errordef, minuit.errors, minuit.strategy = (
            cost.errordef * HESSE_STEP**2,
            HESSE_STEP,
            1,
        )
        minuit.hesse(MAX_CALLS + 10 * len(center) ** 2)
        if not minuit.accurate:
            return None
        return axes @ np.array(minuit.covariance) @ axes.T / HESSE_STEP**2


def run_minos(
    likelihood: Likelihood, minimum: Minimum, index: int, threshold: float
) -> tuple[float, float] | None:
    """The distances down and up to the threshold, if MINOS finds both inside the range."""
    with likelihood.open_evaluator() as evaluator:
        cost = _Cost(evaluator, minimum.point, likelihood.bounds)
        minuit = cost.run_migrad(MAX_EDM)
        if not minuit.valid:
            return None
        free_index = int(np.searchsorted(cost.free_indices, index))
        errors = minuit.minos(free_index, cl=math.erf(math.sqrt(threshold / 2))).merrors[0]
        if not errors.is_valid or errors.at_lower_limit or errors.at_upper_limit:
            return None
        return -errors.lower * cost.units[free_index], errors.upper * cost.units[free_index]
