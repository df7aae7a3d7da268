"""Simulated models of 1,000 and 10,000 bins."""

import json
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import specmodel as sm
from benchmarks.make_workspace import make_workspace
from benchmarks.peers.environments import run_peer_job
from benchmarks.timing import SPECMODEL_COMMAND, BenchmarkRow, measure_cpu_seconds, run_process


def run_benchmarks(published_directory: Path) -> Iterator[BenchmarkRow]:
    with tempfile.TemporaryDirectory() as directory:
        small_path, large_path, largest_path = (
            _write_workspace(Path(directory), *size) for size in ((20, 100), (200, 100), (200, 300))
        )
        yield from _compare_with_peers(small_path)
        for (job, small_job), large_job in zip(
            _create_jobs(small_path).items(), _create_jobs(large_path).values(), strict=True
        ):
            seconds = measure_cpu_seconds(large_job, budget=3)
            growth = (
                seconds / measure_cpu_seconds(small_job),
                _measure_peak_memory(large_job) / _measure_peak_memory(small_job),
            )
            note = "{:.1f}x the time and {:.1f}x the memory of 1,000 bins".format(*growth)
            yield BenchmarkRow(job, "10,000 bins", seconds, {}, note)
        process = run_process([*SPECMODEL_COMMAND, "limit", largest_path])
        parse_script = "import json, sys; json.load(open(sys.argv[1]))"
        parse_seconds = run_process([sys.executable, "-c", parse_script, largest_path]).seconds
        note = (
            f"{process.seconds / parse_seconds:.1f}x the time of `json.load`, in "
            f"{process.megabytes:,.0f} MB"
        )
        yield BenchmarkRow(
            "`specmodel limit`", "10,000 bins, 300 systematics", process.seconds, {}, note
        )


def _write_workspace(directory: Path, channels: int, systematics: int) -> Path:
    path = directory / f"{channels}_{systematics}.json"
    workspace = make_workspace(channels, bins=50, systematics=systematics, seed=0)
    path.write_text(json.dumps(workspace, separators=(",", ":")))
    return path


def _compare_with_peers(path: Path) -> Iterator[BenchmarkRow]:
    likelihood = sm.compile(sm.load(path))
    peers = {
        "pyhf, no errors,": run_peer_job("pyhf", "time_fit", path, False),
        "NextStat": run_peer_job("nextstat", "time_analysis", path, "fit"),
    }
    for search in ("local", "global"):
        mu = sm.fit(likelihood, search=search).parameters["mu"]
        seconds = measure_cpu_seconds(lambda search=search: sm.fit(likelihood, search=search))
        note = f"mu = {mu.value:.4f} +- {mu.error:.4f}"
        yield BenchmarkRow(f"Fit with errors, {search} search", "1,000 bins", seconds, peers, note)


def _create_jobs(path: Path) -> dict[str, Callable[[], object]]:
    likelihood = sm.compile(sm.load(path))
    return {
        "Load and compile": lambda: sm.compile(sm.load(path)),
        "Validate": lambda: sm.validate([path]),
        "Fit with errors": lambda: sm.fit(likelihood),
        "Limit": lambda: sm.limit(likelihood, method="asymptotic"),
        "Draw and fit a toy": lambda: sm.fit(
            likelihood.with_data(likelihood.sample(seed=1)), errors=False
        ),
    }


def _measure_peak_memory(job: Callable[[], object]) -> int:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
