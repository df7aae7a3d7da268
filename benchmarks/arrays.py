"""The functions that start from arrays or events, on three sizes of simulated input."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import hist
import numpy as np

import specmodel as sm
from benchmarks.timing import BenchmarkRow, measure_cpu_seconds

Job = Callable[[], object]
SAMPLE_COUNT, SYSTEMATIC_COUNT, BINS_PER_CHANNEL = 5, 10, 50


def prepare_from_histograms(bin_count: int) -> Job:
    rng, channel_bin_count = np.random.default_rng(1), min(bin_count, BINS_PER_CHANNEL)

    def create_histogram() -> hist.Hist:
        return (
            hist.Hist.new.Reg(channel_bin_count, 0, 1).Weight().fill(rng.random(2000), weight=0.5)
        )

    def create_template() -> sm.Template:
        shapes = {
            f"shape_{index}": (create_histogram(), create_histogram())
            for index in range(SYSTEMATIC_COUNT)
        }
        return sm.Template(create_histogram(), shapes=shapes)

    channels = {
        f"channel_{channel}": {
            f"sample_{sample}": create_template() for sample in range(SAMPLE_COUNT)
        }
        for channel in range(bin_count // channel_bin_count)
    }
    return partial(sm.from_histograms, channels)


def prepare_simplified(bin_count: int) -> Job:
    rng = np.random.default_rng(1)
    background = rng.uniform(5, 100, bin_count)
    pulls = 0.02 * background[:, None] * rng.standard_normal((bin_count, SYSTEMATIC_COUNT))
    covariance = pulls @ pulls.T + np.diag((0.05 * background) ** 2)
    signal = rng.uniform(0, 3, bin_count)
    return partial(sm.simplified, rng.poisson(background), background, covariance, signal)


def prepare_simplified_limit(bin_count: int) -> Job:
    return partial(sm.limit, sm.compile(prepare_simplified(bin_count)()), method="asymptotic")


def prepare_select_events(event_count: int, **options: object) -> Job:
    rng = np.random.default_rng(1)
    tables = [{name: rng.normal(mean, 1, event_count // 2) for name in "xy"} for mean in (1, 0)]
    return partial(sm.select_events, *tables, signal_yield=20, background_yield=500, **options)


EVENT_COUNTS = (1000, 100_000, 1_000_000)
JOBS = {
    "`from_histograms`": (prepare_from_histograms, (2, 100, 1000), "bins"),
    "`simplified`": (prepare_simplified, (3, 100, 1000), "bins"),
    "`limit` on a simplified likelihood": (prepare_simplified_limit, (3, 100, 1000), "bins"),
    "`select_events` by a score": (
        partial(prepare_select_events, score="x"),
        EVENT_COUNTS,
        "events",
    ),
    "`select_events` by two densities": (
        partial(prepare_select_events, observable=["x", "y"]),
        EVENT_COUNTS,
        "events",
    ),
}


def run_benchmarks(published_directory: Path) -> Iterator[BenchmarkRow]:
    for label, (prepare, sizes, unit) in JOBS.items():
        for size in sizes:
            yield BenchmarkRow(
                label, f"{size:,} {unit}", measure_cpu_seconds(prepare(size), budget=0.3), {}
            )
