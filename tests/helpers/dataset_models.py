"""Seeded random native specs with binned and unbinned channels and every kind of measurement."""

from copy import deepcopy

import numpy as np

import specmodel as sm
from tests.helpers.unbinned_models import create_exponential, create_normal, create_product

AUXILIARY = {
    "count": {"type": "poisson", "observed": 40, "mean": "40 * k"},
    "estimate": {"type": "scaled_poisson", "observed": 3.1, "error": 0.7, "mean": "3 * k * k"},
    "direct": {"type": "normal", "observed": 2.1, "mean": "2 * k", "sigma": 0.3},
    "relative": {"type": "normal", "observed": 0.9, "mean": "k", "sigma": "0.2 * k"},
    "ratio": {"type": "lognormal", "observed": 5.2, "median": "5 * k", "sigma": "0.1 + 0.1 * k"},
    "tag": {"type": "binomial", "observed": 31, "trials": 50, "probability": "0.3 + 0.3 * k"},
    "pair": {
        "type": "multivariate_normal",
        "observed": [1.1, 0.2],
        "mean": ["k", "shift"],
        "covariance": [[0.04, 0.03], [0.03, 0.5]],
    },
}


def compile_spec(spec):
    return sm.compile(sm.load(spec))


def make_random_spec(seed, *, unbinned=False):
    """Return a spec with simulated data in the channels `first`, `second` and `third`."""
    rng = np.random.default_rng(seed)
    width, scale = rng.uniform(0.05, 0.2), rng.uniform(30, 300)
    parameters = {
        "mu": {"value": 1, "min": 0, "max": 50},
        "k": {"value": 1, "min": 0.2, "max": 2},
        "shift": {"constraint": "unit_normal"},
        "lumi": {"min": 0.1, "constraint": {"type": "normal", "observed": 1, "sigma": width}},
        "stat": {"min": 0.1, "constraint": {"type": "poisson", "observed": scale, "scale": scale}},
    }
    channels = {name: _make_binned_channel(rng) for name in ("first", "second", "third")}
    if unbinned:
        parameters["rate"] = {"value": 0.3, "min": 0.01, "max": 2}
        channels |= {name: _make_unbinned_channel(rng) for name in ("first", "second")}
    return {
        "specmodel": 1,
        "poi": ["mu"],
        "parameters": parameters,
        "channels": channels,
        "auxiliary": deepcopy(AUXILIARY),
        "hypotheses": {"null": {"fix": {"mu": 0}}, "signal": {"fix": {"mu": 1}}},
    }


def _make_binned_channel(rng):
    bin_count = rng.integers(2, 5)
    signal, background = rng.uniform(3, 12, bin_count), rng.uniform(30, 90, bin_count)
    hi, lo = (background * rng.uniform(*ends, bin_count) for ends in ((1, 1.1), (0.9, 1)))
    modifiers = {
        "k": {"type": "normfactor"},
        "stat": {"type": "normfactor"},
        "shift": {"type": "histosys", "hi": hi.tolist(), "lo": lo.tolist()},
    }
    return {
        "observed": rng.poisson(signal + background).tolist(),
        "samples": {
            "signal": {"yields": [f"{value} * mu * lumi" for value in signal]},
            "background": {"yields": background.tolist(), "modifiers": modifiers},
        },
    }


def _make_unbinned_channel(rng):
    mean = rng.uniform(3, 7)
    x = np.concatenate([rng.normal(mean, 0.5, 12), rng.exponential(1 / 0.3, 60)])
    x = x[(x > 0) & (x < 10)]
    return {
        "observables": {"x": {"min": 0, "max": 10}},
        "observed": {"events": {"x": x.tolist()}},
        "samples": {
            "signal": {
                "yields": "12 * mu * lumi",
                "density": create_normal(f"{mean} + shift / 9", 0.5),
            },
            "background": {"yields": "57 * k * stat", "density": create_exponential("rate")},
        },
    }


def make_two_observable_spec(observable_names):
    """Return a spec without data whose density is narrow in `x` and wide in `y`."""
    ranges = {"x": {"min": 0, "max": 10}, "y": {"min": 0, "max": 20}}
    density = create_product(
        create_normal("mean_x", 1, observable="x"), create_normal("mean_y", 3, observable="y")
    )
    return {
        "specmodel": 1,
        "parameters": {"n": {"value": 300}, "mean_x": {"value": 4}, "mean_y": {"value": 9}},
        "channels": {
            "events": {
                "observables": {name: ranges[name] for name in observable_names},
                "samples": {"signal": {"yields": "n", "density": density}},
            }
        },
    }


def write_inline(spec, dataset):
    """Return a copy of `spec` whose `observed` entries are the values of `dataset`."""
    spec, data = deepcopy(spec), dataset.to_dict()
    for name, values in data["channels"].items():
        spec["channels"][name]["observed"] = (
            {"events": values} if isinstance(values, dict) else values
        )
    for name, values in data.get("auxiliary", {}).items():
        measurement = spec["auxiliary"][name]
        if measurement["type"] == "scaled_poisson":  # its scale, observed / error**2, is a constant
            measurement["error"] *= (values[0] / measurement["observed"]) ** 0.5
        measurement["observed"] = values if len(values) > 1 else values[0]
    for name, value in data.get("constraints", {}).items():
        parameter = spec["parameters"][name]
        if parameter["constraint"] == "unit_normal":
            parameter["constraint"] = {"type": "normal", "observed": 0, "sigma": 1}
        constraint = parameter["constraint"]
        parameter["value"] = constraint["observed"] / constraint.get("scale", 1)
        constraint["observed"] = value
    return spec
