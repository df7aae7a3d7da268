"""Parameters that are undefined under the null hypothesis, and the signals that they span."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.masked_parameters import find_masked_only_parameters
from specmodel.optimize.minimum import Minimum

MAX_SIGNAL_COUNT, MAX_ELEMENT_COUNT = 4000, 30_000_000
MIN_CELL_WIDTH, MIN_CELL_WIDTH_AT_GAPS = 2.0**-14, 2.0**-6  # as fractions of a range
RATE_SAMPLE_COUNT = 200

Corner = tuple[float, ...]


def find_absent_under_null(likelihood: Likelihood, null: Minimum, poi: str) -> list[int]:
    """Return the indices of floating parameters that do not affect the likelihood at `null`.

    An example is the mass of a peak whose strength is zero.
    """
    lower, upper = likelihood.bounds
    is_flat = (null.gradient == 0) & (lower < upper) & null.is_feasible
    if is_flat.any():
        is_flat &= likelihood.compute_block_hessian(null.point).diagonal() == 0
    parameter_info, absent_indices = likelihood.structure.parameters, []
    # A frequency changes the partition of an integral, even at an amplitude of zero.
    integration_error = 1e-7 * sum(events.total for events in likelihood.data.external)
    for index in np.flatnonzero(is_flat).tolist():
        if (name := likelihood.names[index]) != poi and parameter_info[name].width is None:
            shifted_point, transform = null.point.copy(), _make_range_transform(likelihood, index)
            shifted_point[index] = max(
                transform(0.46), transform(0.53), key=lambda x: abs(x - shifted_point[index])
            )
            with likelihood.open_evaluator() as evaluator:
                null_nll, shifted_nll = (
                    evaluator.evaluate(null.point),
                    evaluator.evaluate(shifted_point),
                )
            if abs(shifted_nll - null_nll) <= 1e-13 * abs(null_nll) + integration_error:
                absent_indices.append(index)
    masked_only = find_masked_only_parameters(likelihood, absent_indices)
    return [index for index in absent_indices if index not in masked_only]


def get_search_range(likelihood: Likelihood, index: int) -> tuple[float, float]:
    """Return a parameter's range. For a peak position, the observable limits an infinite end."""
    lower, upper = likelihood.lower.item(index), likelihood.upper.item(index)
    peaks = likelihood.hints.peaks
    if (positions := peaks["position"][peaks["parameter"] == index]).size:
        lower = lower if math.isfinite(lower) else float(positions.min())
        upper = upper if math.isfinite(upper) else float(positions.max())
    return lower, upper


def _make_range_transform(likelihood: Likelihood, index: int) -> Callable[[float], float]:
    """Return a map from [0, 1] to the parameter's range.

    Towards an infinite end it covers about three orders of magnitude.
    """
    (lower, upper), start = get_search_range(likelihood, index), likelihood.start.item(index)
    if 0 < 4 * lower < upper < math.inf:
        return lambda u: lower * (upper / lower) ** u
    if math.isfinite(upper - lower):
        return lambda u: lower + (upper - lower) * u
    origin, sign = (lower, 1) if math.isfinite(lower) else (upper, -1)
    if math.isfinite(origin):
        return lambda u: origin + sign * (abs(start - origin) or 1.0) * math.sinh(14 * u) / 550
    return lambda u: start + (abs(start) or 1.0) * math.sinh(14 * u - 7) / 30


