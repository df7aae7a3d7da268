"""The peers, each set up for its quickest fit of a HistFactory workspace."""

import json
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.peers.environments import prepare_environment, run_peer_job
from benchmarks.timing import find_root_python, run_process


@cache
def time_roofit_fits(path: Path) -> dict[str, float]:
    """Time RooFit on a JSON workspace, converted through pyhf's XML export."""
    if (python := find_root_python()) is None:
        return {}
    with tempfile.TemporaryDirectory() as directory:
        pyhf_command = prepare_environment("pyhf") / "pyhf"
        run_process([pyhf_command, "json2xml", path, "--output-dir", directory])
        command = [python.with_name("hist2workspace"), "FitConfig.xml"]
        subprocess.run(command, cwd=directory, capture_output=True, check=True)
        script = Path(__file__).with_name("roofit_fit.py")
        output = run_process(
            [python, script, next(Path(directory).rglob("*combined*.root"))]
        ).output
    return json.loads(output.splitlines()[-1])


@cache
def time_peer_fits(path: Path) -> dict[str, float | None]:
    """Return each peer's time for a warm fit without errors."""
    roofit = time_roofit_fits(path)
    return {
        "pyhf": run_peer_job("pyhf", "time_fit", path, True),
        "NextStat": run_peer_job("nextstat", "time_analysis", path, "fit without errors"),
    } | ({"RooFit": roofit["fit"]} if roofit else {})
