"""Seeded random specs and datacards (all simulated), and comparisons of two likelihoods."""

import numpy as np
import pytest

import specmodel as sm


def normal_constraint(observed, sigma):
    return {"type": "normal", "observed": observed, "sigma": sigma}


#: Each nuisance parameter's declaration and nominal value. No start value is the nominal one.
FACTORS = {
    "lumi": ({"value": 1.3, "min": 0, "constraint": normal_constraint(1.4, 0.04)}, 1.4),
    "eff": ({"value": 0.7, "min": 0, "constraint": normal_constraint(0.6, 0.03)}, 0.6),
    "count": (
        {"value": 1, "min": 0, "constraint": {"type": "poisson", "observed": 90, "scale": 100}},
        0.9,
    ),
    "sideband": ({"value": 1, "min": 0}, 0.8),
    "trigger": ({"value": 0.5, "min": 0, "max": 1}, 0.75),
    "theory": ({"value": 1, "min": 0.01}, 1.2),
    "pair_a": ({"value": 1}, 1.1),
    "pair_b": ({"value": 1}, 0.85),
}
PULLS = {
    "jes": ({"constraint": "unit_normal", "group": "detector"}, 0.0),
    "jer": ({"value": 0.2, "constraint": "unit_normal", "group": "detector"}, 0.0),
    "offset": ({"value": 0, "constraint": normal_constraint(0.4, 1.0)}, 0.4),
}
NOMINAL_VALUES = {name: value for name, (_, value) in (FACTORS | PULLS).items()}
MEASUREMENTS = {
    "sideband_count": {"type": "poisson", "observed": 112, "mean": "100 * sideband * lumi"},
    "probe": {"type": "binomial", "observed": 150, "trials": 200, "probability": "trigger"},
    "calculation": {"type": "lognormal", "observed": 2.4, "median": "2 * theory", "sigma": 0.08},
    "pair": {
        "type": "multivariate_normal",
        "observed": [1.1, 0.85],
        "mean": ["pair_a", "pair_b"],
        "covariance": [[0.004, 0.002], [0.002, 0.003]],
    },
}
CARD_NUISANCES = ("lumi", "xs", "jes", "gamma", "slope", "k", "skew")
#: What each format cannot hold.
EXCLUDED = {
    "specmodel": set(),
    "hs3": {"trigger", "probe", "logshape", "interpolation"},
    "histfactory": {
        *("eff", "trigger", "theory", "pair_a", "pair_b", "probe", "calculation", "pair"),
        *("logshape", "interpolation", "formula", "density"),
    },
}


def generate_spec(seed, *, unbinned=False, target="specmodel"):
    """Return the data of a spec with every kind of modifier that the `target` format can hold."""
    rng, excluded = np.random.default_rng(seed), EXCLUDED[target]
    parameters = {"mu": {"value": 1, "min": 0, "max": 50}}
    parameters |= {k: dict(v) for k, (v, _) in (FACTORS | PULLS).items() if k not in excluded}
    data = {"specmodel": 1, "poi": ["mu"], "parameters": parameters, "channels": {}}
    data["auxiliary"] = {k: v for k, v in MEASUREMENTS.items() if k not in excluded}
    if "formula" not in excluded:
        data["definitions"] = {"response": "exp(0.05 * jes + 0.03 * offset)"}
    first_bin = 0
    for channel in ("CR", "SR", "VR")[: rng.integers(2, 4)]:
        bin_count = int(rng.integers(1, 4))
        samples = {
            name: generate_sample(rng, f"{channel}_{name}", bin_count, excluded)
            for name in ("signal", "top", "other")
        }
        samples["signal"]["modifiers"]["mu"] = {"type": "normfactor"}
        data["channels"][channel] = {"samples": samples}
        if rng.random() < 0.5:  # an adjusted bin, whose index depends on the earlier channels
            adjustment = {"constraint": normal_constraint(1.05, 0.04)}
            parameters[f"stat[{first_bin}]"] = adjustment
        first_bin += bin_count
    if unbinned:
        data["channels"]["mass"] = generate_unbinned_channel(rng)
        parameters["slope"] = {"value": 0.2, "min": -2, "max": 2}
    likelihood = sm.compile(sm.load(data))
    truth = {name: value for name, value in NOMINAL_VALUES.items() if name in parameters}
    for name, yields in likelihood.expected(truth).items():
        if name != "mass":
            data["channels"][name]["observed"] = rng.poisson(sum(yields.values())).tolist()
    return data


