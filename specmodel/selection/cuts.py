"""The efficiencies and the expected significance of every cut on a discriminant."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats, Ints
from specmodel._utils.tolerances import UNITLESS


class DiscriminantSample(NamedTuple):
    """Values of the discriminant, each with its signal weight and its background weight."""

    discriminant: Floats
    signal: Floats
    background: Floats
    is_simulated: bool  # each entry is a simulated event, so sums have statistical errors


@dataclass(frozen=True)
class Cut:
    """Keeps the events whose discriminant is at least `cut`."""

    cut: float
    size: float  # the fraction of the background that it keeps
    power: float  # the fraction of the signal that it keeps
    signal: float
    background: float
    z: float = field(metadata=UNITLESS)
    z_error: float  # from the finite number of simulated events
    s_over_sqrt_b: float


def compute_expected_z(signal: Floats, background: Floats, uncertainty: float) -> Floats:
    """The median significance of Poisson counts, which run along the last axis.

    One count without uncertainty gives sqrt(2 ((s + b) ln(1 + s/b) - s)). A relative `uncertainty`
    of the whole background acts as an auxiliary count of 1 / uncertainty^2.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        log_term = ((signal + background) * np.log1p(signal / background)).sum(axis=-1)
        linear_term = signal.sum(axis=-1)
        if uncertainty:
            total_background = background.sum(axis=-1) + uncertainty**-2
            linear_term = (linear_term + total_background) * np.log1p(
                linear_term / total_background
            )
        return np.sqrt(2 * (log_term - linear_term).clip(0)) * np.sign(signal.sum(axis=-1))


class CutScan:
    """Arrays with an entry for each distinct cut, ordered from the tightest cut to no cut."""

    def __init__(self, sample: DiscriminantSample, uncertainty: float, min_events: float) -> None:
        self.uncertainty, self.min_events = uncertainty, min_events
        order = np.argsort(-sample.discriminant, kind="stable")
        descending = sample.discriminant[order]
        last_indices = np.flatnonzero(np.append(descending[:-1] != descending[1:], True))
        self.cut = descending[last_indices]
        weights = sample.signal[order], sample.background[order]
        self.signal, self.background = (column.cumsum()[last_indices] for column in weights)
        self.signal_variance, self.background_variance = (
            (column**2).cumsum()[last_indices] * sample.is_simulated for column in weights
        )
        self.size, self.power = self.background / self.background[-1], self.signal / self.signal[-1]
        self.z = self._compute_z(self.signal, self.background)
        self.is_reliable = self._has_enough_events(self.background, self.background_variance)
        with np.errstate(divide="ignore", invalid="ignore"):
            self.s_over_sqrt_b = self.signal / np.sqrt(self.background)

    def _compute_z(self, signal: Floats, background: Floats) -> Floats:
        return compute_expected_z(signal[..., None], background[..., None], self.uncertainty)

    def _has_enough_events(self, background: Floats, variance: Floats) -> NDArray[np.bool_]:
        """Whether the sum of weights is as precise as `min_events` events of equal weight."""
        return np.logical_and(
            background > 0, background**2 >= self.min_events * variance * (1 - 1e-9)
        )

    def compute_auc(self) -> float:
        """The area under the ROC curve."""
        return float(np.trapezoid(np.append(0, self.power), np.append(0, self.size)))

    def find_best_cut(self) -> int:
        """The index of the reliable cut with the highest Z, or of no cut if none is reliable."""
        is_usable = self.is_reliable & np.isfinite(self.z)
        return (
            int(np.where(is_usable, self.z, -math.inf).argmax())
            if is_usable.any()
            else len(is_usable) - 1
        )

    def find_cut_at_size(self, size: float) -> int | None:
        """The index of the last cut before `size` is first exceeded, or None if there is none."""
        index = np.searchsorted(np.maximum.accumulate(self.size), size * (1 + 1e-12), "right") - 1
        return None if index < 0 else int(index)

    def create_cut(self, index: int) -> Cut:
        """The cut at `index`. The error of Z is propagated by finite differences."""
        s, b, step = self.signal[index], self.background[index], 1e-3
        errors = np.sqrt([self.signal_variance[index], self.background_variance[index]])
        perturbed_z = self._compute_z(s + step * errors * (1, 0), b + step * errors * (0, 1))
        error = math.hypot(*(perturbed_z - self.z[index]) / step) if b > 0 else math.nan
        columns = (self.cut, self.size, self.power, self.signal, self.background, self.z)
        return Cut(
            *[*(column.item(index) for column in columns), error, self.s_over_sqrt_b.item(index)]
        )

    def find_bin_ends(self, bin_count: int, best_index: int) -> Ints:
        """The last cut index of each bin.

        Bins have about equal signal, each is reliable, and one of them ends at `best_index`.
        """
        signal_fractions = np.maximum.accumulate(self.power)
        target_ends = np.searchsorted(signal_fractions, np.arange(1, bin_count) / bin_count)
        ends: list[int] = []
        for stop in (best_index, len(signal_fractions) - 1):
            start = ends[-1] if ends else -1
            for end in [*target_ends[(target_ends > start) & (target_ends < stop)].tolist(), stop]:
                previous = ends[-1] if ends else -1
                if self._is_valid_bin(previous, end) and (
                    end == stop or self._is_valid_bin(end, stop)
                ):
                    ends.append(end)
        return np.array(ends or [best_index])

    def _is_valid_bin(self, previous_end: int, end: int) -> bool:
        """Whether the bin (`previous_end`, `end`] has signal >= 0 and a reliable background."""
        sums = (self.signal, self.background, self.background_variance)
        signal, background, variance = (
            column[end] - column[previous_end] * (previous_end >= 0) for column in sums
        )
        return bool(
            signal >= 0 and self._has_enough_events(np.array(background), np.array(variance))
        )

    def select_curve_indices(self, point_count: int, required_indices: list[int]) -> Ints:
        """About `point_count` indices that resolve the curves on linear and logarithmic axes."""
        if len(self.cut) <= point_count:
            return np.arange(len(self.cut))
        size, power = (np.maximum.accumulate(column) for column in (self.size, self.power))
        log_size = np.log(size.clip(1e-6)) / math.log(1e6)
        arc_length = size + power + log_size
        indices = np.searchsorted(
            arc_length, np.linspace(arc_length[0], arc_length[-1], point_count)
        )
        return np.union1d(
            indices.clip(max=len(arc_length) - 1), [*required_indices, len(arc_length) - 1]
        )
