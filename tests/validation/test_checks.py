"""Each error in a native spec is reported once, with its JSON pointer, code and message."""

import pickle
import subprocess
import sys

import pytest

import specmodel as sm
from specmodel.loading.validate import WARNING_CODES
from specmodel.validation.checks import require_valid
from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.spec_edits import (
    FULL_SPEC_PATH,
    REGION_POINTER,
    REMOVE,
    SIGNAL_POINTER,
    TOP_POINTER,
    edit_full_spec,
)


def test_valid_spec_has_no_problems():
    assert sm.validate(FULL_SPEC_PATH, strict=True).problems == ()


# The edited path, its new value, the code, the pointer's suffix, and a substring of the message.
ERROR_CASES = [
    ("/specmodel", 2, "newer-format", "", "upgrade"),
    ("/hypothesis", {}, "unknown-key", "", "Did you mean 'hypotheses'?"),
    ("/poi", "mu", "wrong-type", "", "must be a list"),
    ("/poi", ["muu"], "undeclared-name", "/0", "Did you mean 'mu'?"),
    ("/poi", ["mu", "mu"], "duplicate-name", "/1", "twice"),
    ("/poi", ["rate"], "undeclared-name", "/0", "definition"),
    ("/parameters/mu/value", "1", "wrong-type", "", "parameter 'mu'"),
    ("/parameters/mu/value", True, "wrong-type", "", "must be a number"),
    ("/parameters/mu/value", REMOVE, "missing-value", "", "start value"),
    ("/parameters/mu/value", -1, "out-of-range", "", "[0, inf]"),
    ("/parameters/mu", 3, "wrong-type", "", "must be an object"),
    ("/parameters/mu/fxed", True, "unknown-key", "", "Did you mean 'fixed'?"),
    ("/parameters/efficiency/min", 2, "empty-range", "", "reversed"),
    ("/parameters/scale/constraint", "unit_norml", "unknown-choice", "", "'unit_normal'?"),
    ("/parameters/fakes/constraint/scale", 0, "out-of-range", "", "above 0"),
    ("/parameters/mu/prior", {"type": "uniform", "min": 3, "max": 2}, "empty-range", "", "[3, 2]"),
    ("/parameters/mu/prior", {"type": "uniform", "max": -1}, "empty-range", "", "outside"),
    ("/parameters/slope/prior/formula", "mu", "undeclared-name", "", "only slope"),
    ("/parameters/stat[2]", {"fixed": True}, "undeclared-name", "", "stat[0] to stat[1]"),
    ("/parameters/stat[1]/value", -1, "out-of-range", "", "outside"),
    ("/definitions/rate", "twice * mu * efficiency", "cyclic-definition", "", "uses 'twice'"),
    ("/definitions/slope", 3, "name-clash", "", "rename"),
    ("/definitions/rate", "mu * eficiency", "undeclared-name", "", "'efficiency'?"),
    ("/definitions/rate", "mu *", "invalid-formula", "", "at character 5"),
    (f"{REGION_POINTER}/observed", [53], "wrong-length", "", "2 bins"),
    (f"{REGION_POINTER}/observed", [53, -1], "out-of-range", "/1", "negative"),
    (f"{REGION_POINTER}/observed", [float("inf"), 1], "not-finite", "/0", "Infinity"),
    (f"{REGION_POINTER}/edges", [0, 2, 2], "out-of-range", "/2", "increase"),
    (f"{REGION_POINTER}/edges", [0, 2], "wrong-length", "", "give 3"),
    (f"{REGION_POINTER}/labels", ["one"], "wrong-length", "", "'labels'"),
    (f"{SIGNAL_POINTER}/yields", [1, 2, 3], "wrong-length", "", "sample 'signal'"),
    (f"{SIGNAL_POINTER}/yields", [1, "stat"], "undeclared-name", "/1", "for each bin"),
    (f"{SIGNAL_POINTER}/yields", [1, "log(mu - 1)"], "undefined-at-start", "/1", "start"),
    (f"{SIGNAL_POINTER}/floor", 0, "needs-numbers", "", "floor"),
    (
        f"{SIGNAL_POINTER}/modifiers",
        {"e": {"type": "staterror", "errors": [1, 1]}},
        "needs-numbers",
        "/e",
        "",
    ),
    (f"{TOP_POINTER}/modifiers/scale/type", "normsy", "unknown-choice", "", "'normsys'?"),
    (f"{TOP_POINTER}/modifiers/scale/lo", 0, "out-of-range", "", "modifier 'scale'"),
    (f"{TOP_POINTER}/modifiers/scale/interpolation", "code4p", "unknown-choice", "", "'code4'"),
    (f"{TOP_POINTER}/modifiers/shape/hi", [1], "wrong-length", "", "modifier 'shape'"),
    (f"{TOP_POINTER}/modifiers/stat/errors", [1, 2, 3], "wrong-length", "", "3 values"),
    (f"{TOP_POINTER}/modifiers/tilt/formula", ["slope"], "wrong-length", "", "1 value"),
    (f"{TOP_POINTER}/modifiers/tilt/formula", ["slope", "1 +"], "invalid-formula", "/1", "the end"),
    (f"{TOP_POINTER}/modifiers/new", {"type": "normfactor"}, "undeclared-name", "", "'parameters'"),
    (
        f"{TOP_POINTER}/modifiers/rate",
        {"type": "normsys", "hi": 1, "lo": 1},
        "undeclared-name",
        "",
        "",
    ),
    (f"{TOP_POINTER}/modifiers/mu", {"type": "shapefactor"}, "name-clash", "", "'mu[0]'"),
    (f"{TOP_POINTER}/modifiers/new", {"hi": 1.1, "lo": 0.9}, "missing-key", "", "'type'"),
    ("/channels/control/samples/top/modifiers/stat", {"type": "shapefactor"}, "name-clash", "", ""),
    ("/channels/control/samples", {"a": {"yields": -1}}, "negative-mean", None, "negative"),
    ("/channels/control/samples", {"a": {"yields": "0 * mu"}}, "impossible-count", None, "24"),
    ("/auxiliary/tag/observed", 101, "out-of-range", "", "100 trials"),
    ("/auxiliary/tag/trials", 99.5, "wrong-type", "", "whole number"),
    ("/auxiliary/tag/probability", "1.5 + efficiency", "out-of-range", "", "below 1"),
    ("/auxiliary/theory/sigma", 0, "out-of-range", "", "above 0"),
    ("/auxiliary/theory/sigma", "-efficiency", "out-of-range", "", "above 0"),
    ("/auxiliary/pair/mean", ["slope"], "wrong-length", "", "has 2"),
    ("/auxiliary/pair/covariance", [[1, 0], [0]], "wrong-length", "/1", "row 1"),
    ("/auxiliary/pair/covariance", [[1, 0.5], [0.4, 1]], "invalid-covariance", "/0/1", "symmetric"),
    ("/auxiliary/pair/covariance", [[1, 2], [2, 4]], "invalid-covariance", "", "definite"),
    ("/hypotheses/background/fix", {"Mu": 0}, "undeclared-name", "/Mu", "'mu'?"),
    ("/hypotheses/background/fix", {"mu": -1}, "out-of-range", "/mu", "hypothesis 'background'"),
    ("/analyses/range/type", "intervall", "unknown-choice", "", "'interval'?"),
    ("/analyses/range/cl", 95, "out-of-range", "", "below 1"),
    ("/analyses/range/cl", "0.9", "wrong-type", "", "must be a number"),
    ("/analyses/range/minimiser", "minuit", "unknown-key", "", "'minimizer'?"),
    ("/analyses/range/poi", "nu", "undeclared-name", "", "analysis 'range'"),
    ("/analyses/range/mask", ["contrl"], "undeclared-name", "/0", "'control'?"),
    ("/analyses/range/fix", {"scale": 9}, "out-of-range", "/scale", "[-5, 5]"),
]


