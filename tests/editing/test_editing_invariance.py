"""Pruning, combining, renaming and converting random models must not change their physics.

Set SPECMODEL_SEEDS to run more seeds than the default.
"""

import copy
import os

import numpy as np
import pytest

import specmodel as sm
from tests.helpers.editing_models import (
    CARD_NUISANCES,
    NOMINAL_VALUES,
    assert_same_likelihood,
    assert_same_results,
    generate_spec,
    write_datacard,
)

pytestmark = pytest.mark.parametrize("seed", range(int(os.environ.get("SPECMODEL_SEEDS", "2"))))
with_both_kinds = pytest.mark.parametrize("unbinned", [False, True], ids=["binned", "unbinned"])


def assert_equivalent(actual_spec, expected_likelihood, names=None):
    actual = sm.compile(actual_spec)
    assert_same_likelihood(actual, expected_likelihood, names)
    assert_same_results(actual, expected_likelihood)


def get_nominal_bin_values(spec, set_name):
    """Return the centres of the constraints on the bins of a set."""
    names = [name for name in sm.compile(spec).names if name.startswith(f"{set_name}[")]
    return {name: 1.05 if name in spec.parameters else 1.0 for name in names}


@with_both_kinds
def test_pruning_systematics_equals_fixing_them(seed, unbinned):
    spec, rng = sm.load(generate_spec(seed, unbinned=unbinned)), np.random.default_rng(seed)
    names = [name for name in NOMINAL_VALUES if rng.random() < 0.5]
    values = {name: NOMINAL_VALUES[name] for name in names}
    if seed % 2:
        names, values = [*names, "stat"], values | get_nominal_bin_values(spec, "stat")
    pruned = sm.prune(spec, systematics=names)
    floating = sm.compile(pruned)
    assert all(floating.fixed[floating.index(name)] for name in values.keys() & {*floating.names})
    assert_equivalent(pruned, sm.compile(spec).with_fixed(values))


@with_both_kinds
def test_pruning_every_systematic_leaves_only_poi(seed, unbinned):
    spec = sm.load(generate_spec(seed, unbinned=unbinned))
    pruned, original = sm.compile(sm.prune(spec, systematics="*")), sm.compile(spec)
    assert [pruned.names[index] for index in np.flatnonzero(~pruned.fixed)] == ["mu"]
    values = dict(zip(original.names, original.start, strict=True))
    values |= NOMINAL_VALUES | get_nominal_bin_values(spec, "stat")
    del values["mu"]
    assert_same_likelihood(pruned, original.with_fixed(values))


@pytest.mark.parametrize(
    "options",
    [
        {"types": name}
        for name in ("normsys", "histosys", "logshape", "formula", "lumi", "staterror")
    ]
    + [{"below": 0.07}],
    ids=str,
)
def test_pruning_by_type_or_size_keeps_nominal_yields(seed, options):
    spec = sm.load(generate_spec(seed, unbinned=True))
    samples = [sample for channel in spec.channels.values() for sample in channel.samples.values()]
    types = {modifier.type for sample in samples for modifier in sample.modifiers.values()}
    if options.get("types", "lumi") not in types:
        pytest.skip("this model has no such modifier")
    pruned, original = sm.compile(sm.prune(spec, **options)), sm.compile(spec)
    assert pruned.digest() != original.digest()

    def compute_nominal_yields(likelihood):
        values = {
            name: NOMINAL_VALUES[name] for name in NOMINAL_VALUES.keys() & {*likelihood.names}
        }
        for name, info in likelihood.structure.parameters.items():
            values |= {name: info.center} if name.startswith("stat[") else {}
        expected = likelihood.expected(values)
        return np.concatenate([y for channel in expected.values() for y in channel.values()])

    assert compute_nominal_yields(pruned) == pytest.approx(compute_nominal_yields(original), 1e-11)


@with_both_kinds
def test_pruning_channel_equals_masking_it(seed, unbinned):
    spec = sm.load(generate_spec(seed, unbinned=unbinned))
    channel = str(np.random.default_rng(seed).choice(list(spec.channels)))
    pruned = sm.compile(sm.prune(spec, channels=channel))
    assert_same_results(pruned, sm.compile(spec), mask=[channel])


