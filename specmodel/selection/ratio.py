"""Estimates f_s / (f_s + f_b) from weighted events, by histogram or by kernel."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from specmodel._utils.array_types import Floats

Method = Literal["histogram", "kernel"]

MAX_CELL_COUNT = 2**21
FOLD_COUNT = 5
MAX_NORMAL_SCORE = 4.0  # the grid spans +- this normal score
PRIOR_EVENTS = 0.5  # added to each density in each cell, so that no ratio is exactly 0 or 1


@dataclass(frozen=True)
class NormalScoreGrid:
    """Cells of equal width in each observable's normal score, Phi^-1 of its rank.

    A density ratio is invariant under a change of variable, and this one compresses long tails.
    """

    quantiles: list[Floats]  # each observable's distinct knots
    scores: list[Floats]
    cells_per_axis: int

    @classmethod
    def from_events(cls, events: Floats, cells_per_axis: int) -> NormalScoreGrid:
        scores = np.linspace(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE, 161)
        quantiles, knot_scores = [], []
        for column in events.T:
            knots, group = np.unique(np.quantile(column, special.ndtr(scores)), return_inverse=True)
            quantiles.append(knots)
            knot_scores.append(np.bincount(group, scores) / np.bincount(group))
        return cls(quantiles, knot_scores, cells_per_axis)

    def compute_coordinates(self, events: Floats) -> Floats:
        """Grid coordinates with shape (observables, events). Cell i is centered at i."""
        scores = np.array(list(map(np.interp, events.T, self.quantiles, self.scores, strict=True)))
        return (
            (scores + MAX_NORMAL_SCORE) / (2 * MAX_NORMAL_SCORE) * self.cells_per_axis - 0.5
        ).clip(0, self.cells_per_axis - 1)

    def fill_histogram(self, coordinates: Floats, weights: Floats) -> Floats:
        shape = (self.cells_per_axis,) * len(coordinates)
        cell = np.ravel_multi_index(tuple(coordinates.round().astype(int)), shape)
        return np.bincount(cell, weights, math.prod(shape)).astype(float).reshape(shape)


@dataclass(frozen=True)
class RatioEstimator:
    """Maps an array with shape (events, observables) to each event's estimated ratio."""

    grid: NormalScoreGrid
    table: Floats
    is_interpolated: bool

    def __call__(self, events: Floats) -> Floats:
        return self.evaluate_at_coordinates(
            self.grid.compute_coordinates(np.reshape(events, (-1, self.table.ndim)))
        )

    def evaluate_at_coordinates(self, coordinates: Floats) -> Floats:
        return ndimage.map_coordinates(
            self.table, coordinates, order=self.is_interpolated, mode="nearest"
        )


def estimate_ratio(
    events: Floats,
    is_signal: NDArray[np.bool_],
    weights: Floats,
    method: Method,
    width: float | None,
    seed: int,
) -> tuple[Floats, RatioEstimator]:
    """Return each event's cross-validated discriminant, and the estimator trained on all events.

    An event's own contribution to a density would bias its discriminant, so each fold is
    evaluated with the other folds. `width` is the bin or kernel width, in normal scores.
    """
    dimension_count, class_masks = events.shape[1], (is_signal, ~is_signal)
    effective_counts = [
        weights[class_mask].sum() ** 2 / (weights[class_mask] ** 2).sum()
        for class_mask in class_masks
    ]
    is_kernel = method == "kernel"
    if width is None:  # Scott's rules
        exponent = -1 / (dimension_count + (4 if is_kernel else 2))
        width = float((1.0 if is_kernel else 2.5) * min(effective_counts) ** exponent)
    max_cells_per_axis = int(MAX_CELL_COUNT ** (1 / dimension_count))
    grid = NormalScoreGrid.from_events(
        events,
        min(math.ceil(2 * MAX_NORMAL_SCORE / width * (3 if is_kernel else 1)), max_cells_per_axis),
    )
    kernel_sigma = width * grid.cells_per_axis / (2 * MAX_NORMAL_SCORE) if is_kernel else 0.0
    prior = (
        PRIOR_EVENTS
        / min(effective_counts)
        / max(math.sqrt(2 * math.pi) * kernel_sigma, 1.0) ** dimension_count
    )
    coordinates = grid.compute_coordinates(events)

    def train_estimator(training_mask: NDArray[np.bool_]) -> RatioEstimator:
        densities = []
        for class_mask in class_masks:
            histogram = grid.fill_histogram(
                coordinates[:, training_mask & class_mask], weights[training_mask & class_mask]
            )
            density = ndimage.gaussian_filter(
                histogram / (histogram.sum() or 1.0), kernel_sigma, mode="reflect"
            )
            densities.append(density.clip(0) + prior)
        return RatioEstimator(grid, densities[0] / (densities[0] + densities[1]), is_kernel)

    # Folds are assigned after sorting, so that the result does not depend on the row order.
    fold = np.empty(len(events), dtype=int)
    order = np.lexsort((weights, is_signal, *events.T))
    fold[order] = np.random.default_rng(seed).permutation(len(events)) % FOLD_COUNT
    values = np.empty(len(events))
    for test_fold in range(FOLD_COUNT):
        values[fold == test_fold] = train_estimator(fold != test_fold).evaluate_at_coordinates(
            coordinates[:, fold == test_fold]
        )
    return values, train_estimator(fold >= 0)
