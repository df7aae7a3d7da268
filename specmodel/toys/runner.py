"""Runs the ensembles of one analysis, with its progress, checkpoint and count of failures."""

import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from specmodel._utils import progress
from specmodel._utils.array_types import Floats
from specmodel.errors import ConvergenceError
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.fitter import Fitter
from specmodel.toys.batch import Statistic, ToyBatch
from specmodel.toys.ensemble import Ensemble, Truth
from specmodel.toys.options import ToyOptions
from specmodel.toys.workers import ToyScheduler
lazy from specmodel.toys.checkpoint import Checkpoint

TOY_TOLERANCE = 1e-7
MAX_FAILURE_FRACTION = 0.01
BLOCK_SIZE = 1024


class ToyRunner:
    """A context manager. The ensemble count, if known, sets the total of the progress bar.

    with ToyRunner(likelihood, fitter, options) as runner:
        observed = runner.compute_observed(statistic)
        values = runner.run_ensemble("null", point, statistic)
    """

    def __init__(
        self,
        likelihood: Likelihood,
        fitter: Fitter,
        options: ToyOptions,
        ensemble_count: int | None = 1,
    ) -> None:
        self.likelihood, self.options = likelihood, options
        self.fitter = replace(fitter, tolerance=TOY_TOLERANCE)
        self.drawn_count = self.failed_count = 0
        self._planned_count = ensemble_count and ensemble_count * options.toys
        self._ensemble_count = 0

    def __enter__(self) -> ToyRunner:
        with ExitStack() as stack:
            self._checkpoint = None
            if self.options.checkpoint:
                checkpoint = Checkpoint(
                    Path(self.options.checkpoint), self.likelihood, self.options
                )
                self._checkpoint = stack.enter_context(closing(checkpoint))
            self._progress_stack = stack.enter_context(ExitStack())
            self._advance = self._progress_stack.enter_context(
                progress.track_task("Toys", self._planned_count)
            )
            thread_count = self.likelihood.choose_thread_count(self.options.workers)
            workers = ToyScheduler(thread_count, self.options.executor)
            self._workers = stack.enter_context(closing(workers))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def warnings(self) -> list[str]:
        message = f"{self.failed_count} of {self.drawn_count} toys failed, and are left out."
        return [message] if self.failed_count else []

    def plan_toys(self, toy_count: int) -> None:
        """Show the progress of the next `toy_count` toys, with an estimate of their time."""
        self._progress_stack.close()
        task = progress.track_task("More toys" if self.drawn_count else "Toys", toy_count)
        self._advance = self._progress_stack.enter_context(task)
        self._planned_count = self.drawn_count + toy_count

    def compute_observed(self, statistic: Statistic) -> float:
        """Return the statistic of the observed data, computed in the same way as for toys."""
        likelihood = self.likelihood
        data = ToyBatch(
            likelihood, self.fitter, np.array([likelihood.data.values]), likelihood.start
        )
        value = float(np.ravel(statistic(data))[0])
        if math.isnan(value):
            raise ConvergenceError(
                "the statistic has no value for the data; check them with `fit`."
            )
        return value

    def run_ensemble(
        self, name: str, truth: Truth, statistic: Statistic, toy_count: int | None = None
    ) -> Floats:
        """The statistic of each toy that did not fail. `name` and the seed choose the toys."""
        values = np.concatenate(list(self.iter_blocks(name, truth, statistic, toy_count)))
        return values[:, 0] if values.shape[1] == 1 else values

    def iter_blocks(
        self, name: str, truth: Truth, statistic: Statistic, toy_count: int | None = None
    ) -> Iterator[Floats]:
        """Yield the statistic in blocks, a row for each toy, for results that need only sums."""
        toy_count = toy_count or self.options.toys
        if self._planned_count and self.drawn_count + toy_count > self._planned_count:
            self._progress_stack.close()
            self._advance, self._planned_count = (
                self._progress_stack.enter_context(progress.track_task("More toys")),
                None,
            )
        ensemble = Ensemble(self.likelihood, self.fitter, truth, self.options.seed, name)
        chunks, failed_count = self._iter_chunks(ensemble, statistic, toy_count), 0
        self._stack.callback(chunks.close)  # cancels its tasks after an error or Ctrl-C
        for block in _regroup_rows(chunks):
            has_failed = np.isnan(block).any(axis=1)
            failed_count += int(has_failed.sum())
            if failed_count > min(max(MAX_FAILURE_FRACTION * toy_count, 2), toy_count / 2):
                raise ConvergenceError(
                    f"at least {failed_count} of {toy_count} toys failed, too many to leave out: "
                    "their fits did not converge, or their statistic is not a number. Give ranges "
                    "to the parameters that the data hardly constrain, or fix them."
                )
            yield block[~has_failed]
        self.drawn_count += toy_count
        self.failed_count += failed_count

    def _iter_chunks(
        self, ensemble: Ensemble, statistic: Statistic, toy_count: int
    ) -> Generator[Floats]:
        compute_rows = partial(ensemble.compute_statistic, statistic)
        self._ensemble_count += 1
        ensemble_number, checkpoint, completed_count = self._ensemble_count, self._checkpoint, 0
        for rows in (
            checkpoint.iter_stored_rows(ensemble_number, compute_rows) if checkpoint else ()
        ):
            completed_count += len(rows)
            self._advance(len(rows))
            yield rows
        for rows in self._workers.iter_rows(
            compute_rows, range(completed_count, toy_count), ensemble.block_size
        ):
            if checkpoint:
                checkpoint.add_rows(ensemble_number, completed_count, rows)
            completed_count += len(rows)
            self._advance(len(rows))
            yield rows


def _regroup_rows(chunks: Iterator[Floats]) -> Iterator[Floats]:
    """Yield blocks of a fixed size, so that rounding does not depend on the worker count."""
    buffered: list[Floats] = []
    for chunk in chunks:
        buffered.append(chunk)
        if sum(map(len, buffered)) >= BLOCK_SIZE:
            rows = np.concatenate(buffered)
            *full_blocks, remainder = np.split(rows, range(BLOCK_SIZE, len(rows) + 1, BLOCK_SIZE))
            yield from full_blocks
            buffered = [remainder]
    yield np.concatenate(buffered)
