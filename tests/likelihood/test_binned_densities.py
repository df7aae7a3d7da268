"""Bin integrals of densities that are not smooth, against closed forms."""

import numpy as np
import pytest
from pytest import approx

import specmodel as sm

EDGES = np.array([0.0, 3.0, 6.0, 10.0])


def create_spec(formula, counts):
    density = {"type": "formula", "formula": formula}
    channel = {
        "observables": {"x": {"min": 0, "max": 10}},
        "edges": EDGES,
        "observed": counts,
        "samples": {"events": {"yields": 1000, "density": density}},
    }
    parameters = {"a": {"value": 0.7, "min": 0.1, "max": 9}}
    return {"specmodel": 1, "parameters": parameters, "channels": {"counts": channel}}


@pytest.mark.parametrize(
    ("formula", "term_integral"),
    [
        ("1 + a * step(x - 4.1)", np.maximum(EDGES - 4.1, 0)),
        ("1 + a * step(x - 1) * step(7.3 - x)", EDGES.clip(1, 7.3)),
        ("1 + a * sqrt(max(x - 4.1, 0))", np.maximum(EDGES - 4.1, 0) ** 1.5 / 1.5),
    ],
)
def test_singularity_inside_bin_is_integrated(formula, term_integral):
    integrals = np.diff(EDGES + 2.5 * term_integral)
    counts = 1000 * integrals / integrals.sum()
    likelihood = sm.compile(sm.load(create_spec(formula, counts)))
    assert likelihood.expected({"a": 2.5})["counts"]["events"] == approx(counts, rel=1e-6)
    assert sm.fit(likelihood).parameters["a"].value == approx(2.5, rel=1e-5)


@pytest.mark.parametrize("is_binned", [True, False])
@pytest.mark.parametrize(
    "formula", ["1 + step(x - a)", "1 + step(x - 2 * a) * step(2 * a + 3 - x)"]
)
def test_step_needs_fixed_position(formula, is_binned):
    spec = create_spec(formula, {"events": {"x": [1, 2, 7]}})
    if not is_binned:
        del spec["channels"]["counts"]["edges"]
    with pytest.raises(sm.SpecError, match="jumps at a position that depends on a"):
        sm.compile(sm.load(spec))
    spec["parameters"]["a"]["fixed"] = True
    assert np.isfinite(sm.compile(sm.load(spec)).nll())
