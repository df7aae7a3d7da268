"""Converting files, beside the time that pyhf takes to load a model."""

from collections.abc import Iterator
from functools import partial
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

DATACARD_MASSES = {"template-analysis_shapeInterp": 200, "htt_multiple_regions": 125}


def run_benchmarks(published_directory: Path) -> Iterator[BenchmarkRow]:
    for name, file in MODELS.items():
        peer = {"pyhf's load": run_peer_job("pyhf", "time_load", published_directory / file)}
        for target in ("specmodel", "histfactory", "hs3"):
            seconds = measure_cpu_seconds(
                partial(_convert_file, published_directory / file, target)
            )
            yield BenchmarkRow(f"convert to {target}", name, seconds, peer)
        if name == "sbottom":
            seconds = measure_cpu_seconds(
                partial(_convert_file, published_directory / "hs3" / Path(file).name)
            )
            yield BenchmarkRow("convert from HS3", name, seconds, peer)
    for name, mass in DATACARD_MASSES.items():
        card = published_directory / "combine" / "ci-templates" / f"{name}.txt"
        command = [*SPECMODEL_COMMAND, "convert", card, "--mass", mass]
        yield BenchmarkRow("`specmodel convert`", name, run_process(command, repeats=3).seconds, {})


def _convert_file(path: Path, target: str = "specmodel") -> str:
    return sm.convert(sm.load(path), to=target).text
