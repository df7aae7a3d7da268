"""Means and variances with their sampling errors, accumulated block by block."""

from typing import Any

import numpy as np

from specmodel._utils.array_types import Floats


class Moments:
    """Moments of each column. NaN entries are skipped; too few entries give a result of NaN."""

    def __init__(self) -> None:
        self.count: Any = 0
        self._sums: Any = 0.0  # of the first four powers
        self._origin: Any = None  # near the mean, to avoid cancellation in the sums

    def add_rows(self, rows: Floats) -> None:
        if self._origin is None and len(rows):
            self._origin = np.nan_to_num(rows[0])
        if len(rows):
            shifts = np.nan_to_num(rows - self._origin)
            squares = shifts * shifts
            self._sums += np.sum([shifts, squares, squares * shifts, squares * squares], axis=1)
            self.count += (~np.isnan(rows)).sum(axis=0)

    @property
    def mean(self) -> Floats:
        return self._origin + self._sums[0] / self._get_counts(1)

    @property
    def mean_error(self) -> Floats:
        return np.sqrt(self.variance / self._get_counts(2))

    @property
    def variance(self) -> Floats:
        first, second = self._sums[:2] / (counts := self._get_counts(2))
        return (second - first**2).clip(0) * counts / (counts - 1)

    @property
    def variance_error(self) -> Floats:
        first, second, third, fourth = self._sums / (counts := self._get_counts(2))
        central = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
        return np.sqrt((central - self.variance**2 * (counts - 3) / (counts - 1)).clip(0) / counts)

    def _get_counts(self, min_count: int) -> Floats:
        return np.where(self.count >= min_count, self.count, np.nan)
