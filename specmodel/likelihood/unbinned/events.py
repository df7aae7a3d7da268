"""The data of an unbinned channel."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError
from specmodel.kernels.unbinned.elementary import MIN_POSITIVE
from specmodel.kernels.unbinned.extended_likelihood import sum_moments
from specmodel.likelihood.unbinned.diagnostics import describe_point, find_density_problem
from specmodel.likelihood.unbinned.model import DensityModel, ScratchLease
from specmodel.likelihood.unbinned.sampling import draw_channel_events
from specmodel.likelihood.unbinned.spectrum import Spectrum
from specmodel.spec.densities.base import MAX_INTEGRAL_AXES

SUMMARY_BINS = 1024
MIN_WEIGHT_FRACTION = 1e-25  # Asimov points below this weight fraction are dropped


@dataclass(frozen=True, eq=False)
class EventList:
    """Events in range, as (observable, event); None if the channel is masked or blind.

    Asimov data are the points of a quadrature rule, each weighted by the events expected there.
    """

    model: DensityModel
    rows: slice  # the terms whose means are the model's inputs
    points: Floats | None
    weights: Floats | None = None

    def __post_init__(self) -> None:
        # The kernels index both arrays without bounds checks.
        if self.points is not None and (
            self.points.shape[:-1] != (len(self.model.axes),)
            or (self.weights is not None and self.weights.shape != self.points.shape[1:])
        ):
            raise ValueError(f"the events do not fit channel {self.model.channel!r}")

    @property
    def columns(self) -> dict[str, Floats]:
        """The values of each observable."""
        points = np.zeros((len(self.model.axes), 0)) if self.points is None else self.points
        return dict(zip(self.model.observables, points, strict=True))

    @property
    def has_quadrature(self) -> bool:
        """Whether the channel has few enough observables to be integrated."""
        return len(self.model.axes) <= MAX_INTEGRAL_AXES

    @cached_property
    def total(self) -> float:
        if self.weights is not None:
            return float(self.weights.sum())
        return 0.0 if self.points is None else self.points.shape[1]

    @cached_property
    def _intensity_unit(self) -> float:
        """With intensities in this unit, the value that is minimised is zero for a flat fit."""
        return math.e * math.prod(self.model.tape.span.tolist()) / (self.total or 1.0)

    @property
    def constant(self) -> float:
        """The offset from the kernel's value to sum(yields) - sum(ln(intensity)) over events."""
        return self.total * math.log(self._intensity_unit)

    def create_hook(self) -> ScratchLease:
        lease = ScratchLease(self.model)
        scratch = lease.scratch
        scratch.event_count = -1 if self.points is None else self.points.shape[1]
        scratch.is_weighted, scratch.unit = self.weights is not None, self._intensity_unit
        if self.points is not None:
            scratch.events = self.points
        if self.weights is not None:
            scratch.weights = self.weights
        return lease

    def without_events(self) -> EventList:
        return replace(self, points=None, weights=None)

    def draw_toy(self, means: Floats, rng: np.random.Generator) -> EventList:
        if self.points is None:
            return self
        return replace(
            self, points=draw_channel_events(self._create_valid_spectrum(means), rng), weights=None
        )

    def compute_asimov(self, means: Floats) -> EventList:
        spectrum = self._create_valid_spectrum(means)
        points, weights = spectrum.build_quadrature()
        weights *= spectrum.evaluate_program(self.model.intensity, points)
        is_significant = weights > MIN_WEIGHT_FRACTION * weights.sum()
        return replace(
            self,
            points=np.ascontiguousarray(points[:, is_significant]),
            weights=weights[is_significant],
        )

    def compute_equivalent_counts(
        self, background_means: Floats, total_means: Floats
    ) -> tuple[float, float]:
        """Return the background and signal of a single bin with the same sensitivity."""
        if self.points is None or len(self.points) > MAX_INTEGRAL_AXES:
            return 0.0, 0.0
        spectra = [
            Spectrum(self.model, means[self.rows]) for means in (background_means, total_means)
        ]
        points, weights = spectra[1].build_quadrature()
        background, total = (
            weights * spectrum.evaluate_program(self.model.intensity, points)
            for spectrum in spectra
        )
        signal = np.abs(total - background)
        chi_square = (signal**2 / background.clip(1e-100)).sum()
        return (signal.sum() ** 2 / chi_square if chi_square else 0.0), signal.sum()

    def _create_valid_spectrum(self, means: Floats) -> Spectrum:
        spectrum = Spectrum(self.model, means[self.rows])
        if problem := find_density_problem(spectrum):
            raise AnalysisError(f"no data can be made at these parameter values: {problem}")
        return spectrum

    def count_impossible(self, spectrum: Spectrum) -> int:
        """Return the number of events at which the intensity is zero, negative or undefined."""
        if self.points is None:
            return 0
        return int(
            (~_is_possible(spectrum.evaluate_program(self.model.intensity, self.points))).sum()
        )

    def describe_impossible_event(self, spectrum: Spectrum) -> str | None:
        """Return a message for the first event with an invalid intensity, or None."""
        if self.points is None:
            return None
        intensity = spectrum.evaluate_program(self.model.intensity, self.points)
        for event in np.flatnonzero(~_is_possible(intensity))[:1]:
            location = describe_point(spectrum, self.model.axes, self.points[:, event])
            return (
                f"channel {self.model.channel!r} has an event at {location}, where its density is "
                f"{intensity[event]:.3g}. Add a sample that covers it, or change the start values."
            )
        return None

    @cached_property
    def summary(self) -> EventList:
        """A weighted approximation of a large event list, for the first stage of a fit.

        Each narrow bin gets the two points that keep its first four moments.
        """
        if self.points is None or len(self.points) > 1 or self.weights is not None:
            return self
        if self.total < 4 * SUMMARY_BINS:
            return self
        [(low, high)], sums = self.model.ranges, np.zeros((SUMMARY_BINS, 4))
        scale = SUMMARY_BINS / (high - low)
        sum_moments(self.points, self.points.size, low, scale, SUMMARY_BINS, sums)
        bins = np.flatnonzero(sums[:, 0])
        count, (mean, square, cube) = sums[bins, 0], sums[bins, 1:].T / sums[bins, 0]
        variance = (square - mean**2).clip(0)
        third_moment = cube - mean * (3 * variance + mean**2)
        center_offset = np.where(variance > 1e-9, third_moment, 0.0) / (2 * variance.clip(1e-9))
        half_distance = np.sqrt(variance + center_offset**2)
        weight_asymmetry = center_offset / half_distance.clip(1e-30)
        bin_fractions = np.array(
            [mean + center_offset - half_distance, mean + center_offset + half_distance]
        ).clip(0, 1)
        weights = count * np.array([1 + weight_asymmetry, 1 - weight_asymmetry]) / 2
        points = (low + (bins + bin_fractions) / scale).reshape(1, -1)
        return replace(self, points=points, weights=weights.ravel())


def _is_possible(intensity: Floats) -> NDArray[np.bool_]:
    return (intensity > MIN_POSITIVE) & (intensity < math.inf)
