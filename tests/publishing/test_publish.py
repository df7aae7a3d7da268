"""Publishing and verifying."""

import copy
import json
from dataclasses import dataclass, field

import numpy as np
import pytest

import specmodel as sm
from specmodel._utils.tolerances import RARE_EVENT_COUNT, declare_factor_of_three
from specmodel.analyses.shared.analysis import analysis
from specmodel.editing.init import STARTER_SPEC
from specmodel.jobs import run
from specmodel.options import Options
from specmodel.publishing import publish, record_checks, verify
from specmodel.publishing.checksum import compute_checksum
from specmodel.results import Result
from specmodel.spec.records import Record
from tests.helpers.paths import DATA_DIRECTORY

STORED_PATHS = sorted((DATA_DIRECTORY / "published").glob("*.json"))


@pytest.fixture(scope="module")
def text(examples):
    return publish.serialize_published_spec(sm.publish(examples / "h4l.json"))


@pytest.fixture
def data(text):
    return json.loads(text)


def update_checksums(data):
    """Recompute the checksum of every record in `data`, as another machine would."""
    entries = sm.load(data).analyses
    for name, record in data["results"].items():
        record["provenance"]["checksum"] = compute_checksum(
            Record(**record), entries[name], entries
        )
    return data


def test_publishing_again_gives_same_bytes(cli, examples, text, tmp_path):
    path = tmp_path / "published.json"
    for source in (examples / "h4l.json", path):
        assert cli("publish", source, "-o", path, "--workers", 2).status == 0
        assert path.read_text() == text
    assert cli("verify", path, "--json").json["verified"] is True
    assert cli("validate", "--strict", path).status == 0
    assert cli("digest", path).out == cli("digest", examples / "h4l.json").out


@pytest.mark.parametrize("path", STORED_PATHS, ids=lambda path: path.name)
def test_files_of_format_1_still_verify(path):
    """Never regenerate these files: they represent results that users have stored."""
    assert sm.verify(path).problems == ()


def test_rewritten_file_verifies(text):
    data = json.loads(text, parse_int=float, parse_float=lambda x: float(x) * (1 + 1e-14))
    original = json.loads(text)
    original["results"] = json.loads(json.dumps(data["results"], sort_keys=True))
    original["results"]["discovery"]["provenance"]["version"] = "0.0.1"
    assert sm.verify(original).problems == ()


@pytest.mark.parametrize(
    ("operation", "path", "value", "message"),
    [
        ("replace", "/channels/four_leptons/observed", 26, "model was altered"),
        ("add", "/parameters/s/max", 1000, "model was altered"),
        ("replace", "/results/discovery/z", 4.129, "checksum"),
        ("replace", "/results/discovery/z", [{}, 1], "checksum"),
        pytest.param("replace", "/results/discovery/z", 10**400, "checksum", id="huge"),
        ("replace", "/results/discovery/tolerances/z/absolute", 10, "checksum"),
        ("replace", "/results/discovery/provenance/digest", "0" * 64, "model was altered"),
        ("replace", "/results/discovery/provenance/options/search", "local", "checksum"),
        ("replace", "/results/discovery/provenance/options/search", [], "the option 'search'"),
        ("add", "/results/discovery/limit", 3, "checksum"),
        ("add", "/analyses/signal_interval/cl", 0.95, "checksum"),
        ("add", "/analyses/more", {"type": "fit"}, "no published result"),
        ("remove", "/results/discovery/z", None, "checksum"),
        ("remove", "/results/discovery/provenance", None, "no provenance"),
        ("remove", "/results/discovery", None, "no published result"),
        ("remove", "/results", None, "nothing is recorded"),
    ],
)
def test_tampering_is_detected(data, operation, path, value, message):
    result = sm.verify(sm.load(data, patch=[{"op": operation, "path": path, "value": value}]))
    assert not result.verified
    assert message in " ".join(result.problems)


def test_quoted_values_are_verified(cli, examples, tmp_path):
    result = cli("verify", examples / "h4l.json")
    assert (result.status, "4.13" in result.out, "4.1288" in result.out) == (0, True, True)
    path, output = tmp_path / "wrong.json", tmp_path / "out.json"
    path.write_text((examples / "h4l.json").read_text().replace("4.13", "4.31"))
    assert cli("verify", path, "--json").json["verified"] is False
    output.write_text("earlier")
    result = cli("publish", path, "-o", output)
    assert (result.status, "quoted as 4.31" in result.err, output.read_text()) == (
        1,
        True,
        "earlier",
    )


def test_contours_are_compared_as_curves(examples):
    data = sm.load(examples / "h4l.json").to_dict() | {"results": {}}
    data["analyses"] = {"region": {"type": "contour", "poi": ["s", "b"]}}
    data = sm.publish(data).to_dict()
    record = data["results"]["region"]
    record["points"] = sm.contour(sm.compile(sm.load(data)), poi=["s", "b"], points=37).to_dict()[
        "points"
    ]
    assert sm.verify(update_checksums(data)).problems == ()
    record["points"] = [[s, b + 0.05] for s, b in record["points"]]
    assert "points/" in sm.verify(update_checksums(data)).problems[0]


@pytest.mark.parametrize(
    ("quantity", "value", "message"),
    [
        ("limit_expected/2", 1.0, None),
        ("limit_expected", [1.0] * 5, None),
        ("limit_expected", [1.0] * 4, "5 values"),
        ("limt", 1.0, "Did you mean 'limit'"),
    ],
)
def test_quoted_values_can_index_arrays(quantity, value, message):
    quoted = {quantity: {"value": value, "tolerance": 2}}
    result = sm.verify(STARTER_SPEC | {"results": {"upper_limit": {"quoted": quoted}}})
    assert message in result.problems[0] if message else result.verified


