"""Datacards, against Combine's published results and its formulas written out with NumPy."""

import math
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import specmodel as sm

HEADER = """imax 1
bin a
observation 12
bin a a a
process s b c
process 0 1 2
rate 3 8 2
"""


@pytest.fixture
def load_card(tmp_path):
    def write_and_load(text, **options):
        (tmp_path / "card.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return sm.load(tmp_path / "card.txt", **options)

    return write_and_load


def get_yields(spec, **values):
    return {
        name: yields_array[0]
        for name, yields_array in sm.compile(spec).expected(values)["a"].items()
    }


def compute_smooth_step(x):
    x = np.clip(x, -1, 1)
    return x * (3 * x**4 - 10 * x**2 + 15) / 8


def compute_asymmetric_power(down, up, x):
    return math.exp(
        x * (math.log(up / down) + compute_smooth_step(2 * x) * math.log(up * down)) / 2
    )


@pytest.mark.parametrize("x", [-2.0, -0.4, 0.0, 0.2, 0.5, 1.0])
def test_rate_nuisances(load_card, x):
    spec = load_card(
        HEADER + "n lnN 1.2 0.8/1.1 -\nu lnU - - 2\ng gmN 4 - - 0.5\nt trG 0.3 - -\n"
        "k rateParam * b 2 [0,5]\nf rateParam a c TMath::Sqrt(@0)*@1 k,e\ne extArg 3 [const]"
    )
    assert get_yields(spec, r=2, n=x, u=x / 2, g=6, t=x, k=4) == pytest.approx(
        {
            "s": 2 * 3 * 1.2**x * (1 + 0.3 * x),
            "b": 8 * compute_asymmetric_power(0.8, 1.1, x) * 4,
            "c": 0.5 * 6 * 2 ** (x / 2) * 2 * 3,
        },
        rel=1e-12,
    )
    ranges = {name: estimate.range for name, estimate in spec.parameters.items()}
    assert ranges["r"] == (0, math.inf) and ranges["u"] == (-1, 1) and ranges["k"] == (0, 5)
    assert ranges["t"] == (-1 / 0.3, 7) and spec.parameters["u"].constraint is None


def test_constraints(load_card):
    likelihood = sm.compile(
        load_card(
            HEADER + "g gmN 4 - - 0.5\nm gmM 0.2 - -\np rateParam a b 1\np param 1 0.1\n"
            "q param 1 -0.1/+0.3\nq rateParam a b 1"
        )
    )

    def compute_expected_nll(g, m, p, q):
        pull = (q - 1) / (0.3 if q > 1 else 0.1)
        terms = stats.poisson.logpmf([12, 4], [3 * m + 8 * p * q + 0.5 * g, g]).sum()
        gamma = stats.gamma.logpdf(m, 25, scale=0.04)
        return -(terms + gamma + stats.norm.logpdf(p, 1, 0.1) - pull**2 / 2)

    points = [
        dict(zip("gmpq", v, strict=True))
        for v in [(5, 1, 1, 1), (3, 0.8, 1.2, 0.9), (6, 1.3, 0.9, 1.4)]
    ]
    assert (
        np.ptp([likelihood.nll(point) - compute_expected_nll(**point) for point in points]) < 1e-10
    )


def test_groups_and_edits(load_card):
    spec = load_card(
        HEADER + "x lnN 1.1 1.2 1.3\ny lnN 1.5 1.5 -\nnuisance edit rename b|c a x z\n"
        "nuisance edit drop s * y\nnuisance edit add c * y lnN 2\nnuisance edit freeze z\n"
        "theory group = x\ntheory group += y"
    )
    assert get_yields(spec, x=1) == pytest.approx({"s": 3.3, "b": 8, "c": 2})
    assert get_yields(spec, y=1, z=1) == pytest.approx({"s": 3, "b": 8 * 1.8, "c": 2 * 2.6})
    assert [spec.parameters[name].group for name in "xyz"] == ["theory", "theory", None]
    assert spec.parameters["z"].fixed


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.encode("utf-16"),
        lambda text: "Rate of a search\n\n" + text.replace(" ", "\t").replace("\n", " # note\n\n"),
        lambda text: text.replace("observation", "Observation").replace("lnN", "LNN"),
        lambda text: text.replace("process s b c\nprocess 0 1 2", "process 0 1 2\nprocess s b c"),
        lambda text: text.replace("bin a\n", "") + " 20% on the signal",
    ],
)
def test_formatting_does_not_change_digest(load_card, change):
    text = HEADER + "n lnN 1.2 - -"
    assert sm.digest(load_card(change(text))) == sm.digest(load_card(text))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (HEADER + "n lnN 1.2 -", 8, "2 values for 3 columns"),
        (HEADER + "n lnN 1,2 - -", 8, "decimal point"),
        (HEADER + "n lnN nan - -", 8, "expected a number"),
        (HEADER + "n lnN 0/1.2 - -", 8, "must be positive"),
        (HEADER + "\nn lnM 1.2 - -", 9, "'lnM' is not a kind"),
        (HEADER + "n discrete", 8, "discrete nuisance 'n' cannot be converted"),
        (HEADER + "n gmN 9 - 0.1 -", 8, "is not the rate"),
        (HEADER + "n lnN 2 - -\nn gmN 4 - 2 -", 9, "another constraint on line 8"),
        (HEADER + "k rateParam a d 1", 8, "no process matches 'd'"),
        (HEADER + "k rateParam a b 1 [5,0]", 8, "reversed"),
        (HEADER.replace("s b", "s\0 b"), 5, "invisible character"),
        (HEADER + "k rateParam a b @0*2 missing", 8, "'missing' is not a declared"),
        (HEADER + "k rateParam a b (1/2)*@0 r", 8, "whole number 0"),
        (HEADER + "g group = nothing", 8, "'nothing' is not in the card"),
        (HEADER + "nuisance edit drop (a+)+b * x", 8, "so many repeats"),
        (HEADER.replace("imax 1", "imax 2"), 1, "imax is 2"),
        (HEADER.replace("imax 1", "kmax 2"), 1, "kmax is 2"),
        (HEADER.replace("observation", "observaton"), 3, "Did you mean 'observation'"),
        (HEADER.replace("12", "-1"), 3, "observed"),
        (HEADER.replace("8 2", "8"), 7, "'rate' has 2 values"),
        (HEADER.replace("rate 3", "n lnN 2 - -\nrate 3"), 7, "before the 'rate' line"),
        ("shapes * * root://host//a.root $PROCESS\n" + HEADER, 1, "there is no file"),
        ("shapes * * a.pkl $PROCESS\n" + HEADER, 1, "save it as CSV"),
        ("shapes * * card.txt $PROCESS\n" + HEADER, 1, "cannot read 'card.txt'"),
        ("shapes * * a.root h$MASS\n" + HEADER, 1, "--mass"),
    ],
)
def test_errors_report_line_and_cause(load_card, text, line, cause):
    with pytest.raises(sm.SpecError) as raised:
        load_card(text)
    assert [(problem.line, cause in problem.message) for problem in raised.value.problems] == [
        (line, True)
    ]


