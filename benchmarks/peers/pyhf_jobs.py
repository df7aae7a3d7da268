"""Runs in pyhf's environment. Each job returns CPU seconds, or None if pyhf fails."""

import json
from pathlib import Path

import pyhf

from benchmarks.timing import measure_cpu_seconds, measure_peer_seconds


def time_load(path: str) -> float:
    """With the default NumPy back end."""
    return measure_cpu_seconds(lambda: pyhf.Workspace(json.loads(Path(path).read_text())).model())


def time_jax_load(path: str) -> float | None:
    _load_on_jax(path)  # initialises JAX
    return measure_peer_seconds(lambda: _load_on_jax(path), warm=False)


def time_fit(path: str, warm: bool) -> float | None:
    model, data = _load_on_jax(path)
    return measure_peer_seconds(lambda: pyhf.infer.mle.fit(data, model), warm=warm)


def time_cls(path: str) -> float | None:
    model, data = _load_on_jax(path)
    return measure_peer_seconds(lambda: pyhf.infer.hypotest(1.0, data, model))


def _load_on_jax(path: str) -> tuple[pyhf.Model, list[float]]:
    pyhf.set_backend("jax")
    workspace = pyhf.Workspace(json.loads(Path(path).read_text()))
    model = workspace.model()
    return model, workspace.data(model)
