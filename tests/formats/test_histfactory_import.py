"""Reading HistFactory workspaces: the shared cases, the measurement's settings, real models."""

import copy
import json
import math

import numpy as np
import pytest

import specmodel as sm
from specmodel.spec.bin_parameters import build_bin_parameters
from tests.helpers.histfactory_models import create_workspace
from tests.helpers.paths import DATA_DIRECTORY

CASES = DATA_DIRECTORY / "cases"
INVALID_CASES = [
    c for c in json.loads((CASES / "cases.json").read_text()) if c["question"] == "validate"
]
VALID_WORKSPACE = json.loads((CASES / "mistakes" / "correct.json").read_text())


@pytest.mark.parametrize("case", INVALID_CASES, ids=lambda case: case["name"])
def test_invalid_cases_report_pointer_and_message(case):
    result = sm.validate(CASES / case["file"])
    first = result.problems[0]
    assert not result.valid and first.pointer == case["expected"]["pointer"]
    assert all(token in first.message for token in case["expected"]["mentions"])


@pytest.mark.parametrize(
    ("name", "pointer", "message"),
    [
        ("bounds-reversed", "/measurements/0/config/parameters/0/bounds/0", "[5, 0]"),
        ("misspelt-key", "/channels/0/samples/0/modifiers/1/data/high", "mean 'hi'"),
        ("misspelt-observation", "/observations/1/name", "mean 'CR'"),
        ("misspelt-type", "/channels/0/samples/0/modifiers/1/type", "mean 'normsys'"),
        ("nan-yield", "/channels/0/samples/1/data/0", "channel 'SR', sample 'bkg'"),
        ("negative-count", "/observations/0/data/0", "-53"),
        ("observation-too-long", "/observations/0/data", "3 values"),
        ("template-too-short", "/channels/0/samples/1/modifiers/1/data/hi_data", "'shape'"),
        ("warn-misspelt-poi", "/measurements/0/config/poi", "mean 'mu'"),
        ("warn-misspelt-setting", "/measurements/0/config/parameters/1/name", "mean 'JES'"),
        ("warn-near-duplicate-name", "/channels/1/samples/0/modifiers/1", "mean 'JES'"),
    ],
)
def test_typos_are_reported(name, pointer, message):
    result = sm.validate(CASES / "mistakes" / f"{name}.json")
    assert result.valid == name.startswith("warn-")
    assert result.problems[0].pointer == pointer and message in result.problems[0].message


def test_valid_workspace_has_no_problems():
    assert sm.validate(VALID_WORKSPACE).problems == ()


def test_structural_errors_do_not_hide_semantic_errors():
    data = copy.deepcopy(VALID_WORKSPACE)
    signal, background = data["channels"][0]["samples"]
    signal["modifiers"][1]["type"] = "normsy"
    background["modifiers"][0]["data"]["lo"] = -1
    background["modifiers"][1]["data"]["hi_data"].pop()
    data["channels"][1]["samples"][0]["data"] = [0]
    data["measurements"][0]["config"]["parameters"][0]["inits"] = [7]
    assert {problem.code for problem in sm.validate(data).problems} == {
        "unknown-choice",
        "out-of-range",
        "wrong-length",
        "impossible-count",
    }


@pytest.mark.parametrize("name", ["zero-yield-with-error", "staterror-negative-sample"])
def test_ignored_uncertainty_warns(name):
    (warning,) = sm.load(CASES / f"{name}.json").source.warnings
    assert "has no effect" in warning


@pytest.mark.parametrize("typo", ["JEs", "JES ", "J_ES", "\uff2aES"])
def test_systematic_name_typo_warns(typo):
    data = copy.deepcopy(VALID_WORKSPACE)
    data["channels"][1]["samples"][0]["modifiers"][1]["name"] = typo
    (warning,) = sm.load(data).source.warnings
    assert "Did you mean 'JES'" in warning


def test_fixed_poi_has_source_pointer():
    source = sm.load(CASES / "poi-fixed.json").source
    assert source.get_pointer("strength", "fixed") == "/measurements/0/config/parameters/0/fixed"


@pytest.mark.parametrize(
    "setting",
    [
        {"name": "mu", "inits": [2], "bounds": [[-1, 4]]},
        {"name": "jes", "auxdata": [0.4]},
        {"name": "jes", "inits": [0.7], "fixed": True},
        {"name": "stat", "sigmas": [0.1, 0.2, 0.3]},
        {"name": "stat", "auxdata": [0.9, 1.1, 1.2], "inits": [1.1, 1.2, 1.3]},
        {"name": "stat", "fixed": False},
        {"name": "stat", "fixed": True},
        {"name": "own", "auxdata": [20, 14]},
        {"name": "own", "factors": [20, 14], "bounds": [[0.5, 2], [0.1, 3]]},
        {"name": "free", "inits": [2], "fixed": True},
    ],
    ids=str,
)
def test_parameter_settings_match_pyhf(setting):
    pyhf = pytest.importorskip("pyhf")
    pyhf_workspace = pyhf.Workspace(create_workspace(setting))
    model, likelihood = pyhf_workspace.model(), sm.compile(sm.load(create_workspace(setting)))
    order = [likelihood.index(name) for name in model.config.par_names]
    start = np.array(model.config.suggested_init())
    assert likelihood.start[order].tolist() == start.tolist()
    assert likelihood.fixed[order].tolist() == model.config.suggested_fixed()
    point = start + np.random.default_rng(1).uniform(-0.2, 0.2, len(start))
    values = dict(zip(model.config.par_names, point, strict=True))
    assert likelihood.nll(values) == pytest.approx(
        -model.logpdf(point, pyhf_workspace.data(model))[0], abs=1e-9
    )


