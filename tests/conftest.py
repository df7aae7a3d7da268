"""Fixtures for all tests."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import specmodel as sm
from tests.helpers.paths import REPOSITORY_ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def examples():
    return REPOSITORY_ROOT / "examples"


@pytest.fixture(scope="session")
def published():
    """The directory of third-party models, which are not in the repository."""
    directory = Path(
        os.environ.get("SPECMODEL_PUBLISHED", REPOSITORY_ROOT.parent / "shared" / "published")
    )
    if not directory.is_dir():
        pytest.skip("the published models are absent; set SPECMODEL_PUBLISHED to their directory")
    return directory


@pytest.fixture
def cli(capsys):
    """Runs a command in this process: `cli("fit", path).out`, `.err`, `.status` and `.json`."""
    from specmodel.cli.main import main

    def run_command(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert "internal error" not in err
        data = json.loads(out, parse_constant=pytest.fail) if "--json" in arguments else None
        return SimpleNamespace(status=status, out=out, err=err, json=data)

    return run_command


@pytest.fixture
def markup_spec():
    """A spec whose names are markup to a browser, a terminal or matplotlib."""
    poi, modifiers = r"$\frac$", {"type": "normsys", "hi": 1.1, "lo": 0.9}
    samples = {
        "$x^$": {"yields": [5, 9], "modifiers": {poi: {"type": "normfactor"}}},
        "_under": {"yields": [50, 20], "modifiers": dict.fromkeys(["[bold]", "bell\a"], modifiers)},
    }
    unit = {"constraint": "unit_normal", "group": "<img src=x>"}
    return {
        "specmodel": 1,
        "name": "</title><script>document.title = 'ran'</script>",
        "description": '"><h1>injected',
        "metadata": {"<b>": ["<i>"]},
        "poi": [poi],
        "parameters": {poi: {"value": 1, "min": 0}, "[bold]": unit, "bell\a": unit},
        "channels": {"<script>": {"observed": [58, 31], "samples": samples, "axis": "$m^$"}},
    }


@pytest.fixture(scope="module")
def h4l(examples):
    return sm.compile(sm.load(examples / "h4l.json"))
