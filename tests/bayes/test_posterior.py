"""Posteriors against closed forms, quadrature, another sampler, and their own calibration."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import specmodel as sm
from specmodel.bayes import warmup
from specmodel.bayes.chains import Chains
from specmodel.bayes.metric import Metric, create_identity_metric
from specmodel.bayes.modes import find_modes
from specmodel.bayes.summary import compute_diagnostics
from specmodel.bayes.target import TargetDensity, compute_potentials
from specmodel.bayes.transforms import AxisTransforms
from specmodel.optimize.fitter import Fitter
from tests.helpers.random_models import compile_native_model, create_random_workspace

POSITIVE = {"value": 1, "min": 0}
LOW, HIGH = stats.norm.cdf([-1, 1])


def assert_statistics_match(marginal, **expected):
    for key, value in expected.items():
        error = getattr(marginal, f"{key}_error")
        assert getattr(marginal, key) == pytest.approx(value, abs=4.5 * error), key


def assert_quantiles_match(marginal, distribution):
    levels = {"median": 0.5, "lower": LOW, "upper": HIGH, "upper_limit": 0.95}
    assert_statistics_match(
        marginal, **{key: distribution.ppf(level) for key, level in levels.items()}
    )
    assert marginal.upper_limit_error < 0.012 * (distribution.ppf(0.95) - distribution.ppf(0.05))


def test_reference_values(h4l):
    result = sm.posterior(h4l)
    s = result.parameters["s"]
    assert_statistics_match(
        s, mean=16.574, median=16.244, lower=11.483, upper=21.664, upper_limit=25.525
    )
    assert s.upper_limit_error < 0.1 and s.r_hat < 1.01 and s.ess > 10_000
    assert result.divergences == 0 and not result.warnings
    assert result.correlations["s"]["b"] == pytest.approx(-0.5 / 5.12, abs=0.02)
    assert (result.priors["s"].type, result.priors["s"].proper) == ("uniform", False)
    # With flat priors, s + b is close to Gamma(26), and a new count to a negative binomial.
    predicted = result.predictive["four_leptons"]
    assert predicted.mean[0] == pytest.approx(26, abs=4.5 * predicted.mean_error[0])
    assert predicted.samples["zz"][0] == pytest.approx(354.44 / 37.6, abs=0.06)
    counts = predicted.count_lower[0], predicted.count_upper[0]
    assert counts == pytest.approx(stats.nbinom.ppf([LOW, HIGH], 26, 0.5), abs=1)


def test_errors_match_scatter_between_seeds(h4l):
    runs = [sm.posterior(h4l, draws=600, seed=seed).parameters["s"] for seed in range(24)]
    for key in ("mean", "std", "median", "upper_limit", "shortest_upper"):
        errors = [getattr(run, f"{key}_error") for run in runs]
        assert 0.55 < np.std([getattr(run, key) for run in runs]) / np.mean(errors) < 1.6, key


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        ({"type": "uniform", "max": 7}, stats.uniform(0, 7)),
        ({"type": "normal", "mean": -30, "sigma": 2}, stats.truncnorm(15, np.inf, -30, 2)),
        ({"type": "lognormal", "median": 2, "sigma": 0.9}, stats.lognorm(0.9, 0, 2)),
        ({"type": "gamma", "shape": 0.3, "rate": 2}, stats.gamma(0.3, 0, 0.5)),
        ({"type": "beta", "alpha": 0.5, "beta": 0.5}, stats.beta(0.5, 0.5)),
        ({"type": "loguniform", "min": 1e-3, "max": 10}, stats.loguniform(1e-3, 10)),
        ({"type": "formula", "formula": "x * exp(-x**2 / 2)"}, stats.rayleigh()),
        ({"type": "formula", "formula": "exp(-(x - 700)**2 / 2)"}, stats.norm(700)),
        ({"type": "formula", "formula": "step(2 - x)"}, stats.uniform(0, 2)),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_without_information_posterior_is_prior(prior, distribution):
    likelihood = compile_native_model(
        {"x": {"value": 0.5, "min": 0, "prior": prior}}, {"b": "3 + 0 * x"}, 3
    )
    assert_quantiles_match(sm.posterior(likelihood).parameters["x"], distribution)
    target = TargetDensity(likelihood)  # and it is normalised
    for x in distribution.ppf([0.2, 0.7]):
        prior = target.priors[0]
        assert prior.evaluate_log_density(x) - prior.log_mass == pytest.approx(
            distribution.logpdf(x), abs=1e-6
        )


@pytest.mark.parametrize(
    ("parameter", "yields", "observed", "distribution"),
    [
        (POSITIVE, "s + 3", 0, stats.expon()),
        ({"value": 1}, "s + 3", 0, stats.expon(-3)),  # the edge is where the mean is zero
        ({"value": 1}, "s + 3", 1, stats.gamma(2, -3)),
        (POSITIVE, "1e9 * s", 3, stats.gamma(4, 0, 1e-9)),
        (POSITIVE, "1e-6 * s", 1e8, stats.gamma(1e8 + 1, 0, 1e6)),
        (POSITIVE | {"prior": {"type": "formula", "formula": "1 / s"}}, "s", 2, stats.gamma(2)),
        (
            POSITIVE | {"prior": {"type": "gamma", "shape": 0.001, "rate": 0.001}},
            "s",
            5,
            stats.gamma(5.001, 0, 1 / 1.001),
        ),
        (  # a prior that is a hundred standard deviations from the data
            POSITIVE | {"prior": {"type": "gamma", "shape": 1e4, "rate": 100}},
            "100 * s",
            30_000,
            stats.gamma(4e4, 0, 1 / 200),
        ),
    ],
)
def test_counts_with_closed_forms(parameter, yields, observed, distribution):
    assert_quantiles_match(
        sm.posterior(compile_native_model({"s": parameter}, {"all": yields}, observed)).parameters[
            "s"
        ],
        distribution,
    )


def test_shortest_intervals():
    at_bound = sm.posterior(
        compile_native_model({"s": POSITIVE}, {"all": "s"}, 0), cl=0.9
    ).parameters["s"]
    assert at_bound.shortest_lower == 0
    assert_statistics_match(at_bound, shortest_upper=np.log(10))
    lower = np.linspace(0, 0.1, 2001)
    endpoints = stats.gamma.ppf([lower, lower + 0.9], 4)
    shortest = endpoints[:, np.argmin(endpoints[1] - endpoints[0])]
    peaked = sm.posterior(
        compile_native_model({"s": POSITIVE}, {"all": "s"}, 3), cl=0.9
    ).parameters["s"]
    assert_statistics_match(peaked, shortest_lower=shortest[0], shortest_upper=shortest[1])


def test_strongly_correlated_posteriors():
    added = compile_native_model({"s": POSITIVE, "b": POSITIVE}, {"all": "s + b"}, 10_000)
    assert_quantiles_match(sm.posterior(added).parameters["s"], stats.uniform(0, 10_002))
    scaled = compile_native_model(
        {"s": POSITIVE, "a": {"constraint": "unit_normal"}}, {"all": "s * 1.3**a"}, 1e5
    )
    sigma = np.log(1.3)
    assert_quantiles_match(
        sm.posterior(scaled).parameters["s"], stats.lognorm(sigma, 0, 1e5 * np.exp(sigma**2))
    )


def test_separate_modes_get_their_weights():
    prior = {"type": "normal", "mean": 5, "sigma": 10}
    parameters = {"x": {"value": 1, "prior": prior}, "y": {"value": 1}}
    result = sm.posterior(compile_native_model(parameters, {"all": ["x**2", "y**2"]}, [100, 200]))
    assert result.minima == 4
    odds = stats.norm.pdf(10, 5, 10) / stats.norm.pdf(-10, 5, 10)
    assert (result.draws["x"] > 0).mean() == pytest.approx(odds / (1 + odds), abs=0.02)
    assert (result.draws["y"] > 0).mean() == pytest.approx(0.5, abs=0.02)


def test_prior_with_two_peaks():
    prior = {"type": "formula", "formula": "exp(-8 * (x - 1)**2) + 3 * exp(-8 * (x - 9)**2)"}
    result = sm.posterior(
        compile_native_model({"x": {"value": 1, "prior": prior}}, {"b": "3 + 0 * x"}, 3)
    )
    assert_statistics_match(result.parameters["x"], mean=7)


def test_posterior_in_far_tail_of_prior():
    prior = {"type": "normal", "mean": -5, "sigma": 0.5}
    result = sm.posterior(
        compile_native_model({"s": {"value": 1, "prior": prior}}, {"all": "s"}, 4)
    )
    grid = np.linspace(0, 2, 2000)
    weights = stats.norm.pdf(grid, -5, 0.5) * stats.poisson.pmf(4, grid)
    assert_statistics_match(result.parameters["s"], mean=grid @ weights / weights.sum())


def test_negative_prior_is_rejected():
    prior = {"type": "formula", "formula": "4 - s**2"}
    with pytest.raises(sm.AnalysisError, match=r"prior of 's' is -.* at 2\.0.*negative"):
        sm.posterior(compile_native_model({"s": {"value": 1, "prior": prior}}, {"all": "s + 3"}, 4))


def test_one_sided_systematic():
    varied = {"type": "histosys", "hi": [1300], "lo": [1250]}
    parameters = {"a": {"constraint": "unit_normal"}}
    likelihood = compile_native_model(
        parameters, {"b": {"yields": [1000], "modifiers": {"a": varied}}}, [1400]
    )
    grid = np.linspace(-3, 3, 1201)
    weights = np.exp([-likelihood.nll([a]) for a in grid])
    result = sm.posterior(likelihood)
    assert result.minima == 2
    assert_statistics_match(result.parameters["a"], mean=grid @ weights / weights.sum())


@pytest.mark.parametrize(
    ("others", "yields", "message"),
    [
        ({"e": POSITIVE}, "s + 2 + 0 * e", "as 'e' goes to inf, so"),
        ({"e": POSITIVE}, "s * e + 2", "'s' goes to inf"),
        ({"e": {"value": 1}}, "s + e", "'e' goes to -inf"),
        ({}, "10 * s / (1 + s) + 1", "'s' goes to inf"),
        ({"s": POSITIVE | {"prior": {"type": "formula", "formula": "1/s"}}}, "s + 2", "goes to 0"),
        (
            {"e": POSITIVE | {"constraint": {"type": "normal", "observed": 1, "sigma": 0.4}}},
            "s * e + 2",
            "'s' goes to inf",
        ),
        (
            {"e": POSITIVE | {"constraint": {"type": "poisson", "observed": 0, "scale": 2}}},
            "s * e + 3",
            "'s' goes to inf",
        ),
    ],
)
def test_improper_posteriors_are_rejected_by_name(others, yields, message):
    with pytest.raises(sm.AnalysisError, match=f"improper.*{message}"):
        sm.posterior(compile_native_model({"s": POSITIVE} | others, {"all": yields}, 5))


def test_free_bins_of_masked_channel_are_fixed():
    free = {"yields": [5, 5], "modifiers": {"shape": {"type": "shapefactor"}}}
    likelihood = compile_native_model(
        {"s": POSITIVE | {"max": 3}}, {"s": ["s", "s"], "b": free}, [4, 9]
    )
    assert sm.posterior(likelihood, draws=500).max_r_hat < 1.01
    result = sm.posterior(likelihood, mask=["region"])
    assert any("Only masked channels depend on shape[0]" in text for text in result.warnings)
    signal = result.parameters["s"]  # no data remain, so this is its uniform prior
    assert signal.mean == pytest.approx(1.5, abs=5 * signal.mean_error)


def test_heavy_tails_and_truncation_warn():
    efficiency = POSITIVE | {"constraint": {"type": "normal", "observed": 1, "sigma": 0.2}}
    heavy_tailed = compile_native_model({"s": POSITIVE, "e": efficiency}, {"all": "s * e + 1"}, 2)
    assert "long tail" in sm.posterior(heavy_tailed, draws=500).warnings[0]
    bounded = compile_native_model({"s": POSITIVE | {"max": 5}}, {"all": "s"}, 4)
    assert "cut off" in sm.posterior(bounded, draws=500).warnings[0]


def test_sampling_continues_until_converged_or_raises():
    likelihood = compile_native_model({"s": {"value": 1}}, {"all": "s + 3"}, 0)
    result = sm.posterior(likelihood, draws=10)
    assert result.kept_draws > 400 and result.min_ess >= 400 and result.max_r_hat < 1.01
    with pytest.raises(sm.ConvergenceError, match=r"'s' has R-hat .* effective draws"):
        sm.posterior(likelihood, max_draws=100)


def test_priors_change_no_frequentist_result():
    prior = {"prior": {"type": "normal", "mean": 2, "sigma": 0.1}}
    plain, other = (
        compile_native_model({"s": POSITIVE | overrides}, {"all": "s + 2"}, 9)
        for overrides in ({}, prior)
    )
    assert sm.fit(plain) == sm.fit(other) and sm.limit(plain, method="asymptotic") == sm.limit(
        other, method="asymptotic"
    )


def test_draws_depend_on_seed_but_not_worker_count(h4l):
    serial, parallel = (
        sm.posterior(h4l, draws=700, chains=3, workers=workers) for workers in (1, 2)
    )
    assert serial == parallel and serial.draws["s"].shape == (3, 700)
    assert np.array_equal(serial.draws["s"], parallel.draws["s"])
    assert sm.posterior(h4l, draws=700, chains=3, seed=1) != serial
    assert sm.posterior(h4l, draws=700, chains=1).max_r_hat < 1.01


def test_diagnostics_match_arviz():
    from arviz_stats.base import array_stats

    draws = np.random.default_rng(1).standard_normal((4, 500)).cumsum(axis=1) % 5
    reference = float(array_stats.rhat(draws)), float(array_stats.ess(draws))
    assert compute_diagnostics(draws) == pytest.approx(reference, rel=1e-4)


@given(st.integers(0, 1000), st.floats(0.05, 3), st.booleans())
def test_transform_its_jacobian_and_gradient(seed, width, has_offsets):
    prior = {"type": "gamma", "shape": 2, "rate": 1}
    parameters = {"a": POSITIVE | {"prior": prior}, "b": POSITIVE | {"max": 2}, "c": {"value": 0}}
    target = TargetDensity(
        compile_native_model(parameters, {"all": ["a + b", "b * exp(c)"]}, [3, 2])
    )
    axes = AxisTransforms(
        target.lower, target.upper, np.array([0.3, 0.5, 0]) * has_offsets, np.full(3, width)
    )
    rng = np.random.default_rng(seed)
    metric = Metric(np.ones(3), width * (np.eye(3) + rng.uniform(-0.2, 0.2, (3, 3))), 1)
    point, shifts = rng.normal(size=3), 1e-6 * np.eye(3)
    with target.open_density(axes, metric) as density:
        derivatives = (
            compute_potentials(density, point + shifts)
            - compute_potentials(density, point - shifts)
        ) / 2e-6
        [gradient] = density.evaluate(point).gradients
        assert axes.to_positions(density.parameter_values) == pytest.approx(
            metric.to_positions(point), abs=1e-6
        )
    assert gradient == pytest.approx(derivatives, rel=1e-4, abs=1e-4)
    with target.open_density(axes, create_identity_metric(3)) as density:
        values = []
        for position in metric.to_positions(point) + np.array([[1e-6], [-1e-6], [0]]):
            potential = compute_potentials(density, position)[0] + target.constant
            values.append(density.parameter_values.copy())
    exact = target.likelihood.nll(values[2]) - stats.gamma.logpdf(values[2][0], 2) + np.log(2)
    assert potential == pytest.approx(exact - np.log((values[0] - values[1]) / 2e-6).sum(), 1e-4)


def test_chains_start_at_low_potential(published):
    """Unit-variance start points around this minimum can have potentials of 1e7."""
    model = sm.compile(sm.load(published / "test-signal/compressed_ewk.json"))
    target = TargetDensity(model.with_fixed({model.structure.poi[0]: 1}))
    modes, chains = find_modes(target, Fitter()), Chains(target, 16, [1], 1)
    axes = AxisTransforms(target.lower, target.upper, np.zeros(target.size), modes.metric.widths)
    minima = modes.points[:, target.free]
    warmup._initialize_chains(chains, warmup._create_geometry(axes, modes.metric, minima), minima)
    assert chains.evaluate(axes, modes.metric, chains.points).potentials.max() < 2 * target.size


def test_simulation_based_calibration():
    """A value drawn from the prior has a uniform rank among the posterior draws for its data."""
    distributions = {
        "s": stats.gamma(2, 0, 2),
        "e": stats.beta(5, 2),
        "b": stats.lognorm(0.5, 0, 3),
    }
    parameters = {
        "s": POSITIVE | {"prior": {"type": "gamma", "shape": 2, "rate": 0.5}},
        "e": {"value": 0.5, "prior": {"type": "beta", "alpha": 5, "beta": 2}},
        "b": POSITIVE | {"prior": {"type": "lognormal", "median": 3, "sigma": 0.5}},
    }
    likelihood = compile_native_model(
        parameters, {"all": ["3 * s * e + b", "s + 2 * b", "4 * b"]}, [1, 1, 1]
    )
    rng, ranks = np.random.default_rng(5), []
    for seed in range(60):
        truth = {
            name: distribution.rvs(random_state=rng) for name, distribution in distributions.items()
        }
        simulated = likelihood.with_data(likelihood.sample(truth, seed=rng))
        draws = sm.posterior(simulated, draws=300, seed=seed, workers=1).draws
        ranks.append([(draws[name] < value).mean() for name, value in truth.items()])
    assert stats.kstest(ranks, "uniform", axis=0).pvalue.min() > 0.01


def test_agreement_with_emcee_on_shape_model():
    emcee = pytest.importorskip("emcee")
    background = {
        "yields": [30, 20, 8],
        "modifiers": {
            "tilt": {"type": "histosys", "hi": [36, 21, 6], "lo": [27, 20, 11]},
            "rate": {"type": "normsys", "hi": 1.25, "lo": 0.9},
            "mc": {"type": "shapesys", "errors": [3, 4, 5]},
        },
    }
    parameters = {"mu": POSITIVE} | {n: {"constraint": "unit_normal"} for n in ("tilt", "rate")}
    samples = {"signal": ["mu", "5 * mu", "4 * mu"], "background": background}
    likelihood = compile_native_model(parameters, samples, [33, 29, 9])

    def log_posterior(point):
        return -likelihood.nll(point) if (point >= likelihood.lower).all() else -np.inf

    other = emcee.EnsembleSampler(24, 6, log_posterior, moves=emcee.moves.DEMove())
    start = likelihood.start + 0.1 * np.random.default_rng(2).standard_normal((24, 6))
    other.run_mcmc(emcee.State(start, random_state=np.random.RandomState(3).get_state()), 2500)
    reference, actual = other.get_chain(discard=300), sm.posterior(likelihood).parameters
    errors = reference.std(axis=(0, 1)) * np.sqrt(
        other.get_autocorr_time(tol=0) / reference[..., 0].size
    )
    for name, draws, error in zip(likelihood.names, reference.T, errors, strict=True):
        assert actual[name].mean == pytest.approx(draws.mean(), abs=4.5 * error)
        assert actual[name].std == pytest.approx(draws.std(), rel=0.08)


def test_unbinned_channel(examples):
    likelihood = sm.compile(sm.load(examples / "diphoton.json"))
    best = {name: estimate.value for name, estimate in sm.fit(likelihood).parameters.items()}
    fixed_values = {name: value for name, value in best.items() if name != "s"}
    grid, min_nll = np.linspace(0, 4 * best["s"], 400), likelihood.nll(best)
    weights = np.exp([min_nll - likelihood.nll(fixed_values | {"s": s}) for s in grid])
    result = sm.posterior(likelihood, fix=fixed_values, draws=400)
    assert_statistics_match(
        result.parameters["s"],
        mean=integrate.trapezoid(grid * weights) / integrate.trapezoid(weights),
    )
    (predicted,) = result.predictive.values()
    assert predicted.mean[0] == pytest.approx(result.parameters["s"].mean + best["b"], rel=1e-3)


def test_peak_memory_scales_with_draws():
    likelihood = sm.compile(sm.load(create_random_workspace(4)))
    sm.posterior(likelihood, draws=300)
    tracemalloc.start()
    result = sm.posterior(likelihood, draws=6000, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 8 * result.kept_draws * len(result.draws) + 4e6


def test_command_saves_draws_and_verifies(cli, examples, tmp_path):
    saved, published = tmp_path / "draws.npz", tmp_path / "published.json"
    result = cli(
        "posterior", examples / "bayes.json", "--draws", 500, "--save-draws", saved, "--json"
    )
    assert result.status == 0 and "draws" not in result.json
    assert np.load(saved)["mu"].mean() == pytest.approx(result.json["parameters"]["mu"]["mean"])
    assert cli("publish", examples / "bayes.json", "-o", published).status == 0
    assert cli("verify", published).status == 0
    rejected = cli("posterior", examples / "counting.json", "--fix", "s=1")
    assert rejected.status == 1 and "every parameter is fixed" in rejected.err


def test_export_to_arviz(h4l):
    pytest.importorskip("arviz_base")
    result = sm.posterior(h4l, draws=300)
    tree = result.to_arviz()
    assert np.array_equal(tree.posterior["s"], result.draws["s"])
    assert tree.sample_stats["diverging"].dims == ("chain", "draw")


def test_bayesian_limits_match_combine(published):
    for card, limit, error in [
        ("counting/simple-counting-experiment.txt", 0.672292, 0.0),
        ("paper-CAT23001/datacard-1-counting-experiment.txt", 2.229, 0.015),
    ]:
        result = sm.posterior(sm.compile(sm.load(published / "combine" / card)))
        r = result.parameters["r"]
        assert r.upper_limit == pytest.approx(limit, abs=4 * np.hypot(r.upper_limit_error, error))


def test_published_model_converges(published):
    result = sm.posterior(sm.compile(sm.load(published / "sbottom/sbottom_1300_205_60.json")))
    mu = result.parameters["mu_SIG"]
    assert result.max_r_hat < 1.01 and mu.upper_limit_error < 0.01 * mu.upper_limit
    assert not result.warnings


def test_improper_posterior_error_starts_with_cause():
    workspace = create_random_workspace(0)
    free = {"name": "twin", "type": "normfactor", "data": None}
    for channel in workspace["channels"]:
        channel["samples"][0]["modifiers"].append(free)
    with pytest.raises(sm.AnalysisError, match=r"^the posterior is improper"):
        sm.posterior(sm.compile(sm.load(workspace)))