@pytest.mark.parametrize(("path", "value", "code", "pointer_suffix", "message"), ERROR_CASES)
def test_single_invalid_value_gives_one_error(path, value, code, pointer_suffix, message):
    result = sm.validate(edit_full_spec((path, value)))
    (problem,) = [problem for problem in result.problems if problem.severity == "error"]
    assert (problem.code, result.valid) == (code, False)
    assert (
        problem.pointer == path + pointer_suffix
        if pointer_suffix is not None
        else "control" in problem.pointer
    )
    assert message in problem.message
    with pytest.raises(sm.SpecError, match=code):
        spec = sm.load(edit_full_spec((path, value)))
        assert code == "impossible-count"  # an analysis raises it, unless the channel is masked
        sm.fit(sm.compile(spec))


def test_all_problems_are_reported_together():
    changes = {
        "/parameters/efficiency/min": 2,
        "/parameters/fakes/valeu": 1,
        f"{TOP_POINTER}/modifiers/scale/type": "normsy",
        f"{TOP_POINTER}/modifiers/shape/lo": [1, 2, 3],
        "/auxiliary/theory/mean": "slop",
        "/auxiliary/tag/observed": float("nan"),
        "/analyses/range/poi": "nu",
    }
    empty = ("/channels/control/samples", {"a": {"yields": 0}})
    problems = sm.validate(edit_full_spec(*changes.items(), empty)).problems
    assert {problem.pointer for problem in problems} == {*changes, "/channels/control/observed"}


WARNING_CASES = [
    ("/parameters/spare", {"value": 1}, "unused-parameter"),
    ("/definitions/spare", "2 * mu", "unused-parameter"),
    ("/parameters/scale", {"value": 0}, "unconstrained-systematic"),
    ("/parameters/mu/fixed", True, "fixed-poi"),
    (f"{TOP_POINTER}/modifiers/scale/lo", 1.05, "one-sided-variation"),
    (f"{TOP_POINTER}/modifiers/scale/hi", 11, "huge-variation"),
    (f"{TOP_POINTER}/modifiers/stat/errors", [0, 0], "no-effect"),
    ("/channels/control/samples/top/yields", 0, "ignored-uncertainty"),
    ("/channels/control/samples/other", {"yields": -1}, "negative-yield"),
    ("/hypotheses/signal", {"probability": 0.7}, "probabilities-exceed-one"),
]


