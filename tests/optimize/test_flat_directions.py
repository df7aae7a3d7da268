"""A flat direction gives its parameters' names and no errors. A strong correlation keeps them."""

import numpy as np
import pytest

import specmodel as sm
from tests.helpers.random_models import compile_native_model
from tests.helpers.unbinned_models import (
    compile_unbinned_model,
    create_exponential,
    create_formula,
    create_normal,
)

FACTOR = {"type": "normfactor"}
MINIMIZERS = pytest.mark.parametrize("minimizer", ["newton", "minuit"])
SIGNAL, BACKGROUND, OBSERVED = [5, 9, 2, 0.5], [50, 40, 30, 20], [60, 56, 33, 17]


def create_binned(signal_factor, parameters, observed=OBSERVED, scale=1.0):
    """The background's normalisation `norm` is always determined."""
    samples = {
        "signal": [f"{scale * value} * ({signal_factor})" for value in SIGNAL],
        "background": [f"{scale * value} * norm" for value in BACKGROUND],
    }
    return compile_native_model({**parameters, "norm": {"value": 1, "min": 0}}, samples, observed)


def assert_flat(result, names):
    missing = {name for name, estimate in result.parameters.items() if estimate.error is None}
    assert missing == set(names)
    [warning] = [warning for warning in result.warnings if "flat along" in warning]
    assert all(name in warning for name in sorted(names)[:3])
    assert not missing & set(result.correlations)


@MINIMIZERS
@pytest.mark.parametrize(
    ("factor", "names"),
    [
        ("a * b", "ab"),
        ("a / b", "ab"),
        ("a + b", "ab"),
        ("a * b * c", "abc"),
        ("a^2 + b^2", "ab"),
        ("a * exp(b - c) + d", "abcd"),
    ],
)
def test_binned_flat_direction_has_no_errors(factor, names, minimizer):
    rng = np.random.default_rng(len(factor))
    for scale in (1.0, 1e2, 1e6):
        means = scale * (2 * np.array(SIGNAL) + BACKGROUND)
        observed = np.round(means + 0.3 * np.sqrt(means) * rng.normal(size=4)).tolist()
        parameters = {name: {"value": rng.uniform(0.3, 3), "min": 0} for name in names}
        result = sm.fit(create_binned(factor, parameters, observed, scale), minimizer=minimizer)
        assert_flat(result, names)
        reduced = sm.fit(create_binned("a", {"a": {"value": 1}}, observed, scale))
        expected = reduced.parameters["norm"].error
        assert result.parameters["norm"].error == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("starts", [(1e-9, 1e9), (1e9, 1e9), (1e-9, 1e-9), (1e-9, 1)])
def test_flat_direction_is_found_from_any_start(starts):
    parameters = {name: {"value": x, "min": 0} for name, x in zip("ab", starts, strict=True)}
    assert_flat(sm.fit(create_binned("a * b", parameters)), "ab")


def test_flat_direction_that_ends_at_bound_has_no_errors():
    parameters = {"a": {"value": 0.5, "min": 0, "max": 0.5}, "b": {"value": 0.1, "min": 0}}
    assert_flat(sm.fit(create_binned("a * b", parameters)), "ab")


@MINIMIZERS
@pytest.mark.parametrize(
    ("modifiers", "names"),
    [
        ({"one": {"type": "shapefactor"}}, ["mu", *(f"one[{i}]" for i in range(4))]),
        (
            {"one": {"type": "shapefactor"}, "two": {"type": "shapefactor"}},
            ["mu", *(f"{name}[{i}]" for name in ("one", "two") for i in range(4))],
        ),
    ],
)
def test_per_bin_flat_direction_has_no_errors(modifiers, names, minimizer):
    samples = {
        "signal": {"yields": SIGNAL, "modifiers": {"mu": FACTOR, **modifiers}},
        "background": {
            "yields": BACKGROUND,
            "modifiers": {"stat": {"type": "staterror", "errors": [2, 2, 1, 1]}},
        },
    }
    likelihood = compile_native_model({"mu": {"value": 1, "min": 0}}, samples, [60, 56, 39, 27])
    result = sm.fit(likelihood, minimizer=minimizer)
    assert_flat(result, names)
    assert result.parameters["stat[0]"].error == pytest.approx(2 / 50, rel=1e-4)


