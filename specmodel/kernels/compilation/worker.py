"""The compiler process, which `builder.py` starts with a JSON list of jobs on standard input.

It lowers each module to LLVM bitcode once. Meanwhile a process pool turns the bitcode of earlier
modules into one library for each variant. File locks keep concurrent workers from building a
library twice, and each file appears by an atomic rename.
"""

import gc
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from filelock import FileLock

from specmodel.kernels.compilation.emission import LibraryJob, build_library


def run_jobs(jobs: list[LibraryJob]) -> None:
    """Build the libraries that are still missing once this process holds their locks."""
    with ExitStack() as locks:
        # In sorted order, so that two processes cannot deadlock.
        for bitcode_path in sorted({job.bitcode_path for job in jobs}):
            locks.enter_context(FileLock(f"{bitcode_path}.lock"))
        _build_in_parallel([job for job in jobs if not Path(job.library_path).exists()])


def _build_in_parallel(jobs: list[LibraryJob]) -> None:
    for job in jobs:
        import_module(job.module_name)  # registers the kernels
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        futures = []
        for job in jobs:
            if not Path(job.bitcode_path).exists():
                _write_bitcode(job.module_name, Path(job.bitcode_path))
            futures.append(pool.submit(build_library, job))
        for future in futures:
            future.result()


def _write_bitcode(module_name: str, path: Path) -> None:
    # Imported here, so that the pool's processes do not import numba.
    from specmodel.kernels.compilation.lowering import lower_module

    partial_path = path.with_suffix(f".{multiprocessing.current_process().pid}.tmp")
    partial_path.write_bytes(lower_module(module_name))
    partial_path.replace(path)


if __name__ == "__main__":
    gc.disable()  # numba allocates millions of objects, and few become garbage
    sys.modules["coverage"] = None  # type: ignore[assignment]  # numba imports it if it exists
    run_jobs([LibraryJob(**job) for job in json.load(sys.stdin)])