def test_rate_parameter_edge_cases(load_card):
    lines = "k rateParam a b 9 [0,5]\nheld rateParam a b 2 [2,2]\nidle rateParam a c 1"
    spec = load_card(HEADER.replace("8 2", "8 0") + lines)
    assert get_yields(spec) == {"s": 3, "b": 8 * 5 * 2} and "starts at 5" in spec.source.warnings[0]
    assert spec.parameters["held"].fixed and "idle" not in spec.parameters


FUZZ_CARD = HEADER + (
    "n lnN 1.2 0.8/1.1 -\ng gmN 4 - - 0.5\nm gmM 0.2 - -\nu unif 0 1 - 1 -\np param 1 -0.1/+0.2\n"
    "k rateParam * b 2 [0,5]\nf rateParam a c @0*@1 k,p\nx group = n\n* autoMCStats 0\n"
    "nuisance edit add b a n lnN 1.3 addq\nnuisance edit rename n z\n"
)


@settings(max_examples=300)
@given(
    st.integers(0, 999),
    st.sampled_from(
        ["", "0", "-1", "1e308", "1e-320", "*", "a", "r", "(", "[", "1/", "shape", "\n"]
    ),
)
def test_corrupted_card_never_crashes(tmp_path_factory, index, token):
    tokens = FUZZ_CARD.replace("\n", " \n ").split(" ")
    tokens[index % len(tokens)] = token
    (path := tmp_path_factory.getbasetemp() / "damaged.txt").write_text(" ".join(tokens))
    assert all(problem.line for problem in sm.validate(path).problems)


