"""Evidence and Bayes factors against closed forms."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

import specmodel as sm
from tests.helpers.random_models import compile_native_model

POSITIVE = {"value": 1, "min": 0}
SIGNAL_HYPOTHESES = {"none": {"fix": {"s": 0}}, "some": {}}


def create_conjugate_model(size, seed=0):
    """Simulated counts with gamma priors on their means, and their negative binomial evidence."""
    rng = np.random.default_rng(seed)
    shapes, rates = rng.uniform(0.7, 8, size), rng.uniform(0.2, 2, size)
    counts = rng.poisson(rng.gamma(shapes, 1 / rates))
    parameters = {
        f"m{i}": POSITIVE | {"prior": {"type": "gamma", "shape": shape, "rate": rate}}
        for i, (shape, rate) in enumerate(zip(shapes.tolist(), rates.tolist(), strict=True))
    }
    hypotheses = {"fixed": {"fix": dict.fromkeys(parameters, 4.0)}, "free": {}}
    likelihood = compile_native_model(
        parameters, {"all": list(parameters)}, counts.tolist(), hypotheses=hypotheses
    )
    return likelihood, stats.nbinom.logpmf(counts, shapes, rates / (1 + rates)).sum()


def test_two_simple_hypotheses_are_exact(cli, examples):
    options = ("--null", "background", "--alternative", "signal", "--json")
    result = cli("compare", examples / "counting.json", *options).json
    assert result["bayes_factor"] == pytest.approx(0.862457, abs=1e-6)
    assert result["posterior"]["signal"] == pytest.approx(0.463075, abs=1e-6)
    assert result["bayes_factor_error"] == 0


@pytest.mark.parametrize("method", ["auto", "bridge"])
def test_reference_value(examples, method):
    result = sm.compare(sm.compile(sm.load(examples / "h4l.json")), method=method)
    assert (result.null, result.alternative) == ("background", "higgs")
    assert result.bayes_factor == pytest.approx(4697.3, abs=0.05 + 4 * result.bayes_factor_error)
    assert result.bayes_factor_error < (0.1 if method == "auto" else 47)


@pytest.mark.parametrize("size", [1, 2, 3, 50])
def test_conjugate_evidence(size):
    likelihood, exact = create_conjugate_model(size)
    result = sm.compare(likelihood, null="fixed").hypotheses["free"]
    assert result.integration == ("quadrature" if size <= 3 else "bridge")
    assert result.log_evidence_error < (3e-4 if size <= 3 else 0.01)
    assert result.log_evidence == pytest.approx(exact, abs=3 * result.log_evidence_error + 1e-9)


def test_error_of_bridge_sampling_matches_its_scatter():
    likelihood, exact = create_conjugate_model(6)
    runs = [sm.compare(likelihood, draws=400, seed=seed).hypotheses["free"] for seed in range(16)]
    pulls = [(run.log_evidence - exact) / run.log_evidence_error for run in runs]
    assert abs(np.mean(pulls)) < 1 and 0.5 < np.std(pulls) < 1.6


def create_skewed_model(size, hypotheses):
    """Simulated counts on skewed backgrounds, with two signals, and each hypothesis's evidence.

    A background with a gamma prior adds a negative binomial count to the signal's Poisson one.
    """
    rng = np.random.default_rng(1)
    shapes, rates = rng.uniform(0.7, 3, size), rng.uniform(0.3, 1, size)
    first, second = rng.uniform(0, 8 / size, (2, size))
    counts = rng.poisson(rng.gamma(shapes, 1 / rates) + first)
    signal = POSITIVE | {"prior": {"type": "uniform", "max": 4}}
    parameters = {"s": signal, "t": signal} | {
        f"b{i}": POSITIVE | {"prior": {"type": "gamma", "shape": shape, "rate": rate}}
        for i, (shape, rate) in enumerate(zip(shapes.tolist(), rates.tolist(), strict=True))
    }
    yields = [f"b{i} + {first[i]} * s + {second[i]} * t" for i in range(size)]
    fixes = {name: {"fix": fix} for name, fix in hypotheses.items()}
    likelihood = compile_native_model(
        parameters, {"all": yields}, counts.tolist(), hypotheses=fixes
    )
    signals = np.arange(counts.max() + 1)[:, None]
    background = stats.nbinom.pmf(counts - signals, shapes, rates / (1 + rates))

    def compute_likelihood(s, t):
        return (stats.poisson.pmf(signals, s * first + t * second) * background).sum(0).prod()

    def compute_evidence(fix):
        if free := {"s", "t"} - fix.keys():
            [name] = free
            return integrate.quad(
                lambda x: compute_likelihood(**fix, **{name: x}) / 4, 0, 4, epsabs=0
            )[0]
        return compute_likelihood(**fix)

    return likelihood, {name: compute_evidence(fix) for name, fix in hypotheses.items()}


SIGNALS = {"none": {"s": 0, "t": 0}, "one": {"s": 1, "t": 0}, "any": {"t": 0}, "other": {"s": 0}}


@pytest.mark.parametrize("null", ["none", "other"])
def test_factors_among_many_skewed_nuisances(null):
    likelihood, exact = create_skewed_model(60, SIGNALS)
    result = sm.compare(likelihood, null=null)
    assert not result.warnings
    for name, actual in result.hypotheses.items():
        factor, log_evidence = exact[name] / exact[null], math.log(exact[name])
        assert actual.bayes_factor_error <= 0.01 * actual.bayes_factor
        assert actual.bayes_factor == pytest.approx(factor, abs=4 * actual.bayes_factor_error)
        assert actual.log_evidence == pytest.approx(log_evidence, abs=4 * actual.log_evidence_error)


def test_bayes_factor_is_more_precise_than_evidences():
    likelihood, _ = create_skewed_model(60, {"none": SIGNALS["none"], "near": {"s": 0.1, "t": 0}})
    result = sm.compare(likelihood, draws=500)
    assert result.log_bayes_factor_error < 0.7 * result.hypotheses["none"].log_evidence_error


def test_errors_of_linked_hypotheses_match_their_scatter():
    likelihood, exact = create_skewed_model(12, SIGNALS)
    expected_probabilities = np.array(list(exact.values())) / sum(exact.values())
    factors, probabilities = [], []
    for seed in range(8):
        result = sm.compare(likelihood, null="none", draws=400, seed=seed)
        for name, probability in zip(exact, expected_probabilities, strict=True):
            probabilities.append(
                (result.posterior[name] - probability) / result.posterior_error[name]
            )
            if error := (actual := result.hypotheses[name]).bayes_factor_error:
                factors.append((actual.bayes_factor - exact[name] / exact["none"]) / error)
    for pulls in (factors, probabilities):
        assert abs(np.mean(pulls)) < 0.8 and 0.6 < np.std(pulls) < 1.5


def test_imprecise_evidence_is_omitted(monkeypatch):
    likelihood, _ = create_skewed_model(30, {"none": SIGNALS["none"], "near": {"s": 0.05, "t": 0}})
    monkeypatch.setattr("specmodel.bayes.evidence.MAX_LOG_ERROR", 0.005)
    result = sm.compare(likelihood, draws=1000, max_draws=1000).to_dict()
    assert result["hypotheses"]["near"]["log_evidence"] is None
    assert result["bayes_factor_error"] < 0.005 and "evidences" in result["warnings"][-1]
    monkeypatch.setattr("specmodel.bayes.evidence.MAX_LOG_ERROR", 1e-6)
    with pytest.raises(sm.AnalysisError, match="'near' and 'none' overlap too little"):
        sm.compare(likelihood, draws=1000, max_draws=1000)


def test_bayes_factor_is_independent_of_worker_count():
    likelihood, _ = create_skewed_model(30, {name: SIGNALS[name] for name in ("none", "any")})
    serial, parallel = (sm.compare(likelihood, draws=300, workers=count) for count in (1, 2))
    assert serial.hypotheses == parallel.hypotheses


def test_direct_bridge_matches_separate_evidences(published, monkeypatch):
    data = sm.load(published / "sbottom/sbottom_1300_205_60.json").to_dict()
    data["hypotheses"] = {"none": {"fix": {"mu_SIG": 0}}, "some": {"fix": {"mu_SIG": 1}}}
    likelihood = sm.compile(sm.load(data))
    linked = sm.compare(likelihood)
    monkeypatch.setattr("specmodel.bayes.evidence.can_bridge_directly", lambda *_: False)
    independent = sm.compare(likelihood, seed=1)
    error = math.hypot(linked.bayes_factor_error, independent.bayes_factor_error)
    assert linked.bayes_factor == pytest.approx(independent.bayes_factor, abs=4 * error)
    assert linked.bayes_factor_error < independent.bayes_factor_error / 2


@pytest.mark.parametrize("method", ["quadrature", "bridge"])
@pytest.mark.parametrize(
    ("prior", "yields", "observed", "density", "mean"),
    [
        (  # two narrow modes, far apart
            {"type": "normal", "mean": 20, "sigma": 40},
            "1 + s**2",
            2500,
            stats.norm(20, 40).pdf,
            lambda s: 1 + s**2,
        ),
        (  # an edge where the mean would be negative
            {"type": "formula", "formula": "7 / (1 + s**2)"},
            "2 + s",
            0,
            stats.cauchy.pdf,
            lambda s: 2 + s,
        ),
    ],
    ids=["modes", "edge"],
)
def test_evidence_of_multimodal_and_truncated_posteriors(
    method, prior, yields, observed, density, mean
):
    parameters = {"s": {"value": 1, "prior": prior}}
    likelihood = compile_native_model(
        parameters, {"all": yields}, observed, hypotheses=SIGNAL_HYPOTHESES
    )
    exact = integrate.quad(
        lambda s: density(s) * stats.poisson.pmf(observed, mean(s)) if mean(s) > 0 else 0,
        *(-80, 80),
        points=[-53, -47, -2, 47, 53],
    )[0]
    result = sm.compare(likelihood, method=method).hypotheses["some"]
    assert result.log_evidence == pytest.approx(
        math.log(exact), abs=4 * result.log_evidence_error + 1e-4
    )


def test_three_hypotheses_with_prior_probabilities():
    hypotheses = {f"s{s}": {"fix": {"s": s}} for s in (0, 3, 9)}
    hypotheses["s0"]["probability"] = 0.9
    likelihood = compile_native_model({"s": POSITIVE}, {"all": "s + 5"}, 9, hypotheses=hypotheses)
    weights = stats.poisson.pmf(9, [5, 8, 14]) * [0.9, 0.05, 0.05]
    result = sm.compare(likelihood)
    assert list(result.posterior.values()) == pytest.approx(weights / weights.sum())
    assert result.alternative == "s3"
    assert result.posterior_odds == pytest.approx(weights[1] / weights[0])
    pair = sm.compare(likelihood, among=["s3", "s9"])
    assert pair.posterior["s9"] == pytest.approx(weights[2] / weights[1:].sum())


def test_improper_prior_that_does_not_cancel_is_rejected():
    hypotheses = SIGNAL_HYPOTHESES | {"two": {"fix": {"s": 2}}}
    likelihood = compile_native_model({"s": POSITIVE}, {"all": "s + 5"}, 9, hypotheses=hypotheses)
    with pytest.raises(
        sm.AnalysisError, match=r"'s' floats under 'some' but not under 'none'.*Give"
    ):
        sm.compare(likelihood, null="none", alternative="some")
    result = sm.compare(likelihood, null="none", alternative="two")
    assert list(result.posterior) == ["none", "two"] and "some is left out" in result.warnings[0]


def test_range_implies_flat_prior_and_warns():
    likelihood = compile_native_model(
        {"s": POSITIVE | {"max": 20}}, {"all": "s + 5"}, 9, hypotheses=SIGNAL_HYPOTHESES
    )
    result = sm.compare(likelihood)
    average = np.diff(stats.gamma.cdf([5, 25], 10))[0] / 20
    assert result.bayes_factor == pytest.approx(average / stats.poisson.pmf(9, 5), rel=1e-5)
    assert "depends on its range" in result.warnings[0]


def test_huge_and_infinite_factors():
    hypotheses = {"none": {"fix": {"s": 0}}, "much": {"fix": {"s": 5000}}}
    huge = sm.compare(
        compile_native_model({"s": POSITIVE}, {"all": "s + 5"}, 5000, hypotheses=hypotheses)
    )
    assert huge.log_bayes_factor == pytest.approx(5000 * math.log(1001) - 5000)
    assert huge.to_dict()["bayes_factor"] is None and huge.posterior["much"] == 1
    certain = sm.compare(
        compile_native_model({"s": POSITIVE}, {"all": "s"}, 5000, hypotheses=hypotheses)
    )
    assert certain.posterior == {"much": 1, "none": 0} and "impossible" in certain.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"null": "backgrond"}, "Did you mean 'background'"),
        ({"null": "higgs", "alternative": "higgs"}, "both 'higgs'"),
        ({"among": ["higgs"]}, "needs two"),
        ({"fix": {"s": 1}}, "Drop one"),
    ],
)
def test_invalid_options_are_rejected(examples, options, message):
    with pytest.raises(sm.SpecmodelError, match=message):
        sm.compare(sm.compile(sm.load(examples / "h4l.json")), **options)
