"""Runs in a peer's environment: calls the job that `run_peer_job` requested."""

import json
import sys
from importlib import import_module
from pathlib import Path

peer_name, function_name, arguments, result_path = json.loads(sys.argv[1])
function = getattr(import_module(f"benchmarks.peers.{peer_name}_jobs"), function_name)
Path(result_path).write_text(json.dumps(function(*arguments)))
