"""Seeded random HistFactory workspaces, and builders of small native specs."""

import numpy as np

import specmodel as sm


def create_random_workspace(seed, *, scale=50.0, size=0.15):
    """Simulated: all seven modifiers, shared across samples and channels at random."""
    rng = np.random.default_rng(seed)
    channels, observations = [], []
    for c in range(rng.integers(1, 4)):
        bin_count, samples, total = rng.integers(1, 6), [], 0.0
        for s in range(rng.integers(2, 5)):
            nominal = scale * rng.uniform(0.05, 1, bin_count) * (0.2 if s == 0 else 1)
            total = total + nominal

            def draw_variation(nominal=nominal):
                return (nominal * np.exp(rng.normal(0, size, len(nominal)))).tolist()

            errors = (nominal * rng.uniform(0.3, 2, bin_count) * size).tolist()
            candidates = [
                (0.3, "lumi", "lumi", None),
                (0.2 * (s == 1), "norm", "normfactor", None),
                (0.1 * (s == 1), f"free_{c}", "shapefactor", None),
                (0.5, f"stat_{c}", "staterror", errors),
                (0.3, f"own_{c}_{s}", "shapesys", errors),
            ]
            for k in range(rng.integers(1, 14)):
                rate = dict(zip(("hi", "lo"), draw_variation(np.ones(2)), strict=True))
                candidates.append((0.4, f"syst_{k}", "normsys", rate))
                candidates.append(
                    (
                        0.4,
                        f"syst_{k}",
                        "histosys",
                        {"hi_data": draw_variation(), "lo_data": draw_variation()},
                    )
                )
            candidates.append((s == 0, "mu", "normfactor", None))
            modifiers = [
                {"name": name, "type": kind, "data": data}
                for probability, name, kind, data in candidates
                if rng.random() < probability
            ]
            samples.append(
                {"name": f"sample_{s}", "data": nominal.tolist(), "modifiers": modifiers}
            )
        channels.append({"name": f"channel_{c}", "samples": samples})
        observations.append({"name": f"channel_{c}", "data": rng.poisson(total).tolist()})
    lumi = {
        "name": "lumi",
        "auxdata": [1.0],
        "sigmas": [0.03],
        "inits": [1.0],
        "bounds": [[0.5, 1.5]],
    }
    return {
        "channels": channels,
        "observations": observations,
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": [lumi]}}],
        "version": "1.0.0",
    }


def draw_random_point(likelihood, rng):
    """Systematics both inside and outside +-1, and factors around 1."""
    pulls = rng.uniform(-1.6, 1.6, len(likelihood.names))
    return np.where(likelihood.start == 0, pulls, likelihood.start * np.exp(0.1 * pulls))


def compile_native_model(parameters, samples=None, observed=None, **overrides):
    """A likelihood with one channel. A sample may be just its yields. The POI comes first."""
    spec = {"specmodel": 1, "poi": [next(iter(parameters))], "parameters": parameters, **overrides}
    if samples:
        samples = {k: v if isinstance(v, dict) else {"yields": v} for k, v in samples.items()}
        observation = {} if observed is None else {"observed": observed}
        spec["channels"] = {"region": {**observation, "samples": samples}}
    return sm.compile(sm.load(spec))


def compile_file(path, **options):
    return sm.compile(sm.load(path, **options))
