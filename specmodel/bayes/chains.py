"""Runs chains in parallel, with separate streams so that the worker count has no effect."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats, Ints
from specmodel._utils.workers import WorkerPool, count_usable_cores
from specmodel.bayes.metric import Metric
from specmodel.bayes.target import TargetDensity
from specmodel.bayes.transforms import AxisTransforms
from specmodel.likelihood.posterior_density import PotentialEvaluation

BATCH_SECONDS = 0.05  # between progress reports and cancellation checks
MAX_BATCH_ELEMENTS = 100_000
MIN_PARALLEL_COST = 30_000  # the point count times the cost of an evaluation


@dataclass(frozen=True)
class Geometry:
    """The coordinates that chains work in, and the modes that they jump between."""

    axes: AxisTransforms
    metric: Metric
    modes: Floats  # as points; there is at least one

    def to_points(self, values: Floats, min_distance: float = 1e-300) -> Floats:
        return self.metric.to_points(self.axes.to_positions(values, min_distance))

    def find_nearest_modes(self, points: Floats) -> Ints:
        return (np.vecdot(self.modes, self.modes) - 2 * points @ self.modes.T).argmin(axis=-1)


class Batch(NamedTuple):
    """Consecutive draws of one chain."""

    chain: int
    iterations: slice
    points: Floats
    values: Floats  # of the parameters that float
    transitions: Any


class Chains:
    def __init__(
        self, target: TargetDensity, count: int, seed: list[int], workers: int | None
    ) -> None:
        self.target, self.count = target, count
        workers = target.likelihood.choose_thread_count(workers)
        self.workers = min(workers or count_usable_cores(), count)
        # Two streams for each chain make the draws independent of the batch size.
        self.rng, *streams = np.random.default_rng(seed).spawn(1 + 2 * count)
        self._momenta, self._seeds = streams[::2], streams[1::2]
        self.points = np.zeros((count, target.size))
        self.step = target.size**-0.25
        self.geometry: Geometry

    def run(
        self, length: int, store_batch: Callable[[Batch], None], acceptance: float = 0.0
    ) -> None:
        """Advance each chain by `length` draws. A nonzero `acceptance` tunes the step size."""
        stop = threading.Event()
        self.geometry.metric.get_linear_map()

        def run_chain(index: int) -> None:
            self._advance_chain(index, length, store_batch, acceptance, stop)

        with WorkerPool(self.workers) as pool:
            try:
                list(pool.map_in_order(run_chain, range(self.count)))
            finally:
                stop.set()

    def evaluate(self, axes: AxisTransforms, metric: Metric, points: Floats) -> PotentialEvaluation:
        """Evaluate the posterior at each row of `points`, in parallel for large inputs."""

        def evaluate_part(part: Floats) -> PotentialEvaluation:
            with self.target.open_density(axes, metric) as density:
                return density.evaluate(part)

        if self.workers == 1 or len(points) * self.target.cost < MIN_PARALLEL_COST:
            return evaluate_part(points)
        with WorkerPool(self.workers) as pool:
            parts = pool.map_in_order(evaluate_part, np.array_split(points, self.workers))
            return PotentialEvaluation(*map(np.concatenate, zip(*parts, strict=True)))

    def _advance_chain(
        self,
        index: int,
        length: int,
        store_batch: Callable[[Batch], None],
        acceptance: float,
        stop: threading.Event,
    ) -> None:
        geometry, size = self.geometry, self.target.size
        with self.target.open_density(geometry.axes, geometry.metric) as density:
            chain = density.start_chain(self.points[index], self.step, acceptance, geometry.modes)
            completed_count, batch_size = 0, 8
            while completed_count < length and not stop.is_set():
                count, start_time = min(batch_size, length - completed_count), time.perf_counter()
                points = self._momenta[index].standard_normal((count, size))
                values, transitions = chain.advance(points, self._seeds[index].random(count))
                store_batch(
                    Batch(
                        index,
                        slice(completed_count, completed_count + count),
                        points,
                        values,
                        transitions,
                    )
                )
                completed_count += count
                growth_factor = BATCH_SECONDS / max(time.perf_counter() - start_time, 1e-6)
                batch_size = max(
                    1, min(int(count * min(growth_factor, 8)), MAX_BATCH_ELEMENTS // size)
                )
            self.points[index] = chain.point
