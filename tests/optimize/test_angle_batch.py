"""The search for one angle in many toys at once."""

import numpy as np

from specmodel.optimize.phase_search import move_to_lowest_minima
from tests.helpers.random_models import compile_native_model


def test_each_toy_reaches_minimum_of_dense_grid():
    yields = ["60 - 14 * sin(d) + 3 * cos(d)", "18 + 4 * sin(d) + cos(d)"]
    parameters = {"d": {"value": 0, "min": 0, "max": 2 * np.pi}}
    likelihood = compile_native_model(parameters, {"all": yields}, [66, 18])
    counts = np.random.default_rng(0).poisson([60, 18], (500, 2)).astype(float)
    points = np.zeros((500, 1))
    assert move_to_lowest_minima(likelihood, counts, points, likelihood.bounds)

    def compute_nll(angles):
        sine, cosine = np.sin(angles), np.cos(angles)
        means = np.stack([60 - 14 * sine + 3 * cosine, 18 + 4 * sine + cosine], axis=-1)
        return (means - counts * np.log(means)).sum(axis=-1)

    lowest = compute_nll(np.linspace(0, 2 * np.pi, 2000)[:, None]).min(axis=0)
    assert (compute_nll(points[:, 0]) < lowest + 1e-5).all()
