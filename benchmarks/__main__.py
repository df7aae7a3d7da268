"""Times specmodel beside its peers on one thread, and prints a Markdown table."""

import argparse
import os
import statistics
from collections import defaultdict
from importlib import import_module, metadata
from pathlib import Path

from benchmarks.peers.environments import PEERS

# Each is a module here whose `run_benchmarks(published_directory)` yields rows.
SUITES = [
    "fits",
    "toys",
    "commands",
    "scale",
    "diagnostics",
    "formats",
    "unbinned",
    "posterior",
    "width",
    "arrays",
]
SINGLE_THREAD_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1"),
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return "failed"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def format_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2g}x"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    default = os.environ.get("SPECMODEL_PUBLISHED", Path(__file__).parents[2] / "shared/published")
    parser.add_argument("--published", type=Path, default=default, help="the published models")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(SUITES):
        parser.error(f"there is no part {min(unknown)!r}")
    if not arguments.published.is_dir():
        parser.error(
            f"{arguments.published} is not a directory; docs/performance.md lists the models"
        )
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    versions = [f"{name}=={metadata.version(name)}" for name in ("specmodel", "numpy")]
    versions += [requirement for peer in PEERS.values() for requirement in peer.requirements]
    print(", ".join(dict.fromkeys(versions)), end="\n\n")
    print("| Job | Model | specmodel | Peers | Ratio | Note |\n|---|---|--:|---|--:|---|")
    ratios = defaultdict(list)
    for suite in arguments.parts or SUITES:
        for row in import_module(f"benchmarks.{suite}").run_benchmarks(arguments.published):
            peers = ", ".join(
                f"{name} {format_duration(seconds)}" for name, seconds in row.peers.items()
            )
            cells = (
                row.job,
                row.model,
                format_duration(row.seconds),
                peers,
                format_ratio(row.ratio),
                row.note,
            )
            print("|", " | ".join(cells), "|", flush=True)
            ratios[row.job] += [row.ratio] if row.ratio else []
    print()
    for job, job_ratios in ratios.items():
        if len(job_ratios) > 1:
            print(f"- {job}: geometric mean {format_ratio(statistics.geometric_mean(job_ratios))}")


main()