def generate_sample(rng, label, bin_count, excluded):
    yields = rng.uniform(20, 80, bin_count) * (0.4 if label.endswith("signal") else 1)

    def draw_variations(nominal):
        shift = rng.uniform(0.02, 0.1, np.shape(nominal)) * rng.choice([-1, 1])
        return {
            "hi": (nominal * (1 + shift)).tolist(),
            "lo": (nominal * (1 - 0.8 * shift)).tolist(),
        }

    def draw_interpolation(*choices):
        return {} if "interpolation" in excluded else {"interpolation": str(rng.choice(choices))}

    errors = (yields * rng.uniform(0.02, 0.08, bin_count)).tolist()
    candidates = {name: {"type": "normfactor"} for name in FACTORS} | {"lumi": {"type": "lumi"}}
    for name in PULLS:
        candidates[name] = {"type": "normsys", **draw_variations(np.array(1.0))}
        candidates[name] |= draw_interpolation("code1", "code4", "combine")
        candidates[f"{name} (shape)"] = {"type": "histosys", "parameter": name}
        candidates[f"{name} (shape)"] |= draw_variations(yields)
        candidates[f"{name} (shape)"] |= draw_interpolation("code2", "code4p")
        if candidates[name].get("interpolation") == "code1":  # A kink would have no curvature.
            candidates[name]["lo"] = 1 / candidates[name]["hi"]
    candidates["logshape"] = {"type": "logshape", "parameter": "offset"}
    candidates["logshape"] |= draw_variations(np.ones(bin_count))
    candidates["formula"] = {"type": "formula", "formula": "response * sqrt(eff)"}
    candidates[f"own_{label}"] = {"type": "shapesys", "errors": errors}
    candidates["stat"] = {"type": "staterror", "errors": errors}
    modifiers = {
        key: modifier
        for key, modifier in candidates.items()
        if key not in excluded and (rng.random() < 0.3 or (key == "stat" and "top" in label))
    }
    return {"yields": yields.tolist(), "modifiers": modifiers}


def generate_unbinned_channel(rng):
    events = np.concatenate([rng.normal(5, 0.6, 12), rng.exponential(5, 60)])
    signal = {
        "yields": "20 * mu * eff",
        "density": {"type": "normal", "mean": "5 * response", "sigma": "0.6 + 0.03 * jer"},
        "modifiers": {"offset": {"type": "normsys", "hi": 1.1, "lo": 0.93}},
    }
    background = {
        "yields": 40,
        "density": {"type": "exponential", "rate": "slope"},
        "modifiers": {"lumi": {"type": "lumi"}, "count": {"type": "normfactor"}},
    }
    return {
        "observables": {"x": {"min": 0, "max": 10}},
        "observed": {"events": {"x": events[events < 10].tolist()}},
        "samples": {"signal": signal, "other": background},
    }


