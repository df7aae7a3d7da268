"""The command line: flags, exit statuses, output, and behaviour as a process."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Literal

import pytest
from pydantic import Field

from specmodel._utils import progress
from specmodel._utils.tables import format_table
from specmodel.analyses.registry import ANALYSES
from specmodel.cli import flags
from specmodel.cli.commands import COMMANDS
from specmodel.cli.parser import CommandParser
from specmodel.options import Options
from specmodel.results import Table
from tests.helpers.paths import DATA_DIRECTORY

COMMAND = [sys.executable, "-m", "specmodel"]
CONTROL_SEQUENCE_NAME = "\x1b[2J[bold]\n::error::x"


@pytest.fixture
def h4l_path(examples):
    return examples / "h4l.json"


class AllOptionTypes(Options):
    toys: int = 1
    span: tuple[float, float] | None = None
    method: Literal["a", "b"] = "a"
    statistic: Literal["count"] | Callable[..., float] = "count"
    rule: Callable[..., float] | None = None
    label: str | None = None
    with_errors: bool = True
    executor: Any = Field(default=None, exclude=True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--toys 1e4", {"toys": 10_000}),
        ("--span -1e-3,5", {"span": (-0.001, 5)}),
        ("--span -1 --span 5", {"span": (-1, 5)}),
        ("--fix a=b=-1 --fix g[0]=2", {"fix": {"a=b": -1, "g[0]": 2}}),
        ("--mask 1,2 --mask 3", {"mask": ("1,2", "3")}),
        ("--label 125 --statistic count", {"label": "125", "statistic": "count"}),
        ("--asimov --no-with-errors", {"asimov": True, "with_errors": False}),
    ],
)
def test_flags_come_from_declared_options(arguments, expected):
    parser = CommandParser("test", "")
    flags.add_flags(parser, AllOptionTypes.model_fields)
    with flags.collect_options(parser.parse_arguments(arguments.split())) as options:
        assert AllOptionTypes(**options).model_dump(exclude_unset=True) == expected
    assert "--rule" not in parser.format_help()
    assert "--executor" not in parser.format_help()


@pytest.mark.parametrize("name", [*ANALYSES, *COMMANDS])
def test_every_command_has_help(cli, name):
    assert name in cli("--help").out
    result = cli(name, "--help")
    assert (result.status, result.out.split()[:3]) == (0, ["usage:", "specmodel", name])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fti", "Did you mean 'fit'"),
        ("fit --minimiser minuit", "Did you mean '--minimizer'"),
        ("fit --search wide", "invalid choice"),
        ("fit --fix s", "NAME=VALUE"),
        ("fit --fix s=one", "'one'"),
        ("fit --fix s=nan", "finite"),
        ("fit --fix s=1 --fix s=2", "keep one"),
        ("fit --workers 0", "greater than or equal to 1"),
        ("interval --cl 95", "'cl' is 95"),
        ("interval --poi s --poi b", "only one"),
        ("fit --plot absent/fit.png", "does not exist"),
        ("run discovry", "Did you mean 'discovery'"),
    ],
)
def test_wrong_usage_exits_with_2(cli, h4l_path, arguments, message):
    name, *other_arguments = arguments.split()
    result = cli(name, h4l_path, *other_arguments, "--json")
    assert result.status == 2
    assert message in result.err
    assert message in result.json["error"]


def test_invalid_spec_exits_with_1(cli, h4l_path, tmp_path):
    path = tmp_path / "bad.json"
    path.write_text(h4l_path.read_text().replace('"observed": 25', '"observed": -25'))
    result = cli("fit", path, "--json")
    assert result.status == 1
    assert result.json["problems"][0]["pointer"] == "/channels/four_leptons/observed"
    assert cli("fit", tmp_path / "absent.json").status == 1


def test_fit_reads_stdin_and_accepts_unused_options(cli, h4l_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(h4l_path.read_bytes())))
    result = cli("fit", "--seed", 1, "-", "--workers", 2, "--toys", 5, "--fix", "b=10", "--json")
    assert result.status == 0
    assert result.json["parameters"]["s"]["value"] == pytest.approx(15, abs=0.01)
    assert result.json["provenance"]["digest"] == cli("digest", h4l_path).out.strip()


def test_run_overrides_declared_options(cli, h4l_path):
    results = cli("run", h4l_path, "--json", "--workers", 2).json["results"]
    assert list(results) == ["best_fit", "signal_interval", "discovery"]
    assert results["discovery"]["z"] == pytest.approx(4.128802, abs=1e-4)
    results = cli("run", h4l_path, "--json", "signal_interval", "best_fit", "--poi", "b").json[
        "results"
    ]
    assert results.keys() == {"signal_interval", "best_fit"}
    assert results["signal_interval"]["upper"] == pytest.approx(9.9, abs=0.02)
    assert "4.1288" in cli("run", h4l_path).out


def test_run_keeps_results_when_one_analysis_fails(cli, h4l_path):
    result = cli("run", h4l_path, "--fix", "s=3", "--json")
    assert result.status == 1
    assert result.json["results"]["best_fit"]["parameters"]["s"]["value"] == 3
    assert "signal_interval" in result.json["failed"]


def test_run_needs_declared_analyses(cli, examples):
    result = cli("run", examples / "counting.json")
    assert (result.status, "declares no analyses" in result.err) == (1, True)


def test_failed_plot_does_not_lose_result(cli, h4l_path, tmp_path):
    assert cli("fit", h4l_path, "--plot", tmp_path / "fit.svg").status == 0
    assert "<svg" in (tmp_path / "fit.svg").read_text()
    result = cli("fit", h4l_path, "--plot", tmp_path / "fit.xyz", "--json")
    assert (result.status, result.json["converged"], ".xyz" in result.err) == (1, True, True)


def test_init_writes_valid_spec_and_does_not_overwrite(cli, tmp_path):
    path = tmp_path / "model.json"
    assert cli("init", path).status == 0
    assert cli("validate", "--strict", path).status == 0
    assert cli("run", path).status == 0
    path.write_text("mine")
    assert cli("init", path).status == 1
    assert path.read_text() == "mine"


def test_tables_round_and_align():
    table = Table("t", ("name", "x"), [("a", 1.23456789), ("bb", 1234567.8), ("c", None)])
    assert format_table(table).splitlines()[3:] == [
        "a      1.2346",
        "bb    1234568",
        "c           -",
    ]


@pytest.mark.parametrize("command", ["inspect", "run", "validate", "validate --format github"])
def test_names_are_escaped(cli, h4l_path, tmp_path, command):
    data = json.loads(h4l_path.read_text())
    data["parameters"][CONTROL_SEQUENCE_NAME] = {"value": 1, "fixed": True}
    data["analyses"][CONTROL_SEQUENCE_NAME] = {"type": "fit"}
    (tmp_path / "m.json").write_text(json.dumps(data))
    result = cli(*command.split(), tmp_path / "m.json")
    assert "[bold]" in result.out
    assert "\x1b" not in result.out + result.err
    assert not any(line.lstrip().startswith("::error") for line in result.out.splitlines())


def test_annotations_are_escaped(cli, h4l_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = h4l_path.read_text().replace('"observed": 25', '"observed": 25, "100%": 1')
    (tmp_path / "a,b:c.json").write_text(text)
    result = cli("validate", "a,b:c.json", h4l_path, "--format", "github")
    assert result.status == 1
    assert result.out.startswith("::error file=a%2Cb%3Ac.json,line=13,")
    assert "100%25" in result.out


def test_scheduler_without_dask_names_extra(cli, h4l_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = cli("run", h4l_path, "--scheduler", "unused")
    assert (result.status, "[dask]" in result.err) == (1, True)


def test_remaining_time_excludes_first_update(capsys, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(progress, "time", clock)
    now = 0.0
    with progress.show_progress(), progress.track_task("Toys", 1000) as advance:
        now = 5.0
        advance(2)
        now = 15.0
        advance(499)
    assert capsys.readouterr().err == "Toys: 2 of 1000\nToys: 501 of 1000, about 10 s left\n"


def test_progress_is_shown_only_on_request(capsys, monkeypatch):
    def track_progress():
        with progress.track_task("Outer", 4) as outer, progress.track_task("Inner", 9) as inner:
            inner(1)
            outer(3)
        return capsys.readouterr()

    monkeypatch.setattr(progress, "INITIAL_DELAY_SECONDS", 0)
    assert track_progress() == ("", "")
    with progress.show_progress():
        assert track_progress() == ("", "Outer: 3 of 4\n")


def test_validate_imports_nothing_numerical(h4l_path):
    process_result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "validate", h4l_path],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in process_result.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"numba", "scipy", "matplotlib", "rich", "iminuit"}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes")
def test_broken_pipe_exits_without_traceback(h4l_path):
    reader, writer = os.pipe()
    os.close(reader)
    process_result = subprocess.run(
        [*COMMAND, "inspect", h4l_path], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (process_result.returncode, process_result.stderr) == (141, b"")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigint_exits_without_traceback(tmp_path):
    os.mkfifo(tmp_path / "slow.json")
    process = subprocess.Popen(
        [*COMMAND, "digest", tmp_path / "slow.json"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with open(tmp_path / "slow.json", "w"):  # Opens once the command is reading.
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=30)[1]
    assert (process.returncode, errors) == (130, b"error: interrupted.\n")


def test_validate_has_common_result_keys(cli, examples):
    path = DATA_DIRECTORY / "cases/mistakes/warn-misspelt-poi.json"
    result = cli("validate", path, "--strict", "--json").json
    assert result["problems"][0]["message"] in result["warnings"][0]
    assert result["provenance"]["options"] == {"strict": True, "ignore": []}


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("digest --patchset points.json", "--point"),
        ("fit --point a", "--patchset"),
        ("limit --cl 95", "give 0.95"),
    ],
)
def test_wrong_usage_names_remedy(cli, examples, arguments, remedy):
    result = cli(*arguments.split(), examples / "regions.json")
    assert result.status == 2 and remedy in result.err
