"""Data are values by name: any model with those names takes them, and any mismatch is an error."""

import json
import math
import pickle
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

import specmodel as sm
from tests.helpers.dataset_models import (
    compile_spec,
    make_random_spec,
    make_two_observable_spec,
    write_inline,
)
from tests.helpers.unbinned_models import create_exponential, create_normal, create_unbinned_spec

TRUTH = {"mu": 2.0, "k": 1.1, "shift": 0.5, "lumi": 1.05, "stat": 0.9}


@pytest.fixture(scope="module")
def mixed():
    return compile_spec(make_random_spec(0, unbinned=True))


def get_values(fit):
    return {name: estimate.value for name, estimate in fit.parameters.items()}


@pytest.mark.parametrize("kind", ["sample", "asimov"])
def test_model_fits_its_own_density_to_events_of_another_model(kind):
    generator = compile_spec(
        create_unbinned_spec({"s": (2000, create_normal("mean", 1.5))}, {"mean": 3})
    )
    fitted = compile_spec(
        create_unbinned_spec({"b": ("n", create_exponential("rate"))}, {"rate": 0.5, "n": 100})
    )
    data = generator.sample(seed=3) if kind == "sample" else generator.asimov()
    x = data.channels["c"]["x"]
    mean = x.mean() if kind == "sample" else stats.truncnorm(-2, 7 / 1.5, 3, 1.5).mean()
    rate = optimize.brentq(lambda rate: 1 / rate - 10 / math.expm1(10 * rate) - mean, 0.01, 5)
    expected = {"rate": rate, "n": len(x) if kind == "sample" else 2000}
    for argument in (
        data,
        json.loads(json.dumps(data.to_dict())),
        pickle.loads(pickle.dumps(data)),
    ):
        assert get_values(sm.fit(fitted.with_data(argument))) == pytest.approx(expected, rel=1e-5)
    observed = generator.with_data(data).observed()
    assert get_values(sm.fit(fitted.with_data(observed))) == pytest.approx(expected, rel=1e-5)


def test_observables_are_matched_by_name():
    events = compile_spec(make_two_observable_spec("xy")).sample(seed=1).channels["events"]
    data = {"events": {"y": events["y"], "x": events["x"]}}
    fit = sm.fit(compile_spec(make_two_observable_spec("yx")).with_data(data), search="local")
    assert fit.parameters["mean_x"].value == pytest.approx(events["x"].mean(), abs=1e-3)
    assert fit.parameters["mean_y"].value == pytest.approx(events["y"].mean(), abs=0.05)


@pytest.mark.parametrize("unbinned", [False, True])
def test_asimov_data_give_truth_under_other_constraint_widths_and_types(unbinned):
    spec = make_random_spec(1, unbinned=unbinned)
    other = deepcopy(spec)
    other["channels"] = dict(reversed(other["channels"].items()))
    other["parameters"]["lumi"]["constraint"] = {"type": "poisson", "observed": 9, "scale": 9}
    other["parameters"]["stat"]["constraint"] = {"type": "poisson", "observed": 700, "scale": 700}
    other["parameters"]["shift"]["constraint"] = {"type": "normal", "observed": 0, "sigma": 0.2}
    other["auxiliary"]["direct"]["sigma"] = 0.01
    other["auxiliary"]["estimate"]["error"] = 0.1
    other["auxiliary"]["pair"]["covariance"] = [[0.3, -0.1], [-0.1, 0.2]]
    for source, target in ((spec, other), (other, spec)):
        fit = sm.fit(compile_spec(target).with_data(compile_spec(source).asimov(TRUTH)))
        assert {name: get_values(fit)[name] for name in TRUTH} == pytest.approx(TRUTH, rel=1e-4)
        assert not fit.warnings


def test_unmatched_constraints_are_named_in_warnings():
    spec = make_random_spec(2)
    other = json.loads(json.dumps(spec).replace("lumi", "efficiency"))
    data = compile_spec(spec).sample(seed=1)
    fit = sm.fit(compile_spec(other).with_data(data))
    missing, unused = fit.warnings
    assert "'efficiency', which keep" in missing and "no constraints on 'lumi'" in unused
    shared = replace(data, constraints={name: data.constraints[name] for name in ("shift", "stat")})
    assert fit.nll == pytest.approx(sm.fit(compile_spec(write_inline(other, shared))).nll, abs=1e-8)


