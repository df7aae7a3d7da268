"""Runs in cabinetry's environment."""

import json
import logging
import time
from contextlib import suppress
from pathlib import Path

import cabinetry
import pyhf


class RankingTimer(logging.Handler):
    """Records when cabinetry starts each parameter, and raises TimeoutError after `timeout`."""

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self.timeout = timeout
        self.start_times: list[float] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage().startswith("calculating impact of"):
            self.start_times.append(time.process_time())
            elapsed = self.start_times[-1] - self.start_times[0]
            if len(self.start_times) > 2 and elapsed > self.timeout:
                raise TimeoutError


def time_ranking(path: str, timeout: float) -> tuple[float, str]:
    """Return the CPU seconds of the refits alone, and a note if they are extrapolated."""
    pyhf.set_backend("jax")
    model, data = cabinetry.model_utils.model_and_data(json.loads(Path(path).read_text()))
    best_fit, timer = cabinetry.fit.fit(model, data), RankingTimer(timeout)
    logger = logging.getLogger("cabinetry.fit")
    logger.setLevel(logging.INFO)
    logger.addHandler(timer)
    with suppress(TimeoutError):
        cabinetry.fit.ranking(model, data, fit_results=best_fit)
        return time.process_time() - timer.start_times[0], ""
    timed_count, ranked_count = len(timer.start_times) - 1, int(sum(best_fit.uncertainty > 0)) - 1
    seconds = (timer.start_times[-1] - timer.start_times[0]) * ranked_count / timed_count
    return seconds, f"cabinetry scaled from {timed_count} of {ranked_count} parameters"
