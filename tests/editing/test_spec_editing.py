"""Specs from histograms, and combining, renaming and pruning."""

import json
import runpy

import numpy as np
import pytest
from scipy import stats

import specmodel as sm

UNIT_NORMAL_PARAMETER = {"constraint": "unit_normal"}


def create_spec(channel, observed=(12, 30), **parameters):
    stat = {"type": "staterror", "errors": [1, 3]}
    background = {
        "stat": stat,
        "jes": {"type": "histosys", "hi": [11, 22], "lo": [9, 19]},
        "tiny": {"type": "normsys", "hi": 1.001, "lo": 0.999},
    }
    samples = {
        "signal": {"yields": [2, 5], "modifiers": {"mu": {"type": "normfactor"}}},
        "background": {"yields": [10, 20], "modifiers": background},
        "rare": {"yields": ["0.01 * k", 0.01]},
    }
    declared = {
        "mu": {"value": 1, "min": 0},
        "jes": UNIT_NORMAL_PARAMETER,
        "tiny": UNIT_NORMAL_PARAMETER,
        "k": {"value": 1},
    }
    return sm.load(
        {
            "specmodel": 1,
            "poi": ["mu"],
            "parameters": declared | parameters,
            "channels": {channel: {"observed": observed, "samples": samples}},
            "auxiliary": {"aux": {"type": "poisson", "observed": 9, "mean": "9 * k"}},
            "hypotheses": {"none": {"fix": {"mu": 0}}},
            "analyses": {"held": {"type": "fit", "fix": {"jes": 1}}},
        }
    )


def compute_nll(spec, **values):
    return sm.compile(spec).nll(values)


def test_shared_parameters_and_measurements_count_once():
    first, second = create_spec("b"), create_spec("a", (15, 21))
    point = {"mu": 1.5, "jes": 0.4, "k": 1.2}
    duplicate_terms = -stats.norm.logpdf([0.4, 0]).sum() - stats.poisson.logpmf(9, 9 * 1.2)
    expected = compute_nll(first, **point) + compute_nll(second, **point) - duplicate_terms
    assert compute_nll(sm.combine([first, second]), **point) == pytest.approx(expected)


def test_separate_parameters_and_prefixes():
    combined = sm.combine(
        {"x": create_spec("a"), "y": create_spec("a")}, separate=["j*", "k", "aux"]
    )
    assert list(combined.channels) == ["x_a", "y_a"] and combined.poi == ("mu",)
    assert combined.analyses["y_held"].options == {"fix": {"y_jes": 1}}
    expected = (
        compute_nll(create_spec("a"), jes=1, k=2)
        + compute_nll(create_spec("a"))
        + stats.norm.logpdf(0)
    )
    assert compute_nll(combined, x_jes=1, x_k=2) == pytest.approx(expected)


def test_prefixes_separate_shapesys_parameters():
    template = sm.Template([5, 9], variances=[1, 2])
    spec = sm.from_histograms({"a": {"b": template}}, {"a": [4, 8]}, bin_errors="shapesys")
    assert compute_nll(sm.combine({"x": spec, "y": spec})) == pytest.approx(2 * compute_nll(spec))


def test_per_bin_settings_are_reindexed():
    conditional = create_spec("b", **{"stat[1]": {"value": 1.2, "fixed": True}})
    combined = sm.combine([conditional, create_spec("a")])
    assert [name for name, parameter in combined.parameters.items() if parameter.fixed] == [
        "stat[3]"
    ]
    assert sm.digest(sm.prune(combined, channels="a")) == sm.digest(conditional)
    assert sm.digest(sm.prune(combined, channels="b")) == sm.digest(create_spec("a"))
    assert "stat[1]" in sm.rename(combined, {"a": "c"}).parameters


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda: create_spec("a"), "channel 'a': it is both in model 1 and model 2"),
        (lambda: create_spec("b", mu={"value": 1, "min": -1}), "'min' is 0.0 and -1.0"),
        (lambda: create_spec("b", k={"value": 1, "fixed": True}), "'fixed' is False and True"),
        (lambda: create_spec("b", jes={"value": 1}), "the value is 0.0 and 1.0"),
    ],
)
def test_conflicting_definitions_are_rejected(other, cause):
    with pytest.raises(sm.SpecError, match=cause):
        sm.combine([create_spec("a"), other()])


def test_renaming_keeps_likelihood():
    names = {"k": "odd name", "jes": "scale", "stat": "mc", "a": "z", "rare": "few", "mu": "r"}
    renamed = sm.rename(create_spec("a"), names)
    values = {"odd name": 2, "scale": 0.5, "mc[1]": 1.1}
    assert compute_nll(renamed, **values) == compute_nll(
        create_spec("a"), k=2, jes=0.5, **{"stat[1]": 1.1}
    )
    assert renamed.hypotheses["none"].fix == {"r": 0} and renamed.poi == ("r",)
    assert "tiny" not in sm.rename(create_spec("a"), {"tiny": "jes"}).parameters
    with pytest.raises(sm.SpecError, match="in use"):
        sm.rename(create_spec("a"), {"rare": "signal"})


def test_pruning_systematic_equals_fixing_it():
    pruned = sm.prune(create_spec("a"), systematics="jes")
    assert compute_nll(pruned, mu=2) == pytest.approx(
        compute_nll(create_spec("a"), mu=2) + stats.norm.logpdf(0)
    )
    assert "jes" not in pruned.parameters and not pruned.analyses
    assert "analyses: 'held'" in pruned.source.warnings[0]
    assert sm.prune(create_spec("a"), systematics="k").parameters["k"].fixed


