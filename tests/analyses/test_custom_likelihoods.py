"""Hand-written Gaussian likelihoods through every generic analysis, against closed forms."""

import math
import os
import pickle
import signal
import threading
from dataclasses import dataclass, replace

import numpy as np
import pytest
from iminuit import Minuit
from pytest import approx
from scipy import stats

import specmodel as sm

# x ~ Normal(mu + theta, 0.8) and y ~ Normal(theta, 0.6), so mu = x - y has a sigma of 1.
NAMES, DATA, SIGMAS = ("mu", "theta"), (2.0, 0.5), np.array([0.8, 0.6])
DESIGN = np.array([[1.0, 1.0], [0.0, 1.0]])
ESTIMATE, COVARIANCE = np.array([1.5, 0.5]), np.array([[1.0, -0.36], [-0.36, 0.36]])
HYPOTHESES = {"background": {"fix": {"mu": 0}}, "signal": {"fix": {"mu": 2}}}


def compute_nll(values, data):
    mu, theta = values["mu"], values["theta"]
    return 0.5 * ((data[0] - mu - theta) / 0.8) ** 2 + 0.5 * ((data[1] - theta) / 0.6) ** 2


def compute_gradient(values, data):
    main = (values["mu"] + values["theta"] - data[0]) / 0.64
    return {"mu": main, "theta": main + (values["theta"] - data[1]) / 0.36}


def draw_data(values, rng):
    return rng.normal([values["mu"] + values["theta"], values["theta"]], SIGMAS).tolist()


@dataclass(frozen=True)
class Gaussian:
    data: tuple = DATA
    names = NAMES
    hypotheses = HYPOTHESES

    def nll(self, values):
        return compute_nll(dict(zip(NAMES, values, strict=True)), self.data)

    def gradient(self, values):
        return DESIGN.T @ ((DESIGN @ values - self.data) / SIGMAS**2)


class GaussianWithToys(Gaussian):
    def sample(self, values, *, seed):
        return seed.normal(DESIGN @ values, SIGMAS).tolist()

    def with_data(self, data):
        return replace(self, data=data)


def make_gaussian(**keywords):
    parameters = {"mu": {"value": 0}, "theta": {"value": 0}}
    return sm.make_likelihood(
        compute_nll, parameters, data=DATA, poi="mu", hypotheses=HYPOTHESES, **keywords
    )


def make_scalar(nll, **settings):
    return sm.make_likelihood(lambda values, _: nll(values["x"]), {"x": settings}, poi="x")


FACTORIES = {
    "class": Gaussian,
    "function": make_gaussian,
    "gradient": lambda: make_gaussian(gradient=compute_gradient, sample=draw_data),
}


@pytest.fixture(params=FACTORIES)
def gaussian(request):
    return FACTORIES[request.param]()


@pytest.mark.parametrize("minimizer", ["newton", "minuit"])
def test_fit_and_interval(gaussian, minimizer):
    fit = sm.fit(gaussian, minimizer=minimizer)
    assert fit.point == approx(ESTIMATE, abs=2e-5)
    assert fit.covariance(NAMES) == approx(COVARIANCE, rel=1e-5)
    assert not fit.warnings
    interval = sm.interval(gaussian, method="profile", minimizer=minimizer)
    assert (interval.lower, interval.upper) == approx((0.5, 2.5), abs=1e-5)


def test_scan_and_contour(gaussian):
    scan = sm.scan(gaussian, points=7)
    assert scan.statistic == approx((np.array(scan.values) - 1.5) ** 2, abs=1e-8)
    contour = sm.contour(gaussian, poi=NAMES, points=12)
    offsets = np.array(contour.points) - ESTIMATE
    assert np.vecdot(offsets @ np.linalg.inv(COVARIANCE), offsets) == approx(
        contour.threshold, rel=1e-4
    )


def test_asymptotic_tests(gaussian):
    assert sm.significance(gaussian, method="asymptotic").z == approx(1.5, abs=1e-6)
    assert sm.significance(gaussian, asimov=True, at={"mu": 3}, method="asymptotic").z == approx(
        3, abs=1e-5
    )
    cls = sm.cls(gaussian, mu=3, method="asymptotic")
    assert cls.cls == approx(stats.norm.sf(1.5) / stats.norm.cdf(1.5), rel=1e-5)
    limit = sm.limit(gaussian, method="asymptotic")
    assert limit.limit == approx(1.5 + stats.norm.isf(0.05 * stats.norm.cdf(1.5)), rel=1e-5)
    assert limit.limit_expected[2] == approx(stats.norm.isf(0.025), rel=1e-5)


