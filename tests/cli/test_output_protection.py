"""Outputs never replace inputs or each other, and external data files are not copied."""

import json
import os
import shutil
from pathlib import Path

import pytest

import specmodel as sm

SECRET = "confidential_column"
CARD = """imax 1
jmax 1
kmax *
shapes * * {templates} $CHANNEL:$PROCESS:nominal,sum_w:sum_ww
bin A
observation -1
bin A A
process sig bkg
process 0 1
rate -1 -1
"""
TEMPLATES = "channel,process,systematic,bin,sum_w,sum_ww\n" + "".join(
    f"A,{process},nominal,{index},{value},{value}\n"
    for process, values in {"sig": (3, 6), "bkg": (20, 10), "data_obs": (24, 15)}.items()
    for index, value in enumerate(values)
)
EVENTS = "x\n" + "".join(f"{0.25 * index}\n" for index in range(1, 20))


def create_spec(events_file, **channel_keys):
    sample = {"yields": "n", "density": {"type": "exponential", "rate": 0.2}}
    channel = {"observables": {"x": {"min": 0, "max": 5}}, "samples": {"all": sample}}
    return {
        "specmodel": 1,
        "poi": ["n"],
        "parameters": {"n": {"value": 10, "min": 0}},
        "channels": {"A": channel | {"observed": {"file": events_file}} | channel_keys},
        "analyses": {"fit": {"type": "fit"}},
    }


def write_json(path, data):
    Path(path).write_text(json.dumps(data))


def read_all_files():
    return {path: path.read_bytes() for path in Path("..").rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, examples):
    """The working directory, with models of every kind, beside a directory `private`."""
    for directory in ("project", "private"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "events.csv").write_text(EVENTS)
        (tmp_path / directory / "templates.csv").write_text(TEMPLATES)
    monkeypatch.chdir(tmp_path / "project")
    write_json("spec.json", create_spec("events.csv"))
    write_json("external.json", create_spec("../private/events.csv"))
    write_json("patch.json", [{"op": "add", "path": "/name", "value": "patched"}])
    Path("card.txt").write_text(CARD.format(templates="templates.csv"))
    Path("external.txt").write_text(CARD.format(templates="../private/templates.csv"))
    shutil.copy(examples / "h4l.json", "counting.json")
    sm.init("starter.json")
    sm.convert("starter.json", "workspace.json", to="histfactory")
    return tmp_path / "project"


@pytest.mark.parametrize(
    "command",
    [
        "convert spec.json -o events.csv",
        "convert spec.json --patch patch.json -o patch.json",
        "convert card.txt -o card.txt",
        "convert card.txt -o templates.csv",
        "convert workspace.json -o workspace.json",
        "convert starter.json --to histfactory -o starter.json",
        "publish spec.json -o events.csv",
        "publish workspace.json --add fit -o workspace.json",
        "publish card.txt --add fit -o card.txt",
        "prune card.txt --below 0.01 -o templates.csv",
        "prune workspace.json --below 0.01 -o workspace.json",
        "combine a=card.txt b=spec.json -o events.csv",
        "combine a=card.txt b=spec.json -o spec.json",
        "report spec.json -o events.csv",
        "report spec.json -o spec.json",
        "select spec.json -o events.csv",
        "select events.csv -o events.csv",
        "fit spec.json --plot events.csv",
        "run spec.json --plot spec.json",
        "posterior spec.json --save-draws events.csv",
        "cls card.txt --method toys --checkpoint templates.csv",
    ],
)
@pytest.mark.parametrize("alias", ["same", "spelling", "symlink", "hard link"])
def test_output_does_not_replace_input(command, alias, cli):
    *arguments, output_path = command.split()
    if alias == "spelling":
        output_path = f"../project/./{output_path}"
    elif alias != "same":
        (os.symlink if alias == "symlink" else os.link)(output_path, "alias.png")
        output_path = "alias.png"
    files_before = read_all_files()
    result = cli(*arguments, output_path)
    assert result.status == 2
    assert "is an input" in result.err
    assert read_all_files() == files_before


def test_python_functions_do_not_replace_inputs():
    spec, files_before = sm.load("spec.json", patch="patch.json"), read_all_files()
    combined = sm.combine([spec, "card.txt"], prefixes=["a", "b"])
    calls = [
        lambda: sm.convert(spec, "events.csv"),
        lambda: sm.publish(spec, "patch.json"),
        lambda: sm.report(spec, "events.csv"),
        lambda: sm.convert(sm.load(spec), "events.csv"),
        lambda: sm.convert(sm.load(sm.load("card.txt")), "card.txt"),
        lambda: sm.convert(sm.rename(spec, {"n": "total"}), "events.csv"),
        lambda: sm.convert(sm.prune("card.txt", below=0.01), "templates.csv"),
        lambda: sm.convert(combined, "templates.csv"),
        lambda: sm.convert(combined, "spec.json"),
        lambda: sm.posterior(sm.compile(spec), save_draws="events.csv"),
        lambda: sm.cls(sm.compile(spec), method="toys", checkpoint="patch.json"),
    ]
    for call in calls:
        with pytest.raises(sm.UsageError, match="is an input"):
            call()
    assert read_all_files() == files_before


