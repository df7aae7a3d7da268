"""How often the default fit misses the lowest minimum of a simulated oscillation model.

    python -m benchmarks.oscillations [MODEL_COUNT [FIRST_SEED]]

Every model is `envelope(x) * (1 + amplitude * modulation(x))` with a floating normalization. The
reference uses NumPy and SciPy alone: a dense grid, and a descent from each of its lowest dips.
"""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

import specmodel as sm

GRID_PHASE_STEP = 0.15  # radians, where the phase is largest
AMPLITUDE_FRACTIONS = np.array([0.04, 0.12, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0])
REFINED_DIP_COUNT = 8
MISS_TOLERANCE = 1e-3  # in -ln L


class Family(NamedTuple):
    """`modulation` takes the frequency times `x` to the power `exponent`, and a phase."""

    formula: str
    modulation: Callable[[Any, Any], Any]
    observable_range: tuple[float, float]
    exponent: int = 1
    has_phase: bool = False
    has_lifetime: bool = False


def compute_cosine(argument: Any, phase: Any) -> Any:
    return np.cos(argument + phase)


def compute_disappearance(argument: Any, _: Any) -> Any:
    return -(np.sin(argument / 2) ** 2)


FAMILIES = {
    "cosine": Family("1 + {a}*cos({w}*{x})", compute_cosine, (0.0, 10.0)),
    "phase": Family("1 + {a}*cos({w}*{x} + phi)", compute_cosine, (0.0, 10.0), has_phase=True),
    "mixing": Family(
        "exp(-{x}/tau)*(1 + {a}*cos({w}*{x} + phi))", compute_cosine, (0.0, 8.0), 1, True, True
    ),
    "neutrino": Family("1 - {a}*sin(0.5*{w}/{x})^2", compute_disappearance, (0.5, 3.0), -1),
}
#: Each is (formula, value from the parameter, parameter from the value).
AMPLITUDE_FORMS: dict[str, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "linear": ("a", lambda a: a, lambda a: a),
    "square": ("a^2", np.square, np.sqrt),
    "angle": ("sin(2*a)^2", lambda a: np.sin(2 * a) ** 2, lambda a: np.arcsin(np.sqrt(a)) / 2),
}
FREQUENCY_FORMS: dict[str, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "linear": ("w", lambda w: w, lambda w: w),
    "units": ("(1e7*w)", lambda w: 1e7 * w, lambda w: w / 1e7),
    "period": ("(6.25/w)", lambda w: 6.25 / w, lambda w: 6.25 / w),
    "logarithm": ("(10^w)", lambda w: 10.0**w, np.log10),
}
LIFETIME = 1.5