def test_impacts(gaussian):
    impacts = sm.impacts(gaussian, group={"calibration": "theta"})
    assert impacts.parameters["theta"].postfit_up == approx(-0.6, rel=1e-5)
    assert impacts.uncertainty.statistical.error == approx(0.8, rel=1e-5)


def test_posterior_and_bayes_factor():
    gaussian = Gaussian()
    marginal = sm.posterior(gaussian, draws=400).parameters["mu"]
    assert marginal.mean == approx(1.5, abs=4 * marginal.mean_error)
    assert marginal.std == approx(1, abs=0.1)
    assert sm.compare(gaussian).log_bayes_factor == approx((1.5**2 - 0.5**2) / 2, abs=1e-5)


def test_prior_and_constraint_are_as_in_spec():
    prior = {"type": "normal", "mean": 0, "sigma": 2}
    likelihood = sm.make_likelihood(
        lambda values, data: 0.5 * ((data - values["mu"] - values["theta"]) / 0.8) ** 2,
        {
            "mu": {"value": 0, "prior": prior},
            "theta": {"constraint": {"type": "normal", "observed": 0.5, "sigma": 0.6}},
        },
        data=2.0,
        poi="mu",
        hypotheses={"background": {"fix": {"mu": 0}}, "signal": {}},
    )
    expected = stats.norm.logpdf(1.5, 0, math.sqrt(5)) - stats.norm.logpdf(1.5)
    result = sm.compare(likelihood, method="bridge", draws=300)
    assert result.log_bayes_factor == approx(expected, abs=4 * result.log_bayes_factor_error)
    assert sm.impacts(likelihood).parameters["theta"].prefit_up == approx(-0.6, rel=1e-5)


@pytest.mark.parametrize("factory", [GaussianWithToys, lambda: make_gaussian(sample=draw_data)])
def test_toys(factory):
    gaussian = factory()
    result = sm.significance(gaussian, method="toys", toys=200)
    assert result.p_value == approx(stats.norm.sf(1.5), abs=4 * result.p_value_error)
    # Toy by toy, the estimate is x - y of the same pseudo-data.
    x, y = np.transpose(*sm.sample(gaussian, toys=30, at={"mu": 1}).functions.values())
    ensemble = sm.ensemble(gaussian, toys=30, at={"mu": 1})
    assert ensemble.estimates["mu"] == approx(x - y, abs=1e-6)
    assert ensemble.pulls["mu"] == approx(x - y - 1, abs=1e-6)


def test_other_toy_analyses():
    gaussian = GaussianWithToys()
    coverage = sm.coverage(gaussian, toys=150)
    assert coverage.coverage == approx(0.6827, abs=4 * coverage.coverage_error)
    test = sm.test(gaussian, null="background", alternative="signal", toys=100, sampling="plain")
    assert test.observed == approx(1.5**2 - 0.5**2, abs=1e-6)
    assert test.power == approx(stats.norm.sf(1.645 - 2), abs=4 * test.power_error)
    cls = sm.cls(gaussian, mu=2.5, method="toys", toys=100)
    assert cls.cls == approx(stats.norm.sf(1) / stats.norm.cdf(1.5), abs=4 * cls.cls_error)


def test_feldman_cousins():
    likelihood = sm.make_likelihood(
        lambda values, data: 0.5 * (data - values["mu"]) ** 2,
        {"mu": {"value": 0, "min": 0}},
        data=0.5,
        poi="mu",
        sample=lambda values, rng: rng.normal(values["mu"], 1),
    )
    interval = sm.interval(likelihood, method="feldman-cousins", cl=0.9, toys=150)
    assert interval.lower == 0
    assert interval.upper == approx(2.14, abs=4 * interval.upper_error)  # their table X


def test_results_do_not_depend_on_workers():
    likelihood = make_gaussian(gradient=compute_gradient, sample=draw_data)
    toys = [sm.ensemble(likelihood, toys=60, errors=False, workers=n).estimates for n in (1, 3)]
    assert np.array_equal(toys[0]["mu"], toys[1]["mu"])
    likelihood = make_scalar(lambda x: math.cosh(x), value=0)
    chains = [sm.posterior(likelihood, draws=400, workers=n).draws["x"] for n in (1, 3)]
    assert np.array_equal(*chains)


