"""A full disk, failing workers and a missing plot backend give a plain message, or work."""

import hashlib
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

import specmodel as sm
from specmodel._utils.workers import WorkerPool, connect_to_dask
from specmodel.errors import WorkerError

needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")

#: A scheduler on loopback, in a process that cannot import specmodel. It prints its address.
SCHEDULER = """
import asyncio, sys
sys.modules["specmodel"] = None
from distributed import Scheduler

async def serve():
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with Scheduler(host="127.0.0.1", port=0, **options) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()

asyncio.run(serve())
"""
WORKER = """
import asyncio, sys
from distributed import Worker

async def serve():
    options = {"nthreads": 1, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with Worker(sys.argv[1], host="127.0.0.1", **options) as worker:
        print(worker.address, flush=True)
        await worker.finished()

asyncio.run(serve())
"""


def run_command(*arguments, **options):
    command = [sys.executable, "-m", "specmodel", *map(str, arguments)]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=120, **options)


def start_server(stack, program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    process = stack.enter_context(
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    )
    stack.callback(process.kill)
    return process, process.stdout.readline().strip()


@pytest.fixture
def patchset():
    """Six points, whose signal yields are 1 to 6."""
    signal = {"yields": 1, "modifiers": {"mu": {"type": "normfactor"}}}
    spec = {
        "specmodel": 1,
        "poi": ["mu"],
        "parameters": {"mu": {"value": 1}},
        "channels": {"SR": {"observed": 9, "samples": {"signal": signal}}},
    }
    digest = hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()
    patches = [
        {
            "metadata": {"name": f"p{value}", "values": [value]},
            "patch": [{"op": "add", "path": "/channels/SR/samples/signal/yields", "value": value}],
        }
        for value in range(1, 7)
    ]
    metadata = {"labels": ["yield"], "digests": {"sha256": digest}}
    return sm.PatchSet(spec, {"version": "1.0.0", "metadata": metadata, "patches": patches})


@needs_dev_full
@pytest.mark.parametrize(
    "arguments",
    ["--version", "digest h4l.json --json", "convert diphoton.json", "fit absent --json"],
)
def test_full_standard_output_gives_plain_message(arguments, examples):
    with open("/dev/full", "w") as full:
        result = run_command(*arguments.split(), stdout=full, cwd=examples)
    assert result.returncode == 1
    assert result.stderr.endswith("cannot write to standard output: No space left on device.\n")
    assert "Traceback" not in result.stderr


@needs_dev_full
@pytest.mark.parametrize(
    "arguments", ["convert -o", "fit --plot", "cls --method toys --toys 10 --checkpoint"]
)
def test_full_output_file_gives_plain_message(arguments, examples, cli):
    result = cli(*arguments.split(), "/dev/full", examples / "h4l.json")
    assert result.status == 1
    assert "/dev/full" in result.err


def test_missing_matplotlib_backend_is_ignored(examples, tmp_path):
    environment = os.environ | {"MPLBACKEND": "module://absent_package.backend_inline"}
    program = "import sys, specmodel as sm; sm.fit(sm.compile(sm.load(sys.argv[1]))).plot()"
    subprocess.run(
        [sys.executable, "-c", program, examples / "h4l.json"], env=environment, check=True
    )
    environment["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    result = run_command(
        "fit", examples / "h4l.json", "--plot", tmp_path / "a.svg", env=environment
    )
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("thread_count", [1, 3])
def test_pool_keeps_order_and_exceptions(thread_count):
    with WorkerPool(thread_count) as pool:
        assert list(pool.map_in_order(abs, range(0, -50, -1))) == list(range(50))
        with pytest.raises(ZeroDivisionError):
            list(pool.map_in_order(partial(divmod, 1), [1, 0]))


def test_executor_that_was_shut_down_gives_plain_message(examples):
    with ThreadPoolExecutor(1) as executor:
        likelihood = sm.compile(sm.load(examples / "h4l.json"))
    with pytest.raises(WorkerError, match="after shutdown"):
        sm.cls(likelihood, method="toys", toys=100, executor=executor)


def test_worker_of_another_version_is_rejected(patchset, monkeypatch):
    monkeypatch.setattr("specmodel._utils.workers.__version__", "0.0.1")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        result = sm.run_patchset(sm.fit, patchset, executor=executor)
    assert not result.results
    assert "Install specmodel 0.0.1 on every worker" in result.failed["p1"]


def test_scheduler_needs_no_specmodel_and_finished_points_survive_its_end(patchset, caplog):
    pytest.importorskip("distributed")
    with ExitStack() as stack:
        scheduler, address = start_server(stack, SCHEDULER)
        start_server(stack, WORKER, address)
        executor = stack.enter_context(connect_to_dask(address))
        expected = sm.run_patchset(sm.fit, patchset)
        assert sm.run_patchset(sm.fit, patchset, executor=executor).to_dict() == expected.to_dict()

        submit, futures = executor.submit, []

        def submit_and_kill_scheduler(*arguments):
            """The first two tasks finish, the third is lost, and the rest find no scheduler."""
            if len(futures) == 2:
                scheduler.kill()
            futures.append(submit(*arguments))
            if len(futures) <= 2:
                futures[-1].result(timeout=60)
            return futures[-1]

        executor.submit = submit_and_kill_scheduler
        start_time = time.monotonic()
        result = sm.run_patchset(sm.fit, patchset, executor=executor)
    assert time.monotonic() - start_time < 25  # Dask itself tries to reconnect for 30 s.
    assert result.results == {name: expected.results[name] for name in ("p1", "p2")}
    assert list(result.failed) == ["p3", "p4", "p5", "p6"]
    assert all("scheduler" in reason for reason in result.failed.values()), result.failed
    assert not caplog.records