@with_both_kinds
def test_combining_channels_of_model_gives_that_model(seed, unbinned):
    data = generate_spec(seed, unbinned=unbinned)
    parts, first_bin = [], 0
    for name, channel in data["channels"].items():
        parameters = {k: v for k, v in data["parameters"].items() if not k.startswith("stat[")}
        if name != "mass":
            if adjustment := data["parameters"].get(f"stat[{first_bin}]"):
                parameters["stat[0]"] = adjustment
            first_bin += len(channel["observed"])
        parts.append(sm.load(data | {"parameters": parameters, "channels": {name: channel}}))
    combined = sm.combine(parts[::-1])
    assert sm.digest(combined) == sm.digest(sm.load(data))
    assert_equivalent(combined, sm.compile(sm.load(data)))


@with_both_kinds
def test_separating_everything_adds_profile_likelihoods(seed, unbinned):
    specs = {"a": generate_spec(seed, unbinned=unbinned), "b": generate_spec(seed + 1000)}
    combined = sm.compile(sm.combine(specs, separate="*"))
    assert combined.structure.poi == ("mu",)
    for mu in (0.3, 1.7):
        fits = [sm.fit(sm.compile(sm.load(data)), fix={"mu": mu}) for data in specs.values()]
        expected = sum(fit.nll for fit in fits)
        assert sm.fit(combined, fix={"mu": mu}).nll == pytest.approx(expected, abs=1e-6)


@with_both_kinds
def test_renaming_changes_no_result(seed, unbinned):
    spec, rng = sm.load(generate_spec(seed, unbinned=unbinned)), np.random.default_rng(seed)
    names = {}
    parameters = [name for name in spec.parameters if "[" not in name]
    for old_names in (parameters, list(spec.channels), ["signal", "top", "other"]):
        names |= zip(old_names, map(str, rng.permutation(old_names)), strict=True)
    names |= {"stat": "mc stat", "response": "pi", "pair": "x"}
    renamed = sm.compile(sm.rename(spec, names))
    assert sm.fit(renamed).nll == pytest.approx(sm.fit(sm.compile(spec)).nll, abs=1e-6)
    assert_same_results(renamed, sm.compile(spec))


@pytest.mark.parametrize(
    ("target", "unbinned"),
    [("specmodel", True), ("histfactory", False), ("hs3", False), ("hs3", True)],
)
@pytest.mark.parametrize("pruned", [(), ("lumi", "offset", "stat")], ids=["whole", "pruned"])
def test_conversion_equals_its_source(seed, target, unbinned, pruned):
    spec = sm.prune(generate_spec(seed, unbinned=unbinned, target=target), systematics=pruned)
    converted = sm.load(copy.deepcopy(sm.convert(spec, to=target).data))
    assert_same_results(sm.compile(converted), sm.compile(spec))


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("specmodel", {}),
        ("hs3", {"threshold": None, "nuisances": ("lumi", "xs", "gamma", "slope", "k", "skew")}),
        ("hs3", {"threshold": 10**6, "nuisances": ("lumi", "xs", "k")}),
        ("histfactory", {"threshold": 10**6, "nuisances": ("gamma",)}),
    ],
)
def test_combined_cards_equal_one_card_in_any_format(seed, tmp_path, target, options):
    seeds = {"y1": seed, "y2": seed + 1000}
    both = write_datacard(tmp_path / "both.txt", seeds, **options)
    cards = {
        k: write_datacard(tmp_path / f"{k}.txt", {"SR": v}, **options) for k, v in seeds.items()
    }
    converted = {prefix: sm.convert(card, to=target).data for prefix, card in cards.items()}
    assert_same_results(sm.compile(sm.load(converted["y1"])), sm.compile(sm.load(cards["y1"])))
    if target == "histfactory":  # It holds the shared gmM constraint as a channel of each file.
        converted["y2"] = sm.prune(converted["y2"], channels="gamma*")
        for (
            prefix,
            workspace,
        ) in converted.items():  # Its upper bounds depend on each file's counts.
            data = converted[prefix] = sm.convert(workspace).data
            data["parameters"]["r"].pop("max", None)
    assert_same_results(sm.compile(sm.combine(converted)), sm.compile(sm.load(both)))


def test_pruning_card_equals_card_without_those_lines(seed, tmp_path):
    rng = np.random.default_rng(seed)
    names = [name for name in CARD_NUISANCES[:5] if rng.random() < 0.6]
    remaining = [name for name in CARD_NUISANCES if name not in names]
    card = write_datacard(tmp_path / "card.txt", {"SR": seed})
    shorter = write_datacard(
        tmp_path / "short.txt", {"SR": seed}, nuisances=remaining, threshold=-1
    )
    pruned = sm.prune(card, systematics=[*names, "autoMCStats", "k", "skew"])
    assert_equivalent(pruned, sm.compile(sm.load(shorter)).with_fixed({"k": 0.9, "skew": 1.1}))
