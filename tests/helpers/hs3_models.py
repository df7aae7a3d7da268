"""Specs that together cover every feature that HS3 supports."""

import numpy as np

import specmodel as sm

UNIT_NORMAL_PARAMETER = {"min": -5, "max": 5, "constraint": "unit_normal"}


def create_template_spec():
    def create_normsys(hi, lo, interpolation):
        return {"type": "normsys", "hi": hi, "lo": lo, "interpolation": interpolation}

    stat = {"type": "staterror", "errors": [1, 2, 1]}
    shape = {"type": "histosys", "hi": [34, 21, 9], "lo": [27, 20, 10.5], "parameter": "jes"}
    signal = {"mu": {"type": "normfactor"}, "lumi": {"type": "lumi"}, "stat": stat}
    background = {"jes": create_normsys(1.1, 0.95, "code4"), "shape": shape, "stat": stat}
    background |= {
        "x-sec": create_normsys(1.2, 0.9, "combine"),
        "flat": create_normsys(1.05, 0.95, "code1"),
    }
    shapesys = {"own": {"type": "shapesys", "errors": [1, 1, 2]}}
    free = {"free": {"type": "shapefactor"}}
    return {
        "poi": ["mu"],
        "parameters": {
            "mu": {"value": 1, "min": -5, "max": 20},
            "lumi": {"min": 0, "constraint": {"type": "normal", "observed": 1.02, "sigma": 0.03}},
            "jes": UNIT_NORMAL_PARAMETER,
            "x-sec": UNIT_NORMAL_PARAMETER,
            "flat": {"value": 0.1, "min": -1, "max": 1},
            "n": {"min": 0, "constraint": {"type": "poisson", "observed": 9.5, "scale": 3}},
            "p": {"value": 2, "min": 0.1, "max": 9},
            "q": {"value": 1, "min": 0.1, "max": 9},
            "stat[1]": {"value": 1.01, "fixed": True},
        },
        "definitions": {"ratio": "p / sqrt(q)"},
        "channels": {
            "signal region": {
                "observed": [52, 44, 31],
                "edges": [0, 1, 3, 7],
                "samples": {
                    "signal": {"yields": [3, 8, 9], "modifiers": signal},
                    "top": {"yields": [30, 20, 10], "modifiers": background},
                    "fakes": {"yields": [5, 5, 6], "modifiers": shapesys | free},
                    "other": {"yields": ["n", "2 * ratio", 1]},
                },
            },
            "control": {
                "observed": [110, 95, 80],
                "samples": {"fakes": {"yields": [100, 100, 90], "modifiers": free}},
            },
        },
        "auxiliary": {
            "a": {"type": "scaled_poisson", "observed": 2.2, "error": 0.4, "mean": "p * q"},
            "b": {"type": "normal", "observed": 3, "mean": "p + q", "sigma": 0.5},
            "c": {"type": "lognormal", "observed": 1.1, "median": "q", "sigma": 0.3},
            "d": {
                "type": "multivariate_normal",
                "observed": [2, 1],
                "mean": ["p", "q"],
                "covariance": [[1, 0.3], [0.3, 0.5]],
            },
        },
    }


def create_unbinned_spec():
    rng = np.random.default_rng(3)
    masses = np.concatenate([rng.normal(5, 0.5, 60), rng.uniform(0, 10, 200)])
    core = {"mean": "m", "sigma": 0.5}
    peaks = [
        {"type": "normal", **core},
        {"type": "crystal_ball", **core, "alpha_low": 1.5, "n_low": 3},
        {"type": "crystal_ball", **core, "alpha_high": 1.2, "n_high": 4},
        {"type": "crystal_ball", **core, "alpha_low": 1, "n_low": 3, "alpha_high": 2, "n_high": 5},
        {"type": "breit_wigner", "mean": "m", "width": 1},
    ]
    smooth = [
        {"type": "exponential", "rate": "slope"},
        {"type": "bernstein", "coefficients": [1, 2, 1.5]},
        {"type": "histogram", "edges": [0, 2, 10], "contents": [1, 5]},
        {"type": "formula", "formula": "1 + (x / 10)**2"},
        {"type": "uniform"},
    ]
    rate = {"k": {"type": "normsys", "hi": 1.2, "lo": 0.9}}
    return {
        "poi": ["s"],
        "parameters": {
            "s": {"value": 50, "min": 0, "max": 500},
            "b": {"value": 200, "min": 0, "max": 900},
            "m": {"value": 5.1, "min": 4.5, "max": 5.5},
            "slope": {"value": 0.1, "min": -1, "max": 1},
            "k": UNIT_NORMAL_PARAMETER,
        },
        "channels": {
            "mass": {
                "observables": {"x": {"min": 0, "max": 10}},
                "observed": {"events": {"x": masses.tolist()}},
                "samples": {
                    name: {
                        "yields": name,
                        "density": {"type": "sum", "densities": parts, "fractions": [0.2] * 4},
                        "modifiers": modifiers,
                    }
                    for name, parts, modifiers in (("s", peaks, rate), ("b", smooth, {}))
                },
            }
        },
    }


def create_counting_spec():
    """Each channel has a constraint of its own, and one measurement touches no channel."""

    def create_channel(observed, name):
        rate = {name: {"type": "normsys", "hi": 1.2, "lo": 0.85, "interpolation": "combine"}}
        samples = {"s": {"yields": "9 * mu"}, "b": {"yields": 50, "modifiers": rate}}
        return {"observed": observed, "samples": samples}

    return {
        "poi": ["mu"],
        "parameters": {
            "mu": {"value": 1, "min": -5, "max": 9},
            "u": UNIT_NORMAL_PARAMETER,
            "v": UNIT_NORMAL_PARAMETER,
            "w": UNIT_NORMAL_PARAMETER,
        },
        "channels": {"z": create_channel(80, "u"), "y": create_channel(66, "v")},
        "auxiliary": {"link": {"type": "normal", "observed": 2, "mean": "v + w", "sigma": 0.5}},
    }


def load_spec(model):
    return sm.load({"specmodel": 1} | model())
