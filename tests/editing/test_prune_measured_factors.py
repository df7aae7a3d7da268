"""Pruning of factors that a constraint or several auxiliary measurements determine."""

import pytest

import specmodel as sm


def load_model(parameter, auxiliary=None, modifier_type="normfactor"):
    samples = {
        "s": {"yields": "5 * mu"},
        "b": {"yields": 100, "modifiers": {"k": {"type": modifier_type}}},
    }
    return sm.load(
        {
            "specmodel": 1,
            "poi": ["mu"],
            "parameters": {"mu": {"value": 1}, "k": parameter},
            "auxiliary": auxiliary or {},
            "channels": {"SR": {"observed": 100, "samples": samples}},
        }
    )


def get_background(spec):
    return sm.compile(spec).expected()["SR"]["b"].item()


@pytest.mark.parametrize("modifier_type", ["normfactor", "lumi"])
@pytest.mark.parametrize(
    "constraint",
    [
        {"type": "normal", "observed": 4, "sigma": 0.08},
        {"type": "poisson", "observed": 2500, "scale": 625},
    ],
)
def test_below_compares_factor_width_with_its_center(constraint, modifier_type):
    spec = load_model({"constraint": constraint}, modifier_type=modifier_type)
    assert "k" in sm.prune(spec, below=0.019).parameters
    pruned = sm.prune(spec, below=0.021)
    assert list(pruned.parameters) == ["mu"]
    assert get_background(pruned) == 400


def test_below_keeps_free_factor():
    assert "k" in sm.prune(load_model({"value": 1}), below=0.9).parameters


def create_count(observed):
    return {"type": "poisson", "observed": observed, "mean": "10 * k"}


def create_binomial(observed, trials):
    return {"type": "binomial", "observed": observed, "trials": trials, "probability": "k"}


def create_estimate(observed, error):
    return {"type": "scaled_poisson", "observed": observed, "error": error, "mean": "k"}


CORRELATED = {
    "type": "multivariate_normal",
    "observed": [1, 2],
    "mean": ["k", "k"],
    "covariance": [[1, 0.5], [0.5, 4]],
}


@pytest.mark.parametrize(
    ("measurements", "expected"),
    [
        ([create_count(4), create_count(16)], 20 / 20),
        ([create_count(0), create_count(7)], 7 / 20),
        ([create_binomial(10, 10), create_binomial(15, 30)], 25 / 40),
        ([create_estimate(1, 0.5), create_estimate(2, 0.5)], (4 + 16) / (4 + 8)),
        ([CORRELATED], (3.5 * 1 + 0.5 * 2) / 4),
    ],
)
def test_nominal_value_maximizes_likelihood_of_measurements(measurements, expected):
    auxiliary = {f"m{index}": item for index, item in enumerate(measurements)}
    pruned = sm.prune(load_model({"value": 0.5, "min": 0}, auxiliary), systematics="k")
    assert get_background(pruned) == pytest.approx(100 * expected, rel=1e-7)
