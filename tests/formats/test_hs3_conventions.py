"""Where the HS3 standard and ROOT differ, and input that the reader does not use."""

import json

import numpy as np
import pytest
from scipy import integrate, stats

import specmodel as sm

EVENTS = np.array([-4.5, -1.5, -0.2, 0.7, 3.9])
ROOT_PACKAGES = [{"name": "ROOT", "version": "6.40.00"}]
AXIS = {"name": "x", "min": -5, "max": 5}
BINNED_AXIS = {"name": "x", "min": 0, "max": 2, "nbins": 2}


def create_file(distributions, data, values, constants=(), packages=()):
    """The first distribution is paired with `data`."""
    parameters = [{"name": k, "value": v, "const": k in constants} for k, v in values.items()]
    return {
        "metadata": {"hs3_version": "0.2", "packages": list(packages)},
        "distributions": distributions,
        "data": [{"name": "d", **data}],
        "likelihoods": [{"name": "L", "distributions": [distributions[0]["name"]], "data": ["d"]}],
        "parameter_points": [{"name": "default_values", "parameters": parameters}],
    }


def create_unbinned_file(distributions, values, **options):
    data = {"type": "unbinned", "axes": [AXIS], "entries": EVENTS[:, None].tolist()}
    return create_file(distributions, data, values, **options)


def create_binned_file(modifiers_by_sample, values, extra_distributions=(), **options):
    samples = [
        {"name": f"s{i}", "data": {"contents": [10, 20], "errors": [1, 4]}, "modifiers": modifiers}
        for i, modifiers in enumerate(modifiers_by_sample)
    ]
    channel = {"name": "c", "type": "histfactory_dist", "axes": [BINNED_AXIS], "samples": samples}
    data = {"type": "binned", "axes": [BINNED_AXIS], "contents": [12, 18]}
    return create_file([channel, *extra_distributions], data, values, **options)


def compute_extended_nll(shape, total):
    area = integrate.quad(shape, -5, 5, points=[-1, 0, 1], epsabs=0, epsrel=1e-12)[0]
    return total - np.log(total * shape(EVENTS) / area).sum()


def get_nll_change(file, first, second):
    likelihood = sm.compile(sm.load(file))
    return likelihood.nll(second) - likelihood.nll(first)


@pytest.mark.parametrize("with_coefficients", [True, False])
def test_product_of_extended_sum_is_normalized_as_whole(with_coefficients):
    mixture = {"summands": ["g", "u"], "coefficients": ["s", "b"]}
    distributions = [
        {"name": "model", "type": "product_dist", "factors": ["efficiency", "sum"]},
        {"name": "sum", "type": "mixture_dist"}
        | (mixture if with_coefficients else {"summands": ["extended_g", "extended_u"]}),
        {"name": "extended_g", "type": "rate_extended_dist", "dist": "g", "rate": "s"},
        {"name": "extended_u", "type": "rate_extended_dist", "dist": "u", "rate": "b"},
        {"name": "g", "type": "gaussian_dist", "x": "x", "mean": 0, "sigma": 1},
        {"name": "u", "type": "uniform_dist", "x": ["x"]},
        {"name": "efficiency", "type": "generic_dist", "expression": "1+x*x"},
    ]

    def compute_nll(s, b):
        peak = stats.truncnorm(-5, 5)
        return compute_extended_nll(lambda x: (s * peak.pdf(x) + b / 10) * (1 + x * x), s + b)

    first, second = {"s": 2, "b": 3}, {"s": 6, "b": 1}
    change = get_nll_change(create_unbinned_file(distributions, first), first, second)
    assert change == pytest.approx(compute_nll(**second) - compute_nll(**first), abs=1e-7)


@pytest.mark.parametrize("packages", [[], ROOT_PACKAGES])
def test_alpha_sets_one_tail_only_in_files_from_root(packages):
    ball = {"name": "cb", "type": "crystalball_dist", "m": "x", "m0": 0, "sigma": 1}
    file = create_unbinned_file([ball | {"alpha": 1, "n": "n"}], {"n": 2}, packages=packages)

    def compute_nll(n):
        def evaluate_shape(x):
            return stats.crystalball.pdf(x if packages else -abs(x), 1, n)

        return compute_extended_nll(evaluate_shape, 5)

    change = get_nll_change(file, {"n": 2}, {"n": 6})
    assert change == pytest.approx(compute_nll(6) - compute_nll(2), abs=1e-9)


