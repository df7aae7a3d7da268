"""A distinctive blind count appears in no output, whether the file is valid or not."""

import json
from pathlib import Path

import pydantic
import pytest

import specmodel as sm
from specmodel.analyses.registry import ANALYSES
from specmodel.cli.commands import COMMANDS

COUNT = 48611
EVENT_COUNT = 737
#: Options that make each command quick, and make it write all that it can.
OPTIONS = {
    "init": None,
    "diff": "unblinded.json model.json",
    "combine": "a=model.json b=model.json --to specmodel",
    "prune": "model.json --below 0.001",
    "report": "model.json -o out.html",
    "select": "model.json --channel SR -o out.json",
    "yields": "model.json --plot out.svg",
    "cls": "model.json --method toys --toys 20 --checkpoint out.toys",
    "posterior": "model.json --draws 100 --chains 2 --save-draws out.npz",
    "test": "model.json --null background --alternative signal --toys 20",
    "contour": "model.json --poi mu --poi norm",
    "coverage": "model.json --toys 10",
    "ensemble": "model.json --toys 10",
}


def create_spec(**channel_keys):
    signal = {"yields": [300, 20], "modifiers": {"mu": {"type": "normfactor"}}}
    background = {"yields": [47000, 90], "modifiers": {"norm": {"type": "normfactor"}}}
    channel = {"observed": [COUNT, 100], "samples": {"signal": signal, "background": background}}
    return {
        "specmodel": 1,
        "poi": ["mu"],
        "parameters": {name: {"value": 1, "min": 0, "max": 20} for name in ("mu", "norm")},
        "channels": {
            "SR": channel | channel_keys,
            "CR": {"observed": [46900, 95], "samples": {"background": background}},
        },
        "hypotheses": {"background": {"fix": {"mu": 0}}, "signal": {"fix": {"mu": 1}}},
    }


def write_json(path, data):
    Path(path).write_text(json.dumps(data, indent=1))


def assert_no_leak(text, value=COUNT):
    assert str(value) not in text.replace(",", "")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def published_spec():
    """Published before the channel was made blind, so the results hold the count."""
    spec = sm.publish(create_spec(), add=["yields", "gof", "fit", "sample"]).to_dict()
    spec["results"]["yields"]["quoted"] = {
        "channels/SR/observed/0": {"value": COUNT, "tolerance": 0}
    }
    assert spec["results"]["yields"]["channels"]["SR"]["observed"][0] == COUNT
    return json.dumps(spec)


@pytest.fixture
def blinded_spec(published_spec):
    Path("unblinded.json").write_text(published_spec)
    spec = json.loads(published_spec)
    spec["channels"]["SR"]["blind"] = True
    write_json("model.json", spec)
    return spec


@pytest.mark.parametrize("command", [n for n in ANALYSES | COMMANDS if OPTIONS.get(n, True)])
def test_no_command_reveals_blind_count(command, blinded_spec, cli):
    result = cli(command, *OPTIONS.get(command, "model.json").split(), "--json")
    assert result.status == (1 if command == "verify" else 0), result.err
    files = [path.read_bytes().decode("latin-1") for path in Path().glob("out.*")]
    assert_no_leak("\n".join([result.out, result.err]))
    for text in files:
        assert f"{COUNT}" not in text.replace(f".{COUNT}", "")
        assert f"{COUNT:,}" not in text


@pytest.mark.parametrize("method", ["flag", "deletion"])
def test_results_recorded_before_blinding_are_withheld(method, blinded_spec, cli):
    if method == "deletion":
        del blinded_spec["channels"]["SR"]["blind"], blinded_spec["channels"]["SR"]["observed"]
        write_json("model.json", blinded_spec)
    spec = sm.load("model.json")
    fitted_value = str(blinded_spec["results"]["fit"]["parameters"]["mu"]["value"])[:6]
    converted, verification = sm.convert(spec), sm.verify(spec)
    for text in (repr(spec), str(spec), converted.text, json.dumps(verification.to_dict())):
        assert_no_leak(text)
        assert fitted_value not in text
    assert not verification.verified
    assert "'yields'" in converted.warnings[-1]
    assert cli("convert", "model.json", "-o", "model.json").status == 2
    republished = sm.publish(spec, "blind.json")
    assert sm.load("blind.json").results == republished.results
    assert sm.verify("blind.json").verified


