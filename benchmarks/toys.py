"""One toy of a CLs test (drawing it and its two fits), and how toys scale to two workers."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import specmodel as sm
from benchmarks.peers.environments import run_peer_job
from benchmarks.peers.fits import time_peer_fits
from benchmarks.timing import H4L_WORKSPACE, MODELS, BenchmarkRow, measure_cpu_seconds

# Toys per ensemble for specmodel and for NextStat, chosen so that each takes a few seconds.
TOY_COUNTS = {
    "sbottom": (10_000, 50),
    "1Lbb": (1000, 5),
    "3l_offshell": (500, 5),
    "h4l": (100_000, 10_000),
}


def measure_single_toy(name: str, path: Path) -> BenchmarkRow:
    toy_count, peer_toy_count = TOY_COUNTS[name]
    likelihood = sm.compile(sm.load(path))
    job = partial(sm.cls, likelihood, method="toys", workers=1)
    job(toys=10)
    results = []
    seconds = measure_cpu_seconds(lambda: results.append(job(toys=toy_count)), warm=False)
    total_count, failed_count = len(results[0].signal_distribution.values), results[0].failed_toys
    peers = {"NextStat": run_peer_job("nextstat", "time_toy", path, peer_toy_count)}
    return BenchmarkRow(
        "one toy", name, seconds / total_count, peers, f"{failed_count} of {total_count:,} failed"
    )


def measure_two_workers(name: str, path: Path) -> BenchmarkRow:
    """Measure wall-clock time with one and two workers. Requires two idle cores."""
    likelihood, seconds = sm.compile(sm.load(path)), {1: [], 2: []}
    for workers in (1, 2) * 3:
        start = time.perf_counter()
        sm.cls(likelihood, method="toys", toys=TOY_COUNTS[name][0], workers=workers)
        seconds[workers].append(time.perf_counter() - start)
    return BenchmarkRow(
        "toys on two workers", name, min(seconds[2]), {"one worker": min(seconds[1])}
    )


def run_benchmarks(published_directory: Path) -> Iterator[BenchmarkRow]:
    paths = {
        name: published_directory / path for name, path in MODELS.items() if name in TOY_COUNTS
    }
    for name, path in paths.items():
        yield (row := measure_single_toy(name, path))
        fits = {peer: seconds and 2 * seconds for peer, seconds in time_peer_fits(path).items()}
        yield BenchmarkRow("one toy, against two fits", name, row.seconds, fits)
    yield measure_single_toy("h4l", H4L_WORKSPACE)._replace(job="one toy of a single count")
    for name, path in paths.items():
        yield measure_two_workers(name, path)
