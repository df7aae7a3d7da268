"""Seeded random binned and unbinned specs, each of which can be written in equivalent ways.

`create_spec(kind, seed, Presentation(...))` gives the same simulated model and data for every
presentation, with other start values, units, names or order.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from scipy import stats

KINDS = ("counting", "templates", "formulas", "unbinned")


@dataclass(frozen=True)
class Presentation:
    """Each field is a seed, or None to leave that aspect as it is."""

    starts: int | None = None
    units: int | None = None
    names: int | None = None
    order: int | None = None

    def get_name(self, name):
        return name if self.names is None else f"n{_hash_name(self.names, name):016x}"

    def get_unit(self, name):
        """The number that stands for a value of 1."""
        return 1.0 if self.units is None else 10.0 ** _draw_exponent(self.units, name)

    def get_start_factor(self, name):
        return 1.0 if self.starts is None else 10.0 ** _draw_exponent(self.starts, name)

    def get_permutation(self, count, key):
        if self.order is None:
            return np.arange(count)
        return np.random.default_rng(_hash_name(self.order, key)).permutation(count)


def _hash_name(seed, name):
    return int.from_bytes(hashlib.sha256(f"{seed}/{name}".encode()).digest()[:8])


def _draw_exponent(seed, name):
    """From -9 to 9, with half of the probability at the two ends."""
    return float(np.clip(np.random.default_rng(_hash_name(seed, name)).uniform(-18, 18), -9, 9))


class RandomSpec:
    """`spec` is the document. `truth` and `units` are keyed by the parameters' original names."""

    def __init__(self, seed, presentation):
        self.rng, self.presentation = np.random.default_rng(seed), presentation
        self.truth, self.units, self.channel_bins = {}, {}, {}
        self.spec = {"specmodel": 1, "parameters": {}, "channels": {}}

    def add_parameter(self, name, value, unit=None, start_factor=None, **fields):
        """`value`, `min` and `max` are in the original unit. Return the name in the spec."""
        presentation = self.presentation
        unit = presentation.get_unit(name) if unit is None else unit
        if start_factor is None:
            start_factor = presentation.get_start_factor(name)
        start = np.clip(value * start_factor, fields.get("min", -np.inf), fields.get("max", np.inf))
        entry = {key: fields[key] * unit for key in ("min", "max") if key in fields}
        if "sigma" in fields:
            observed, sigma = value * unit, fields["sigma"] * unit
            entry["constraint"] = {"type": "normal", "observed": observed, "sigma": sigma}
        self.truth[name], self.units[name] = value, unit
        self.spec["parameters"][presentation.get_name(name)] = {"value": start * unit, **entry}
        return presentation.get_name(name)

    def add_systematic(self, name):
        self.truth[name], self.units[name] = 0.0, 1.0
        self.spec["parameters"][self.presentation.get_name(name)] = {"constraint": "unit_normal"}
        return self.presentation.get_name(name)

    def add_channel(self, name, channel):
        samples = channel["samples"].items()
        channel["samples"] = {self.presentation.get_name(key): value for key, value in samples}
        self.spec["channels"][self.presentation.get_name(name)] = channel

    def permute_bins(self, channel, bin_count):
        self.channel_bins[channel] = self.presentation.get_permutation(bin_count, channel)
        return self.channel_bins[channel]

    def convert_values(self, values):
        """From original names and units to those of the spec."""
        return {self.presentation.get_name(k): v * self.units[k] for k, v in values.items()}


def _add_counting(model):
    """One count over a known background, which toy methods sum exactly."""
    signal, background = model.rng.uniform(1, 5), model.rng.uniform(0.2, 6)
    mu = model.add_parameter("mu", 1.0, min=0)
    factor = {mu: {"type": "normfactor"}}
    samples = {
        "signal": {"yields": [signal / model.units["mu"]], "modifiers": factor},
        "background": {"yields": [background]},
    }
    model.permute_bins("region", 1)
    observed = [int(model.rng.poisson(signal + background))]
    model.add_channel("region", {"observed": observed, "samples": samples})