def test_values_past_last_column_are_reported(load_card):
    assert "4 values for 3 columns" in load_card(HEADER + "n lnN - 1.2 - 1.3").source.warnings[0]


TEMPLATE_CARD = """shapes * * {file} {pattern}
bin a
observation -1
bin a a a
process s b c
process 0 1 2
rate -1 -1 -1
n lnN 1.1 0.9/1.3 -
x {kind} 1 0.5 -
y {kind} - 2 1
{last}
"""
SCALES = {"s": {"x": 1}, "b": {"x": 0.5, "y": 2}, "c": {"y": 1}}


def create_random_templates(seed):
    rng = np.random.default_rng(seed)
    templates = {("data_obs", ""): (rng.poisson(20, 5), np.zeros(5))}
    for process in SCALES:
        nominal = rng.uniform(1, 20, 5) * [1, 1, 1, 1, process != "c"]
        templates[process, ""] = nominal, (nominal * rng.choice([0, 0.1, 0.4, 0.8, 2], 5)) ** 2
        for name in ("xUp", "xDown", "yUp", "yDown"):
            templates[process, name] = nominal * rng.uniform(0.3, 1.7, 5), nominal
    return templates


def write_csv(directory, templates, kind, last_line):
    rows = [
        f"a,{process},{name or 'nominal'},{index},{value},{variance}"
        for (process, name), pair in templates.items()
        for index, (value, variance) in enumerate(zip(*pair, strict=True))
    ]
    (directory / "t.csv").write_text(
        "\n".join(["channel,process,systematic,bin,sum_w,sum_ww", *rows])
    )
    pattern = "$CHANNEL:$PROCESS $CHANNEL:$PROCESS:$SYSTEMATIC"
    text = TEMPLATE_CARD.format(file="t.csv", pattern=pattern, kind=kind, last=last_line)
    (directory / "card.txt").write_text(text)
    return directory / "card.txt"


def morph_template(templates, process, values, is_log, as_density):
    """Return the morphed template and its normalization factor."""
    nominal = templates[process, ""][0]
    norm = {
        "s": values["r"] * 1.1 ** values["n"],
        "b": compute_asymmetric_power(0.9, 1.3, values["n"]),
    }
    norm, shift = norm.get(process, 1.0), np.zeros(5)
    for name, scale in SCALES[process].items():
        sides = [templates[process, name + side][0] for side in ("Down", "Up")]
        rates = [side.sum() / nominal.sum() for side in sides]
        if max(abs(rate - 1) for rate in rates) >= 1e-3:
            norm *= compute_asymmetric_power(*(rate**scale for rate in rates), values[name])
        lo, hi = (side / rate for side, rate in zip(sides, rates, strict=True))
        lo, hi = (
            np.log((s + 1e-300) / (nominal + 1e-300)) if is_log else s - nominal for s in (lo, hi)
        )
        x, region = scale * values[name], min(1, *SCALES[process].values())
        shift += x / 2 * (hi - lo + (hi + lo) * compute_smooth_step(x / region))
    shape = nominal * np.exp(shift) if is_log else nominal + shift
    if not as_density:
        shape *= nominal.sum() / shape.sum() if is_log else 1
        return np.maximum(shape, 1e-9), norm
    shape = shape if is_log else np.maximum(shape, 1e-9 * nominal.sum())
    return shape * nominal.sum() / shape.sum(), norm