def test_output_of_sample_command_is_accepted(cli, mixed, tmp_path):
    (path := tmp_path / "model.json").write_text(json.dumps(make_random_spec(0, unbinned=True)))
    printed = cli("sample", path, "--seed", 4, "--json").json
    multiple_toys = sm.sample(mixed, seed=4, toys=3)
    expected = compile_spec(
        write_inline(json.loads(path.read_text()), multiple_toys.get_dataset(0))
    ).nll()
    for data in (printed, sm.sample(mixed, seed=4), multiple_toys.get_dataset(0)):
        variant = mixed.with_data(data)
        assert (variant.nll(), variant.data_warnings) == (pytest.approx(expected, abs=1e-9), ())
    assert "Poisson scales" in mixed.with_data(printed | {"provenance": {}}).data_warnings[0]
    for data in (multiple_toys, multiple_toys.to_dict()):
        with pytest.raises(sm.UsageError, match="holds 3 toys"):
            mixed.with_data(data)


def test_likelihood_shares_no_array_with_caller(mixed):
    data = mixed.observed()
    data["first"]["x"] = np.repeat(data["first"]["x"], 2)[::2]  # not contiguous
    data["third"] = data["third"].astype(np.int16)
    variant = mixed.with_data(data)
    for array in (data["first"]["x"], data["third"], variant.observed()["second"]["x"]):
        array[:] = 1
    assert variant.nll() == mixed.nll()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"thrid": [1]}, "'thrid'.*Did you mean 'third'"),
        ({"third": None}, "no values for channel 'third'.*with_masked"),
        ({"third": [math.nan] * 3}, "no values for channel 'third'"),
        ({"third": [1] * 9}, "'third' has 9 values in the data, but 3"),
        ({"third": [[1, 2, 3]] * 2}, r"'third' has the shape \(2, 3\)"),
        ({"third": [1, math.nan, 3]}, "'third' has the value nan at index 1"),
        ({"third": [1, 2, math.inf]}, "'third' has the value inf at index 2"),
        ({"third": [1, -2, 3]}, "'third' has the negative count -2 at index 1"),
        ({"third": ["1", "2", "3"]}, "'third' is .*real numbers"),
        ({"third": [1, [2], 3]}, "'third' is .*real numbers"),
        ({"third": [1j, 2, 3]}, "'third' is .*real numbers"),
        ({"third": {"x": [1.0]}}, "'third' is binned"),
        ({"first": [1, 2, 3]}, "'first' is unbinned"),
        ({"first": {}}, "'first' lack the observable 'x'"),
        ({"first": {"x": [1], "y": [1]}}, "'y'.*no observable in channel 'first'"),
        ({"first": {"x": [[1, 2]]}}, r"'x' of channel 'first' has the shape \(1, 2\)"),
        ({"first": {"x": [1, math.nan]}}, "'x' of channel 'first' has the value nan"),
        ({"first": {"x": [1, 10.5]}}, "10.5 at index 1, outside its range, 0 to 10"),
        ({"first": {"events": {"x": [1, 2]}, "weights": [1]}}, "'weights' of channel 'first'"),
        ({"first": {"events": {"x": [1]}, "weights": [-1]}}, "negative weight"),
        ({"count": -1}, "'count' has the negative count"),
        ({"tag": 51}, "51 successes in 50 trials"),
        ({"ratio": 0}, "'ratio' is lognormal"),
        ({"pair": [1]}, "'pair' has 1 values in the data, but 2"),
        ({"stat": -3}, "constraint of 'stat' has the negative count"),
        ({"lumi": math.nan}, "constraint of 'lumi' is nan"),
        ({"constraints": {"lumy": 1}}, "Did you mean 'lumi'"),
        ({"constraints": [1]}, "give a mapping"),
    ],
)
def test_mismatched_data_are_usage_error(mixed, change, message):
    with pytest.raises(sm.UsageError, match=message):
        mixed.with_data(mixed.observed() | change)


@pytest.mark.parametrize("name", ["first", "third", "count"])
def test_missing_name_is_usage_error(mixed, name):
    with pytest.raises(sm.UsageError, match=f"no value.* {name!r}"):
        mixed.with_data({key: value for key, value in mixed.observed().items() if key != name})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.with_data([1, 2]), "give a mapping"),
        (lambda model: model.with_data(None), "give a mapping"),
        (lambda model: model.with_data(model), "give a mapping"),
        (lambda model: model.with_range("mu", 5, 1), "'mu' is 5 to 1; put the lower end first"),
        (lambda model: model.with_range("mu", math.nan, 1), "lower end of 'mu' is nan"),
        (lambda model: model.with_range("mu", 0, None), "upper end of 'mu' is None"),
        (lambda model: model.with_range("mu", math.inf, math.inf), "include a finite value"),
        (lambda model: model.with_fixed({"mu": math.inf}), "'mu' is inf"),
        (lambda model: model.with_fixed({"mu": "1"}), "'mu' is '1'"),
        (lambda model: model.with_fixed(["mu"]), "give a mapping"),
        (lambda model: model.with_masked(3), "list of channel names"),
        (lambda model: model.with_masked([["first"]]), "give a string"),
        (lambda model: model.nll([1, 2]), r"shape \(2,\)"),
        (lambda model: model.hessian("mu"), "real numbers"),
        (lambda model: sm.fit(model).covariance(["lumy"]), "Did you mean 'lumi'"),
        (lambda model: model.spectrum("first").density(0, [1]), "name as a string"),
        (lambda model: model.sample(seed=-1), "'seed' is -1"),
        (lambda model: model.spectrum("first").draw("signal", -1, 0), "'count' is -1"),
        (lambda model: model.spectrum("first").projection("signal", "x", [3, 1]), "increasing"),
        (lambda model: model.spectrum("first").projection("signal", "x", [0, math.nan]), "edges"),
        (lambda model: model.spectrum("first").density("signal", ["a"]), "real numbers"),
        (lambda model: model.spectrum("first").cdf("x", [math.nan]), "NaN at index 0"),
    ],
)
def test_invalid_argument_is_usage_error(mixed, call, message):
    with pytest.raises(sm.UsageError, match=message):
        call(mixed)


