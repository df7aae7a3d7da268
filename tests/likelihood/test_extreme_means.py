"""Means that are zero, cancel, underflow or overflow, and factors that are exactly zero."""

import json

import numpy as np
import pytest

import specmodel as sm
from tests.helpers.random_models import (
    compile_native_model,
    create_random_workspace,
    draw_random_point,
)

MU = {"mu": {"value": 1, "min": 0}}
COMMANDS = ("fit", "interval", "scan", "significance", "cls", "limit", "gof", "impacts", "yields")
TOY_COMMANDS = (
    *(f"{name} --method toys" for name in ("significance", "cls", "gof")),
    *("ensemble", "coverage", "sample"),
)


def create_spec(signal, background, observed):
    samples = {
        "signal": {"yields": signal, "modifiers": {"mu": {"type": "normfactor"}}},
        "background": {"yields": background},
    }
    channels = {"region": {"observed": observed, "samples": samples}}
    return {"specmodel": 1, "poi": ["mu"], "parameters": MU, "channels": channels}


@pytest.mark.parametrize("mean", [5e-324, 1e-310, 1e-200, 1e-120, 1e-70, 1e-20])
def test_empty_bin_with_tiny_mean_changes_nothing(mean):
    reference = sm.compile(sm.load(create_spec([5, 2], [20, 9], [24, 8])))
    likelihood = sm.compile(sm.load(create_spec([5, 2, mean], [20, 9, mean], [24, 8, 0])))
    actual, expected = (
        sm.limit(likelihood, method="asymptotic"),
        sm.limit(reference, method="asymptotic"),
    )
    assert actual.limit == pytest.approx(expected.limit, rel=1e-6)
    assert actual.limit_expected == pytest.approx(expected.limit_expected, rel=1e-6)
    actual, expected = (
        sm.significance(x, asimov=True, method="asymptotic").z for x in (likelihood, reference)
    )
    assert actual == pytest.approx(expected, rel=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [5e-324, 1e-160, 1e160, 1.7e308])
@pytest.mark.parametrize(
    "create",
    [
        lambda x: create_spec([x], [x], [0]),
        lambda x: create_spec([3], [x], [2]),
        lambda x: create_spec([x], [3], [2]),
        lambda x: create_spec([5, 0, 1], [20, x, 4], [24, 1, 3]),
        lambda x: create_spec([5, x, 1], [20, 0, 4], [24, 0, 3]),
        lambda x: create_spec([5, 1, 1], [20, x, 4], [24, x, 3]),
    ],
)
def test_extreme_value_gives_result_or_plain_error(create, value, cli, tmp_path):
    path = tmp_path / "spec.json"
    path.write_text(json.dumps(create(value)))
    for command in (*COMMANDS, *(f"{name} --toys 10" for name in TOY_COMMANDS)):
        output = cli(*command.split()[:1], path, *command.split()[1:])
        assert output.status in (0, 1), command


@pytest.mark.parametrize("start", [1e-9, 1.0, 1e9])
def test_small_mean_is_preserved_for_any_start_value(start):
    likelihood = compile_native_model(
        {"mu": {"value": start}}, {"total": ["3 * mu", "1e9 * mu - 999999995"]}
    )
    assert likelihood.compute_means({"mu": 1}).tolist() == [3, 5]
    assert likelihood.compute_means({"mu": 1e-30})[0] == pytest.approx(3e-30, rel=1e-15, abs=0)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e12])
def test_mean_that_cancels_is_zero(scale):
    yields = [f"{scale} * (0.1 + 0.2 * mu - 0.3)", f"{scale} * (0.3 - 0.1 - 0.2 * mu)"]
    likelihood = compile_native_model({"mu": {"value": 1}}, {"total": yields}, [0, 0])
    assert likelihood.compute_means().tolist() == [0, 0]
    assert likelihood.nll() < np.inf == likelihood.nll({"mu": 1.001})


@pytest.mark.parametrize("seed", range(6))
def test_derivatives_at_zero_factors_equal_their_limits(seed):
    workspace = create_random_workspace(seed)
    for channel in workspace["channels"]:  # two or three zeros in a yield, and no mean of zero
        signal = channel["samples"][0]
        signal["modifiers"].append({"name": "extra", "type": "normfactor", "data": None})
        channel["samples"].append({"name": "plain", "data": signal["data"], "modifiers": []})
    likelihood = sm.compile(sm.load(workspace))
    point = draw_random_point(likelihood, np.random.default_rng(seed))
    for names in (["mu"], ["mu", "extra"], ["mu", "extra", "lumi"]):
        is_zero = np.isin(likelihood.names, names)
        at_zero, nearby = np.where(is_zero, 0.0, point), np.where(is_zero, 1e-30, point)
        for derivative in (likelihood.gradient, likelihood.hessian):
            assert derivative(at_zero) == pytest.approx(derivative(nearby), rel=1e-10, abs=1e-20)


@pytest.mark.parametrize("start", [0.0, 1e-9, 1.0])
@pytest.mark.parametrize("limits", [{"min": 0}, {}])
def test_bin_that_only_signal_fills_is_degree_of_freedom(start, limits):
    samples = {"signal": ["mu", "2 * mu", "3 * mu", 0], "background": [9, 7, 0, 0]}
    likelihood = compile_native_model({"mu": {"value": start, **limits}}, samples, [8, 4, 0, 0])
    assert sm.gof(likelihood, method="asymptotic").dof == 2