@pytest.mark.parametrize("kind", ["shape", "shapeN"])
@pytest.mark.parametrize("last_line", ["", "* autoMCStats 0", "a autoMCStats 10"])
@given(seed=st.integers(0, 10**6))
def test_templates_match_combine_formulas(tmp_path_factory, kind, last_line, seed):
    templates = create_random_templates(seed)
    spec = sm.load(write_csv(tmp_path_factory.mktemp("card"), templates, kind, last_line))
    likelihood, rng = sm.compile(spec), np.random.default_rng(seed)
    point = likelihood.start + rng.uniform(-0.9, 0.9, len(likelihood.names))
    values = dict(zip(likelihood.names, point, strict=True)) | {"y": rng.uniform(-3, 3)}
    parts = {
        p: morph_template(templates, p, values, kind == "shapeN", not last_line) for p in SCALES
    }
    mean, unused = sum(shape * norm for shape, norm in parts.values()), set(values) - set("rnxy")
    for row in range(5) if last_line else ():
        errors = {p: math.sqrt(templates[p, ""][1][row]) for p in SCALES}
        total, error = (
            sum(templates[p, ""][0][row] for p in "bc"),
            math.hypot(errors["b"], errors["c"]),
        )
        threshold, name = int(last_line.split()[-1]), f"prop_bina_bin{row}"
        if error and round((total / error) ** 2) > threshold:
            mean[row] += values[name] * math.hypot(*(errors[p] * parts[p][1] for p in SCALES))
            unused.remove(name)
            continue
        for process, (shape, norm) in parts.items():
            if error and errors[process]:
                pull, ratio = (
                    values[f"{name}_{process}"],
                    templates[process, ""][0][row] / errors[process],
                )
                is_count = ratio >= 1 and round(ratio**2) <= threshold
                change = (
                    (pull / round(ratio**2) - 1) * shape[row]
                    if is_count
                    else pull * errors[process]
                )
                mean[row] += norm * change
                unused.remove(f"{name}_{process}")
    assert not unused
    assert sum(likelihood.expected(values)["a"].values()) == pytest.approx(mean, rel=1e-9, abs=1e-7)


@pytest.mark.parametrize("last_line", ["", "* autoMCStats 0"])
def test_derivatives_of_templates(tmp_path, last_line):
    likelihood = sm.compile(
        sm.load(write_csv(tmp_path, create_random_templates(1), "shapeN", last_line))
    )
    point = likelihood.start + 0.2
    steps = 1e-6 * np.eye(len(point))
    for exact, function in (
        (likelihood.gradient, likelihood.nll),
        (likelihood.hessian, likelihood.gradient),
    ):
        derivatives = [(function(point + h) - function(point - h)) / 2e-6 for h in steps]
        assert exact(point) == pytest.approx(np.array(derivatives), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("x", [-1.7, 0.4, 1.0, 2.0])
def test_quadrature_errors_scale_with_any_interpolation(x):
    varied = {
        code: {"type": "normsys", "parameter": "x", "hi": 1.4, "lo": 0.9, "interpolation": code}
        for code in ("code1", "code4", "combine")
    }
    width = {"type": "quadrature", "errors": {"b": 2, "c": 1}}
    samples = {"b": {"yields": 1, "modifiers": varied}, "c": {"yields": 1}}
    samples["e"] = {"yields": 1, "modifiers": {"width": width}}
    spec = {
        "specmodel": 1,
        "parameters": {"x": {"value": 0}},
        "channels": {"a": {"samples": samples}},
    }
    result = get_yields(sm.load(spec), x=x)
    assert result["e"] == pytest.approx(math.hypot(2 * result["b"], 1), rel=1e-12)


def test_root_files(tmp_path, monkeypatch):
    uproot = pytest.importorskip("uproot")
    templates = create_random_templates(2)
    with uproot.recreate(tmp_path / "t125.root") as file:
        for (process, name), (values, _) in templates.items():
            file[f"a/{process}{name}"] = values.astype(float), np.arange(6.0)
    path = write_csv(tmp_path, templates, "shape", "")
    expected = sm.compile(sm.load(path)).nll({"x": 1, "y": -0.3})
    pattern = "$CHANNEL/$PROCESS $CHANNEL/$PROCESS$SYSTEMATIC"
    text = TEMPLATE_CARD.format(file="t$MASS.root", pattern=pattern, kind="shape?", last="")
    path.write_text(text + "z shape? 1.5 - -")
    likelihood = sm.compile(sm.load(path, mass="125.0"))
    assert likelihood.nll({"x": 1, "y": -0.3}) + stats.norm.logpdf(0) == pytest.approx(expected)
    signal = likelihood.expected({"z": 1})["a"]["s"]
    assert signal == pytest.approx(1.5 * templates["s", ""][0])
    monkeypatch.setitem(sys.modules, "uproot", None)
    with pytest.raises(sm.SpecError, match="pip install uproot"):
        sm.load(path, mass=125)


def test_asymptotic_limit_matches_combine(published):
    spec = sm.load(published / "combine/counting/realistic-counting-experiment.txt")
    result = sm.limit(sm.compile(spec), method="asymptotic")
    assert (result.limit, result.limit_expected[2]) == pytest.approx((1.6281, 2.3281), rel=0.01)


@pytest.mark.parametrize(
    ("name", "mass", "masked", "best", "down", "up"),
    [
        ("template-analysis_shapeInterp", 200, [], 0.619, 0.601, 0.608),
        ("template-analysis_shapeNInterp", 200, [], 0.603, 0.606, 0.607),
        ("templ_datacard_largeYields", None, [], 0.975, 0.083, 0.091),
        ("htt_multiple_regions", 125, ["htt_tt_2_8TeV"], 0.943, 0.790, 0.917),
    ],
)
def test_intervals_match_combine(published, name, mass, masked, best, down, up):
    """Combine prints three decimals, so each end, a sum of two of them, is accurate to 0.001.

    Its best fit is where Minuit stopped, up to 1e-4 above the minimum of -ln L by default.
    """
    spec = sm.load(published / f"combine/ci-templates/{name}.txt", mass=mass)
    likelihood = sm.compile(spec).with_range("r", -5, 5).with_masked(masked)
    interval = sm.interval(likelihood, method="profile")
    assert (interval.lower, interval.upper) == pytest.approx((best - down, best + up), abs=1e-3)
    assert sm.fit(likelihood, fix={"r": best}).nll - sm.fit(likelihood).nll < 2e-5


def test_toy_limit_matches_combine(published):
    spec = sm.load(published / "combine/paper-CAT23001/datacard-2-template-analysis.txt")
    limit = sm.limit(sm.compile(spec), method="toys", toys=1000, seed=1, workers=1)
    assert limit.failed_toys == 0
    assert limit.limit == pytest.approx(0.3315, abs=3 * 0.0142)


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("counting/simple-counting-experiment", 0.672292),
        ("paper-CAT23001/datacard-1-counting-experiment", 2.229),
    ],
)
def test_bayesian_limits_match_combine(published, name, limit):
    posterior = sm.posterior(sm.compile(sm.load(published / f"combine/{name}.txt")), seed=1)
    assert posterior.parameters["r"].upper_limit == pytest.approx(limit, rel=0.04)