@pytest.mark.parametrize(
    ("below", "modifier_count"), [(0.0005, 3), (0.002, 2), (0.11, 1), (0.16, 0)]
)
def test_pruning_by_size(below, modifier_count):
    samples = sm.prune(create_spec("a"), below=below).channels["a"].samples
    assert list(samples["background"].modifiers) == ["stat", "jes", "tiny"][:modifier_count]


def test_pruning_removes_small_backgrounds_and_their_measurements():
    pruned = sm.prune(create_spec("a"), samples_below=0.5)
    assert list(pruned.channels["a"].samples) == ["signal", "background"]
    assert not pruned.auxiliary and "k" not in pruned.parameters


def test_pruning_matches_pyhf(published):
    pyhf = pytest.importorskip("pyhf")
    path = next(published.glob("sbottom/sbottom*.json"))
    workspace = pyhf.Workspace(json.loads(path.read_text()))
    channel, sample = workspace.channels[0], workspace.samples[0]
    reference = workspace.prune(channels=[channel], samples=[sample], modifier_types=["normsys"])
    actual = sm.prune(path, channels=channel, samples=sample, types="normsys")
    actual, reference = sm.compile(actual), sm.compile(sm.load(dict(reference)))
    assert actual.names == reference.names
    assert actual.nll(actual.start + 0.1) == pytest.approx(
        reference.nll(actual.start + 0.1), abs=1e-10
    )


def test_editing_commands_accept_any_format(cli, examples, tmp_path):
    card, out = tmp_path / "card.txt", tmp_path / "out.json"
    card.write_text(
        "bin count\nobservation 9\nbin count count\nprocess x b\nprocess 0 1\nrate 1 5\n"
    )
    counting = examples / "counting.json"
    assert "give the models prefixes" in cli("combine", counting, card).err
    rename = ["--rename", "c:r=s", "-o", out]
    assert "the value is 5.0 and 1.0" in cli("combine", counting, f"c={card}", *rename).err
    assert cli("combine", f"a={card}", f"c={card}", "--rename", "r=s", "-o", out).status == 0
    assert cli("fit", out, "--json").json["parameters"]["s"]["error"] == pytest.approx(
        4.5**0.5, 1e-3
    )
    result = cli("prune", out, "--channel", "a_*")
    assert (
        list(json.loads(result.out)["channels"]) == ["c_count"]
        and "removed 1 channel" in result.err
    )
    typo_result = cli("prune", out, "--channel", "c_cuont")
    assert typo_result.status == 2 and "Did you mean 'c_count'" in typo_result.err


def test_arrays_and_histograms_agree(tmp_path):
    hist, uproot = pytest.importorskip("hist"), pytest.importorskip("uproot")
    filled = hist.Hist.new.Var([0, 1, 3]).Weight().fill([0.5, 0.5, 2, 7], weight=[3, 4, 2, 1])
    with uproot.recreate(tmp_path / "h.root") as file:
        file["h"] = filled
    with uproot.open(tmp_path / "h.root") as file:
        stored = file["h"]
    arrays = sm.Template((np.array([7, 2]), np.array([0, 1, 3])), variances=[25, 4])
    specs = [
        sm.from_histograms({"a": {"b": histogram}}, {"a": [6, 3]})
        for histogram in (filled, stored, arrays)
    ]
    assert specs[0] == specs[1] == specs[2]
    channel = specs[0].channels["a"]
    assert channel.edges == (0, 1, 3)
    assert channel.samples["b"].modifiers["staterror_a"].errors == (5, 2)


def test_unsupported_histograms_are_rejected():
    hist = pytest.importorskip("hist")
    axis = hist.Hist.new.Regular
    unweighted = axis(2, 0, 1).Double().fill([0.1, 0.7])
    for other, cause in [
        (axis(2, 0, 1).Double().fill([0.1], weight=2), "no variances"),
        (axis(2, 0, 1).Mean().fill([0.1], sample=[2]), "profile"),
        (axis(2, 0, 2).Double(), "binning"),
        ([1, 2, 3], "rebin"),
        ("text", "array of numbers"),
    ]:
        with pytest.raises(sm.UsageError, match=f"sample 'c': .*{cause}"):
            sm.from_histograms({"a": {"b": unweighted, "c": other}})


def test_histogram_example_computes_limit(examples, capsys):
    pytest.importorskip("hist")
    spec = runpy.run_path(examples / "histograms_to_limit.py")["spec"]
    assert "limit" in capsys.readouterr().out.lower()
    assert sum(spec.channels["mass"].samples["signal"].yields) == pytest.approx(20, rel=1e-3)


def test_simplified_likelihood(examples):
    counts, means, signal = np.array([[52, 18, 9], [48, 21, 7.5], [4, 6, 5]])
    covariance = [[25, 9, 2], [9, 9, 1.8], [2, 1.8, 2.25]]
    spec = sm.simplified(counts, means, covariance, signal)
    assert sm.digest(spec) == sm.digest(sm.load(examples / "simplified.json"))
    b = np.array([50, 17, 8])
    exact = stats.poisson.logpmf(counts, 2 * signal + b).sum() + stats.multivariate_normal.logpdf(
        means, b, covariance
    )
    assert compute_nll(spec, mu=2, b0=50, b1=17, b2=8) == pytest.approx(-exact)
