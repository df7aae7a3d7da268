"""Times whole commands, including start-up, loading and output."""

import json
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jsonpatch

from benchmarks.peers.environments import prepare_environment, run_peer_job
from benchmarks.timing import MODELS, SPECMODEL_COMMAND, BenchmarkRow, run_process

#: The peers' commands are asymptotic.
OPTIONS = {"cls": ("--method", "asymptotic")}


def run_benchmarks(published_directory: Path) -> Iterator[BenchmarkRow]:
    sbottom, one_lepton = (
        published_directory / MODELS["sbottom"],
        published_directory / MODELS["1Lbb"],
    )
    pyhf_command = prepare_environment("pyhf") / "pyhf"
    for command, pyhf_subcommand, name, path in [
        ("cls", "cls", "sbottom", sbottom),
        ("fit", "fit", "sbottom", sbottom),
        ("validate", "inspect", "1Lbb", one_lepton),
        ("digest", "digest", "1Lbb", one_lepton),
    ]:
        peer = {
            f"pyhf {pyhf_subcommand}": run_process(
                [pyhf_command, pyhf_subcommand, path], repeats=3
            ).seconds
        }
        yield BenchmarkRow(
            f"`specmodel {command}`",
            name,
            run_process(
                [*SPECMODEL_COMMAND, command, path, *OPTIONS.get(command, ())], repeats=4
            ).seconds,
            peer,
        )
    with tempfile.TemporaryDirectory() as directory:
        with tarfile.open(published_directory / "1lbb" / "1Lbb-likelihoods.tar.gz") as archive:
            archive.extractall(directory, filter="data")
        yield _measure_patchset(next(Path(directory).rglob("BkgOnly.json")))


def _measure_patchset(background: Path) -> BenchmarkRow:
    patchset = background.with_name("patchset.json")
    process = run_process(
        [*SPECMODEL_COMMAND, "cls", background, "--patchset", patchset, "--json", *OPTIONS["cls"]]
    )
    workspace, paths = json.loads(background.read_text()), []
    for index, point in enumerate(json.loads(patchset.read_text())["patches"]):
        paths.append(background.with_name(f"point_{index}.json"))
        paths[-1].write_text(json.dumps(jsonpatch.apply_patch(workspace, point["patch"])))
    seconds = run_peer_job("nextstat", "time_cls_of_workspaces", paths)
    note = f"largest process {process.megabytes:.0f} MB; the peer's loading is not counted"
    return BenchmarkRow(
        "`specmodel cls --patchset`",
        "1Lbb, 125 points",
        process.seconds,
        {"NextStat": seconds},
        note,
    )
