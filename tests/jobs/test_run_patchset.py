"""One analysis on every point of a patch set."""

import hashlib
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import specmodel as sm

BACKGROUND = {"name": "background", "data": [50], "modifiers": []}
WORKSPACE = {
    "channels": [{"name": "SR", "samples": [BACKGROUND]}],
    "observations": [{"name": "SR", "data": [60]}],
    "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    "version": "1.0.0",
}
SIGNALS = {"light": [20], "broken": [1, 2], "heavy": [5]}


@pytest.fixture
def patchset_paths(tmp_path):
    def create_point(mass, name):
        factor = {"name": "mu", "type": "normfactor", "data": None}
        sample = {"name": "signal", "data": SIGNALS[name], "modifiers": [factor]}
        patch = [{"op": "add", "path": "/channels/0/samples/0", "value": sample}]
        return {"metadata": {"name": name, "values": [100 * mass]}, "patch": patch}

    text = json.dumps(WORKSPACE, sort_keys=True)
    patchset = {
        "version": "1.0.0",
        "metadata": {
            "labels": ["mass"],
            "digests": {"sha256": hashlib.sha256(text.encode()).hexdigest()},
        },
        "patches": [create_point(mass, name) for mass, name in enumerate(SIGNALS, 1)],
    }
    (tmp_path / "workspace.json").write_text(text)
    (tmp_path / "patchset.json").write_text(json.dumps(patchset))
    return tmp_path / "workspace.json", tmp_path / "patchset.json"


def test_invalid_point_does_not_affect_other_points(cli, patchset_paths):
    result = cli("fit", patchset_paths[0], "--patchset", patchset_paths[1], "--json")
    assert (result.status, list(result.json["failed"])) == (1, ["broken"])
    fitted = {name: r["parameters"]["mu"]["value"] for name, r in result.json["results"].items()}
    assert fitted == pytest.approx({"light": 10 / 20, "heavy": 10 / 5}, abs=1e-3)
    assert (result.json["labels"], result.json["points"]["heavy"]) == (["mass"], [300])
    assert "broken" in result.err


def test_single_point_matches_full_run(cli, patchset_paths):
    arguments = "cls", patchset_paths[0], "--patchset", patchset_paths[1], "--mu", 2
    single_result = cli(*arguments, "--point", "heavy", "--json").json
    assert cli(*arguments, "--workers", 2, "--json").json["results"]["heavy"] == single_result
    assert f"{single_result['cls']:.5g}" in cli(*arguments).out.splitlines()[-1]


def test_process_pool_matches_threads(patchset_paths):
    points = sm.PatchSet(*patchset_paths)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        distributed_result = sm.run_patchset(sm.cls, points, executor=pool, method="asymptotic")
    assert (
        distributed_result.to_dict()
        == sm.run_patchset(sm.cls, points, method="asymptotic").to_dict()
    )


def test_dask_cluster_matches_threads(cli, patchset_paths):
    distributed = pytest.importorskip("distributed")
    arguments = "cls", patchset_paths[0], "--patchset", patchset_paths[1], "--json"
    with distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        distributed_result = cli(*arguments, "--scheduler", cluster.scheduler_address).json
    assert distributed_result == cli(*arguments).json
    assert len(distributed_result["results"]) == 2


def test_commands_use_processes_for_many_points(cli, patchset_paths, monkeypatch):
    arguments = (
        "limit",
        patchset_paths[0],
        "--patchset",
        patchset_paths[1],
        "--workers",
        2,
        "--json",
    )
    in_threads = cli(*arguments).json
    monkeypatch.setattr("specmodel.cli.points.POINTS_PER_PROCESS", 1)
    monkeypatch.setattr("specmodel._utils.workers.ThreadPoolExecutor", None)
    assert cli(*arguments).json == in_threads
    assert "patchset.json:1" in in_threads["failed"]["broken"]
