"""The bound on the global significance, for signals too many for a grid."""

import numpy as np

import specmodel as sm
from specmodel.frequentist import look_elsewhere


def compile_peak(density, parameters):
    rng = np.random.default_rng(1)
    events = np.append(rng.normal(5, 0.3, 45), rng.uniform(0, 10, 300))
    channel = {
        "observables": {"x": {"min": 0, "max": 10}},
        "observed": {"events": {"x": events.tolist()}},
        "samples": {
            "peak": {"yields": "s", "density": density | {"mean": "m", "sigma": "w"}},
            "flat": {"yields": "b", "density": {"type": "uniform"}},
        },
    }
    ranges = {"s": (30, 0, 200), "b": (300, 0, 900), "m": (5, 2, 8), "w": (0.3, 0.2, 0.6)}
    parameters = {
        name: dict(zip(("value", "min", "max"), values, strict=False))
        for name, values in (ranges | parameters).items()
    }
    spec = {"specmodel": 1, "poi": ["s"], "parameters": parameters, "channels": {"c": channel}}
    return sm.compile(sm.load(spec))


def test_bound_is_below_and_near_the_sampled_significance(monkeypatch):
    likelihood = compile_peak({"type": "normal"}, {})
    sampled = sm.significance(likelihood, method="asymptotic")
    monkeypatch.setattr(look_elsewhere, "GRID_ANGLES", ())
    bound = sm.significance(likelihood, method="asymptotic")
    assert bound.is_bound
    assert not sampled.is_bound
    assert bound.local_z == sampled.local_z
    assert sampled.z - 0.3 < bound.z < sampled.z


def test_floating_tails_give_a_bound():
    tails = {"alpha_low": "a1", "n_low": "n1", "alpha_high": "a2", "n_high": "n2"}
    ranges = {"a1": (1.5, 0.1, 5), "n1": (3, 1, 50), "a2": (1.5, 0.1, 5), "n2": (3, 1, 50)}
    likelihood = compile_peak({"type": "crystal_ball"} | tails, ranges | {"w": (0.3, 0.05, 2)})
    result = sm.significance(likelihood, method="asymptotic")
    assert result.local_z - 2 < result.z < result.local_z - 0.5