def test_minimum_at_yield_floor():
    """With zero events, the minimum is on the line in (x, y) where the yield equals `floor`."""
    shifts = {
        name: {"type": "histosys", "hi": 10 + shift, "lo": 10 - shift}
        for name, shift in [("x", 6), ("y", 8)]
    }
    channel = {"observed": 0, "samples": {"b": {"yields": 10, "floor": 0, "modifiers": shifts}}}
    channel["samples"]["c"] = {"yields": 1}
    pulls = {name: {"constraint": "unit_normal"} for name in "xy"}
    fit = sm.fit(
        sm.compile(sm.load({"specmodel": 1, "parameters": pulls, "channels": {"a": channel}}))
    )
    assert fit.converged and fit.point == pytest.approx([-0.6, -0.8], abs=1e-3)
    assert fit.nll == pytest.approx(1 + 0.5 + math.log(2 * math.pi), abs=1e-6)


def test_limit_with_nondifferentiable_likelihood(published):
    likelihood = sm.compile(
        sm.load(published / "combine/ci-templates/htt_multiple_regions.txt", mass=125)
    )
    assert sm.cls(
        likelihood, mu=sm.limit(likelihood, method="asymptotic").limit, method="asymptotic"
    ).cls == pytest.approx(0.05, rel=1e-3)


def test_pruning_bin_errors_equals_omitting_them(tmp_path):
    templates = create_random_templates(3)
    pruned = sm.prune(
        write_csv(tmp_path, templates, "shape", "* autoMCStats 10"), systematics="autoMCStats"
    )
    without = sm.load(write_csv(tmp_path, templates, "shape", "* autoMCStats -1"))
    assert sm.digest(pruned) == sm.digest(without)


def test_rooworkspace_is_rejected(published):
    with pytest.raises(sm.SpecError, match=r"txt:6: 'w:sig', from a RooWorkspace"):
        sm.load(published / "combine/paper-CAT23001/datacard-3-parametric-analysis.txt")


def test_rate_parameter_takes_any_shell_pattern(load_card):
    assert get_yields(load_card(HEADER + "k rateParam * [bc] 2")) == {"s": 3, "b": 16, "c": 4}


def test_nuisance_cannot_be_named_r(load_card):
    with pytest.raises(sm.SpecError, match="'r' is the signal strength"):
        load_card(HEADER + "r lnN 1.2 - -")