@pytest.mark.parametrize(("path", "value", "code"), WARNING_CASES)
def test_warnings_fail_only_when_strict(path, value, code):
    data = edit_full_spec((path, value))
    result = sm.validate(data)
    assert result.valid and [problem.code for problem in result.problems] == [code]
    assert not sm.validate(data, strict=True).valid
    assert sm.validate(data, strict=True, ignore=[code]).problems == ()


def test_errors_cannot_be_ignored():
    with pytest.raises(sm.UsageError, match="errors cannot be ignored"):
        sm.validate(FULL_SPEC_PATH, ignore="wrong-length")


@pytest.mark.parametrize(
    ("name", "warning_count"),
    [("jet_Scale", 1), ("jetscale", 1), ("jet_sclae", 1), ("jet_scal", 1), ("jet_scale2", 0)],
)
def test_near_duplicate_names(name, warning_count):
    def create_sample(parameter):
        return {"yields": 5, "modifiers": {parameter: {"type": "normsys", "hi": 1.1, "lo": 0.9}}}

    samples = {
        "a": create_sample("jet_scale"),
        "b": create_sample("jet_scale"),
        "c": create_sample(name),
    }
    data = {
        "specmodel": 1,
        "parameters": {name: {"constraint": "unit_normal"} for name in ("jet_scale", name)},
        "channels": {"only": {"observed": 15, "samples": samples}},
    }
    messages = [problem.message for problem in sm.validate(data).problems]
    assert len(messages) == warning_count and all(
        "Did you mean 'jet_scale'?" in m for m in messages
    )


def test_mean_that_can_become_positive_is_accepted():
    data = edit_full_spec(("/channels/control/samples", {"a": {"yields": "fakes - 10"}}))
    assert sm.validate(data).valid


def test_parameter_named_like_constant_is_not_silently_replaced():
    data = edit_full_spec(
        ("/parameters/pi", {"value": 3}), (f"{SIGNAL_POINTER}/yields", ["pi", "`pi`"])
    )
    assert [p.pointer for p in sm.validate(data).problems if p.severity == "error"] == [
        f"{SIGNAL_POINTER}/yields/0"
    ]


def test_directly_constructed_spec_is_validated():
    with pytest.raises(sm.SpecError, match="/poi/0"):
        require_valid(sm.Spec.model_validate(edit_full_spec(("/poi", ["nu"]))))
    spec = sm.Spec.model_validate(edit_full_spec(("/channels/control/samples/top/yields", 0)))
    require_valid(spec)
    assert "has no effect" in spec.source.warnings[0]
    assert spec.source.get_pointer("a/b", "fixed") == "/parameters/a~1b/fixed"


def test_modified_copy_is_revalidated():
    spec = sm.load(FULL_SPEC_PATH)
    assert spec == sm.load(spec.to_dict()) == pickle.loads(pickle.dumps(spec))
    with pytest.raises(sm.SpecError):
        require_valid(spec.model_copy(update={"poi": ("absent",)}))


def test_validation_imports_no_compiler():
    script = (
        "import sys, specmodel as sm\n"
        "assert sm.validate(sys.argv[1]).valid and 'numpy' not in sys.modules\n"
        "assert sm.validate(sys.argv[2]).valid\n"
        "[getattr(sm, name) for name in sm.__all__]\n"
        "assert not {'numba', 'llvmlite'} & set(sys.modules)"
    )
    workspace = FULL_SPEC_PATH.parent / "cases" / "mistakes" / "correct.json"
    subprocess.run([sys.executable, "-c", script, workspace, FULL_SPEC_PATH], check=True)


def test_every_warning_is_documented():
    page = (REPOSITORY_ROOT / "docs" / "validation.md").read_text("utf-8")
    assert [code for code in WARNING_CODES if f"`{code}`" not in page] == []


@pytest.mark.parametrize("typo", ["sytematic_1777", "systematic_1777x", "Systematic_1777"])
def test_name_is_suggested_among_thousands(typo):
    data = edit_full_spec((f"{SIGNAL_POINTER}/yields", [typo, 1]))
    data["parameters"] |= {f"systematic_{index}": {"value": 1} for index in range(2000)}
    assert "Did you mean 'systematic_1777'?" in sm.validate(data).problems[0].message


def test_function_suggestion_has_no_duplicate_punctuation():
    channel = {"observed": 1, "samples": {"b": {"yields": "Exp(1)"}}}
    (problem,) = sm.validate({"specmodel": 1, "channels": {"c": channel}}).problems
    assert problem.message.endswith("Did you mean 'exp'?")
