"""Runs in NextStat's environment, on Python 3.14. Times are CPU seconds, or None on failure."""

import time
from functools import partial
from pathlib import Path

import nextstat

from benchmarks.timing import measure_cpu_seconds, measure_peer_seconds


def time_load(path: str) -> float | None:
    return measure_peer_seconds(lambda: _load_model(path))


def time_analysis(path: str, analysis: str, warm: bool = False) -> float | None:
    model = _load_model(path)
    jobs = {
        "value": partial(model.nll, model.suggested_init()),
        "fit without errors": partial(nextstat.MaximumLikelihoodEstimator().fit_minimum, model),
        "fit": partial(nextstat.fit, model),
        "cls": partial(nextstat.hypotest, 1.0, model),
        "limit": partial(nextstat.upper_limit, model, method="root"),
    }
    return measure_peer_seconds(jobs[analysis], warm=warm)


def time_cls_of_workspaces(paths: list[str]) -> float:
    """The sum of one CLs for each workspace, without loading it."""
    return sum(
        measure_cpu_seconds(
            partial(nextstat.hypotest, 1.0, _load_model(path)), warm=False, budget=1e-9
        )
        for path in paths
    )


def time_toy(path: str, toy_count: int) -> float | None:
    """Two runs are subtracted, since the fits of the data would dominate so few toys."""
    model = _load_model(path)
    short_run, long_run = (
        measure_peer_seconds(partial(nextstat.hypotest_toys, 1.0, model, n_toys=count), warm=False)
        for count in (1, 1 + toy_count)
    )
    return short_run and long_run and (long_run - short_run) / (2 * toy_count)


def sample_posterior(path: str, poi: str, draw_count: int) -> tuple[float, list[list[float]]]:
    """Return the time of one chain with its warm-up, and its draws of `poi`."""
    start = time.process_time()
    result = nextstat.sample(_load_model(path), n_chains=1, n_samples=draw_count, seed=1)
    return time.process_time() - start, result["posterior"][poi]


def fit_unbinned(config_path: str) -> tuple[float, float]:
    """Return the time of a fit without reading the events, and the first parameter's value."""
    model, results = nextstat.UnbinnedModel.from_config(config_path), []
    seconds = measure_cpu_seconds(lambda: results.append(nextstat.fit(model)), warm=False)
    return seconds, results[0].parameters[0]


def _load_model(path: str) -> object:
    return nextstat.from_pyhf(Path(path).read_text())