def test_members():
    likelihood = make_gaussian(sample=draw_data, asimov=lambda v: DESIGN @ [v["mu"], v["theta"]])
    assert likelihood.nll({"mu": 1}) == approx(compute_nll({"mu": 1, "theta": 0}, DATA))
    fixed = likelihood.with_fixed({"theta": 0})
    assert fixed.gradient([1, 0]) == approx(Gaussian().gradient(np.array([1, 0])), rel=1e-10)
    assert fixed.hessian() == approx(np.linalg.inv(COVARIANCE), rel=1e-8)
    assert sm.fit(fixed).point == approx([2, 0])
    assert sm.fit(likelihood.with_range("mu", 0, 1)).parameters["mu"].at_bound
    assert sm.fit(likelihood.with_data((5, 1))).point == approx([4, 1])
    assert sm.fit(likelihood.with_data(likelihood.asimov({"mu": 7}))).point == approx(
        [7, 0], abs=1e-8
    )
    result = sm.sample(likelihood)
    assert likelihood.with_data(result.to_dict()).nll() == likelihood.with_data(result).nll()
    toy = likelihood.sample(seed=1)
    assert likelihood.with_data(toy).observed() == toy.functions
    assert likelihood.with_data(toy).digest() != likelihood.digest()
    assert make_gaussian().digest() == make_gaussian().digest()
    assert Minuit(likelihood, likelihood.start).migrad().values["mu"] == approx(1.5, abs=0.02)
    assert pickle.loads(pickle.dumps(make_gaussian())).nll() == likelihood.nll()


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize("offset", [0.0, 1e6])
def test_finite_differences_do_not_depend_on_units(unit, offset):
    def compute_poisson_nll(x):
        assert 0 <= x <= 100 * unit
        return x / unit + 1 - 10 * math.log(x / unit + 1) + offset

    estimate = sm.fit(make_scalar(compute_poisson_nll, value=0, min=0, max=100 * unit)).parameters
    assert (estimate["x"].value, estimate["x"].error) == approx((9 * unit, 10**0.5 * unit), 2e-5, 0)


@pytest.mark.parametrize("log", [math.log, np.log, lambda x: math.log(x) if x > 0 else -math.inf])
@pytest.mark.parametrize("start", [50, 0])
def test_function_with_undeclared_domain(log, start):
    estimate = sm.fit(make_scalar(lambda x: x - 2 * log(x), value=start)).parameters["x"]
    assert (estimate.value, estimate.error) == approx((2, 2**0.5), rel=2e-5)


@pytest.mark.parametrize("combine", [lambda a, b: a + b, lambda a, b: a * b, lambda a, b: a + 3])
def test_flat_directions_have_no_error(combine):
    def compute_flat_nll(values, _):
        mean = combine(values["a"], values["b"])
        return mean - 10 * np.log(mean) + 0.5 * values["c"] ** 2

    parameters = {"a": {"value": 1}, "b": {"value": 2}, "c": {"value": 1}}
    fit = sm.fit(sm.make_likelihood(compute_flat_nll, parameters), search="local")
    assert fit.parameters["b"].error is None
    assert fit.parameters["c"].error == approx(1)


def test_strongly_correlated_parameters_keep_their_errors():
    x = np.linspace(1000, 1001, 20)
    likelihood = sm.make_likelihood(
        lambda values, y: 0.5 * np.sum((y - values["a"] - values["b"] * x) ** 2),
        {"a": {}, "b": {}},
        data=2 * x + np.sin(9 * x),
    )
    expected = np.linalg.inv(np.vander(x, 2, True).T @ np.vander(x, 2, True))
    assert sm.fit(likelihood).covariance(["a", "b"]) == approx(expected, rel=1e-5)


def test_global_search_and_local_minuit():
    likelihood = make_scalar(lambda x: (x**2 - 4) ** 2 + x, value=1.5)
    assert sm.fit(likelihood).point[0] < 0
    assert sm.fit(likelihood, minimizer="minuit").point[0] < 0
    assert sm.fit(likelihood, minimizer="minuit", search="local").point[0] > 0


def test_floating_mass_gets_no_uncorrected_significance():
    x = np.arange(100.0, 160.0)

    def compute_means(values):
        return 50 + 10 * values["mu"] * np.exp(-0.5 * ((x - values["mass"]) / 2) ** 2)

    likelihood = sm.make_likelihood(
        lambda values, n: np.sum(compute_means(values) - n * np.log(compute_means(values))),
        {"mu": {"value": 0, "min": 0}, "mass": {"value": 110, "min": 100, "max": 160}},
        data=compute_means({"mu": 3, "mass": 141}),
        poi="mu",
    )
    assert sm.fit(likelihood).point == approx([3, 141], abs=1e-4)
    with pytest.raises(sm.AnalysisError, match="global significance"):
        sm.significance(likelihood, method="asymptotic")


