"""Progress reporting for long-running tasks, independent of how it is displayed.

    with progress.track_task("Toys", total=10_000) as advance:
        ...
        advance(len(batch))

Nothing is shown unless the caller is inside `with specmodel.show_progress():`, as commands are.
Open the task in the calling thread; `advance` may then be called from any thread. Tasks that
worker threads and processes open are silent.
"""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

lazy from rich import console, progress

INITIAL_DELAY_SECONDS = 0.5
LOG_INTERVAL_SECONDS = 10.0

_is_progress_enabled = ContextVar("is_progress_enabled", default=False)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Show on standard error the progress of the work inside this block.

    Args:
        shown: False hides the progress.
    """
    token = _is_progress_enabled.set(shown)
    try:
        yield
    finally:
        _is_progress_enabled.reset(token)


@contextmanager
def track_task(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield `advance(step_count)` for a task of `total` steps. Nested tasks are not displayed."""
    if not _is_progress_enabled.get():
        yield lambda step_count: None
        return
    task = _ProgressTask(label, total)
    try:
        with show_progress(False):
            yield task.add_steps
    finally:
        task.close()


class _ProgressTask:
    """Displays a bar on a terminal, or periodic lines in a log, after an initial delay."""

    def __init__(self, label: str, total: int | None) -> None:
        self._label, self._total, self._completed_steps = label, total, 0
        self._next_display_time = time.monotonic() + INITIAL_DELAY_SECONDS
        # The rate is measured from the first update, whose duration includes lazy imports.
        self._first_update_time, self._first_step_count = 0.0, 0
        self._lock = threading.Lock()
        self._bar: Any = None

    def add_steps(self, step_count: int) -> None:
        with self._lock:
            self._completed_steps += step_count
            if not self._first_step_count:
                self._first_update_time, self._first_step_count = time.monotonic(), step_count
            if self._bar is not None:
                self._bar.update(self._bar.task_ids[0], completed=self._completed_steps)
            elif time.monotonic() >= self._next_display_time:
                self._display_progress()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _display_progress(self) -> None:
        if not sys.stderr.isatty():
            of_total = f" of {self._total}" if self._total else ""
            timed_steps = self._completed_steps - self._first_step_count
            if self._total and timed_steps and self._completed_steps < self._total:
                elapsed = time.monotonic() - self._first_update_time
                remaining = elapsed * (self._total - self._completed_steps) / timed_steps
                of_total += f", about {math.ceil(remaining)} s left"
            print(f"{self._label}: {self._completed_steps}{of_total}", file=sys.stderr)
            self._next_display_time = time.monotonic() + LOG_INTERVAL_SECONDS
            return
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._bar.add_task(self._label, total=self._total, completed=self._completed_steps)
        self._bar.start()