def test_kernels_reject_arrays_of_another_model(mixed):
    with pytest.raises(ValueError, match="do not fit"):
        mixed.with_terms(compile_spec(make_random_spec(0)).data).nll()
    with pytest.raises(ValueError, match="do not fit"):
        replace(mixed.events("first"), points=np.zeros((2, 5)))
    with pytest.raises(ValueError, match="do not fit"):
        mixed.spectrum("first").evaluate_program(0, np.zeros((0, 5)))


def test_variants_have_distinct_digests(mixed):
    variants = [
        mixed,
        mixed.with_data(mixed.sample(seed=1)),
        mixed.with_data(mixed.sample(seed=2)),
        mixed.with_data(mixed.asimov()),
        mixed.with_data(mixed.observed() | {"first": {"x": []}}),
        mixed.with_data(mixed.observed() | {"lumi": 1.01}),
        mixed.with_fixed({"k": 1}),
        mixed.with_fixed({"k": 1.1}),
        mixed.with_range("k", 0.5, 2),
        mixed.with_masked(["first"]),
        mixed.with_masked(["third"]),
        mixed.with_expected(["third"]),
    ]
    assert len({variant.digest() for variant in variants}) == len(variants)


def test_equal_variants_have_equal_digests(mixed):
    data = mixed.sample(seed=1)
    first = mixed.with_data(data).with_masked(["third", "first"]).with_fixed({"k": 1, "shift": 0.0})
    second = mixed.with_fixed({"shift": -0.0}).with_masked("first").with_masked("third")
    assert first.digest() == second.with_fixed({"k": 1}).with_data(data.to_dict()).digest()
    for unchanged in (
        mixed.with_data(mixed.observed()),
        mixed.with_data(data).with_data(mixed.get_dataset()),
        mixed.with_fixed({}).with_masked([]).with_range("mu", 0, 50),
    ):
        assert unchanged.digest() == mixed.digest()


def test_provenance_of_variant_has_both_digests():
    spec = sm.load(make_random_spec(3) | {"analyses": {"best": {"type": "fit"}}})
    likelihood = sm.compile(spec)
    variant = likelihood.with_fixed({"k": 1})
    original = sm.fit(likelihood, fix={"k": 1}).to_dict()["provenance"]
    assert list(original) == ["analysis", "digest", "version", "options", "seed"]
    assert original["digest"] == sm.digest(spec)
    fit = sm.fit(variant)
    assert "_digest" not in vars(variant)  # computed when first read
    copies = pickle.loads(pickle.dumps(fit)), sm.fit(pickle.loads(pickle.dumps(variant)))
    for result in (fit, *copies, sm.run(variant)):
        provenance = result.to_dict()["provenance"]
        assert provenance["digest"] == variant.digest() != sm.digest(spec)
        assert provenance["spec_digest"] == sm.digest(spec)
    assert pickle.loads(pickle.dumps(likelihood)).digest() == sm.digest(spec)


def test_asimov_weights_reach_goodness_of_fit_and_selection():
    samples = {"s": ("100 * mu", create_normal(5, 1)), "b": (300, {"type": "uniform"})}
    fitted = compile_spec(create_unbinned_spec(samples, {"mu": 1}, events={"x": []})).with_fixed(
        {"mu": 1}
    )
    generator = compile_spec(create_unbinned_spec({"b": ("n", {"type": "uniform"})}, {"n": 400}))
    other = fitted.with_data(generator.asimov())
    x = np.linspace(0, 10, 1001)
    expected = np.abs(stats.norm.cdf(x, 5, 1) - x / 10).max() / 4
    assert sm.gof(other, toys=20, workers=1).parts["c: x"].statistic == pytest.approx(
        expected, 1e-3
    )
    assert sm.gof(fitted, asimov=True, toys=20, workers=1).parts["c: x"].statistic == 0
    assert sum(sm.select(other, signal="s").binned.observed) == pytest.approx(400)
