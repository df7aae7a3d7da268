"""Blind counts affect no output, and masked counts affect no fit."""

import json

import pytest

import specmodel as sm

ADD_ANALYSIS_FLAGS = ("--add", "fit", "--add", "yields")
COMMANDS = [
    ("fit", "--plot", "out.svg"),
    ("yields", "--plot", "out.svg", "--plot-kind", "postfit:search"),
    ("yields", "--mask", "search"),
    ("yields", "--asimov"),
    ("impacts",),
    ("gof",),
    ("select", "--channel", "search", "-o", "out.json"),
    ("posterior", "--draws", "100", "--chains", "2"),
    ("sample", "--toys", "2"),
    ("limit",),
    ("significance",),
    ("inspect",),
    ("validate",),
    ("digest",),
    ("publish", *ADD_ANALYSIS_FLAGS, "-o", "out.json"),
    ("report", "-o", "out.html"),
]


@pytest.fixture
def write_search(examples, tmp_path, monkeypatch):
    """Write the example to model.json, with `keys` overriding its search channel."""
    monkeypatch.chdir(tmp_path)

    def write_spec(**keys):
        spec = json.loads((examples / "regions.json").read_text())
        spec["channels"]["search"] |= keys
        spec["analyses"] = {"fit": {"type": "fit"}}
        (tmp_path / "model.json").write_text(json.dumps(spec))
        return "model.json"

    return write_spec


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_no_output_depends_on_blind_counts(command, write_search, cli, tmp_path):
    """Byte for byte, which also rules out leaks through a fit, a warning or a digest."""
    outputs = []
    for counts in ([98765.5] * 12, [0, 3] * 6):
        result = cli(command[0], write_search(blind=True, observed=counts), *command[1:], "--json")
        assert result.status == 0, result.err
        warnings = [line for line in result.err.splitlines() if line.startswith("warning")]
        outputs.append(
            (result.out, warnings, [path.read_bytes() for path in tmp_path.glob("out.*")])
        )
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize(
    "command", [("yields",), ("select",), ("inspect",), ("publish", *ADD_ANALYSIS_FLAGS)]
)
def test_no_output_depends_on_blind_events(command, cli, examples, tmp_path):
    spec, outputs = json.loads((examples / "diphoton.json").read_text()), []
    spec |= {"analyses": {}, "results": {}}
    [channel] = spec["channels"].values()
    for masses in ([125.0, 9999.0], [111.0] * 5):
        channel |= {"blind": True, "observed": {"events": {"mass": masses}}}
        (path := tmp_path / "model.json").write_text(json.dumps(spec))
        result = cli(command[0], path, *command[1:], "--json")
        assert result.status == 0, result.err
        outputs.append(
            (result.out, [line for line in result.err.splitlines() if "warning" in line])
        )
    assert outputs[0] == outputs[1]


def test_blind_channel_is_labeled_and_excluded_from_gof(write_search):
    blind = sm.compile(sm.load(write_search(blind=True)))
    result = sm.yields(blind)
    assert (result.channels["search"].observed, result.channels["search"].data) == (None, "blind")
    assert "Blind" in [label.get_text() for label in result.plot().get_legend().get_texts()]
    masked = sm.gof(sm.compile(sm.load(write_search())), mask=["search"])
    assert (sm.gof(blind).statistic, sm.gof(blind).dof) == (masked.statistic, 2)


@pytest.mark.parametrize("analysis", ["fit", "gof"])
def test_masked_channel_does_not_affect_results(analysis, write_search):
    first, second = (
        getattr(sm, analysis)(sm.compile(sm.load(write_search(observed=counts))), mask=["search"])
        for counts in ([500] * 12, [1] * 12)
    )
    assert first.tables() == second.tables()
