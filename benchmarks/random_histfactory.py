"""Seeded simulated HistFactory models whose likelihoods tend to have several minima."""

from typing import Any

import numpy as np

import specmodel as sm
from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Bounds, Likelihood

RATE_CODES = ["code4", "code1", "combine"]
SHAPE_CODES = ["code4p", "code0", "code2"]


class RandomModelGenerator:
    """Draws a model's overall properties from `seed`, and then its samples and data."""

    def __init__(self, seed: int) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.is_large = rng.random() < 0.15
        self.systematic_count = rng.integers(7, 17) if self.is_large else rng.integers(1, 9)
        self.yield_scale = 10 ** rng.uniform(0.5, 3.7)
        self.rate_size = rng.choice([0.1, 0.2, 0.35, 0.6, 1.0])
        self.shape_size = rng.choice([0.05, 0.15, 0.3, 0.5])
        self.rate_probability, self.shape_probability = rng.uniform([0.3, 0.0], [1.0, 0.9])
        self.one_sided_probability = rng.choice([0.1, 0.5, 0.5, 1.0])
        self.has_default_codes = rng.random() < 0.5
        self.has_free_background = rng.random() < 0.2
        self.has_bin_errors = rng.random() < 0.25
        self.has_signal_systematics = rng.random() < 0.3
        self.tension = rng.choice([0.0, 0.1, 0.25, 0.25, 0.5])

    def draw_spec(self) -> dict[str, Any]:
        channel_count = self.rng.choice([1, 2, 3] if self.is_large else [1, 1, 1, 2])
        channels = {f"channel_{index}": self._draw_channel(index) for index in range(channel_count)}
        parameters: dict[str, Any] = {"mu": {"value": 1.0, "min": 0.0}}
        if self.rng.random() < 0.3:
            parameters["mu"] |= {"min": self.rng.choice([0.0, -5.0]).item(), "max": 10.0}
        if self.has_free_background:
            parameters["norm"] = {"value": 1.0, "min": 0.0, "max": 10.0}
        for channel in channels.values():
            for sample in channel["samples"].values():
                for modifier in sample["modifiers"].values():
                    if name := modifier.get("parameter"):
                        parameters[name] = {"min": -5.0, "max": 5.0, "constraint": "unit_normal"}
        return {"specmodel": 1, "poi": ["mu"], "parameters": parameters, "channels": channels}

    def _draw_channel(self, channel_index: int) -> dict[str, Any]:
        rng, samples = self.rng, {}
        bin_count = rng.integers(1, 13 if self.is_large else 7)
        total = np.zeros(bin_count)
        for index in range(rng.integers(2, 5)):
            fraction = 10 ** rng.uniform(-1.7, -0.5) if index == 0 else 1.0
            yields = fraction * self.yield_scale * rng.uniform(0.05, 1, bin_count)
            total += yields * (rng.choice([0, 1, 3]) if index == 0 else 1)
            modifiers = (
                self._draw_systematics(yields) if index or self.has_signal_systematics else {}
            )
            if index == 0:
                modifiers["mu"] = {"type": "normfactor"}
            elif self.has_bin_errors:
                errors = (yields * rng.uniform(0.01, 0.15, bin_count)).tolist()
                modifiers[f"stat_{channel_index}"] = {"type": "staterror", "errors": errors}
            if index == 1 and self.has_free_background:
                modifiers["norm"] = {"type": "normfactor"}
            samples[f"sample_{index}"] = {"yields": yields.tolist(), "modifiers": modifiers}
        log_shifts = self.tension * (rng.normal() + rng.random() * rng.normal(size=bin_count))
        return {"observed": rng.poisson(total * np.exp(log_shifts)).tolist(), "samples": samples}

    def _draw_systematics(self, yields: Floats) -> dict[str, Any]:
        rng, modifiers = self.rng, {}
        for index in range(self.systematic_count):
            if rng.random() < self.rate_probability:
                hi, lo = self._draw_factors(self.rate_size, 1)[:, 0].tolist()
                code = RATE_CODES[0 if self.has_default_codes else rng.integers(3)]
                modifier = {"type": "normsys", "hi": hi, "lo": lo, "interpolation": code}
                modifiers[f"rate_{index}"] = {"parameter": f"alpha_{index}", **modifier}
            if rng.random() < self.shape_probability:
                hi, lo = (yields * self._draw_factors(self.shape_size, len(yields))).tolist()
                code = SHAPE_CODES[0 if self.has_default_codes else rng.integers(3)]
                modifier = {"type": "histosys", "hi": hi, "lo": lo, "interpolation": code}
                modifiers[f"shape_{index}"] = {"parameter": f"alpha_{index}", **modifier}
        return modifiers

    def _draw_factors(self, size: float, bin_count: int) -> Floats:
        """Return the factors at +1 and -1: one-sided, independent, opposite or with one of 1."""
        rng = self.rng
        up, down = size * rng.normal(0, 0.7, (2, bin_count))
        if rng.random() < self.one_sided_probability:
            down = rng.choice([np.copysign(down, up), down, up, 0 * up], p=[0.4, 0.4, 0.1, 0.1])
        else:
            down = -up * rng.uniform(0.5, 1.5)
        return np.exp([up, down])


def compile_random_model(seed: int) -> Likelihood:
    return sm.compile(sm.load(RandomModelGenerator(seed).draw_spec()))


def find_reference_minimum(likelihood: Likelihood, bounds: Bounds, start_count: int = 300) -> float:
    """Return the lowest value, less its constant, of `start_count` descents from random starts.

    Systematics start within +-1, 2, 3 or 5, and normalizations between 0.05 and 10.
    """
    rng, shape = np.random.default_rng(0), (start_count, len(likelihood.names))
    pulls = rng.uniform(-1, 1, shape) * rng.choice([1, 2, 3, 5], (start_count, 1))
    is_normalization = np.isin(likelihood.names, ["mu", "norm"])
    factors = np.where(is_normalization, np.exp(rng.uniform(-3, 2.3, shape)), 1.0)
    starts = np.where(likelihood.start == 0, pulls, factors)
    values = np.tile(likelihood.data.values, (start_count, 1))
    minima, is_converged = likelihood.minimize_batch(values, starts, bounds, 1e-6, "local")
    return minima[is_converged].min(initial=np.inf).item()
