"""CPU time for 1,000 effective draws of the POI, with warm-up, beside NextStat's NUTS.

specmodel runs with default settings, and its time includes the fit, diagnostics and summaries.
NextStat runs one chain with its default warm-up. arviz-stats counts the effective draws of both.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats

import specmodel as sm
from benchmarks.peers.environments import run_peer_job
from benchmarks.timing import MODELS, BenchmarkRow

PEER_DRAWS = {"sbottom": 2000, "1Lbb": 1000}


def summarize_draws(seconds: float, draws: np.ndarray) -> tuple[float, float]:
    """Return the effective draws per second, and the mean of `draws`."""
    return float(array_stats.ess(draws)) / seconds, draws.mean()


def run_benchmarks(published_directory: Path) -> Iterator[BenchmarkRow]:
    sm.posterior(sm.compile(sm.load(Path(__file__).parents[1] / "examples/h4l.json")))  # loads code
    for name, draw_count in PEER_DRAWS.items():
        path = published_directory / MODELS[name]
        likelihood = sm.compile(sm.load(path))
        poi = likelihood.structure.poi[0]
        start = time.process_time()
        draws = sm.posterior(likelihood, workers=1).draws[poi]
        ess_rate, mean = summarize_draws(time.process_time() - start, draws)
        seconds, draws = run_peer_job("nextstat", "sample_posterior", path, poi, draw_count)
        peer_ess_rate, peer_mean = summarize_draws(seconds, np.array(draws))
        note = (
            f"{ess_rate:,.0f} and {peer_ess_rate:,.0f} a second; means {mean:.2f} and "
            f"{peer_mean:.2f}"
        )
        yield BenchmarkRow(
            "1,000 effective draws", name, 1000 / ess_rate, {"NextStat": 1000 / peer_ess_rate}, note
        )
