"""Toys on threads and clusters, with failures, interruptions and checkpoints."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

import specmodel as sm
from tests.helpers.random_models import create_random_workspace

HYPOTHESIS_OPTIONS = {"null": "background", "alternative": "higgs"}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    path = tmp_path_factory.mktemp("toys") / "workspace.json"
    path.write_text(json.dumps(create_random_workspace(3)))
    return path


def count_events(toy):
    return toy.observed()["four_leptons"][0]


@pytest.mark.parametrize(
    ("analysis", "options"),
    [
        (sm.cls, {"method": "toys", "toys": 700}),
        (sm.limit, {"method": "toys", "toys": 100}),
        (sm.ensemble, {"toys": 1500, "errors": False}),
    ],
)
def test_workers_never_change_result(workspace, analysis, options):
    likelihood = sm.compile(sm.load(workspace))
    first, *others = (analysis(likelihood, workers=n, **options).to_dict() for n in (1, 2, 5))
    assert others == [first, first]


def test_larger_ensemble_extends_smaller_one(h4l):
    few, many = (
        sm.test(h4l, **HYPOTHESIS_OPTIONS, toys=n, sampling="plain").null_distribution
        for n in (50, 5000)
    )
    assert (few.values == many.values[:50]).all()


def test_failed_toys_are_counted_and_too_many_are_error(h4l):
    def compute_failing_statistic(below, toy):
        return math.nan if count_events(toy) < below else count_events(toy)

    result = sm.test(
        h4l, **HYPOTHESIS_OPTIONS, statistic=partial(compute_failing_statistic, 3), toys=3000
    )
    assert 0 < result.failed_toys == 3000 - len(result.null_distribution.values)
    assert f"{result.failed_toys} of 6000 toys failed" in result.warnings[-1]
    with pytest.raises(sm.ConvergenceError, match="too many"):
        sm.test(
            h4l, **HYPOTHESIS_OPTIONS, statistic=partial(compute_failing_statistic, 6), toys=3000
        )


def test_minuit_gives_same_toys(h4l):
    options = {"method": "toys", "mu": 20, "toys": 30}
    newton, minuit = (sm.cls(h4l, **options, minimizer=name) for name in ("newton", "minuit"))
    assert minuit.signal_distribution.values == pytest.approx(
        newton.signal_distribution.values, abs=1e-4
    )


def test_killed_cluster_worker_changes_nothing(h4l, cli, examples, tmp_path):
    distributed = pytest.importorskip("distributed")
    marker, parent = tmp_path / "killed", os.getpid()

    def count_and_kill_worker(toy):
        count = toy.observed()["four_leptons"][0]
        if count == 30 and os.getpid() != parent and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return count

    arguments = ["limit", examples / "h4l.json", "--method", "toys", "--toys", 200, "--json"]
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        distributed_result = sm.test(
            h4l,
            **HYPOTHESIS_OPTIONS,
            statistic=count_and_kill_worker,
            executor=client.get_executor(),
        )
        cli_result = cli(*arguments, "--scheduler", cluster.scheduler_address).json
    assert marker.exists()
    assert (
        distributed_result.to_dict()
        == sm.test(h4l, **HYPOTHESIS_OPTIONS, statistic=count_and_kill_worker).to_dict()
    )
    assert cli_result == cli(*arguments).json


def test_checkpoint_skips_finished_toys(h4l, tmp_path, monkeypatch):
    # Disable deduplication: identical toys share a call within a task, whose size is timed.
    monkeypatch.setattr(
        "specmodel.toys.ensemble._deduplicate_toys", lambda toys: (toys, slice(None))
    )
    calls = []

    def compute_statistic(toy, stop=math.inf):
        calls.append(1)
        if len(calls) > stop:
            raise KeyboardInterrupt
        return count_events(toy) + 1e-3 * toy.observed()["sideband"][0]

    run = partial(sm.test, h4l, **HYPOTHESIS_OPTIONS, toys=6000, workers=1)
    uninterrupted, call_count = run(statistic=partial(compute_statistic)), len(calls)
    calls.clear()
    with pytest.raises(KeyboardInterrupt):
        run(
            statistic=partial(compute_statistic, stop=0.8 * call_count),
            checkpoint=tmp_path / "toys",
        )
    calls.clear()
    assert (
        run(statistic=partial(compute_statistic), checkpoint=tmp_path / "toys").to_dict()
        == uninterrupted.to_dict()
    )
    assert len(calls) < 0.7 * call_count
    with pytest.raises(sm.AnalysisError, match="other values"):
        run(statistic=partial(count_events), checkpoint=tmp_path / "toys")


def test_mismatched_checkpoint_is_rejected_and_unchanged(h4l, examples, tmp_path):
    path, options = tmp_path / "toys", {"method": "toys", "toys": 100}
    sm.cls(h4l, **options, checkpoint=path)
    stored, other = path.read_bytes(), sm.compile(sm.load(examples / "counting.json"))
    for analysis, likelihood, change, differing_key in [
        (sm.cls, other, {}, "model"),
        (sm.cls, h4l.with_data(h4l.sample(seed=1)), {}, "data"),
        (sm.cls, h4l, {"seed": 1}, "seed"),
        (sm.cls, h4l, {"mu": 2}, "mu"),
        (sm.limit, h4l, {}, "analysis"),
    ]:
        with pytest.raises(sm.AnalysisError, match=f"differs in {differing_key}"):
            analysis(likelihood, **options | change, checkpoint=path)
    assert path.read_bytes() == stored
    path.write_text("someone's notes\n" * 20)
    for unusable in (path, tmp_path, tmp_path / "absent" / "toys"):
        with pytest.raises(sm.AnalysisError, match="cannot use"):
            sm.cls(h4l, **options, checkpoint=unusable)
    assert path.read_text() == "someone's notes\n" * 20


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_stopped_command_resumes_to_same_result(cli, workspace, tmp_path, stop_signal):
    path = tmp_path / "toys"
    arguments = ["cls", str(workspace), "--method", "toys", "--toys", "4000", "--json"]
    # Saving at once lets the test stop the command early.
    program = (
        "import signal, specmodel.toys.checkpoint as checkpoint\n"
        "checkpoint.COMMIT_INTERVAL_SECONDS = 0\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "import runpy; runpy.run_module('specmodel', {}, '__main__')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, *arguments, "--checkpoint", path]
    ) as child:
        while child.poll() is None and not (path.exists() and path.stat().st_size > 40_000):
            time.sleep(0.002)
        child.send_signal(stop_signal)
        assert child.wait(20) == (130 if stop_signal == signal.SIGINT else -stop_signal)
    assert path.stat().st_size < 8000 * 3 * np.dtype(float).itemsize
    assert cli(*arguments, "--checkpoint", path).json == cli(*arguments).json


def test_spec_cannot_name_checkpoint(examples, tmp_path):
    spec = json.loads((examples / "h4l.json").read_text())
    spec["analyses"] = {"a": {"type": "cls", "method": "toys", "checkpoint": str(tmp_path / "x")}}
    del spec["results"]
    assert [problem.pointer for problem in sm.validate(spec).problems] == ["/analyses/a/checkpoint"]
    with pytest.raises(sm.SpecmodelError, match="checkpoint"):
        sm.run(sm.Spec.model_validate(spec))
    assert not (tmp_path / "x").exists()