def test_local_minuit_starts_before_newton(monkeypatch):
    starts, minimize = [], sm.Likelihood.minimize_newton

    def record_start(likelihood, start, *arguments):
        starts.append(start)
        return minimize(likelihood, start, *arguments)

    monkeypatch.setattr(sm.Likelihood, "minimize_newton", record_start)
    fit = sm.fit(make_gaussian(), minimizer="minuit", search="local")
    assert np.array_equal(starts, [fit.point])  # only the check of MIGRAD's result


@pytest.mark.parametrize("analysis", [sm.cls, sm.limit])
def test_asimov_data_outside_domain_of_nll_are_an_error(analysis):
    likelihood = sm.make_likelihood(
        lambda values, count: -stats.poisson.logpmf(count, values["s"] + 3.5),
        {"s": {"value": 1, "min": 0}},
        data=4,
        poi="s",
        asimov=lambda values: values["s"] + 3.5,
    )
    with pytest.raises(sm.AnalysisError, match=r"not finite at s = 0 .* 'asimov'"):
        analysis(likelihood, method="asymptotic")


def test_asimov_data_of_count_are_derived_from_its_sampler():
    keywords = {"parameters": {"s": {"value": 1, "min": 0}}, "data": 9, "poi": "s"}
    keywords["nll"] = lambda values, n: values["s"] + 4 - n * math.log(values["s"] + 4)
    derived = sm.make_likelihood(**keywords, sample=lambda v, rng: rng.poisson(v["s"] + 4))
    explicit = sm.make_likelihood(**keywords, asimov=lambda values: values["s"] + 4)
    assert sm.limit(derived, method="asymptotic").limit_expected == approx(
        sm.limit(explicit, method="asymptotic").limit_expected, rel=1e-5
    )
    with pytest.raises(sm.AnalysisError, match="not Gaussian and has no 'sample'"):
        sm.limit(sm.make_likelihood(**keywords), method="asymptotic")


@pytest.mark.parametrize("error_type", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize(("analysis", "call_count"), [(sm.fit, 5), (sm.posterior, 3000)])
def test_exceptions_propagate(error_type, analysis, call_count):
    remaining = [math.inf]

    def compute_failing_nll(x):
        remaining[0] -= 1
        if remaining[0] == 0:
            raise error_type("from the user's function")
        return x**2

    likelihood = make_scalar(compute_failing_nll, value=1)
    remaining[0] = call_count
    with pytest.raises(error_type, match="from the user's function"):
        analysis(likelihood)
    assert sm.fit(likelihood).point == approx([0], abs=1e-6)


def test_interrupt_signal_stops_chain():
    likelihood = make_gaussian()
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        sm.posterior(likelihood, draws=10**5)
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    ("analysis", "options", "message"),
    [
        (sm.significance, {"method": "toys"}, "has no 'sample'"),
        (sm.sample, {}, "has no 'sample'"),
        (sm.coverage, {}, "has no 'sample'"),
        (sm.gof, {}, "saturated model"),
        (sm.yields, {}, "no channels"),
        (sm.select, {}, "no channel"),
        (
            sm.test,
            {"null": "background", "alternative": "signal", "statistic": "count"},
            "channels",
        ),
    ],
)
def test_missing_capability_is_named(analysis, options, message):
    with pytest.raises(sm.AnalysisError, match=message):
        analysis(Gaussian(), **options)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"nll": 3}, "give a function nll"),
        ({"nll": lambda values: 0}, r"nll\(values, data\)"),
        ({"nll": lambda values, data: np.ones(3)}, "one real number"),
        ({"parameters": ["x"]}, "mapping"),
        ({"parameters": {"x": {"vlaue": 1}}}, "'value'"),
        ({"parameters": {"x": {"value": 1, "max": 0}}}, "outside the range"),
        ({"poi": "y"}, "not a parameter"),
        ({"gradient": lambda values, data: [1, 2]}, "one derivative for each"),
        ({"gradient": lambda values, data: [values["x"]]}, "differences of 'nll'"),
    ],
)
def test_invalid_arguments(keywords, message):
    defaults = {"nll": lambda values, data: values["x"] ** 2, "parameters": {"x": {"value": 1}}}
    with pytest.raises(sm.UsageError, match=message):
        sm.make_likelihood(**defaults | keywords)


@pytest.mark.parametrize(
    "bounds",
    [{"mu": (0, 1)}, [(0, 1), (None, None)], (np.array([0, -np.inf]), np.array([1, np.inf]))],
)
def test_bounds_of_class(bounds):
    bounded = type("Bounded", (Gaussian,), {"bounds": bounds, "start": [0.5, 0], "hypotheses": {}})
    assert sm.fit(bounded()).point == approx([1, 0.68])
    bounded.bounds = [[0, 1], [2, 3]]
    with pytest.raises(sm.UsageError, match="may be"):
        sm.fit(bounded())
