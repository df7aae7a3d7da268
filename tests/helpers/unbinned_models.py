"""Builders of models with densities."""

import numpy as np

import specmodel as sm

X = {"x": (0, 10)}
XY = {"x": (0, 10), "y": (-2, 3)}


def create_normal(mean, sigma, **overrides):
    return {"type": "normal", "mean": mean, "sigma": sigma, **overrides}


def create_exponential(rate, **overrides):
    return {"type": "exponential", "rate": rate, **overrides}


def create_formula(text):
    return {"type": "formula", "formula": text}


def create_product(*densities):
    return {"type": "product", "densities": list(densities)}


def create_mixture(fractions, *densities):
    return {"type": "sum", "fractions": fractions, "densities": list(densities)}


def create_unbinned_spec(samples, parameters, observables=X, events=None, **channel):
    """`samples` are (yields, density), and a parameter is its value or (value, min, max)."""
    channel["observables"] = {
        k: {"min": low, "max": high} for k, (low, high) in observables.items()
    }
    channel["samples"] = {k: {"yields": y, "density": d} for k, (y, d) in samples.items()}
    if events is not None:
        channel["observed"] = {"events": events}
    declared = {
        name: dict(zip(("value", "min", "max"), np.atleast_1d(entry).tolist(), strict=False))
        for name, entry in parameters.items()
    }
    return {
        "specmodel": 1,
        "poi": list(parameters)[:1],
        "parameters": declared,
        "channels": {"c": channel},
    }


def compile_unbinned_model(*arguments, **keywords):
    return sm.compile(sm.load(create_unbinned_spec(*arguments, **keywords)))


def simulate_unbinned_model(samples, parameters, observables=X, *, seed=1, **truth):
    """A model whose data are a toy."""
    empty = compile_unbinned_model(
        samples, parameters, observables, {name: [] for name in observables}
    )
    return empty.with_data(empty.sample(truth, seed=seed))