def _add_templates(model):
    """A signal and a control region, with systematics and per-bin parameters."""
    rng, scale = model.rng, 10 ** model.rng.uniform(0.5, 3)
    mu, norm = model.add_parameter("mu", 1.0, min=0), model.add_parameter("norm", 1.0, min=0)
    lumi = model.add_parameter("lumi", 1.0, min=0, sigma=0.03)
    rate, shape = model.add_systematic("rate"), model.add_systematic("shape")
    for channel, purity in (("search", 1.0), ("control", 0.02)):
        bin_count = rng.integers(2, 6)
        background = scale * np.geomspace(1, rng.uniform(0.02, 0.5), bin_count)
        other = 0.3 * background * rng.uniform(0.2, 1, bin_count)
        signal = purity * np.sqrt(scale) * np.linspace(0.1, 1, bin_count) ** 2
        shift, size = rng.normal(0, 0.08, bin_count), rng.uniform(0.03, 0.2)
        observed = rng.poisson(signal + background + other)
        order = model.permute_bins(channel, bin_count)

        def convert_yields(values, parameter, order=order):
            return (values[order] / model.units[parameter]).tolist()

        hi, lo = (convert_yields(background * (1 + side * shift), "norm") for side in (1, -1))
        errors = {"type": "staterror", "errors": convert_yields(0.2 * other, "lumi")}
        samples = {
            "signal": {
                "yields": convert_yields(signal, "mu"),
                "modifiers": {mu: {"type": "normfactor"}},
            },
            "background": {
                "yields": convert_yields(background, "norm"),
                "modifiers": {
                    norm: {"type": "normfactor"},
                    shape: {"type": "histosys", "hi": hi, "lo": lo},
                },
            },
            "other": {
                "yields": convert_yields(other, "lumi"),
                "modifiers": {
                    lumi: {"type": "lumi"},
                    rate: {"type": "normsys", "hi": 1 + size, "lo": 1 - size},
                    model.presentation.get_name(f"errors_{channel}"): errors,
                },
            },
        }
        model.add_channel(channel, {"observed": observed[order].tolist(), "samples": samples})


def _add_formulas(model):
    """A peak on a power law whose last bins are often empty."""
    rng, scale, power = model.rng, 10 ** model.rng.uniform(1.5, 3), model.rng.uniform(2, 4)
    mu, norm = model.add_parameter("mu", 1.0, min=0), model.add_parameter("norm", scale, min=0)
    start_factor = model.presentation.get_start_factor("power") ** (1 / 18)
    slope = model.add_parameter("power", power, start_factor=start_factor)
    centers = np.linspace(1, 6, rng.integers(8, 14))
    signal = 0.3 * np.sqrt(scale) * np.exp(-(((centers - rng.uniform(2, 4)) / 0.5) ** 2))
    observed = rng.poisson(signal + scale * centers**-power)
    order, units = model.permute_bins("region", len(centers)), model.units
    samples = {
        "signal": {
            "yields": (signal[order] / units["mu"]).tolist(),
            "modifiers": {mu: {"type": "normfactor"}},
        },
        "background": {
            "yields": [
                f"{norm} / {units['norm']} * {center}^(-{slope} / {units['power']})"
                for center in centers[order]
            ]
        },
    }
    model.add_channel("region", {"observed": observed[order].tolist(), "samples": samples})


def _add_unbinned(model):
    """A peak with a constrained position on an exponential."""
    rng, presentation = model.rng, model.presentation
    signal, background, rate = rng.uniform(4, 15), rng.uniform(30, 90), rng.uniform(0.1, 0.4)
    position, width, unit = rng.uniform(3, 7), rng.uniform(0.3, 0.7), presentation.get_unit("x")
    mu = model.add_parameter("mu", 1.0, min=0)
    norm = model.add_parameter("norm", background, min=0)
    start_factor = min(presentation.get_start_factor("rate"), 5.0)
    slope = model.add_parameter("rate", rate, 1 / unit, start_factor)
    mean = model.add_parameter("mean", position, unit, 1.0, sigma=0.1 * width)
    peak = rng.normal(position, width, rng.poisson(signal))
    tail = stats.truncexpon.rvs(10 * rate, 0, 1 / rate, rng.poisson(background), random_state=rng)
    events = np.concatenate([peak, tail]).clip(0.001, 9.999)
    events, x = (
        events[presentation.get_permutation(len(events), "events")],
        presentation.get_name("x"),
    )
    samples = {
        "signal": {
            "yields": f"{mu} * {signal / model.units['mu']}",
            "density": {"type": "normal", "mean": mean, "sigma": width * unit},
        },
        "background": {
            "yields": f"{norm} / {model.units['norm']}",
            "density": {"type": "exponential", "rate": slope},
        },
    }
    channel = {"observables": {x: {"min": 0, "max": 10 * unit}}, "samples": samples}
    model.add_channel("region", channel | {"observed": {"events": {x: (events * unit).tolist()}}})


def _permute_keys(node, presentation):
    if not isinstance(node, dict):
        return node
    keys = list(node)
    order = presentation.get_permutation(len(keys), "keys")
    return {keys[index]: _permute_keys(node[keys[index]], presentation) for index in order}


def create_spec(kind, seed, presentation=None):
    """The POI is `mu`, with a true value of 1. The hypotheses are `null` and `alternative`."""
    model = RandomSpec(seed, presentation or Presentation())
    builders = (_add_counting, _add_templates, _add_formulas, _add_unbinned)
    builders[KINDS.index(kind)](model)
    model.spec["poi"] = [model.presentation.get_name("mu")]
    model.spec["hypotheses"] = {
        "null": {"fix": model.convert_values({"mu": 0.0})},
        "alternative": {"fix": model.convert_values({"mu": 1.0})},
    }
    model.spec = _permute_keys(model.spec, model.presentation)
    return model
