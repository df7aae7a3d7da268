"""Warm fits, CLs values and limits of published models, from Python."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import specmodel as sm
from benchmarks.peers.environments import run_peer_job
from benchmarks.peers.fits import time_peer_fits, time_roofit_fits
from benchmarks.timing import H4L_WORKSPACE, MODELS, BenchmarkRow, measure_cpu_seconds


def run_benchmarks(published_directory: Path) -> Iterator[BenchmarkRow]:
    for name, file in MODELS.items():
        yield from _measure_model(name, published_directory / file)
    yield from _measure_single_count()


def _measure_single_count() -> Iterator[BenchmarkRow]:
    """Time a one-bin model, for which call overhead dominates."""
    likelihood = sm.compile(sm.load(H4L_WORKSPACE))
    for name, job, analysis in [
        ("Value", likelihood.nll, "value"),
        ("Fit with errors", partial(sm.fit, likelihood), "fit"),
        ("CLs", partial(sm.cls, likelihood, method="asymptotic"), "cls"),
        ("Limit", partial(sm.limit, likelihood, method="asymptotic"), "limit"),
    ]:
        seconds = run_peer_job("nextstat", "time_analysis", H4L_WORKSPACE, analysis, True)
        yield BenchmarkRow(
            f"{name}, one count", "h4l", measure_cpu_seconds(job), {"NextStat": seconds}
        )


def _measure_model(name: str, path: Path) -> Iterator[BenchmarkRow]:
    likelihood = sm.compile(sm.load(path))
    time_nextstat = partial(run_peer_job, "nextstat", "time_analysis", path)
    seconds = measure_cpu_seconds(lambda: sm.fit(likelihood, search="local", errors=False))
    yield BenchmarkRow("Fit, local search, no errors", name, seconds, time_peer_fits(path))

    peers = {"NextStat": time_nextstat("fit")}
    if roofit := time_roofit_fits(path):
        peers["RooFit"] = roofit["fit with errors"]
    yield BenchmarkRow(
        "Fit with errors, defaults", name, measure_cpu_seconds(lambda: sm.fit(likelihood)), peers
    )

    peers = {
        "pyhf": run_peer_job("pyhf", "time_jax_load", path),
        "NextStat": run_peer_job("nextstat", "time_load", path),
    }
    yield BenchmarkRow(
        "Load, check and compile",
        name,
        measure_cpu_seconds(lambda: sm.compile(sm.load(path))),
        peers,
    )
    if name == "agc":  # mu = 0 is hundreds of sigma from the data, so the peers' fits fail
        return

    peers = {"pyhf": run_peer_job("pyhf", "time_cls", path), "NextStat": time_nextstat("cls")}
    yield BenchmarkRow(
        "CLs, asymptotic",
        name,
        measure_cpu_seconds(lambda: sm.cls(likelihood, method="asymptotic")),
        peers,
    )

    peers = {"NextStat": time_nextstat("limit")}
    default_seconds = measure_cpu_seconds(lambda: sm.limit(likelihood, workers=1))
    yield BenchmarkRow("Limit with band, defaults", name, default_seconds, peers)
    yield BenchmarkRow(
        "Limit with band, asymptotic",
        name,
        measure_cpu_seconds(lambda: sm.limit(likelihood, method="asymptotic")),
        peers,
    )
