"""Runs a whole patch set on this machine's cores.

Building a point's model holds the GIL for longer than fitting it, so commands use processes.
The Python API uses threads, since spawning would rerun a script without a `__main__` guard.
"""

import argparse
import math
from collections.abc import Callable
from typing import Any

from specmodel._utils.workers import count_usable_cores, start_processes
from specmodel.jobs.run_patchset import run_patchset
from specmodel.loading.patchset import PatchSet
from specmodel.results import Result

#: Starting a process costs as much time as about fifteen points, and 120 MB.
POINTS_PER_PROCESS = 30


def run_points(
    args: argparse.Namespace, job: Callable[..., Result], options: dict[str, Any]
) -> Result:
    patchset = PatchSet(args.file, args.patchset, patch=args.patch, measurement=args.measurement)
    core_count = options.get("workers") or count_usable_cores()
    process_count = min(core_count, len(patchset) // POINTS_PER_PROCESS)
    if "executor" in options or process_count < 2:
        return run_patchset(job, patchset, **options)
    with start_processes(process_count) as pool:
        options = options | {"executor": pool, "workers": math.ceil(core_count / process_count)}
        return run_patchset(job, patchset, **options)