def test_blind_counts_are_not_published_or_overwritten(cli, tmp_path):
    data = copy.deepcopy(STARTER_SPEC) | {"analyses": {"expected": {"type": "fit", "asimov": True}}}
    data["channels"]["signal_region"] |= {"blind": True, "observed": [77771, 1, 2]}
    path, output = tmp_path / "blind.json", tmp_path / "out.json"
    path.write_text(json.dumps(data))
    assert cli("publish", path, "-o", path).status == 2
    assert cli("publish", path, "-o", output).status == 0
    assert "77771" in path.read_text()
    assert "77771" not in output.read_text()
    assert sm.verify(output).verified


def test_workspace_is_published_with_added_analyses(cli, published, tmp_path):
    source, output = published / "sbottom" / "sbottom_1300_205_60.json", tmp_path / "out.json"
    assert cli("publish", source, "-o", output).status == 1
    arguments = ["--add", "fit", "--add", "cls", "--add", "limit", "--search", "local"]
    assert cli("publish", source, "-o", output, *arguments).status == 0
    assert sm.load(output).analyses["cls"].options == {"search": "local"}
    assert sm.verify(output).problems == ()


class SamplingOptions(Options):
    seed: int = 1


@dataclass(frozen=True, kw_only=True)
class SampledResult(Result):
    mean: float
    mean_error: float
    ess: float = field(metadata=declare_factor_of_three())
    failed_toys: int = field(metadata=RARE_EVENT_COUNT)


@pytest.fixture
def sampler_state(monkeypatch):
    """Replace `fit` with a sampler, and return the state that sets its random stream and bias."""
    state = {"stream": 0, "bias": 0.0, "draws": 10_000}

    @analysis(SamplingOptions)
    def fit(likelihood, options):
        rng = np.random.default_rng([options.seed, state["stream"]])
        draws = rng.normal(state["bias"], size=state["draws"])
        return SampledResult(
            mean=draws.mean(),
            mean_error=len(draws) ** -0.5,
            ess=rng.uniform(500, 1000),
            failed_toys=state["stream"] % 4,
        )

    for module in (publish, record_checks, run, verify):
        monkeypatch.setattr(module, "find_analysis", lambda name: fit.analysis)
    return state


def test_sampled_results_verify_within_their_error(sampler_state):
    spec = sm.publish(STARTER_SPEC | {"analyses": {"sampled": {"type": "fit"}}})
    for sampler_state["stream"] in range(20):
        assert sm.verify(spec).problems == ()
    sampler_state["bias"] = 0.12
    assert "mean is recorded as" in sm.verify(spec).problems[0]


def test_sampled_odds_verify_with_other_random_numbers(examples):
    data = sm.load(examples / "bayes.json").to_dict()
    data["analyses"] = {"odds": {"type": "compare", "method": "bridge", "draws": 500}}
    data = sm.publish(data, seed=1).to_dict()
    provenance = data["results"]["odds"]["provenance"]
    data["analyses"]["odds"]["seed"] = provenance["options"]["seed"] = provenance["seed"] = 2
    assert sm.verify(update_checksums(data)).problems == ()
    data["results"]["odds"]["posterior"]["background"] *= 1.05
    assert "posterior/background" in sm.verify(update_checksums(data)).problems[0]


def test_toys_are_published_with_their_seed():
    analyses = {"discovery": {"type": "significance", "method": "toys", "toys": 500}}
    spec = sm.publish(STARTER_SPEC | {"analyses": analyses}, seed=7, workers=2)
    assert spec.analyses["discovery"].options == {"method": "toys", "toys": 500, "seed": 7}
    assert sm.verify(spec, workers=1).problems == ()
    data = spec.to_dict()
    provenance = data["results"]["discovery"]["provenance"]
    data["analyses"]["discovery"]["seed"] = provenance["options"]["seed"] = provenance["seed"] = 8
    assert sm.verify(update_checksums(data)).problems == ()


@pytest.mark.parametrize(
    ("command", "quantity"),
    [("sample", "channels/signal_region"), ("ensemble", "parameters/mu/mean_square_error")],
)
def test_sampled_quantities_are_compared(command, quantity):
    spec = sm.publish(STARTER_SPEC | {"analyses": {}}, add=command, toys=50)
    result = sm.verify(spec)
    assert result.verified
    assert any(comparison.quantity.startswith(quantity) for comparison in result.comparisons)


def test_spec_cannot_choose_file_to_write(tmp_path):
    entry = {"type": "significance", "method": "toys", "checkpoint": str(tmp_path / "x")}
    with pytest.raises(sm.SpecmodelError, match="checkpoint"):
        sm.run(STARTER_SPEC | {"analyses": {"discovery": entry}})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("width", [1e-10, 1e-6])
def test_numbers_with_tiny_errors_verify_despite_rounding(width):
    background = {"yields": f"159849.98229397496 + {width} * a"}
    spec = {
        "specmodel": 1,
        "parameters": {"a": {"constraint": "unit_normal"}},
        "channels": {"c": {"observed": 160_000, "samples": {"b": background}}},
        "analyses": {"table": {"type": "yields"}},
    }
    data = json.loads(publish.serialize_published_spec(sm.publish(spec)))
    assert sm.verify(data).verified
    total = data["results"]["table"]["channels"]["c"]["prefit"]["total"]
    total["error"] += 3e-11  # One unit in the last place of the value.
    assert sm.verify(update_checksums(data)).verified
    total["value"] += 0.01
    assert not sm.verify(update_checksums(data)).verified
