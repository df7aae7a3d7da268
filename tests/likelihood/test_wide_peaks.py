"""Peaks far wider than the range, and very large tail powers, keep their digits."""

import numpy as np
import pytest
from scipy import integrate

import specmodel as sm

EVENTS = np.linspace(0.2, 9.5, 20)


def compile_density(density, **values):
    channel = {
        "observables": {"x": {"min": 0, "max": 10}},
        "observed": {"events": {"x": EVENTS.tolist()}},
        "samples": {"s": {"yields": 20, "density": density}},
    }
    parameters = {name: {"value": value} for name, value in values.items()}
    return sm.compile(
        sm.load({"specmodel": 1, "parameters": parameters, "channels": {"c": channel}})
    )


def compute_expected_nll(log_shape):
    peak = log_shape(EVENTS).max()
    area = integrate.quad(lambda x: np.exp(log_shape(x) - peak), 0, 10, epsabs=0, epsrel=1e-13)[0]
    return 20 - (np.log(20 / area) + log_shape(EVENTS) - peak).sum()


@pytest.mark.parametrize("mean_in_sigmas", [0.0, 0.7, 4.0, -2.0])
def test_wide_crystal_ball_matches_quadrature(mean_in_sigmas):
    density = {"type": "crystal_ball", "mean": "m", "sigma": "w", "alpha_low": 1.5, "n_low": "n"}
    likelihood = compile_density(density, m=5, w=1, n=3)
    for sigma in (3.0, 1e3, 1e6, 1e7, 1e10, 1e15, 1e20):
        for n in (3.0, 1e9):
            mean = 5 + mean_in_sigmas * sigma

            def log_shape(x, mean=mean, sigma=sigma, n=n):
                z = (x - mean) / sigma
                excess = np.maximum(-z - 1.5, 0)
                return -0.5 * np.maximum(z, -1.5) ** 2 - n * np.log1p(1.5 * excess / n)

            actual = likelihood.nll({"m": mean, "w": sigma, "n": n})
            assert actual == pytest.approx(compute_expected_nll(log_shape), abs=2e-8), (sigma, n)


def test_crystal_ball_tail_with_huge_power_is_exponential():
    density = {"type": "crystal_ball", "mean": 7, "sigma": 1, "alpha_low": 1, "n_low": "n"}
    expected = compute_expected_nll(lambda x: np.where(x < 6, x - 6.5, -0.5 * (x - 7) ** 2))
    likelihood = compile_density(density, n=3)
    for n in (1e12, 1e17, 1e60):
        assert likelihood.nll({"n": n}) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("mean_in_widths", [0.0, 0.7, -40.0])
def test_wide_breit_wigner_matches_quadrature(mean_in_widths):
    likelihood = compile_density({"type": "breit_wigner", "mean": "m", "width": "w"}, m=5, w=1)
    for width in (1e3, 1e7, 1e15, 1e30):
        mean = 5 + mean_in_widths * width
        expected = compute_expected_nll(
            lambda x, m=mean, w=width: -np.log(((x - m) / w) ** 2 + 0.25)
        )
        assert likelihood.nll({"m": mean, "w": width}) == pytest.approx(expected, abs=1e-10)
