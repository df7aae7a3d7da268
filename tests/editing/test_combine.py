"""Which parameters `combine` shares or separates, and which names `rename` changes."""

import pytest

import specmodel as sm
from tests.helpers.editing_models import generate_spec, normal_constraint, write_datacard


def create_spec(channel="SR", parameters=None, modifiers=None, **sections):
    modifiers = modifiers or {}
    samples = {
        "signal": {"yields": [4, 6], "modifiers": {"mu": {"type": "normfactor"}}},
        "top": {"yields": [40, 20], "modifiers": modifiers},
        "other": {"yields": [10, 10], "modifiers": modifiers},
    }
    parameters = {"mu": {"value": 1, "min": 0, "max": 10}} | (parameters or {})
    channels = {channel: {"observed": [55, 33], "samples": samples}}
    header = {"specmodel": 1, "poi": ["mu"], "parameters": parameters}
    return sm.load(header | {"channels": channels} | sections)


def count_parameters(spec):
    return len(sm.compile(spec).names)


def test_bin_statistics_are_uncorrelated_without_prefixes(tmp_path):
    card = sm.load(write_datacard(tmp_path / "card.txt", {"SR": 1}, nuisances=()))
    combined = sm.combine([card, sm.rename(card, {"SR": "later"})])
    assert sm.compile(combined).nll() == pytest.approx(2 * sm.compile(card).nll())
    nested = sm.combine({"a": combined, "b": combined})
    assert count_parameters(nested) - 1 == 4 * (count_parameters(card) - 1)


@pytest.mark.parametrize("target", ["specmodel", "hs3", "histfactory"])
@pytest.mark.parametrize("constraint", ["normal", "poisson"])
@pytest.mark.parametrize("adjusted", [False, True])
def test_staterror_is_uncorrelated_in_any_format(target, constraint, adjusted):
    stat = {"mc": {"type": "staterror", "errors": [3, 2], "constraint": constraint}}
    adjustment = {
        "normal": normal_constraint(1.1, 0.1),
        "poisson": {"type": "poisson", "observed": 110, "scale": 100},
    }
    parameters = {"mc[1]": {"constraint": adjustment[constraint]}} if adjusted else {}
    source = sm.convert(create_spec("SR", parameters, stat), to=target).data
    assert count_parameters(sm.combine({"a": source, "b": source})) == 1 + 2 * 2


def test_free_shapefactor_stays_shared():
    spec = create_spec(modifiers={"shape": {"type": "shapefactor"}})
    assert count_parameters(sm.combine({"a": spec, "b": spec})) == 1 + 2


def test_only_its_exact_name_separates_poi():
    specs = dict.fromkeys("ab", create_spec())
    assert sm.combine(specs, separate="*").poi == ("mu",)
    assert sm.combine(specs, separate="mu").poi == ("a_mu", "b_mu")


def test_definitions_and_measurements_follow_separated_parameter():
    spec = create_spec(
        parameters={"top": {"value": 1}},
        modifiers={"scale": {"type": "formula", "formula": "squared"}},
        definitions={"squared": "top * top"},
        auxiliary={"sideband": {"type": "poisson", "observed": 9, "mean": "9 * top"}},
    )
    combined = sm.combine({"a": spec, "b": spec}, separate="top")
    assert list(combined.channels["a_SR"].samples) == ["signal", "top", "other"]
    expected = sum(sm.compile(spec).nll({"top": value}) for value in (1.1, 0.8))
    assert sm.compile(combined).nll({"a_top": 1.1, "b_top": 0.8}) == pytest.approx(expected)


def test_prefix_never_correlates_different_parameters():
    first, second = (
        create_spec(parameters={name: {"value": 1}}, modifiers={name: {"type": "normfactor"}})
        for name in ("k", "a_k")
    )
    with pytest.raises(sm.UsageError, match="'k' and 'a_k' would both be named 'a_k'"):
        sm.combine({"a": first, "b": second}, separate="k")


def test_command_prints_what_it_shared(cli, tmp_path):
    card = write_datacard(tmp_path / "card.txt", {"SR": 1}, nuisances=("lumi", "skew"))
    command = ["combine", f"a={card}", f"b={card}", "-o", tmp_path / "both.json"]
    message = "shared 3 parameters: 'r', 'skew', 'lumi'\nshared 1 auxiliary measurement: 'skew'\n"
    assert message in cli(*command).err
    assert "shared 1 parameter: 'r'\n" in cli(*command, "--separate", "*").err


def test_renaming_channel_leaves_observable_of_that_name():
    data = generate_spec(0, unbinned=True)
    channel = data["channels"]["x"] = data["channels"].pop("mass")
    channel["samples"]["other"]["density"] = {"type": "formula", "formula": "exp(-slope * x)"}
    renamed = sm.rename(data, {"x": "y"})
    assert sm.compile(renamed).nll() == pytest.approx(sm.compile(sm.load(data)).nll())


def test_renaming_two_sets_to_one_name_keeps_bin_settings():
    first, second = (
        create_spec(name, {f"{name}_mc[0]": {"value": value}}, {f"{name}_mc": stat})
        for name, value in (("a", 1.1), ("b", 1.2))
        for stat in [{"type": "staterror", "errors": [3, 2]}]
    )
    renamed = sm.rename(sm.combine([first, second]), {"a_mc": "mc", "b_mc": "mc"})
    assert list(sm.compile(renamed).start) == [1, 1.1, 1, 1.2, 1]


def test_renaming_updates_only_options_that_reference_names():
    analyses = {
        "test": {"type": "cls", "method": "toys", "mask": ["toys"]},
        "parts": {"type": "impacts", "group": {"toys": ["to*"]}},
    }
    factor = {"toys": {"type": "normfactor"}}
    spec = create_spec("toys", {"toys": {"value": 1}}, factor, analyses=analyses)
    renamed = sm.rename(spec, {"toys": "k"})
    assert renamed.analyses["test"].options == {"method": "toys", "mask": ["k"]}
    assert renamed.analyses["parts"].options == {"group": {"toys": ["k"]}}


@pytest.mark.parametrize(
    ("names", "message"), [({"m*": "x"}, "no part"), ({"mc[0]": "x"}, "rename 'mc' as a whole")]
)
def test_names_that_cannot_be_renamed_are_rejected(names, message):
    spec = create_spec(modifiers={"mc": {"type": "staterror", "errors": [3, 2]}})
    with pytest.raises(sm.UsageError, match=message):
        sm.rename(spec, names)