def test_unopened_events_of_blind_channel_are_protected(cli):
    write_json("spec.json", create_spec("events.csv", blind=True))
    assert cli("convert", "spec.json", "-o", "events.csv").status == 2
    assert Path("events.csv").read_text() == EVENTS


def test_two_outputs_cannot_share_file(cli):
    for command in (
        "select starter.json -o out.png --plot ./out.png",
        "posterior starter.json --save-draws out.png --plot out.png",
        "cls starter.json --method toys --checkpoint out.png --plot out.png",
    ):
        assert "are the same file" in cli(*command.split()).err
    spec = create_spec("events.csv") | {"analyses": {name: {"type": "posterior"} for name in "ab"}}
    with pytest.raises(sm.UsageError, match="save_draws"):
        sm.run(spec, save_draws="out.png")
    with pytest.raises(sm.UsageError, match="are the same file"):
        sm.publish("starter.json", "out.png", add="posterior", save_draws="out.png")
    assert not Path("out.png").exists()


@pytest.mark.parametrize("command", ["convert", "publish", "prune --below 0.001"])
def test_native_spec_is_overwritten_unless_blind_counts_would_be_lost(command, cli):
    arguments = [*command.split(), "starter.json", "-o", "starter.json"]
    assert cli(*arguments, "--patch", "patch.json").status == 0
    spec = json.loads(Path("starter.json").read_text())
    assert spec["name"] == "patched"
    spec["channels"]["signal_region"]["blind"] = True
    write_json("starter.json", spec)
    assert "blind counts" in cli(*arguments).err
    assert json.loads(Path("starter.json").read_text()) == spec


@pytest.mark.parametrize(
    "command",
    [
        "convert",
        "convert -o out.json",
        "convert --to hs3 -o out.json",
        "publish --add fit",
        "publish --add fit -o out.json",
        "prune --below 0.001 -o out.json",
        "combine -o out.json other=counting.json",
    ],
)
@pytest.mark.parametrize(
    ("model", "data_file"), [("external.json", "events.csv"), ("external.txt", "templates.csv")]
)
def test_external_data_file_is_copied_only_with_data_root(command, model, data_file, cli):
    for options in ([], ["--data-root", "."]):
        rejected = cli(*command.split(), model, *options)
        assert (rejected.status, rejected.out) == (2, "")
        assert "--data-root" in rejected.err
        assert not Path("out.json").exists()
    allowed = cli(*command.split(), model, "--data-root", "../private")
    assert allowed.status == 0, allowed.err
    assert f"copied data from ../private/{data_file}" in allowed.out + allowed.err


def test_symlink_to_external_file_is_rejected(cli):
    os.symlink("../private", "linked")
    write_json("spec.json", create_spec("linked/events.csv"))
    for command in ("convert", "report", "select -o out.json"):
        assert "--data-root" in cli(*command.split(), "spec.json").err
    assert cli("fit", "spec.json").status == 0


def test_python_functions_take_data_root():
    spec = sm.load("external.json")
    for function in (sm.convert, sm.publish, sm.report):
        for source in ("external.json", spec, sm.rename(spec, {"n": "total"})):
            with pytest.raises(sm.UsageError, match="data_root="):
                function(source)
    expected = ("../private/events.csv",)
    assert sm.convert(spec, data_root="../private").files_read == expected
    assert sm.convert(sm.load("external.json", data_root=Path(".."))).files_read == expected
    assert sm.report("external.json", data_root="..").files_read == expected
    assert sm.publish(spec, data_root=["../private"]).results["fit"].provenance


def test_data_file_in_working_directory_needs_no_data_root(cli):
    Path("models").mkdir()
    write_json("models/spec.json", create_spec("../events.csv"))
    result = cli("convert", "models/spec.json", "-o", "out.json", "--json")
    assert result.json["files_read"] == ["../events.csv"]


@pytest.mark.parametrize("model", ["external.json", "external.txt"])
def test_errors_do_not_quote_external_file(model, cli):
    for name in ("events.csv", "templates.csv"):
        Path("../private", name).write_text(f"a,b,c,d,{SECRET},e\n1,2,3,4,5,6\n")
    for command in ("validate", "fit", "inspect", "convert"):
        result = cli(command, model)
        assert result.status != 0
        assert SECRET not in result.out + result.err
        assert "--data-root" in result.out + result.err
    assert SECRET in cli("validate", model, "--data-root", "../private").out
