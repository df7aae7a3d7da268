"""Creates every pool of workers: threads, processes, a Dask cluster or a caller's `Executor`.

An exception that a task raises reaches the caller unchanged. A failure of the workers themselves
is a `WorkerError`.
"""

import gc
import logging
import os
import pickle
import signal
import threading
import traceback
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self
lazy import multiprocessing
lazy from concurrent.futures import ProcessPoolExecutor

from specmodel.errors import SpecmodelError, WorkerError
from specmodel.version import __version__

#: Seconds between checks that a Dask client is still connected.
POLL_INTERVAL = 0.5
#: Seconds for which a command tries to connect to a Dask scheduler.
CONNECT_TIMEOUT = 10

_INSTALL_REMEDY = f"Install specmodel {__version__} on every worker."
_DISCONNECTED = "the connection to the Dask scheduler was lost. Restart it, and run the job again."


def count_usable_cores() -> int:
    return os.process_cpu_count() or 1


class TaskOutcome[T](NamedTuple):
    """The return value of a task, or else the exception that it raised."""

    value: T | None
    error: BaseException | None = None


class WorkerPool:
    """Runs tasks on `thread_count` threads, by default one for each core, or on `executor`.

    `close` ends the pool's own threads, and leaves a caller's `executor` running.
    """

    def __init__(self, thread_count: int | None, executor: Executor | None = None) -> None:
        self.thread_count = thread_count or count_usable_cores()
        self.is_external = executor is not None
        self._executor = executor
        is_dask = type(executor).__module__.startswith("distributed.")
        self._dask_client = getattr(executor, "_client", None) if is_dask else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel the queued tasks without waiting for running ones, so that Ctrl-C is prompt."""
        if self._executor is not None and not self.is_external:
            self._executor.shutdown(wait=False, cancel_futures=True)

    @property
    def is_parallel(self) -> bool:
        return self.is_external or self.thread_count > 1

    def submit[T](self, task: Callable[[], T]) -> Future[TaskOutcome[T]]:
        """Queue `task`. If the executor refuses it, `get_result` raises the reason."""
        if self._executor is None:
            self._executor = ThreadPoolExecutor(self.thread_count)
        try:
            if self._dask_client is None:
                return self._executor.submit(run_task, __version__, task)
            if self._is_disconnected():
                raise WorkerError(_DISCONNECTED)
            return self._executor.submit(pickle.loads, _serialize_for_dask(task))
        except Exception as error:
            failed_future: Future[TaskOutcome[T]] = Future()
            failed_future.set_exception(error)
            return failed_future

    def wait_for_any[F: Future[Any]](self, futures: Collection[F]) -> set[F]:
        """Block until some of `futures` are done, and return those; all, if none can finish."""
        while not (done := {future for future in futures if future.done()}):
            if self._is_disconnected():
                return set(futures)
            wait(futures, POLL_INTERVAL, FIRST_COMPLETED)
        return done

    def get_result[T](self, future: Future[TaskOutcome[T]]) -> T:
        """Wait for a task, and return its value or raise its exception."""
        self.wait_for_any([future])
        try:
            outcome = future.result(timeout=0)
        except Exception as error:
            raise WorkerError(self._describe_failure(error)) from None
        if outcome.error is not None:
            raise outcome.error
        return outcome.value  # type: ignore[return-value]

    def map_in_order[A, T](self, function: Callable[[A], T], items: Iterable[A]) -> Iterator[T]:
        """`function(item)` for each item. A pool of one thread uses the calling thread."""
        if not self.is_parallel:
            return map(function, items)
        futures = [self.submit(partial(function, item)) for item in items]
        return map(self.get_result, futures)

    def cancel_tasks(self, futures: Iterable[Future[Any]]) -> None:
        if not self._is_disconnected():
            for future in futures:
                future.cancel()

    def _is_disconnected(self) -> bool:
        return self._dask_client is not None and self._dask_client.status != "running"

    def _describe_failure(self, error: Exception) -> str:
        if isinstance(error, WorkerError):
            return str(error)
        if self._is_disconnected():
            return _DISCONNECTED
        if isinstance(error, CancelledError):
            return "the executor cancelled a task, as it does when it stops. Run the job again."
        first_line = str(error).strip().partition("\n")[0][:300].rstrip(".")
        reason = f"{type(error).__name__}: {first_line}"
        if isinstance(error, ImportError | AttributeError):
            return f"a worker cannot load its task ({reason}). {_INSTALL_REMEDY}"
        return f"the workers could not run a task ({reason}). Check them, and run the job again."


def run_task[T](caller_version: str, task: Callable[[], T] | bytes) -> TaskOutcome[T]:
    """Run on a worker. Keep the name and signature: callers of other versions rely on them."""
    if caller_version != __version__:
        remedy = f"Install specmodel {caller_version} on every worker."
        raise WorkerError(f"a worker has version {__version__} of specmodel. {remedy}")
    # The bytes come from `_serialize_for_dask`, never from a file.
    function = pickle.loads(task) if isinstance(task, bytes) else task
    try:
        return TaskOutcome(function())
    except Exception as error:
        # Pickling drops the traceback, but not a note. A process pool uses its main threads.
        is_remote = isinstance(task, bytes) or threading.current_thread() is threading.main_thread()
        if is_remote and not isinstance(error, SpecmodelError):
            error.add_note("On a worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        return TaskOutcome(None, error)


@dataclass(frozen=True)
class _RunOnLoad:
    serialized_task: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return run_task, (__version__, self.serialized_task)


def _serialize_for_dask(task: Callable[[], Any]) -> bytes:
    """Bytes for which `pickle.loads` runs `task`, and returns its outcome.

    The scheduler unpickles every function and argument. It sees only `pickle.loads` and bytes, so
    it needs no specmodel. Unpickling ignores the random suffix, which stops Dask from merging
    equal tasks.
    """
    from distributed.protocol.pickle import dumps

    return pickle.dumps(_RunOnLoad(dumps(task))) + os.urandom(16)


@contextmanager
def connect_to_dask(address: str) -> Iterator[Executor]:
    """A command's executor for the scheduler at `address`. Logging is disabled in the block."""
    try:
        from distributed import Client
    except ImportError:
        remedy = 'Install the extra, with `pip install ".[dask]"` in a clone of specmodel.'
        raise SpecmodelError(f"--scheduler needs Dask. {remedy}") from None
    with _disable_logging():
        try:
            client = Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
        except Exception as error:  # The type depends on what listens at the address.
            raise WorkerError(f"no Dask scheduler answers at {address!r}: {error}.") from None
        try:
            with suppress(OSError):
                if not client.nthreads():
                    message = f"the Dask scheduler at {address!r} has no workers; waiting for one."
                    warnings.warn(message, stacklevel=1)
            yield client.get_executor(pure=False)
        finally:
            with suppress(OSError, CancelledError):
                client.close(timeout=2)


@contextmanager
def _disable_logging() -> Iterator[None]:
    """Dask sets a level on each of its loggers, and Tornado and asyncio log for it too."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(previous_level)


@contextmanager
def start_processes(process_count: int) -> Iterator[Executor]:
    """Worker processes that end with this process, however it ends."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(process_count, context, _initialize_process) as executor:
        try:
            yield executor
        except BaseException:
            executor.terminate_workers()
            raise


def _initialize_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and terminates us.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.set_threshold(200_000)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