def test_repr_omits_blind_data():
    spec = sm.load(create_spec(blind=True))
    for part in (spec, spec.channels, spec.channels["SR"], sm.compile(spec)):
        assert_no_leak(f"{part!r} {part!s}")
    assert "46900" in repr(spec)
    with pytest.raises(pydantic.ValidationError) as raised:
        sm.Spec.model_validate(create_spec(blind=True, observed=[-COUNT]))
    assert_no_leak(str(raised.value))


@pytest.mark.parametrize("flag", [{"blind": True}, {"blind": "true"}, {"Blind": 1}])
@pytest.mark.parametrize(
    "observed",
    [
        [-COUNT, 1],
        [str(COUNT), 1],
        str(COUNT),
        [COUNT + 0.5, 1, 2],
        COUNT + 0.5,
        [[COUNT], 1],
        {"events": {"x": [f"{COUNT}"]}},
        {"events": {"x": [1] * EVENT_COUNT + ["a"]}},
        {"events": {"x": [1] * EVENT_COUNT, "y": [1]}},
        {"events": [1] * EVENT_COUNT},
    ],
    ids=lambda observed: str(observed)[:30],
)
def test_validation_does_not_quote_blind_data(flag, observed, cli):
    spec = create_spec(observed=observed, **flag)
    Path("model.json").write_text(json.dumps(spec))
    for options in (["--json"], ["--format", "github"]):
        result = cli("validate", "model.json", *options)
        assert result.status == 1
        assert "/channels/SR" in result.out
        assert_no_leak(result.out)
        assert_no_leak(result.out, EVENT_COUNT)


@pytest.mark.parametrize(
    "rule",
    [
        {"items": {"maximum": 10}},
        {"items": False},
        {"type": "string"},
        {"contains": {"const": 0}},
    ],
)
def test_schema_errors_do_not_quote_blind_counts(rule, blinded_spec):
    channels = {"additionalProperties": {"properties": {"observed": rule}, "type": "array"}}
    results = {"additionalProperties": {"properties": {"channels": channels}}}
    schema = {"properties": {"channels": channels, "results": results}, "type": "array"}
    problems = sm.validate("model.json", schema=schema).problems
    assert any(problem.pointer.startswith("/channels/SR/observed") for problem in problems)
    assert_no_leak(str(problems))


def test_patch_and_syntax_errors_do_not_quote_blind_data():
    spec = create_spec(blind=True)
    events = create_spec(blind=True, observed={"events": {"x": [1] * EVENT_COUNT}})
    text = json.dumps({"observed": COUNT, "blind": True})
    Path("comment.json").write_text(f"// {text}")
    Path("truncated.json").write_text(text[:-3])
    quote = {"channels/SR/observed/0": {"value": str(COUNT), "tolerance": 0}}
    cases = [
        (spec | {"results": {"yields": {"quoted": quote}}}, ()),
        (spec, [{"op": "test", "path": "/channels/SR/observed/0", "value": 1}]),
        (spec, [{"op": "test", "path": "/channels/SR/observed/1", "value": COUNT}]),
        (spec, [{"op": "add", "path": "/channels/SR/observed/0", "value": -COUNT}]),
        (events, [{"op": "remove", "path": "/channels/SR/observed/events/x/9999"}]),
        ("comment.json", ()),
        ("truncated.json", ()),
    ]
    for source, patch in cases:
        with pytest.raises(sm.SpecError) as raised:
            sm.load(source, patch=patch)
        assert_no_leak(str(raised.value))
        assert_no_leak(str(raised.value), EVENT_COUNT)


def test_hs3_export_omits_blind_counts():
    spec = create_spec(blind=True)
    del spec["channels"]["CR"]
    assert_no_leak(sm.convert(spec, to="hs3").text)
