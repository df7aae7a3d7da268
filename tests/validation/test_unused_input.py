"""Event lists, columns and flags that have no effect are refused or reported."""

import json

import pytest

import specmodel as sm
from tests.helpers.paths import DATA_DIRECTORY


def create_spec(observed, density=None):
    sample = {"yields": "n", "density": density or {"type": "uniform"}}
    channel = {"observables": {"m": {"min": 0, "max": 5}}, "observed": observed}
    return {
        "specmodel": 1,
        "parameters": {"n": {"value": 1, "min": 0}},
        "channels": {"c": channel | {"samples": {"s": sample}}},
    }


@pytest.mark.parametrize(
    "spec",
    [
        create_spec({"events": {"m": [1, 2], "pt": [3, 4]}}),
        create_spec(None, {"type": "kernel", "points": {"events": {"m": [1, 2], "pt": [3, 4]}}}),
    ],
)
def test_unused_inline_list_loads_but_does_not_compile(spec):
    loaded = sm.load(spec)
    assert "'pt' in 'events' is not used" in loaded.source.warnings[0]
    with pytest.raises(sm.SpecError) as raised:
        sm.compile(loaded)
    assert raised.value.problems[0].pointer.endswith("/events/pt")


def test_file_published_with_unused_list_still_verifies():
    """Version 0.1.0 published this file."""
    assert sm.verify(DATA_DIRECTORY / "published-unused-list.json").verified


@pytest.mark.parametrize(
    ("text", "observed", "expected"),
    [
        ("m\n", {"file": "e.csv"}, "it has no rows"),
        ("m,genWeight\n1,2\n", {"file": "e.csv"}, "'genWeight' is not used"),
        ("m\n1\n", {"file": "e.csv", "tree": "t"}, "the tree 't' is not used"),
        ("", {"events": {"m": [1]}, "columns": {"m": "mass"}}, "'columns' is not used"),
    ],
)
def test_result_repeats_warning_about_events(tmp_path, text, observed, expected):
    (tmp_path / "e.csv").write_text(text)
    (tmp_path / "spec.json").write_text(json.dumps(create_spec(observed)))
    assert expected in sm.fit(sm.compile(sm.load(tmp_path / "spec.json"))).warnings[0]


def test_warning_about_file_does_not_hide_errors(tmp_path):
    (tmp_path / "e.csv").write_text("m\n")
    kernel = {"type": "kernel", "points": {"file": "e.csv"}}
    (tmp_path / "spec.json").write_text(json.dumps(create_spec(None, kernel)))
    with pytest.raises(sm.SpecError, match="no points"):
        sm.load(tmp_path / "spec.json")


@pytest.mark.parametrize(
    ("flag", "first", "second"),
    [
        ("--mass", "120", "125"),
        ("--measurement", "a", "b"),
        ("--seed", "1", "2"),
        ("--cl", "0.9", "0.95"),
        ("--method", "toys", "asymptotic"),
    ],
)
def test_repeated_single_valued_flag_is_rejected(cli, examples, flag, first, second):
    output = cli("limit", flag, first, examples / "counting.json", f"{flag}={second}")
    assert output.status == 2 and flag in output.err and "only one" in output.err


def test_option_for_another_format_is_reported(cli, examples):
    card = DATA_DIRECTORY / "regressions" / "prune-gmn.txt"
    for argv in [(examples / "counting.json", "--mass", 125), (card, "--measurement", "a")]:
        warning = cli("fit", *argv, "--json").json["warnings"][0]
        assert warning.startswith(argv[1]) and "is not used" in warning
    assert cli("cls", card, "--mass", 125, "--patchset", card).status == 2