def write_datacard(path, seeds, *, nuisances=CARD_NUISANCES, threshold=10):
    """Write a card with CSV templates, which has one channel for each (name, seed) in `seeds`."""
    rows, columns = ["channel,process,systematic,bin,sum_w,sum_ww"], []
    for channel, seed in seeds.items():
        rng, total = np.random.default_rng(seed), 0
        for index, process in enumerate(("sig", "top", "other")):
            yields = rng.uniform(5, 30, 3) * (1 if index else 0.5)
            variances = yields**2 / np.round(rng.choice([2, 8, 60], 3))
            shift, total = rng.uniform(0.02, 0.1, 3), total + yields
            for name, scale in (("nominal", 1), ("jesUp", 1 + shift), ("jesDown", 1 - shift)):
                cells = enumerate(zip(yields * scale, variances, strict=True))
                rows += [f"{channel},{process},{name},{i},{w},{ww}" for i, (w, ww) in cells]
            columns.append((channel, process, index))
        counts = enumerate(rng.poisson(total))
        rows += [f"{channel},data_obs,nominal,{i},{n},{n}" for i, n in counts]
    path.with_suffix(".csv").write_text("\n".join(rows))
    patterns = "$CHANNEL:$PROCESS:nominal,sum_w:sum_ww $CHANNEL:$PROCESS:$SYSTEMATIC,sum_w:sum_ww"
    lines = [f"shapes * * {path.stem}.csv {patterns}", f"bin {' '.join(seeds)}"]
    lines.append("observation" + " -1" * len(seeds))
    for title, cells in zip(("bin", "process", "process"), zip(*columns, strict=True), strict=True):
        lines.append(" ".join(map(str, (title, *cells))))
    lines.append("rate" + " -1" * len(columns))
    entries = {
        "lumi": "lnN" + " 1.03 1.03 -" * len(seeds),
        "xs": "lnN" + " - 0.9/1.15 -" * len(seeds),
        "jes": "shape" + " 1 1 -" * len(seeds),
        "gamma": "gmM" + " - - 0.2" * len(seeds),
        "slope": "trG" + " - - 0.1" * len(seeds),
    }
    lines += [f"{name} {entry}" for name, entry in entries.items() if name in nuisances]
    if "k" in nuisances:
        lines += ["k rateParam * top 1", "k param 0.9 0.1"]
    if "skew" in nuisances:
        lines += ["skew rateParam * other 1", "skew param 1.1 -0.1/+0.15"]
    if threshold is not None:
        lines.append(f"* autoMCStats {threshold}")
    path.write_text("\n".join(lines))
    return path


def assert_same_likelihood(actual, expected, names=None):
    """Compare -ln L, up to a constant, at random points. `names` maps `expected`'s to `actual`'s.

    Parameters that only one likelihood floats stay at their start values.
    """
    names = {name: (names or {}).get(name, name) for name in expected.names}
    rng, differences = np.random.default_rng(0), []
    floating = [
        name for name, fixed in zip(expected.names, expected.fixed, strict=True) if not fixed
    ]
    for _ in range(4):
        point = {}
        for name in floating:
            index = expected.index(name)
            start, bounds = expected.start[index], (expected.lower[index], expected.upper[index])
            value = start * rng.uniform(0.9, 1.1) if abs(start) > 0.3 else rng.uniform(-1.5, 1.5)
            if names[name] in actual.names:
                point[name] = float(np.clip(value, *bounds))
        renamed_point = {names[name]: value for name, value in point.items()}
        differences.append(actual.nll(renamed_point) - expected.nll(point))
    assert np.isfinite(differences).all()
    assert np.ptp(differences) < 1e-8


def run_analyses(likelihood, **options):
    """Return the main numbers of the frequentist analyses, for the first parameter of interest."""
    poi = likelihood.structure.poi[0]
    estimate = sm.fit(likelihood, **options).parameters[poi]
    asymptotic = {"method": "asymptotic", **options}
    limit = sm.limit(likelihood, **asymptotic)
    interval = sm.interval(likelihood, method="profile", **options)
    return {
        "value": estimate.value,
        "error": estimate.error,
        "cls": sm.cls(likelihood, mu=2.0, **asymptotic).cls,
        "limit": limit.limit,
        **{f"expected limit {i}": value for i, value in enumerate(limit.limit_expected)},
        "significance": sm.significance(likelihood, **asymptotic).z,
        "lower": interval.lower,
        "upper": interval.upper,
    }


def assert_same_results(actual, expected, **expected_options):
    expected_results = run_analyses(expected, **expected_options)
    assert run_analyses(actual) == pytest.approx(expected_results, rel=1e-4, abs=1e-5)