@dataclass
class OscillationModel:
    """A simulated data set, with a spec and an independent likelihood."""

    seed: int

    def __post_init__(self) -> None:
        rng = np.random.default_rng([self.seed, 15])
        self.is_binned = self.seed % 2 == 0
        self.family_name = list(FAMILIES)[self.seed // 2 % len(FAMILIES)]
        self.family = family = FAMILIES[self.family_name]
        self.amplitude_name = str(rng.choice(["linear", *AMPLITUDE_FORMS]))
        self.frequency_name = str(rng.choice(["linear", *FREQUENCY_FORMS]))
        low, high = family.observable_range
        self.max_factor = max(x**family.exponent for x in (low or high, high))
        max_phase = math.exp(rng.uniform(math.log(20), math.log(900 if self.is_binned else 200)))
        upper = max_phase / self.max_factor
        self.frequency_range = (upper * rng.choice([0.01, 0.1, 0.5]), upper)
        # An unbinned density must stay positive, and a bin's mean only non-negative.
        self.max_amplitude = 1.0 if self.is_binned or self.amplitude_name == "angle" else 0.98
        amplitude = rng.choice([0.0, rng.uniform(0.1, 0.9)], p=[0.15, 0.85])
        truth = amplitude, rng.uniform(*self.frequency_range), rng.uniform(-3, 3), LIFETIME
        if self.is_binned:
            self.points = np.sort(rng.uniform(low, high, rng.integers(8, 40)))
            self.weights, self.sample_points = np.ones(len(self.points)), self.points
            means = self.compute_shape(self.points, *truth) * 10 ** rng.uniform(1, 4)
            self.counts = rng.poisson(means).astype(float)
        else:
            nodes, weights = np.polynomial.legendre.leggauss(300)
            self.sample_points = low + (high - low) * (nodes + 1) / 2
            self.weights = weights * (high - low) / 2
            trials = rng.uniform(low, high, 20_000)
            is_accepted = rng.uniform(0, 2, len(trials)) < self.compute_shape(trials, *truth)
            self.points = trials[is_accepted][: rng.integers(150, 800)]
            self.counts = np.ones(len(self.points))
        self.start = rng.choice([0.0, 0.3]), rng.uniform(*self.frequency_range)

    def __str__(self) -> str:
        kind = "binned" if self.is_binned else "unbinned"
        forms = f"{self.amplitude_name} amplitude, {self.frequency_name} frequency"
        return f"{self.seed}: {kind} {self.family_name}, {forms}"

    def compute_shape(self, x: Any, amplitude: Any, frequency: Any, phase: Any, tau: float) -> Any:
        family = self.family
        modulation = family.modulation(frequency * x**family.exponent, phase * family.has_phase)
        return np.exp(-x / tau * family.has_lifetime) * (1 + amplitude * modulation)

    def compute_nll(self, values: Any) -> Any:
        """-ln L up to a constant, at the best normalization. The last axis is that of `x`."""
        total = self.compute_shape(self.sample_points, *values) @ self.weights
        shape = np.maximum(self.compute_shape(self.points, *values), 1e-300)
        return self.counts.sum() * np.log(total) - np.log(shape) @ self.counts

    def create_spec(self) -> dict[str, Any]:
        amplitude, _, to_amplitude_parameter = AMPLITUDE_FORMS[self.amplitude_name]
        frequency, _, to_frequency_parameter = FREQUENCY_FORMS[self.frequency_name]
        lower, upper = sorted(map(to_frequency_parameter, self.frequency_range))
        is_angle = self.amplitude_name == "angle"
        parameters = {
            "n": {"value": 100.0, "min": 0.0},
            "a": {
                "value": float(to_amplitude_parameter(self.start[0])),
                "min": 0.0,
                "max": math.pi / 2
                if is_angle
                else float(to_amplitude_parameter(self.max_amplitude)),
            },
            "w": {
                "value": float(to_frequency_parameter(self.start[1])),
                "min": float(lower),
                "max": float(upper),
            },
        }
        if self.family.has_phase:
            parameters["phi"] = {"value": 0.0, "min": -math.pi, "max": math.pi}
        if self.family.has_lifetime:
            parameters["tau"] = {"value": 1.0, "min": 0.5, "max": 5.0}

        def format_shape(x: object) -> str:
            return self.family.formula.format(a=amplitude, w=frequency, x=x)

        channel: dict[str, Any]
        if self.is_binned:
            yields = [f"n*({format_shape(x)})" for x in self.points.tolist()]
            channel = {"observed": self.counts.tolist(), "samples": {"s": {"yields": yields}}}
        else:
            low, high = self.family.observable_range
            density = {"type": "formula", "formula": format_shape("x")}
            channel = {
                "observables": {"x": {"min": low, "max": high}},
                "observed": {"events": {"x": self.points.tolist()}},
                "samples": {"s": {"yields": "n", "density": density}},
            }
        return {"specmodel": 1, "parameters": parameters, "channels": {"c": channel}, "poi": ["w"]}

    def evaluate_fit(self, parameters: Any) -> float:
        """Return `compute_nll` at the estimates of a fit."""
        values = {"phi": 0.0, "tau": LIFETIME} | {k: v.value for k, v in parameters.items()}
        amplitude = AMPLITUDE_FORMS[self.amplitude_name][1](values["a"])
        frequency = FREQUENCY_FORMS[self.frequency_name][1](values["w"])
        return float(self.compute_nll((amplitude, frequency, values["phi"], values["tau"])))

    def find_reference_nll(self) -> float:
        lower, upper = self.frequency_range
        grid = np.linspace(lower, upper, int((upper - lower) * self.max_factor / GRID_PHASE_STEP))
        amplitudes = self.max_amplitude * AMPLITUDE_FRACTIONS
        phases = np.linspace(-math.pi, math.pi, 9) if self.family.has_phase else [0.0]
        values = np.array(
            [
                self.compute_nll((amplitudes[:, None, None], grid[:, None], phase, LIFETIME))
                for phase in phases
            ]
        )
        profile = values.min(axis=(0, 1))
        padded = np.pad(profile, 1, constant_values=math.inf)
        dips = np.flatnonzero((profile <= padded[2:]) & (profile <= padded[:-2]))
        scale = np.array([1.0, 1 / self.max_factor, 1.0, 1.0])
        bounds = np.array([(0, self.max_amplitude), (lower, upper), (-math.pi, math.pi), (0.5, 5)])
        minima = []
        for dip in dips[np.argsort(profile[dips])][:REFINED_DIP_COUNT]:
            phase, amplitude = np.unravel_index(values[..., dip].argmin(), values.shape[:2])
            start = np.array([amplitudes[amplitude], grid[dip], phases[phase], LIFETIME])
            result = minimize(
                lambda point, offset=profile[dip]: self.compute_nll(point * scale) - offset,
                start / scale,
                method="SLSQP",
                bounds=bounds / scale[:, None],
                tol=1e-8,
            )
            minima += [profile[dip], profile[dip] + result.fun]
        return float(np.nanmin(minima))


def measure_excess(model: OscillationModel) -> tuple[float, float]:
    """Return the default fit's -ln L above the reference, and its CPU seconds."""
    likelihood = sm.compile(sm.load(model.create_spec()))
    start_time = time.process_time()
    result = sm.fit(likelihood, errors=False)
    seconds = time.process_time() - start_time
    return model.evaluate_fit(result.parameters) - model.find_reference_nll(), seconds


def main(model_count: int = 200, first_seed: int = 0) -> None:
    miss_count, lower_count = 0, 0
    seconds: dict[bool, list[float]] = {True: [], False: []}
    for seed in range(first_seed, first_seed + model_count):
        model = OscillationModel(seed)
        try:
            excess, fit_seconds = measure_excess(model)
        except sm.AnalysisError as error:
            print(f"{model}: {error}", flush=True)
            miss_count += 1
            continue
        seconds[model.is_binned].append(fit_seconds)
        lower_count += excess < -MISS_TOLERANCE
        if excess > MISS_TOLERANCE:
            print(f"{model}: missed by {excess:.4g}", flush=True)
            miss_count += 1
    print(f"{miss_count} of {model_count} missed; {lower_count} are below the reference.")
    for is_binned, values in seconds.items():
        kind = "Binned" if is_binned else "Unbinned"
        print(f"{kind}: median {np.median(values):.3g} s of CPU, maximum {max(values):.3g} s.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
