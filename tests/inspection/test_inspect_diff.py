"""The output of `inspect` and `diff`."""

import copy
import json

import pytest

import specmodel as sm
from specmodel.editing.init import STARTER_SPEC


def edit_starter_spec(**changes):
    """The starter spec, with values replaced at paths such as `channels__x__observed`."""
    data = copy.deepcopy(STARTER_SPEC)
    for path, value in changes.items():
        *parents, key = path.replace("SR", "channels__signal_region").split("__")
        node = data
        for parent in parents:
            node = node[parent]
        node[key] = value
    return data


def test_inspect_prints_likelihood(cli, examples):
    result = cli("inspect", examples / "h4l.json")
    assert "L = Poisson(25 | s + b)\n  * Poisson(353.44 | k * b)" in result.out


def test_inspect_summarizes_counts_and_modifiers():
    summary = sm.inspect(edit_starter_spec(SR__samples__signal__yields=["1 - mu/9"] * 3))
    assert (summary.channels["signal_region"].observed, len(summary.parameters)) == (116, 5)
    formula = "\n".join(summary.likelihood)
    assert "mu * (1 - mu/9)" in formula
    assert "simulation_size[i] * rate(background_rate) * background[i]" in formula
    assert "Normal(0 | background_rate, 1)" in formula


def test_blind_counts_are_omitted():
    blind = edit_starter_spec(SR__blind=True, SR__observed=[77771, 0, 0])
    results = [sm.inspect(blind), sm.diff(STARTER_SPEC, blind), sm.diff(blind, STARTER_SPEC)]
    assert "7777" not in json.dumps([result.to_dict() for result in results])


def test_diff_ignores_formatting():
    first = edit_starter_spec(SR__samples__signal__yields=["mu*2", 9, 6])
    second = edit_starter_spec(SR__samples__signal__yields=["mu * 2.0", 9.0, 6], SR__blind=False)
    assert sm.diff(first, dict(reversed(second.items()))).identical


@pytest.mark.parametrize(
    ("changes", "message", "same_model"),
    [
        ({"SR__observed": [52, 41, 46]}, "observed in bin 2: 23 -> 46 (+100%); total 116", False),
        ({"SR__observed": [53, 41, 46]}, "in 2 of 3 bins, most in bin 2", False),
        ({"parameters__mu__max": 5}, "parameter 'mu': max added (5)", False),
        (
            {"SR__samples__background__modifiers__background_rate__interpolation": "code1"},
            "sample 'background', modifier 'background_rate': interpolation 'code4' -> 'code1'",
            False,
        ),
        (
            {"SR__samples__fakes": {"yields": [1, 2, 3]}},
            "'fakes': added (3 values, total 6)",
            False,
        ),
        ({"analyses__upper_limit__cl": 0.9}, "analysis 'upper_limit': cl 0.95 -> 0.9", True),
    ],
)
def test_diff_names_change(cli, tmp_path, changes, message, same_model):
    paths = tmp_path / "a.json", tmp_path / "b.json"
    for path, data in zip(paths, (STARTER_SPEC, edit_starter_spec(**changes)), strict=True):
        path.write_text(json.dumps(data))
    result = cli("diff", *paths, "--check")
    assert message in result.out
    assert result.status == (0 if same_model else 1)
    assert len(cli("diff", *paths, "--json").json["changes"]) == 1


def create_unbinned_spec(events, width):
    parts = [{"type": "normal", "mean": 5, "sigma": width}, {"type": "uniform"}]
    density = {"type": "sum", "densities": parts, "fractions": [0.3]}
    channel = {
        "observables": {"x": {"min": 0, "max": 10}},
        "observed": {"events": {"x": events}},
        "samples": {"all": {"yields": "n", "density": density}},
    }
    return {"specmodel": 1, "parameters": {"n": {"value": 3}}, "channels": {"c": channel}}


def test_unbinned_channels():
    summary = sm.inspect(create_unbinned_spec([1, 2, 3], 1))
    assert (summary.channels["c"].bins, summary.channels["c"].observed) == (None, 3)
    assert "n * Sum(Normal(5, 1), Uniform(), 0.3)" in summary.likelihood[-2]
    changes = sm.diff(
        create_unbinned_spec([1, 2, 3], 1), create_unbinned_spec([1, 2, 4, 5], 2)
    ).changes
    assert [change.message for change in changes] == [
        "observed/events/x has 3 -> 4 values: 2 added, 1 removed",
        "density/densities/0/sigma 1 -> 2 (+100%)",
    ]


def test_embedded_events_equal_source_file(cli, tmp_path):
    data = create_unbinned_spec([], 1)
    data["channels"]["c"]["observed"] = {"file": "events.csv"}
    source, output = tmp_path / "model.json", tmp_path / "published.json"
    source.write_text(json.dumps(data))
    (tmp_path / "events.csv").write_text("x,unused\n1.5,777\n5,777\n6,777\n")
    assert "events.csv" in cli("publish", source, "-o", output, "--add", "fit").out
    assert sm.diff(source, output).same_model
    (tmp_path / "events.csv").unlink()
    assert "unused" not in output.read_text()
    assert sm.verify(output).problems == ()
