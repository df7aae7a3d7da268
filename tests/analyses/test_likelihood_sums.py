"""A compiled likelihood plus a Python term, against the same term written in the spec."""

import math

import numpy as np
import pytest
from pytest import approx

import specmodel as sm

PARAMETERS = {"mu": {"value": 1, "min": 0}, "b": {"value": 1, "min": 0}}


def compile_model(**entries):
    samples = {
        "signal": {"yields": ["5 * mu", "2 * mu"]},
        "other": {"yields": ["20 * b", "30 * b"]},
    }
    channels = {"region": {"observed": [29, 33], "samples": samples}}
    spec = {"specmodel": 1, "poi": ["mu"], "parameters": PARAMETERS, "channels": channels}
    return sm.compile(sm.load(spec | entries))


def make_term(b=None, **keywords):
    def compute_nll(values, data):
        pull = (data - values["b"] * values["k"]) / 0.1
        return 0.5 * pull**2 + math.log(0.1 * math.sqrt(2 * math.pi))

    parameters = {"b": b or {}, "k": SCALE}
    return sm.make_likelihood(compute_nll, parameters, data=1.05, name="sideband", **keywords)


def draw_sideband(values, rng):
    return rng.normal(values["b"] * values["k"], 0.1)


SCALE = {"constraint": {"type": "normal", "observed": 1, "sigma": 0.05}}


@pytest.fixture(scope="module")
def reference():
    sideband = {"type": "normal", "observed": 1.05, "mean": "b * k", "sigma": 0.1}
    return compile_model(parameters=PARAMETERS | {"k": SCALE}, auxiliary={"sideband": sideband})


@pytest.fixture(scope="module")
def total():
    return compile_model() + make_term(sample=draw_sideband, asimov=lambda v: v["b"] * v["k"])


def test_sum_equals_spec(total, reference):
    fit, expected = sm.fit(total), sm.fit(reference)
    assert fit.nll == approx(expected.nll, abs=1e-9)
    assert fit.covariance(total.names) == approx(expected.covariance(total.names), rel=1e-4)
    assert sm.limit(total, method="asymptotic").limit == approx(
        sm.limit(reference, method="asymptotic").limit, rel=1e-5
    )
    for stage in ("prefit", "postfit"):
        first, second = (
            getattr(sm.yields(m).channels["region"], stage) for m in (total, reference)
        )
        assert first.total.bin_errors == approx(second.total.bin_errors, rel=1e-4)
    first, second = (sm.impacts(model).parameters["k"] for model in (total, reference))
    assert (first.pull, first.prefit_up) == approx((second.pull, second.prefit_up), rel=1e-3)


def test_order_and_chaining(total):
    values = {"mu": 2, "b": 0.9, "k": 1.1}
    assert (make_term() + compile_model()).nll(values) == approx(total.nll(values))
    extra = sm.make_likelihood(lambda values, _: values["mu"] ** 2, {"mu": {}})
    chained = sum([extra, make_term(), extra, compile_model()])
    assert chained.nll(values) == approx(total.nll(values) + 8)
    assert [term.name for term in chained.data.functions] == ["function", "sideband", "function_2"]


def test_sum_keeps_variants_and_has_its_own_digest(total):
    compiled = compile_model()
    variant = compiled.with_data({"region": [40, 20]}).with_fixed({"mu": 3}) + make_term()
    assert variant.observed()["region"] == approx([40, 20])
    assert sm.fit(variant).parameters["mu"].value == 3
    masked = compiled.with_masked("region") + make_term()
    assert sm.fit(masked, fix={"mu": 1}).parameters["b"].value == approx(1.05)
    assert masked.without_masks().nll() == approx(total.nll())
    provenance = sm.fit(total).provenance
    assert provenance.spec_digest == compiled.digest() != provenance.digest


def test_toys_redraw_term(total):
    toys = sm.sample(total, toys=200)
    assert np.std(toys.functions["sideband"]) == approx(0.1, rel=0.2)
    assert (
        total.with_data(toys.get_dataset(3)).observed()["sideband"] == toys.functions["sideband"][3]
    )
    with pytest.raises(sm.AnalysisError, match="'sideband' has no 'sample'"):
        sm.significance(compile_model() + make_term(), method="toys")


def test_shared_settings():
    total = compile_model() + make_term({"value": 2, "max": 3})
    index = total.index("b")
    assert (total.start[index], total.lower[index], total.upper[index]) == (1, 0, 3)
    with pytest.raises(sm.UsageError, match="do not overlap"):
        compile_model() + make_term({"max": -1})
    with pytest.raises(sm.UsageError, match="fix 'b' at 1 and at 2"):
        compile_model().with_fixed({"b": 1}) + make_term({"value": 2, "fixed": True})
    with pytest.raises(sm.UsageError, match="combine"):
        compile_model() + compile_model()