def test_factors_have_no_implicit_upper_bound():
    spec = sm.load(create_workspace({"name": "own", "bounds": [[0.5, 2], [0.1, 3]]}))
    ranges = {
        k: p.range for k, p in (spec.parameters | build_bin_parameters(spec).parameters).items()
    }
    assert ranges["mu"] == ranges["free[0]"] == (0, math.inf)
    assert (ranges["jes"], ranges["own[1]"], ranges["stat[0]"][1]) == ((-5, 5), (0.1, 3), math.inf)


def test_zero_width_fixes_parameter():
    spec = sm.load(
        create_workspace({"name": "lumi", "auxdata": [1.02], "sigmas": [0], "inits": [1]})
    )
    lumi = spec.parameters["lumi"]
    assert (lumi.fixed, lumi.value, lumi.constraint) == (True, 1.02, None)
    assert "fixed at 1.02" in spec.source.warnings[0]


@pytest.mark.parametrize(
    ("setting", "pointer_suffix"),
    [
        ({"name": "jes", "sigmas": [2]}, "sigmas"),
        ({"name": "stat", "inits": [1, 1]}, "inits"),
        ({"name": "stat", "sigmas": [1, -1, 1]}, "sigmas/1"),
        ({"name": "own", "inits": [1, 5], "bounds": [[0, 2], [0, 2]]}, "inits/1"),
        ({"name": "mu", "bounds": [[2, 5]]}, "bounds/0"),
        ({"name": "mu", "bounds": [0, 5]}, "bounds/0"),
    ],
)
def test_invalid_settings_report_pointer(setting, pointer_suffix):
    result = sm.validate(create_workspace(setting))
    assert not result.valid
    assert result.problems[0].pointer == f"/measurements/0/config/parameters/1/{pointer_suffix}"


def test_poi_has_one_component():
    assert sm.load(create_workspace(poi="free")).poi == ("free[0]",)
    assert sm.load(create_workspace(poi="")).poi == ()
    with pytest.raises(sm.SpecError, match="3 components"):
        sm.load(create_workspace(poi="stat"))


def test_one_measurement_is_loaded_and_all_are_validated():
    data = create_workspace()
    other = create_workspace({"name": "mu", "inits": [-1]})["measurements"][0]
    data["measurements"].append(other | {"name": "other"})
    assert sm.load(data) == sm.load(data, measurement="main")
    assert sm.validate(data, measurement="main").valid
    assert sm.validate(data).problems[0].pointer.startswith("/measurements/1/")
    with pytest.raises(sm.SpecError, match="Did you mean 'main'"):
        sm.load(data, measurement="mian")


def test_order_of_lists_does_not_change_model():
    data = create_workspace()
    data["channels"][0]["samples"][1]["modifiers"].reverse()
    data["channels"].reverse()
    assert sm.digest(sm.load(data)) == sm.digest(sm.load(create_workspace()))


def test_published_workspaces_validate_with_few_warnings(published):
    patterns = ("test-signal/*", "agc/*", "1lbb/1lbb_*", "sbottom/sbottom*", "sbottom/*/BkgOnly*")
    for path in (path for pattern in patterns for path in published.glob(pattern)):
        result = sm.validate(path)
        codes = [problem.code for problem in result.problems]
        assert result.valid and len(codes) <= 16
        assert ("absent-poi" in codes) == (path.name == "BkgOnly.json")


def test_modifier_named_like_bin_is_not_merged_with_it():
    data = copy.deepcopy(VALID_WORKSPACE)
    data["channels"][0]["samples"][0]["modifiers"] += [
        {"name": "mc", "type": "staterror", "data": [1, 1]},
        {"name": "mc[0]", "type": "normsys", "data": {"hi": 1.2, "lo": 0.8}},
    ]
    (problem,) = [problem for problem in sm.validate(data).problems if problem.severity == "error"]
    assert problem.code == "name-clash" and "'mc[0]'" in problem.message


def test_messages_name_keys_of_workspace():
    data = copy.deepcopy(VALID_WORKSPACE)
    data["observations"][0]["data"][0] = -1
    data["channels"][0]["samples"][1]["modifiers"][1]["data"]["hi_data"].pop()
    messages = " ".join(problem.message for problem in sm.validate(data).problems)
    assert "'hi_data' has 1 value" in messages and "item 0 of 'data' is -1" in messages
