"""Propagates the parameters' covariance to yields, in time and memory linear in the bins."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.covariance import FactoredCovariance

#: Steps in standard deviations: the conventional one, and one that gives the derivative.
PROPAGATION_STEPS = {"shift": 1.0, "slope": 1e-3}


class HistogramPredictor(NamedTuple):
    predict: Callable[[Floats], list[Floats]]  # for each, an array of samples by bins
    rows: Sequence[slice | None]  # the terms that the bins are, if they are terms


class PropagatedYields(NamedTuple):
    """Samples by bins, with one more row and one more column that hold the sums."""

    values: Floats
    errors: Floats


def propagate_errors(
    likelihood: Likelihood,
    histograms: HistogramPredictor,
    point: Floats,
    covariance: FactoredCovariance,
    step: float,
) -> list[PropagatedYields]:
    """Move each parameter up and down by `step` errors, and combine with the correlations."""
    errors = np.sqrt(covariance.compute_variances())
    shared, local = (
        np.flatnonzero((covariance.group < 0) & (errors > 0)),
        likelihood.tabulate_local_parameters(),
    )
    central_yields = histograms.predict(point)
    # A local parameter affects only its bin, so one from every bin can be shifted at once.
    index_groups = [*shared[:, None], *(rank[rank >= 0] for rank in local)]
    changes = [
        np.empty((len(index_groups), len(histogram) + 1, histogram.shape[1]))
        for histogram in central_yields
    ]
    for index, indices in enumerate(index_groups):
        shift = np.zeros_like(point)
        shift[indices] = step * errors[indices]
        predictions = (
            histograms.predict(point - shift),
            central_yields,
            histograms.predict(point + shift),
        )
        for change, down, central, up in zip(changes, *predictions, strict=True):
            change[index, :-1] = _compute_central_difference(down, central, up) / step

    # Square roots of the correlations, with a last row of zeros for "no parameter".
    scale = np.where(errors > 0, errors, 1.0)[:, None]
    shared_factor, local_factor = (
        np.pad(factor / scale, ((0, 1), (0, 0)))
        for factor in (covariance.shared_factor, covariance.local_factor)
    )
    results = []
    for central, change, rows in zip(central_yields, changes, histograms.rows, strict=True):
        change[:, -1] = change[:, :-1].sum(axis=1)
        local_indices = local[:, rows] if rows else np.full((len(local), central.shape[1]), -1)
        shared_changes, local_changes = change[: len(shared)], change[len(shared) :]
        loadings = np.tensordot(shared_changes, shared_factor[shared], (0, 0))
        loadings += np.einsum("rsb,rbk->sbk", local_changes, shared_factor[local_indices])
        local_variances = (
            np.einsum("rsb,rbk->sbk", local_changes, local_factor[local_indices]) ** 2
        ).sum(axis=2)
        loadings, local_variances = _append_sum(loadings, 1), _append_sum(local_variances, 1)
        values = _append_sum(_append_sum(central, 0), 1)
        results.append(
            PropagatedYields(values, np.sqrt(np.vecdot(loadings, loadings) + local_variances))
        )
    return results


def _compute_central_difference(down: Floats, central: Floats, up: Floats) -> Floats:
    """Half of up less down; one-sided where a formula is undefined on the other side."""
    with np.errstate(invalid="ignore"):
        central_difference = (up - down) / 2
    if np.isfinite(central_difference).all():
        return central_difference
    return np.where(
        np.isfinite(central_difference),
        central_difference,
        np.where(np.isfinite(up), up - central, central - down),
    )


def _append_sum(array: Floats, axis: int) -> Floats:
    return np.concatenate([array, array.sum(axis, keepdims=True)], axis)
