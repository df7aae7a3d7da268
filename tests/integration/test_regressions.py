"""Small simulated inputs with independently computed results, run through the command line."""

import json
import shutil
from functools import reduce

import pytest

from tests.helpers.paths import DATA_DIRECTORY

INPUT_DIRECTORY = DATA_DIRECTORY / "regressions"
CASES = json.loads((INPUT_DIRECTORY / "cases.json").read_text())


def get_value_at_path(result, path):
    return reduce(
        lambda node, key: node[int(key) if isinstance(node, list) else key], path.split("/"), result
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_command_gives_reference_result(case, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(INPUT_DIRECTORY, tmp_path / "inputs"))
    for argv in case.get("before", ()):
        assert cli(*argv).status == 0
    output = cli(*case["command"], "--json")
    assert output.status == (1 if "refused" in case else 0), case["why"]
    for token in case.get("refused", ()):
        assert token in output.err
    for path, expected in case.get("expected", {}).items():
        actual = get_value_at_path(output.json, path)
        if expected is not None:
            expected = pytest.approx(expected, rel=case["rtol"], abs=case["atol"])
        assert actual == expected, case["why"]
    for key, is_inside in (("inside", True), ("outside", False)):
        for value in case.get(key, ()):
            spans = output.json["spans"]
            assert any(low <= value <= high for low, high in spans) == is_inside, case["why"]