@MINIMIZERS
@pytest.mark.parametrize(
    ("signal", "background", "names"),
    [
        (("10 * a * b", create_normal(5, 0.5)), create_exponential("rate"), "ab"),
        ((20, create_normal("2 + 3 * a * b", 0.5)), create_exponential("rate"), "ab"),
        ((20, create_normal(5, 0.5)), create_formula("(a + b * x) * exp(-rate * x) + 0 * b"), ""),
        (("10 * b", create_normal(5, 0.5)), create_formula("a * exp(-rate * x)"), "a"),
        (("10 * b", create_normal(5, 0.5)), create_formula("exp(a - rate * x)"), "a"),
    ],
)
def test_unbinned_flat_direction_has_no_errors(signal, background, names, minimizer):
    rng = np.random.default_rng(2)
    events = np.concatenate([rng.normal(5, 0.5, 25), rng.gamma(1.3, 2.5, 200)])
    parameters = {"a": (1.1, 0), "b": (0.9, 0), "count": (150, 0), "rate": 0.3}
    samples = {"signal": signal, "background": ("count", background)}
    likelihood = compile_unbinned_model(
        samples, parameters, events={"x": events[events < 10].tolist()}
    )
    assert_flat(sm.fit(likelihood, minimizer=minimizer), names or "ab")


@MINIMIZERS
@pytest.mark.parametrize("difference", [1e-2, 1e-4, 1e-5])
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_strong_correlation_keeps_its_errors(difference, unit, minimizer):
    first = np.array([400.0, 300.0, 200.0])
    second = first * (1 + difference * np.array([-1, 0, 1]))
    samples = {
        "first": {"yields": (first / unit).tolist(), "modifiers": {"a": FACTOR}},
        "second": {"yields": second.tolist(), "modifiers": {"b": FACTOR}},
    }
    parameters = {"a": {"value": unit}, "b": {"value": 1}}
    result = sm.fit(
        compile_native_model(parameters, samples, (first + second).tolist()), minimizer=minimizer
    )
    inverse = np.linalg.pinv(np.array([first, second]) / np.sqrt(first + second))
    expected = np.linalg.norm(inverse, axis=0) * [unit, 1]
    assert [result.parameters[name].error for name in "ab"] == pytest.approx(expected, rel=1e-3)


def test_minimum_at_fold_keeps_its_error():
    """At a = 0 no mean depends on `a` to first order, but the likelihood is curved."""
    likelihood = compile_native_model({"a": {"value": 1}}, {"total": ["50 + 5 * a^2"]}, [40])
    assert sm.fit(likelihood).parameters["a"].error == pytest.approx(0.5**0.5, rel=1e-4)


def test_other_analyses_give_no_error_along_flat_direction():
    parameters = {"a": {"value": 1, "min": 0}, "b": {"value": 1, "min": 0}}
    likelihood, reduced = (
        create_binned("a * b", parameters),
        create_binned("a", {"a": {"value": 1}}),
    )
    interval = sm.interval(likelihood, method="profile")
    assert (interval.lower, interval.upper) == (pytest.approx(0, abs=1e-6), None)
    with pytest.raises(sm.AnalysisError, match="do not determine a"):
        sm.impacts(likelihood)
    with pytest.raises(sm.AnalysisError, match="no value of a is excluded"):
        sm.limit(likelihood, method="asymptotic")
    total, expected = (sm.impacts(x, poi="norm").uncertainty.total for x in (likelihood, reduced))
    assert total.error == pytest.approx(expected.error, rel=1e-4)
    impact = sm.impacts(likelihood, poi="norm").parameters["a"]
    assert (impact.error, impact.postfit_up) == (None, None)
    assert sm.gof(likelihood).dof == sm.gof(reduced).dof == 2
    result, expected = (sm.yields(x, propagation="slope") for x in (likelihood, reduced))
    assert any("flat along a, b" in warning for warning in result.warnings)
    errors, expected = (x.channels["region"].postfit.total.bin_errors for x in (result, expected))
    assert errors == pytest.approx(expected, rel=1e-4)
    ensemble = sm.ensemble(likelihood, at={"a": 4}, toys=200, workers=1)
    assert np.isnan(ensemble.pulls["b"]).all() and ensemble.parameters["a"].pull_width is None
    assert np.isfinite(ensemble.pulls["norm"]).all()
    assert any("flat along a, b" in warning for warning in ensemble.warnings)
