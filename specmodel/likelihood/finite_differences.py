"""Derivatives of a negative log-likelihood from five-point stencils.

A step is adapted until it is about 0.02 standard deviations, as measured by the function's own
differences, so no result depends on a parameter's unit. Stencils are one-sided near a bound or the
edge of the domain. Every result is a function of the point alone, never of earlier calls.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats, Ints

EPSILON = 2.0**-52
TARGET_STEP = 0.02  # in standard deviations
#: The weight of the first difference beside the second, so that a linear function has a step too.
FIRST_DIFFERENCE_WEIGHT = 3e-3
#: The largest accepted ratio of the third and fourth differences to the second.
MAX_NONLINEARITY = 0.03
MAX_TRIAL_COUNT = 40
#: Eigenvalues refer to the Hessian scaled to a unit diagonal.
REFINED_EIGENVALUE, ZERO_EIGENVALUE = 1e-2, 1e-11
MAX_REFINED_DISTANCE = 1e5  # in conditional standard deviations

CENTRAL_OFFSETS, CENTRAL_WEIGHTS = (-2, -1, 1, 2), np.array([1, -8, 8, -1]) / 12
FORWARD_OFFSETS, FORWARD_WEIGHTS = (1, 2, 3, 4), np.array([48, -36, 16, -3]) / 12


class Stencil(NamedTuple):
    """`first` and `second` are the derivatives times `step` and its square."""

    step: float  # negative for a one-sided stencil below the point
    is_central: bool
    first: float = 0.0
    second: float = 0.0
    higher: float = 0.0  # the larger of the third and fourth differences
    is_quadratic: bool = False  # whether the function is near a parabola at the target step


class Spectrum(NamedTuple):
    """A Hessian as `(factors * eigenvalues) @ factors.T`, with eigenvalues rising in magnitude.

    The first `irregular_count` belong to directions that may be flat along a curve.
    """

    eigenvalues: Floats
    factors: Floats
    irregular_count: int
    uncurved_indices: Ints  # whose diagonal elements are exactly zero

    def build_matrix(self, eigenvalues: Floats | None = None) -> Floats:
        """Return the Hessian, or the matrix with other `eigenvalues`."""
        if eigenvalues is not None:
            return (self.factors * eigenvalues) @ self.factors.T
        matrix = self.build_matrix(self.eigenvalues)
        matrix[self.uncurved_indices, self.uncurved_indices] = 0.0
        return matrix


def evaluate_stencil(
    line: Callable[[float], float], step: float, is_central: bool
) -> Stencil | None:
    """`line(t)` is the change of the function at distance t. Return None outside its domain."""
    a, b, c, d = [line(k * step) for k in (CENTRAL_OFFSETS if is_central else FORWARD_OFFSETS)]
    if not math.isfinite(a + b + c + d):
        return None
    if is_central:
        first, second = (8 * (c - b) - (d - a)) / 12, (16 * (b + c) - (a + d)) / 12
        third, fourth = (d - a) / 2 - (c - b), (a + d) - 4 * (b + c)
    else:
        first = (48 * a - 36 * b + 16 * c - 3 * d) / 12
        second = (-104 * a + 114 * b - 56 * c + 11 * d) / 12
        third, fourth = 3 * (a - b) + c, d - 4 * (a + c) + 6 * b
    return Stencil(step, is_central, first, second, max(abs(third), abs(fourth)))


def adapt_stencil(
    line: Callable[[float], float],
    step: float,
    limits: tuple[float, float],
    value: float,
    min_step: float = 0.0,
    max_growth_count: int = 3,
) -> Stencil:
    """Return the most accurate stencil found from the first `step`.

    `limits` are the distances to the bounds below and above, and `value` is the function at the
    point, which sets the rounding error. Differences within that error are returned as zero.
    """
    rounding = EPSILON * max(abs(value), 1.0)
    target = max(TARGET_STEP**2, 1e7 * rounding)
    max_step = max(limits) / 4
    best, best_error, growth_count = Stencil(step, True), math.inf, 0
    for _ in range(MAX_TRIAL_COUNT if max_step > min_step else 0):
        # With a power of two, the offsets add to the point without rounding.
        step = math.ldexp(0.5, math.frexp(min(max(step, min_step), max_step))[1])
        stencil = _fit_stencil(line, step, limits)
        if stencil is None:
            factor = 1 / 16
        else:
            size = abs(stencil.second) + FIRST_DIFFERENCE_WEIGHT * abs(stencil.first)
            is_linear = stencil.higher < MAX_NONLINEARITY * size + 100 * rounding
            if is_linear and target / 40 < size and abs(stencil.second) < 10 * target:
                best = stencil._replace(is_quadratic=True)
                break
            if size > 0 and (error := max(stencil.higher, 1e3 * rounding) / size) < best_error:
                best, best_error = stencil, error
            if abs(stencil.second) >= 10 * target:
                factor = max(math.sqrt(target / abs(stencil.second)), 1e-6)
            elif not is_linear:
                factor = 1 / 4
            elif growth_count < max_growth_count and 2 * step <= max_step:
                factor = min(math.sqrt(target / size), 100.0) if size else 100.0
                growth_count += 1
            else:
                break
        if factor < 1:
            if step <= min_step:
                break
            # A step that was too long is never tried again.
            max_step = step / 2
        step *= factor
    if abs(best.second) < 100 * rounding:
        first = best.first if abs(best.first) > 10 * rounding else 0.0
        return best._replace(first=first, second=0.0)
    return best


def _fit_stencil(
    line: Callable[[float], float], step: float, limits: tuple[float, float]
) -> Stencil | None:
    below, above = limits
    if 2 * step <= min(below, above) and (stencil := evaluate_stencil(line, step, True)):
        return stencil
    if 4 * step <= above and (stencil := evaluate_stencil(line, step, False)):
        return stencil
    return evaluate_stencil(line, -step, False) if 4 * step <= below else None


@dataclass
class Expansion:
    """The derivatives of `function` at `point`, where it has the finite `value`."""

    function: Callable[[Floats], float]
    gradient_function: Callable[[Floats], Floats] | None
    point: Floats
    value: float
    bounds: tuple[Floats, Floats]
    first_steps: Sequence[float]

    def __post_init__(self) -> None:
        self._stencils: dict[int, Stencil] = {}

    def compute_gradient(self, indices: Ints) -> Floats:
        """Return the gradient, in which only the elements `indices` are sure to be computed."""
        if self.gradient_function is not None:
            return self.gradient_function(self.point.copy())
        gradient = np.zeros(len(self.point))
        for index in indices.tolist():
            stencil = self.adapt_axis(index)
            gradient[index] = stencil.first / stencil.step
        return gradient

    def adapt_axis(self, index: int, max_growth_count: int = 3) -> Stencil:
        if index not in self._stencils:
            origin = self.point.item(index)
            lower, upper = self.bounds[0].item(index), self.bounds[1].item(index)

            def compute_change(distance: float) -> float:
                moved = self.point.copy()
                moved[index] = min(max(origin + distance, lower), upper)
                return self.function(moved) - self.value

            self._stencils[index] = adapt_stencil(
                compute_change,
                self.first_steps[index],
                (origin - lower, upper - origin),
                self.value,
                max(64 * EPSILON * abs(origin), 1e-150),
                max_growth_count,
            )
        return self._stencils[index]

    def compute_hessian(self, indices: Ints) -> Spectrum:
        """Return the Hessian among `indices`. The other rows and columns are zero."""
        stencils = [self.adapt_axis(index) for index in indices.tolist()]
        axes = np.eye(len(self.point))[indices]
        matrix = self._compute_matrix(axes, stencils)
        is_used = matrix.any(axis=0)
        matrix, axes = matrix[np.ix_(is_used, is_used)], axes[is_used]
        steps = np.array([stencil.step for stencil in stencils])[is_used]
        diagonal = np.abs(matrix.diagonal())
        scale = np.where(diagonal > 0, np.sqrt(diagonal), TARGET_STEP / np.abs(steps))
        eigenvalues, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
        irregular_count = 0
        if (np.abs(eigenvalues) < REFINED_EIGENVALUE).any():
            # Strong correlations magnify the errors, so measure again along the eigenvectors.
            directions = (vectors.T / scale) @ axes
            if refined := self._adapt_directions(directions, eigenvalues):
                is_irregular = [not stencil.is_quadratic for stencil in refined]
                irregular_count = int(
                    (is_irregular & (abs(eigenvalues) < REFINED_EIGENVALUE)).sum()
                )
                eigenvalues, rotation = np.linalg.eigh(self._compute_matrix(directions, refined))
                vectors = vectors @ rotation
        eigenvalues[np.abs(eigenvalues) < ZERO_EIGENVALUE] = 0.0
        order = np.argsort(np.abs(eigenvalues))
        factors = axes.T @ (scale[:, None] * vectors[:, order])
        return Spectrum(
            eigenvalues[order], factors, irregular_count, indices[is_used][diagonal == 0]
        )

    def _adapt_directions(self, directions: Floats, eigenvalues: Floats) -> list[Stencil]:
        """Return a stencil along each row of `directions`, or none if the bounds block one."""
        stencils = []
        for direction, eigenvalue in zip(directions, eigenvalues.tolist(), strict=True):
            is_moved = np.abs(direction) > 0
            ends = [(end - self.point)[is_moved] / direction[is_moved] for end in self.bounds]
            below = min(-np.minimum(*ends).max(), MAX_REFINED_DISTANCE)
            above = min(np.maximum(*ends).min(), MAX_REFINED_DISTANCE)
            if max(below, above) < 4 * TARGET_STEP:
                return []
            step = TARGET_STEP / math.sqrt(max(abs(eigenvalue), 1e-8))
            line = self._create_line(direction)
            stencils.append(adapt_stencil(line, step, (below, above), self.value))
        return stencils

    def _create_line(self, direction: Floats) -> Callable[[float], float]:
        return lambda distance: self.function(self._shift_point(distance * direction)) - self.value

    def _shift_point(self, shift: Floats) -> Floats:
        return np.minimum(np.maximum(self.point + shift, self.bounds[0]), self.bounds[1])

    def _compute_matrix(self, directions: Floats, stencils: list[Stencil]) -> Floats:
        """Return the second derivatives between the rows of `directions`."""
        steps = np.array([stencil.step for stencil in stencils])
        shifts = directions * steps[:, None]
        if self.gradient_function is None:
            matrix = self._difference_values(shifts, stencils)
        else:
            matrix = self._difference_gradients(self.gradient_function, shifts, stencils)
        return np.where(np.isfinite(matrix), matrix, 0.0) / steps / steps[:, None]

    def _difference_values(self, shifts: Floats, stencils: list[Stencil]) -> Floats:
        matrix = np.diag([stencil.second for stencil in stencils])
        noise = 2000 * EPSILON * max(abs(self.value), 1.0)
        for column, row in combinations(range(len(shifts)), 2):
            # These fractions keep every point between those of the two stencils.
            is_central = stencils[row].is_central and stencils[column].is_central
            fraction = 0.5 if is_central else 0.25
            line = self._create_line(shifts[row] + shifts[column])
            if stencil := evaluate_stencil(line, fraction, is_central):
                mixed = stencil.second / fraction**2 - matrix[row, row] - matrix[column, column]
                matrix[row, column] = matrix[column, row] = mixed / 2 if abs(mixed) > noise else 0.0
        return matrix

    def _difference_gradients(
        self, gradient_function: Callable[[Floats], Floats], shifts: Floats, stencils: list[Stencil]
    ) -> Floats:
        gradient, changes = gradient_function(self.point.copy()), np.zeros_like(shifts)
        for change, shift, stencil in zip(changes, shifts, stencils, strict=True):
            offsets = CENTRAL_OFFSETS if stencil.is_central else FORWARD_OFFSETS
            gradients = [gradient_function(self._shift_point(offset * shift)) for offset in offsets]
            weights = CENTRAL_WEIGHTS if stencil.is_central else FORWARD_WEIGHTS
            change[:] = weights @ (np.array(gradients) - gradient)
        matrix = np.where(np.isfinite(changes), changes, 0.0) @ shifts.T
        return (matrix + matrix.T) / 2
