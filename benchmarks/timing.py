"""The CPU timers and the result row that all benchmarks share.

The peers' environments import it too, so it needs only the standard library of Python 3.14.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

MODELS = {
    "sbottom": "sbottom/sbottom_1300_205_60.json",
    "1Lbb": "1lbb/1lbb_700_250.json",
    "agc": "agc/ttbar.json",
    "3l_offshell": "test-signal/3l_offshell.json",
}
#: examples/h4l.json as a workspace, for NextStat: shapesys gives the same two Poisson counts.
H4L_WORKSPACE = Path(__file__).with_name("h4l_workspace.json")
SPECMODEL_COMMAND = [sys.executable, "-m", "specmodel"]


class BenchmarkRow(NamedTuple):
    """CPU seconds for one job. The time of a peer that failed is None."""

    job: str
    model: str
    seconds: float
    peers: dict[str, float | None]
    note: str = ""

    @property
    def ratio(self) -> float | None:
        times = [seconds for seconds in self.peers.values() if seconds]
        return min(times) / self.seconds if times else None


class ProcessResult(NamedTuple):
    seconds: float  # of CPU, children included
    megabytes: float  # peak of the largest process
    output: str


def measure_cpu_seconds(
    job: Callable[[], object], *, warm: bool = True, budget: float = 1.0
) -> float:
    """Return the median CPU time of `job`, after an untimed run if `warm`.

    Repeats for `budget` seconds, or up to five times that to get three runs, and at most 500 times.
    """
    if warm:
        job()
    times: list[float] = []
    while sum(times) < budget * (1 if len(times) > 2 else 5) and len(times) < 500:
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return sorted(times)[len(times) // 2]


def measure_peer_seconds(job: Callable[[], object], *, warm: bool = True) -> float | None:
    try:
        return measure_cpu_seconds(job, warm=warm)
    except Exception as error:
        print(f"a peer failed: {type(error).__name__}: {error}"[:200], file=sys.stderr)
        return None


def run_process(command: Sequence[object], *, repeats: int = 1) -> ProcessResult:
    """Run `command` `repeats` times and return the fastest run. Raises if the command fails."""
    runs = []
    argv = [sys.executable, "-I", Path(__file__).with_name("launch.py"), *map(str, command)]
    for _ in range(repeats):
        output = subprocess.check_output(argv, text=True)
        output, _, usage = output.rpartition("\n")
        runs.append(ProcessResult(*map(float, usage.split()), output))
    return min(runs)


def find_root_python() -> Path | None:
    """Return the Python next to ROOT's `hist2workspace`, or None if that is not on the PATH."""
    executable = shutil.which("hist2workspace")
    return Path(executable).with_name("python") if executable else None
