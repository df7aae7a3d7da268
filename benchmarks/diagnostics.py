"""The ranking and the report of 1Lbb, beside cabinetry's ranking on JAX.

cabinetry is stopped after RANKING_SECONDS of CPU (60 by default), and its time is scaled up to all
the parameters. Set that to `inf` to let it finish.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import specmodel as sm
from benchmarks.peers.environments import run_peer_job
from benchmarks.timing import (
    MODELS,
    SPECMODEL_COMMAND,
    BenchmarkRow,
    measure_cpu_seconds,
    run_process,
)


def run_benchmarks(published_directory: Path) -> Iterator[BenchmarkRow]:
    path = published_directory / MODELS["1Lbb"]
    timeout = float(os.environ.get("RANKING_SECONDS", 60))
    peer_time, note = run_peer_job("cabinetry", "time_ranking", path, timeout)
    likelihood = sm.compile(sm.load(path))
    ranking_time = measure_cpu_seconds(lambda: sm.impacts(likelihood, workers=1))
    yield BenchmarkRow("Ranking", "1Lbb", ranking_time, {"cabinetry": peer_time}, note)
    with tempfile.TemporaryDirectory() as directory:
        command = [
            *SPECMODEL_COMMAND,
            "report",
            path,
            "-o",
            Path(directory, "report.html"),
            "--workers",
            1,
        ]
        report_time = run_process(command, repeats=2).seconds
    yield BenchmarkRow(
        "Whole report, command", "1Lbb", report_time, {"cabinetry's ranking": peer_time}, note
    )