class SignalSpace:
    """The change of the expected data under a weak signal, in standard deviations.

    The component along the nuisance parameters' effects is projected out, and the residual is
    normalized. The dot product of two such vectors is the correlation of their local
    significances under the null.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        null_point: Floats,
        poi_index: int,
        signal_strength: float,
        absent_indices: Sequence[int],
    ) -> None:
        self.likelihood, self.null_point, self.absent_indices = (
            likelihood,
            null_point,
            list(absent_indices),
        )
        self.poi_index, self.signal_strength = poi_index, signal_strength
        self._transforms = [_make_range_transform(likelihood, index) for index in absent_indices]
        self._vector_cache: dict[Corner, Floats] = {}
        asimov = likelihood.compute_asimov_terms(null_point)
        with likelihood.with_terms(asimov).open_evaluator() as evaluator:
            self._curvatures = np.abs(evaluator.compute_block_hessian(null_point).diagonal())
            self._has_data = ~np.isnan(asimov.values)
            precision = [evaluator.term_weights[self._has_data]]
        self._points = {e.model.channel: e.points for e in asimov.external if e.points is not None}
        weights = [events.weights for events in asimov.external if events.weights is not None]
        self._null_expected = np.concatenate(expected := self._compute_expected(null_point))
        precision += [w / intensity**2 for w, intensity in zip(weights, expected[1:], strict=True)]
        self._inverse_sigmas = np.sqrt(np.concatenate(precision))
        self._nuisance_basis = self._compute_nuisance_basis()

    def _compute_expected(self, point: Floats) -> list[Floats]:
        expected = (
            [self.likelihood.compute_means(point)[self._has_data]]
            if self._has_data.any()
            else [np.zeros(0)]
        )
        for name, points in self._points.items():
            spectrum = self.likelihood.spectrum(name, point)
            expected.append(spectrum.evaluate_program(spectrum.model.intensity, points))
        return expected

    def _compute_deviation(self, point: Floats) -> Floats:
        return (
            np.concatenate(self._compute_expected(point)) - self._null_expected
        ) * self._inverse_sigmas

    def _compute_nuisance_basis(self) -> Floats:
        """Return an orthonormal basis of the changes that the nuisance parameters cause."""
        (lower, upper), deviations = self.likelihood.bounds, [np.zeros_like(self._null_expected)]
        is_free = (lower < self.null_point) & (self.null_point < upper)
        is_free[[self.poi_index, *self.absent_indices]] = False
        for index in np.flatnonzero(is_free & (self._curvatures > 0)):
            shifted_point = self.null_point.copy()
            shifted_point[index] += 1e-5 / math.sqrt(
                self._curvatures[index]
            )  # of a standard deviation
            deviations.append(
                (deviation := self._compute_deviation(shifted_point))
                / (np.linalg.norm(deviation) or 1.0)
            )
        _, singular_values, directions = np.linalg.svd(
            np.nan_to_num(deviations), full_matrices=False
        )
        return directions[singular_values > 1e-5]

    def compute_vector(self, corner: Corner) -> Floats:
        """Return the unit vector at `corner`, or zeros if there is no signal there.

        `corner` has a fraction of the range for each absent parameter.
        """
        if corner not in self._vector_cache:
            point = self.null_point.copy()
            point[self.poi_index] = self.signal_strength
            point[self.absent_indices] = [
                transform(u) for transform, u in zip(self._transforms, corner, strict=True)
            ]
            with np.errstate(all="ignore"):
                deviation = self._compute_deviation(point)
                residual = deviation - (self._nuisance_basis @ deviation) @ self._nuisance_basis
                is_usable = (
                    1e-6 * np.linalg.norm(deviation) + 1e-10 < np.linalg.norm(residual) < math.inf
                )
            self._vector_cache[corner] = (
                residual / np.linalg.norm(residual) if is_usable else np.zeros_like(residual)
            )
        return self._vector_cache[corner]

    @property
    def max_signal_count(self) -> int:
        return min(MAX_SIGNAL_COUNT, MAX_ELEMENT_COUNT // len(self._null_expected))


def sample_rotation_rates(signals: SignalSpace) -> Floats:
    """Return, by point and parameter, the angle that the signal turns per unit fraction of a range.

    The points are a fixed Latin hypercube. The rate is zero where there is no signal.
    """
    rng, dimension_count = np.random.default_rng(0), len(signals.absent_indices)
    strata = rng.permuted(np.tile(np.arange(RATE_SAMPLE_COUNT), (dimension_count, 1)), axis=1).T
    rates = np.zeros(strata.shape)
    for row, corner in zip(rates, (strata + 0.5) / RATE_SAMPLE_COUNT, strict=True):
        vector = signals.compute_vector(tuple(corner.tolist()))
        for axis, shifted in enumerate(corner + MIN_CELL_WIDTH * np.eye(dimension_count)):
            if vector.any() and (other := signals.compute_vector(tuple(shifted.tolist()))).any():
                row[axis] = np.linalg.norm(other - vector) / MIN_CELL_WIDTH
    return rates


class SignalGrid(NamedTuple):
    """A grid of signal vectors, and the RMS angle between neighbors along each parameter."""

    signals: Floats
    spacing: Floats


def build_signal_grid(signals: SignalSpace, max_angle: float) -> SignalGrid | None:
    """Bisect cells until adjacent corners differ by at most `max_angle`.

    Return None if that needs more corners than the size limit allows.
    """
    dimension_count = len(signals.absent_indices)
    if 3**dimension_count > signals.max_signal_count:
        return None
    cells, spacings, max_width = (
        [[(0.0, 1.0)] * dimension_count],
        [],
        0.25 if dimension_count < 3 else 0.5,
    )
    corners: set[Corner] = set()
    while cells:
        cell = cells.pop()
        corners.update(product(*cell))
        if len(corners) > signals.max_signal_count:
            return None
        angles = [_compute_max_angle(signals, cell, axis) for axis in range(dimension_count)]
        widths = [high - low for low, high in cell]
        # Always split wide cells: distant corners can coincide, as with a periodic parameter.
        axis = int(np.argmax(angles if max(widths) <= max_width else widths))
        if angles[axis] > max_angle or max(widths) > max_width:
            low, high = cell[axis]
            halves = (low, (low + high) / 2), ((low + high) / 2, high)
            cells += [[*cell[:axis], half, *cell[axis + 1 :]] for half in halves]
        else:
            spacings.append(angles)
    vectors = np.array([signals.compute_vector(corner) for corner in sorted(corners)])
    return SignalGrid(vectors[vectors.any(axis=1)], np.sqrt(np.square(spacings).mean(axis=0)))


def _compute_max_angle(signals: SignalSpace, cell: list[tuple[float, float]], axis: int) -> float:
    """Return the largest angle between the ends of the cell's edges along `axis`.

    An edge with no signal at one end counts as a right angle.
    """
    (low, high), max_angle = cell[axis], 0.0
    for start in product(*cell[:axis], [low], *cell[axis + 1 :]):
        low_vector, high_vector = (
            signals.compute_vector(start),
            signals.compute_vector((*start[:axis], high, *start[axis + 1 :])),
        )
        min_width = (math.inf, MIN_CELL_WIDTH_AT_GAPS, MIN_CELL_WIDTH)[
            bool(low_vector.any()) + bool(high_vector.any())
        ]
        if high - low > min_width:
            max_angle = max(
                max_angle, math.acos(min(max(float(low_vector @ high_vector), -1.0), 1.0))
            )
    return max_angle
