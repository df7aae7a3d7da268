"""Creates each peer's virtual environment on first use, and runs jobs in it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

PROJECT_ROOT = Path(__file__).parents[2]
ENVIRONMENTS_DIRECTORY = PROJECT_ROOT / "build" / "peers"


class Peer(NamedTuple):
    requirements: list[str]
    #: An interpreter's name on the PATH, or its path.
    python: str = sys.executable


PYHF_REQUIREMENTS = ["pyhf[xmlio]==0.7.6", "jax==0.12.2"]
PEERS = {
    "pyhf": Peer(PYHF_REQUIREMENTS),
    "cabinetry": Peer(["cabinetry==0.6.0", *PYHF_REQUIREMENTS]),
    # NextStat has no build for Python 3.15.
    "nextstat": Peer(["nextstat==0.10.1"], os.environ.get("NEXTSTAT_PYTHON", "python3.14")),
}


@cache
def prepare_environment(peer_name: str) -> Path:
    """Return the script directory of the peer's environment, after creating or updating it."""
    peer, directory = PEERS[peer_name], ENVIRONMENTS_DIRECTORY / peer_name
    script_directory, manifest = directory / "bin", directory / "installed.json"
    if not manifest.exists() or manifest.read_text() != json.dumps(peer.requirements):
        if (python := shutil.which(peer.python)) is None:
            sys.exit(
                f"{peer_name} needs {peer.python}, which was not found; put it on the PATH, "
                f"or set {peer_name.upper()}_PYTHON to its path."
            )
        print(f"installing {peer_name} in {directory}", file=sys.stderr)
        subprocess.run([python, "-m", "venv", "--clear", directory], check=True)
        pip_install = [script_directory / "python", "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip_install, *peer.requirements], stdout=sys.stderr, check=True)
        manifest.write_text(json.dumps(peer.requirements))
    return script_directory


def run_peer_job(peer_name: str, function_name: str, *arguments: object) -> Any:
    """Call a function of `PEER_jobs.py` in the peer's environment, and return its result.

    Arguments and the result pass as JSON, with paths as strings. The job times itself, so starting
    the process is not counted.
    """
    python = prepare_environment(peer_name) / "python"
    with tempfile.TemporaryDirectory() as directory:
        result_path = Path(directory, "result.json")
        request = json.dumps([peer_name, function_name, arguments, result_path], default=str)
        subprocess.run(
            [python, "-P", "-m", "benchmarks.peers.run_job", request],
            env=os.environ | {"PYTHONPATH": str(PROJECT_ROOT)},
            stdout=sys.stderr,  # Minuit prints, and standard output is the table
            check=True,
        )
        return json.loads(result_path.read_text())
