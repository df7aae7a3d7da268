"""Distributes toys over threads or an executor, in tasks sized by the measured throughput."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from specmodel._utils.array_types import Floats
from specmodel._utils.workers import TaskOutcome, WorkerPool

#: Gives a row for each toy of a range. How toys are grouped must not change it.
RowFunction = Callable[[range], Floats]

# The calling thread first runs growing trial batches, until one is long enough to time.
INITIAL_TRIAL_SIZE, TRIAL_GROWTH, TRIAL_SECONDS = 2, 48, 0.003
THREAD_TASK_SECONDS = (0.01, 0.05)  # in a task: short, so that Ctrl-C is prompt
REMOTE_TASK_SECONDS = (0.2, 5.0)  # amortizes sending the model
MAX_REMOTE_TASKS = 512  # pending in a user's executor, whose size is unknown


class ToyScheduler:
    def __init__(self, thread_count: int | None, executor: Executor | None) -> None:
        self._pool = WorkerPool(thread_count, executor)
        self._thread_count, self._is_remote = self._pool.thread_count, self._pool.is_external
        self._max_pending = MAX_REMOTE_TASKS if executor else 4 * self._thread_count
        self._throughput = 0.0  # toys each second, on one worker
        self._trial_size = INITIAL_TRIAL_SIZE

    def close(self) -> None:
        self._pool.close()

    def iter_rows(
        self, compute_rows: RowFunction, toy_indices: range, block_size: int
    ) -> Iterator[Floats]:
        """Yield the toys' rows in order, in chunks. Toys are drawn `block_size` at a time."""
        pending: deque[Future[TaskOutcome[tuple[Floats, float]]]] = deque()
        try:
            while toy_indices or pending:
                if not toy_indices or len(pending) == self._max_pending:
                    rows, self._throughput = self._pool.get_result(pending.popleft())
                    yield rows
                    continue
                size = self._choose_task_size(len(toy_indices))
                if size > block_size / 2:
                    size += -(toy_indices.start + size) % block_size
                task, toy_indices = (
                    _ToyTask(compute_rows, toy_indices[:size], self._thread_count),
                    toy_indices[size:],
                )
                is_parallel = self._pool.is_parallel and not self._trial_size
                if is_parallel and (toy_indices or pending or self._is_remote):
                    pending.append(self._pool.submit(task))
                    continue
                rows, self._throughput = task()
                is_too_short = len(rows) < TRIAL_SECONDS * self._throughput and not self._is_remote
                self._trial_size *= (
                    TRIAL_GROWTH if is_too_short and self._trial_size < block_size else 0
                )
                yield rows
        finally:
            self._pool.cancel_tasks(pending)

    def _choose_task_size(self, remaining_count: int) -> int:
        """Tasks shrink towards the end, so that workers finish together."""
        min_seconds, max_seconds = REMOTE_TASK_SECONDS if self._is_remote else THREAD_TASK_SECONDS
        even_size = (
            remaining_count / self._max_pending if self._pool.is_parallel else remaining_count
        )
        size = min(max(even_size, min_seconds * self._throughput), max_seconds * self._throughput)
        return self._trial_size or max(round(size), 1)


@dataclass(frozen=True)
class _ToyTask:
    compute_rows: RowFunction
    toy_indices: range
    thread_count: int

    def __call__(self) -> tuple[Floats, float]:
        """Return the rows and the toys per second.

        The duration is the larger of the CPU time and the wall time per thread, so that it
        includes I/O but not waiting for other threads.
        """
        wall_start, cpu_start = time.perf_counter(), time.thread_time()
        rows = self.compute_rows(self.toy_indices)
        seconds = max(
            time.thread_time() - cpu_start,
            (time.perf_counter() - wall_start) / self.thread_count,
            1e-6,
        )
        return rows, len(rows) / seconds
