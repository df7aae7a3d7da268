"""Runs the examples in README.md and docs/*.md.

The blocks of a page run from top to bottom, in a temporary directory with a copy of examples/.
The info string after the opening fence determines how a block is tested:

    ```python              runs; the blocks of a page share their variables
    ```sh                  each line must be a `specmodel` command, and must exit with status 0,
                           or N if it ends in `# exit N`; `> FILE` saves its output
    ```console             the same for lines that start with `$ `; the lines below each must be
                           in its output, ignoring whitespace; `...` matches any text
    ```json                must parse, alone or between braces; a whole spec must also load
    ```LANGUAGE file=NAME  is saved as NAME, for the blocks below to use
    ```LANGUAGE skip       is not run: for installing, clusters and third-party files

Blocks in other languages are ignored.
"""

import json
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

import specmodel as sm
from specmodel.cli.main import main
from tests.helpers.paths import REPOSITORY_ROOT

PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^( *)```(\w+)([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def run_command(line, expected_output, capsys):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "specmodel", f"mark the block `skip`, since this cannot be run: {line}"
    redirected = arguments[-2:-1] == [">"]
    capsys.readouterr()
    status = main(arguments[:-2] if redirected else arguments)
    out, err = capsys.readouterr()
    status_match = re.search(r"# exit (\d)", line)
    assert status == (int(status_match[1]) if status_match else 0), f"{line}\n{out}{err}"
    if redirected:
        Path(arguments[-1]).write_text(out, encoding="utf-8")
    for fragment in re.split(r"\n|\.\.\.", expected_output):
        assert " ".join(fragment.split()) in " ".join((out + err).split()), f"{line}\n{out}{err}"


def check_json(text):
    data = json.loads(text if text.lstrip()[0] in "{[" else f"{{{text}}}")
    if text.lstrip()[0] == "{" and "specmodel" in data:
        Path("block.json").write_text(text, encoding="utf-8")
        sm.load("block.json")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(REPOSITORY_ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    variables = {"__name__": "__main__"}
    for _, language, info_string, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        text = textwrap.dedent(block).replace("\\\n", " " if language != "python" else "\\\n")
        if "skip" in info_string.split():
            continue
        if name := re.search(r"file=(\S+)", info_string):
            Path(name[1]).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), variables)
        elif language == "json":
            check_json(text)
        elif language in ("sh", "bash"):
            for line in re.findall(r"^[^#\s].*", text, re.MULTILINE):
                run_command(line, "", capsys)
        elif language == "console":
            for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                line, _, expected_output = step.partition("\n")
                run_command(line, expected_output, capsys)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+\.\w+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
