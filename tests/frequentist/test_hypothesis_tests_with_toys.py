"""p-values, CLs and limits from toys, against exact sums and closed forms."""

import json

import numpy as np
import pytest
from iminuit import Minuit
from scipy import optimize, stats

import specmodel as sm
from specmodel.optimize.fitter import Fitter
from specmodel.toys.ensemble import Ensemble
from specmodel.toys.runner import TOY_TOLERANCE
from tests.helpers.paths import DATA_DIRECTORY
from tests.helpers.random_models import compile_native_model

CASES = DATA_DIRECTORY / "cases"
H4L_P_VALUE = 1.57976e-5
SIGNAL = {"s": {"value": 1, "min": 0}}
HYPOTHESIS_OPTIONS = {"null": "background", "alternative": "signal"}


def create_hypotheses(signal):
    return {"background": {"fix": {"s": 0}}, "signal": {"fix": {"s": signal}}}


def compile_counting_model(observed, background, **overrides):
    return compile_native_model(
        SIGNAL, {"signal": "s", "background": background}, observed, **overrides
    )


def compile_split_counting_model(observed, background, **overrides):
    """Split the count into two identical bins, so that toys are used instead of the exact sum."""
    samples = {"signal": ["s / 2"] * 2, "background": [background / 2] * 2}
    return compile_native_model(
        SIGNAL, samples, [observed // 2, observed - observed // 2], **overrides
    )


def is_within_errors(result, key, expected, errors=4):
    value, error = np.array(getattr(result, key)), np.array(getattr(result, f"{key}_error"))
    return bool((np.abs(value - expected) <= errors * error + 1e-9).all())


@pytest.fixture(scope="module")
def high_count():
    parameters = {"s": {"value": 1, "min": 0}, "b": {"value": 1e6, "min": 0}}
    measured = {"m": {"type": "normal", "observed": 1e6, "mean": "b", "sigma": 1000}}
    return compile_native_model(
        parameters, {"s": "2500 * s", "b": "b"}, 1_000_800, auxiliary=measured
    )


@pytest.mark.parametrize("name", ["toys-tied-statistic", "toys-deficit"])
def test_reference_cases(name):
    cases = json.loads((CASES / "cases.json").read_text())
    [case] = [case for case in cases if case["name"] == name]
    likelihood = sm.compile(sm.load(CASES / case["file"]))
    result = sm.significance(likelihood, method="toys", toys=case["ntoys"])
    assert result.p_value == pytest.approx(case["expected"]["p0"], rel=case["rtol"])


def test_importance_sampling_reaches_exact_p_value(h4l):
    result = sm.significance(h4l, method="toys", toys=100_000)
    assert (result.sampling, len(result.distribution.values)) == ("importance", 100_000)
    assert result.p_value == pytest.approx(H4L_P_VALUE, rel=0.05)
    assert is_within_errors(result, "p_value", H4L_P_VALUE)


def test_ten_sigma_from_few_thousand_toys():
    result = sm.significance(compile_split_counting_model(50, 8), method="toys", toys=4000)
    assert is_within_errors(result, "p_value", stats.poisson.sf(49, 8))
    assert result.p_value_error < 0.1 * result.p_value


@pytest.mark.parametrize(
    ("analysis", "options", "keys"),
    [
        (sm.significance, {"at": {"s": 2.5}, "asimov": True}, ["p_value", "z"]),
        (sm.cls, {}, ["cls", "cls_expected"]),
    ],
)
def test_errors_match_spread_over_seeds(high_count, analysis, options, keys):
    runs = [analysis(high_count, method="toys", toys=1000, seed=n, **options) for n in range(50)]
    for key in keys:
        spread = np.std([getattr(run, key) for run in runs], axis=0, ddof=1)
        error = np.mean([getattr(run, f"{key}_error") for run in runs], axis=0)
        assert spread / error == pytest.approx(np.ones_like(error), abs=0.35), key


def test_importance_sampling_with_best_fit_at_upper_bound():
    likelihood = compile_split_counting_model(50, 8).with_range("s", 0, 5)
    result = sm.significance(likelihood, method="toys", toys=4000)
    assert is_within_errors(result, "p_value", stats.poisson.sf(49, 8))
    assert result.p_value_error < 0.1 * result.p_value


def test_tail_without_toys_gives_bound(h4l):
    result = sm.significance(h4l, method="toys", toys=1000, sampling="plain")
    assert result.is_bound
    assert stats.binom.pmf(0, 1000, result.p_value) == pytest.approx(0.05)
    assert result.z == pytest.approx(stats.norm.isf(result.p_value))
    assert "upper bound" in result.warnings[0]


@pytest.mark.parametrize(
    ("observed", "background"), [(7, 5), (60, 1), (400, 1), (10**6 + 3000, 10**6)]
)
def test_single_count_is_summed(observed, background):
    result = sm.significance(compile_counting_model(observed, background), method="toys")
    log_terms = stats.poisson.logpmf(observed + np.arange(20_000), background)
    assert (result.sampling, result.toys, result.p_value_error) == ("exact", 0, 0)
    assert result.log10_p_value == pytest.approx(np.logaddexp.reduce(log_terms) / np.log(10))
    assert result.p_value > 0
    assert stats.norm.logsf(result.z) == pytest.approx(result.log10_p_value * np.log(10))


def test_constraint_of_fixed_parameter_does_not_stop_sum(h4l):
    result = sm.significance(h4l, method="toys", fix={"b": 9.4})
    assert result.p_value == pytest.approx(stats.poisson.sf(24, 9.4))


def compute_exact_cls(signal, observed, background):
    return stats.poisson.cdf(observed, signal + background) / stats.poisson.cdf(
        observed, background
    )


def compute_exact_limit(observed, background):
    return optimize.brentq(lambda s: compute_exact_cls(s, observed, background) - 0.05, 0, 100)


@pytest.mark.parametrize(("observed", "background"), [(0, 0), (0, 3), (2, 0), (7, 5), (1, 12)])
def test_cls_and_limit_of_single_count(observed, background):
    likelihood = compile_counting_model(observed, background)
    band = stats.poisson.ppf(stats.norm.cdf([-2, -1, 0, 1, 2]), background)
    tested, limit = sm.cls(likelihood, mu=4, method="toys"), sm.limit(likelihood, method="toys")
    assert tested.cls == pytest.approx(compute_exact_cls(4, observed, background))
    assert tested.cls_expected == pytest.approx(compute_exact_cls(4, band, background))
    assert limit.limit == pytest.approx(compute_exact_limit(observed, background), rel=1e-5)
    assert limit.limit_expected == pytest.approx(
        [compute_exact_limit(n, background) for n in band], 1e-5
    )


def test_limit_from_toys_with_few_events():
    result = sm.limit(compile_split_counting_model(2, 3), method="toys", toys=10_000)
    assert is_within_errors(result, "limit", compute_exact_limit(2, 3))
    assert result.limit_error < 0.02 * result.limit
    assert result.limit_expected[2] == pytest.approx(compute_exact_limit(3, 3), rel=0.03)


@pytest.mark.parametrize(("observed", "mu"), [(9, 40), (30, 70)])
def test_tiny_cls_is_estimated(observed, mu):
    result = sm.cls(compile_split_counting_model(observed, 8), mu=mu, method="toys")
    assert is_within_errors(result, "cls", compute_exact_cls(mu, observed, 8))
    assert result.cls_error < 0.1 * result.cls


def test_deficit_beyond_all_toys_gives_bound():
    result = sm.cls(compile_split_counting_model(0, 30), mu=3, method="toys", toys=1000)
    assert result.is_bound
    assert compute_exact_cls(3, 0, 30) < result.cls < 1


def test_toys_agree_with_asymptotics_at_high_counts(high_count):
    for analysis, key in [(sm.cls, "cls"), (sm.limit, "limit")]:
        asymptotic, toys = analysis(high_count), analysis(high_count, method="toys", toys=5000)
        for quantity in (key, f"{key}_expected"):
            assert is_within_errors(toys, quantity, getattr(asymptotic, quantity)), quantity
    assert len(toys.points) <= 12


@pytest.mark.parametrize("statistic", ["likelihood-ratio", "count"])
def test_two_simple_hypotheses(cli, examples, statistic):
    arguments = ["--null", "background", "--alternative", "signal", "--statistic", statistic]
    result = cli("test", examples / "counting.json", *arguments, "--json").json
    assert (result["p_value"], result["z"]) == pytest.approx((0.237817, 0.71334), rel=1e-5)
    assert (result["size"], result["power"]) == pytest.approx(stats.poisson.sf(9, [5, 10]))
    assert sum(result["histogram"]["null"]) == pytest.approx(1)


@pytest.mark.parametrize("statistic", ["likelihood-ratio", "count"])
def test_alternative_with_fewer_events(statistic):
    likelihood = compile_counting_model(7, 5, hypotheses=create_hypotheses(5))
    result = sm.test(likelihood, null="signal", alternative="background", statistic=statistic)
    assert result.p_value == pytest.approx(stats.poisson.cdf(7, 10))


def test_z_is_negative_for_deficit_and_always_finite():
    deficit, no_events = (
        sm.test(compile_counting_model(n, 5, hypotheses=create_hypotheses(5)), **HYPOTHESIS_OPTIONS)
        for n in (3, 0)
    )
    assert deficit.z == pytest.approx(stats.norm.isf(stats.poisson.sf(2, 5)))
    assert (no_events.p_value, no_events.z) == (1, pytest.approx(stats.norm.ppf(np.exp(-5) / 2)))


def test_histograms_against_sum_over_all_outcomes():
    signal, background, observed = np.array([4.0, 1.0]), np.array([2.0, 9.0]), [6, 8]
    samples = {"s": ["4 * s", "s"], "b": background.tolist()}
    likelihood = compile_native_model(SIGNAL, samples, observed, hypotheses=create_hypotheses(1))
    counts, weights = np.mgrid[:40, :50].reshape(2, -1).T, np.log1p(signal / background)
    null, other = (stats.poisson.pmf(counts, m).prod(1) for m in (background, background + signal))
    result = sm.test(likelihood, **HYPOTHESIS_OPTIONS, toys=20_000, size=0.1)
    assert result.observed == pytest.approx(2 * (weights @ observed - signal.sum()))
    assert is_within_errors(
        result, "p_value", null[counts @ weights >= weights @ observed - 1e-9].sum()
    )
    rejected = 2 * (counts @ weights - signal.sum()) >= result.critical - 1e-9
    assert is_within_errors(result, "power", other[rejected].sum())
    assert 0.08 < result.size <= 0.1
    by_count = sm.test(likelihood, **HYPOTHESIS_OPTIONS, toys=20_000, size=0.1, statistic="count")
    assert is_within_errors(by_count, "p_value", stats.poisson.sf(13, 11))
    assert by_count.power < result.power  # Neyman and Pearson
    custom = sm.test(
        likelihood, **HYPOTHESIS_OPTIONS, statistic=lambda toy: toy.observed()["region"][0]
    )
    assert is_within_errors(custom, "p_value", stats.poisson.sf(5, 2))
    assert custom.to_dict()["provenance"]["options"]["statistic"] == "<lambda>"


def test_power_at_five_sigma():
    measured = {"x": {"type": "normal", "observed": 6.5, "mean": "s", "sigma": 1}}
    likelihood = compile_native_model(SIGNAL, auxiliary=measured, hypotheses=create_hypotheses(4))
    result = sm.test(likelihood, **HYPOTHESIS_OPTIONS, size=2.866516e-7, toys=4000)
    assert is_within_errors(result, "power", stats.norm.sf(1))
    assert is_within_errors(result, "z", 6.5)
    assert result.z_error < 0.02


def test_data_impossible_under_null_give_zero_p_value():
    result = sm.test(
        compile_counting_model(2, 0, hypotheses=create_hypotheses(3)), **HYPOTHESIS_OPTIONS
    )
    assert (result.p_value, result.power) == (0, pytest.approx(1 - np.exp(-3)))
    assert "impossible" in result.warnings[-1]


def test_invalid_hypotheses_are_rejected(h4l):
    with pytest.raises(sm.AnalysisError, match="Did you mean 'higgs'"):
        sm.test(h4l, null="background", alternative="Higs")
    with pytest.raises(sm.UsageError, match="same values"):
        sm.test(h4l, null="higgs", alternative="higgs")
    assert "--method toys" in sm.cls(h4l, toys=500, method="asymptotic").warnings[-1]


@pytest.mark.parametrize(
    ("model", "toys"),
    [
        ("sbottom/sbottom_1300_205_60", 1000),
        ("1lbb/1lbb_700_250", 100),
        ("test-signal/stau", 200),
        ("test-signal/3l_offshell", 60),
        ("test-signal/compressed_ewk", 10),
        ("agc/ttbar", 15),
    ],
)
def test_toys_of_published_models_converge(published, model, toys):
    likelihood = sm.compile(sm.load(published / f"{model}.json"))
    assert sm.cls(likelihood, method="toys", toys=toys).failed_toys == 0
    point = sm.fit(likelihood, errors=False).point
    ensemble = Ensemble(likelihood, Fitter(tolerance=TOY_TOLERANCE), point, 0, "check")
    [batch] = ensemble.iter_batches(range(2))
    for toy, actual in zip(batch, batch.fit_all(point).points, strict=True):
        minuit = Minuit(toy, actual)
        minuit.strategy = 0
        assert minuit.migrad(500, iterate=1).fval > toy.nll(actual) - 1e-5


def test_toy_limit_matches_combine(published):
    card = published / "combine/paper-CAT23001/datacard-2-template-analysis.txt"
    result = sm.limit(sm.compile(sm.load(card)), method="toys", toys=500)
    assert result.limit == pytest.approx(0.3315, abs=3 * np.hypot(0.0142, result.limit_error))
