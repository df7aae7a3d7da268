"""Unbinned fits with errors, from events in memory: compiling is counted, reading a file is not."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import uproot

import specmodel as sm
from benchmarks.peers.environments import run_peer_job
from benchmarks.timing import (
    SPECMODEL_COMMAND,
    BenchmarkRow,
    find_root_python,
    measure_cpu_seconds,
    run_process,
)

EXAMPLE = Path(__file__).parents[1] / "examples" / "diphoton.json"
FORMULA = "exp(-(a1 * (mass / 100) + a2 * (mass / 100) ** 2))"
MIN_MASS, MAX_MASS = 110, 160


def run_benchmarks(published_directory: Path) -> Iterator[BenchmarkRow]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        masses = np.loadtxt(
            published_directory / "open-data/diphoton.csv", delimiter=",", skiprows=1
        )[:, 2]
        np.save(directory / "events.npy", masses[(masses >= MIN_MASS) & (masses <= MAX_MASS)])
        data = _write_spec(
            directory, {"type": "formula", "formula": FORMULA}, 100, 30_000, a1=7.5, a2=-1.5
        )
        spec = sm.load(directory / "model.json")
        peers = {"RooFit": _time_roofit("diphoton", directory, data, _fit_signal(spec, "local"))}
        yield BenchmarkRow(
            "Unbinned fit, local search",
            "diphoton",
            measure_cpu_seconds(lambda: _fit_signal(spec, "local")),
            peers,
        )
        yield BenchmarkRow(
            "Unbinned fit, defaults",
            "diphoton",
            measure_cpu_seconds(lambda: _fit_signal(spec)),
            peers,
        )
        seconds = measure_cpu_seconds(
            lambda: sm.significance(sm.compile(spec), method="asymptotic")
        )
        yield BenchmarkRow("Global significance", "diphoton", seconds, {})
        for event_count in (10**5, 10**6, 10**7):
            yield _measure_gaussian_on_exponential(directory, event_count)


def _measure_gaussian_on_exponential(directory: Path, event_count: int) -> BenchmarkRow:
    rng, signal_count = np.random.default_rng(1), event_count // 20
    background_masses = MIN_MASS - 30 * np.log1p(
        rng.random(event_count - signal_count) * np.expm1((MIN_MASS - MAX_MASS) / 30)
    )
    np.save(
        directory / "events.npy",
        rng.permutation(np.append(rng.normal(125.4, 1.7, signal_count), background_masses)),
    )
    density = {"type": "exponential", "rate": "slope"}
    data = _write_spec(directory, density, 0.03 * event_count, 0.9 * event_count, slope=0.03)
    spec, peers = sm.load(directory / "model.json"), {}
    if event_count == 10**6:
        estimate = _fit_signal(spec)
        peers = {
            "RooFit": _time_roofit("exponential", directory, data, estimate),
            "NextStat": _time_nextstat(directory, data, estimate),
        }
    command = run_process([*SPECMODEL_COMMAND, "fit", directory / "model.json", "--json"])
    note = f"the whole command: {command.seconds:.2f} s, {command.megabytes:.0f} MB"
    return BenchmarkRow(
        "Unbinned fit, defaults",
        f"{event_count:,} events",
        measure_cpu_seconds(lambda: _fit_signal(spec)),
        peers,
        note,
    )


def _write_spec(directory: Path, background: dict, s: float, b: float, **shape: float) -> dict:
    data = json.loads(EXAMPLE.read_text()) | {"analyses": {}}
    data["parameters"] = {
        "s": {"value": s, "min": 0},
        "b": {"value": b, "min": 0},
        "m_higgs": {"value": 125, "min": 120, "max": 130},
        "width": {"value": 1, "min": 0.5, "max": 5},
        **{name: {"value": value} for name, value in shape.items()},
    }
    [channel] = data["channels"].values()
    channel["observed"] = {"file": "events.npy"}
    channel["samples"]["continuum"]["density"] = background
    (directory / "model.json").write_text(json.dumps(data))
    return data


def _fit_signal(spec: object, search: str = "global") -> object:
    return sm.fit(sm.compile(spec), search=search).parameters["s"]


def _check_agreement(value: float, estimate: object) -> None:
    if abs(value - estimate.value) > 0.1 * estimate.error:
        raise ValueError(f"it found s = {value:g}, not {estimate.value:g}")


def _time_roofit(model: str, directory: Path, data: dict, estimate: object) -> float | None:
    if (python := find_root_python()) is None:
        return None
    script, parameters = (
        Path(__file__).parent / "peers" / "roofit_unbinned.py",
        json.dumps(data["parameters"]),
    )
    output = run_process([python, script, model, directory / "events.npy", parameters]).output
    result = json.loads(output.splitlines()[-1])
    _check_agreement(result["s"], estimate)
    return result["seconds"]


def _time_nextstat(directory: Path, data: dict, estimate: object) -> float | None:
    """Time NextStat's fit, without loading. It needs finite bounds, and yield factors near 1."""
    with uproot.recreate(directory / "events.root", compression=None) as file:
        file.mktree("events", {"mass": float}).extend({"mass": np.load(directory / "events.npy")})
    factor, start = {"value": 1, "min": 0.1, "max": 5}, data["parameters"]
    entries = start | {"s": factor, "b": factor, "slope": {"value": -0.03, "min": -0.2, "max": 0}}
    parameters = [
        {"name": name, "init": entry["value"], "bounds": [entry["min"], entry["max"]]}
        for name, entry in entries.items()
    ]
    processes = [
        {
            "name": yield_name,
            "pdf": {"type": kind, "observable": "mass", "params": names},
            "yield": {
                "type": "scaled",
                "base_yield": start[yield_name]["value"],
                "scale": yield_name,
            },
        }
        for yield_name, kind, names in (
            ("s", "gaussian", ["m_higgs", "width"]),
            ("b", "exponential", ["slope"]),
        )
    ]
    channel = {
        "name": "c",
        "data": {"file": str(directory / "events.root"), "tree": "events"},
        "observables": [{"name": "mass", "bounds": [MIN_MASS, MAX_MASS]}],
        "processes": processes,
    }
    config = {
        "schema_version": "nextstat_unbinned_spec_v0",
        "model": {"poi": "s", "parameters": parameters},
        "channels": [channel],
    }
    (directory / "nextstat.json").write_text(json.dumps(config))
    seconds, signal_factor = run_peer_job("nextstat", "fit_unbinned", directory / "nextstat.json")
    _check_agreement(signal_factor * start["s"]["value"], estimate)
    return seconds