@pytest.mark.parametrize("side", ["low", "high"])
def test_exported_tail_does_not_depend_on_reader_convention(side):
    density = {"type": "crystal_ball", "mean": 0, "sigma": 1, f"alpha_{side}": 1, f"n_{side}": "n"}
    channel = {"observables": {"x": {"min": -5, "max": 5}}, "observed": {"events": {"x": EVENTS}}}
    channel["samples"] = {"s": {"yields": 5, "density": density}}
    spec = sm.load({"specmodel": 1, "parameters": {"n": {"value": 2}}, "channels": {"c": channel}})
    file = json.loads(sm.convert(spec, to="hs3").text)
    del file["misc"], file["metadata"]["packages"]
    assert sm.compile(sm.load(file)).nll({}) == pytest.approx(sm.compile(spec).nll({}), rel=1e-12)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"alpha_L": 1, "n_L": 2}, "one tail or two"),
        ({"alpha": 1, "alpha_R": 2, "n": 2}, "give either 'alpha'"),
    ],
)
def test_ambiguous_crystal_ball_is_rejected(keys, expected):
    ball = {"name": "cb", "type": "crystalball_dist", "m": "x", "m0": 0, "sigma": 1}
    with pytest.raises(sm.SpecError, match=expected):
        sm.load(create_unbinned_file([ball | keys], {}))


def test_integer_division_follows_writer():
    generic = [{"name": "f", "type": "generic_dist", "expression": "(1+2)/2+x*x"}]
    with pytest.raises(sm.SpecError, match="the division 3/2"):
        sm.load(create_unbinned_file(generic, {}, packages=ROOT_PACKAGES))
    spec = sm.load(create_unbinned_file(generic, {}))
    assert "the division 3/2" in spec.source.warnings[0]
    density = sm.compile(spec).spectrum("f").density("f", [0.0, 1.0])
    assert density[1] / density[0] == pytest.approx(2.5 / 1.5)


@pytest.mark.parametrize(
    ("path", "key", "value", "expected"),
    [
        (("data", 0), "uncertainty", {"sigma": [3, 4]}, "'uncertainty' is not used"),
        (("data", 0), "axes", [{"name": "x", "edges": [0, 0.5, 2]}], "paired by index"),
        (("likelihoods", 0), "aux_distribution", ["g"], "Did you mean 'aux_distributions'"),
        (("distributions", 0, "samples", 0), "modifier", [{}], "Did you mean 'modifiers'"),
        (("distributions", 0, "samples", 0, "modifiers", 0), "scale", 2, "'scale' is not used"),
        (("parameter_points", 0, "parameters", 0), "fixed", True, "'fixed' is not used"),
    ],
)
def test_unused_input_is_reported(path, key, value, expected):
    target = file = create_binned_file([[{"type": "normfactor", "parameter": "mu"}]], {"mu": 1})
    assert not sm.load(file).source.warnings
    for step in path:
        target = target[step]
    target[key] = value
    (warning,) = sm.load(file).source.warnings
    assert expected in warning


def test_unused_data_axis_is_reported():
    gaussian = {"name": "g", "type": "gaussian_dist", "x": "x", "mean": 0, "sigma": 1}
    axes = [AXIS, {"name": "w", "min": 0, "max": 9}]
    file = create_file([gaussian], {"type": "unbinned", "axes": axes, "entries": [[0, 2]]}, {})
    assert "does not depend on the axis 'w'" in sm.load(file).source.warnings[0]


def test_floating_global_observable_is_rejected_or_reported():
    normsys = {"type": "normsys", "parameter": "a", "constraint_name": "g"}
    gaussian = {"name": "g", "type": "gaussian_dist", "x": "a_In", "mean": "a", "sigma": 1}
    arguments = [[normsys | {"data": {"hi": 1.1, "lo": 0.9}}]], {"a": 0, "a_In": 0}, [gaussian]
    assert not sm.load(create_binned_file(*arguments, constants=["a_In"])).source.warnings
    file = create_binned_file(*arguments)
    (warning,) = sm.load(file).source.warnings
    assert "'a_In' is not constant" in warning
    file["domains"] = [{"name": "A_global_observables", "axes": [{"name": "a_In"}]}]
    file["analyses"] = [{"name": "A", "likelihood": "L", "domains": ["A_global_observables"]}]
    with pytest.raises(sm.SpecError, match="'a_In': this global observable is not constant"):
        sm.load(file)


def test_staterrors_with_different_parameters_stay_separate():
    def count_parameters(*names):
        modifiers = [[{"type": "staterror", "parameters": [f"{n}0", f"{n}1"]}] for n in names]
        return len(sm.compile(sm.load(create_binned_file(modifiers, {}))).names)

    assert (count_parameters("g", "g"), count_parameters("g", "h")) == (2, 4)


@pytest.mark.parametrize(
    ("kind", "observed", "compute_log_pdf"),
    [
        ("Gauss", 1.2, lambda gamma: stats.norm.logpdf(1.2, gamma, 0.1)),
        ("Poisson", 120, lambda gamma: stats.poisson.logpmf(120, 100 * gamma)),
    ],
)
def test_implied_constraint_uses_its_global_observable(kind, observed, compute_log_pdf):
    modifier = {"type": "staterror", "parameters": ["g0", "g1"], "constraint_type": kind}
    file = create_binned_file([[modifier]], {"nom_g0": observed}, constants=["nom_g0"])
    expected = [-compute_log_pdf(g) - stats.poisson.logpmf(12, 10 * g) for g in (1, 1.3)]
    change = get_nll_change(file, {"stat_c[0]": 1}, {"stat_c[0]": 1.3})
    assert change == pytest.approx(expected[1] - expected[0], rel=1e-10)
