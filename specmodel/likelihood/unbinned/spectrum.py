"""A channel's densities at one set of parameter values."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from specmodel._utils.arguments import convert_to_array, create_generator
from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError, UsageError, suggest_name
from specmodel.likelihood.unbinned.evaluator import DensityEvaluator
from specmodel.likelihood.unbinned.model import CompiledComponent
from specmodel.likelihood.unbinned.sampling import MAX_TOY_EVENTS, draw_component_events

#: By the number of observables, the minimum box count per axis for `quadrature`.
MIN_BOXES_PER_AXIS = {1: 128, 2: 12, 3: 4}
CDF_BINS = 1024


class Spectrum(DensityEvaluator):
    """A channel's densities, as returned by `Likelihood.spectrum`. Not thread-safe.

    Points are a mapping from each observable to its values; with one observable, just those.
    """

    def density(self, sample: str, points: Mapping[str, ArrayLike] | ArrayLike) -> Floats:
        """A sample's density, which integrates to one over the ranges and is zero outside."""
        return self._evaluate_points(self._get_component(sample).program, points)

    def intensity(self, points: Mapping[str, ArrayLike] | ArrayLike) -> Floats:
        """The sum over samples of yield times density."""
        return self._evaluate_points(self.model.intensity, points)

    def projection(self, sample: str, observable: str, edges: ArrayLike) -> Floats:
        """The fraction of a sample's events in each bin of one observable."""
        axis = list(self.observables).index(
            _require_known_name(observable, self.observables, "observable")
        )
        edges = convert_to_array(edges, "'edges'")
        if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] >= edges[:-1]).all():
            raise UsageError(
                f"'edges' is {reprlib.repr(edges.tolist())}; give two or more increasing numbers."
            )
        return self.project_component(self._get_component(sample), axis, edges)

    def cdf(self, observable: str, values: ArrayLike, sample: str | None = None) -> Floats:
        """The distribution function in one observable: of a sample, or of the sum of all.

        Past a thousand values it is exact at their quantiles, and linear in between.
        """
        values, yields = (
            _convert_points(values, "'values'"),
            {sample: 1.0} if sample else self.yields,
        )
        bounds = self.observables[_require_known_name(observable, self.observables, "observable")]
        knots = np.sort(values, axis=None)[:: max(values.size // CDF_BINS, 1)]
        grid = np.linspace(bounds.min, bounds.max, CDF_BINS if len(self.observables) == 1 else 2)
        edges = np.union1d(knots.clip(bounds.min, bounds.max), grid)
        bins = sum(
            sample_yield * self.projection(name, observable, edges)
            for name, sample_yield in yields.items()
        )
        return np.interp(values, edges, np.append(0.0, np.cumsum(bins))) / sum(yields.values())

    def draw(self, sample: str, count: int, seed: int | np.random.Generator) -> dict[str, Floats]:
        """Random events of one sample."""
        if not isinstance(count, int | np.integer) or not 0 <= count <= MAX_TOY_EVENTS:
            raise UsageError(f"'count' is {count!r}; give an integer from 0 to {MAX_TOY_EVENTS:,}.")
        points = draw_component_events(
            self, self._get_component(sample), int(count), create_generator(seed)
        )
        return dict(zip(self.observables, points, strict=True))

    def build_quadrature(self) -> tuple[Floats, Floats]:
        """Points, as (observable, point), and weights that integrate every sample's density."""
        model, box_count = self.model, MIN_BOXES_PER_AXIS.get(len(self.model.axes), 2)
        cuts = {
            axis: np.linspace(*bounds, box_count + 1) for axis, bounds in enumerate(model.ranges)
        }
        return self.partition_range(model.unweighted_sum, model.axes, cuts).compute_points()

    def _get_component(self, sample: str) -> CompiledComponent:
        return self.model.samples[
            _require_known_name(sample, self.model.samples, "sample")
        ].component

    def _evaluate_points(self, program: int, points: Mapping[str, ArrayLike] | ArrayLike) -> Floats:
        if not isinstance(points, Mapping):
            points = {next(iter(self.observables)): points}
        if missing := self.observables.keys() - points.keys():
            raise UsageError(f"give the points by observable; {min(missing)!r} is missing.")
        arrays = [
            _convert_points(points[name], f"observable {name!r}") for name in self.observables
        ]
        try:
            columns = np.array(np.broadcast_arrays(*arrays))
        except ValueError:
            shapes = dict(zip(self.observables, map(np.shape, arrays), strict=True))
            raise UsageError(f"the points have the shapes {shapes}; give equal ones.") from None
        flat, ranges = columns.reshape(len(columns), -1), np.array(self.model.ranges)
        is_outside = ((flat < ranges[:, :1]) | (flat > ranges[:, 1:])).any(axis=0)
        return np.where(is_outside, 0.0, self.evaluate_program(program, flat)).reshape(
            columns.shape[1:]
        )


def _convert_points(values: ArrayLike, location: str) -> Floats:
    """Infinities are valid, since they lie outside every range; NaN is not."""
    array = convert_to_array(values, location)
    if (is_nan := np.isnan(array)).any():
        raise UsageError(f"{location} has NaN at index {is_nan.argmax()}; give numbers.")
    return array


def _require_known_name(name: str, valid_names: Mapping[str, Any], noun: str) -> str:
    if not isinstance(name, str):
        raise UsageError(f"the {noun} is {reprlib.repr(name)}; give its name as a string.")
    if name not in valid_names:
        remedy = suggest_name(name, valid_names) or f" It has {', '.join(valid_names)}."
        raise AnalysisError(f"the channel has no {noun} {name!r} with a density.{remedy}")
    return name
