"""`verify` rejects an edited record whose checksum is current, and accepts an unedited one."""

import copy
import hashlib
import json
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pytest

import specmodel as sm
from specmodel._utils.random_streams import create_random_stream
from specmodel._utils.tolerances import declare_tolerance
from specmodel.analyses.registry import ANALYSES, find_analysis
from specmodel.publishing.checksum import compute_checksum
from specmodel.publishing.comparison import compare_quantity
from specmodel.publishing.publish import create_record
from specmodel.publishing.record_checks import apply_released_defaults
from specmodel.publishing.releases import catalog
from specmodel.publishing.tolerances import pair_quantities
from specmodel.publishing.verify import compare_record
from specmodel.results import Result
from specmodel.spec.model import AnalysisEntry
from specmodel.spec.records import Record
from tests.helpers.paths import DATA_DIRECTORY

STORED_DIRECTORY = DATA_DIRECTORY / "published"
STORED_NAMES = ("asymptotic", "toys", "chains", "blind", "unbinned")


def read_stored(name):
    return json.loads((STORED_DIRECTORY / f"{name}-format-1.json").read_text())


CASES = [(stored, name) for stored in STORED_NAMES for name in read_stored(stored)["results"]]


@cache
def compile_stored(stored):
    return sm.compile(sm.load(read_stored(stored)))


@cache
def run_stored(stored, name, is_released=False, **overrides):
    entry = AnalysisEntry(**read_stored(stored)["analyses"][name] | overrides)
    release = catalog.find_released_analysis("0.1.0", entry.type) if is_released else None
    options = apply_released_defaults(entry, release).options
    return entry, find_analysis(entry.type)(compile_stored(stored), **options)


def make_record_data(entry, result):
    record = create_record(result, Record(), entry, [])
    return json.loads(json.dumps(record.model_dump(mode="json", exclude={"quoted"})))


def update_checksums(data):
    entries = sm.load(data).analyses
    for name, record in data["results"].items():
        checksum = compute_checksum(Record(**record), entries[name], data["results"])
        record["provenance"]["checksum"] = checksum
    return data


def publish_single(stored, name, **options):
    data = read_stored(stored)
    data |= {"analyses": {name: data["analyses"][name]}, "results": {}}
    return sm.publish(data, **options).to_dict()


def iter_leaves(container):
    """Yield (container, key) for each scalar; of like items, for the first and the last."""
    keys = list(container) if isinstance(container, dict) else list(range(len(container)))
    items = [container[key] for key in keys]
    is_table = all(isinstance(item, dict) and item.keys() == items[0].keys() for item in items)
    if len(keys) > 2 and (isinstance(container, list) or is_table):
        keys = [keys[0], keys[-1]]
    for key in keys:
        if isinstance(container[key], dict | list) and container[key]:
            yield from iter_leaves(container[key])
        else:
            yield container, key


def alter_value(value, error):
    """Return a value outside every tolerance: 30% off, plus 7 standard errors."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + max(0.3 * abs(value), 1 if isinstance(value, int) else 0.05) + 7 * error
    return {"mu": 5.0} if value == {} else ["control"] if value == [] else "edited"


def test_stored_files_cover_every_analysis():
    covered = {read_stored(stored)["analyses"][name]["type"] for stored, name in CASES}
    assert covered == set(catalog._read_release("0.1.0")["analyses"]) <= set(ANALYSES)


@pytest.mark.parametrize("is_released", [False, True], ids=["current", "0.1.0"])
@pytest.mark.parametrize(("stored", "name"), CASES)
def test_every_altered_value_is_rejected(stored, name, is_released):
    """`compare_record` ignores the checksum, so one recomputation serves for all alterations."""
    entry, result = run_stored(stored, name, is_released)
    data = read_stored(stored)["results"][name] if is_released else make_record_data(entry, result)
    assert compare_record(name, entry, Record(**data), result).is_verified
    provenance, accepted = data["provenance"], []
    values = {k: v for k, v in data.items() if k not in ("provenance", "tolerances", "warnings")}
    leaves = [(data if parent is values else parent, key) for parent, key in iter_leaves(values)]
    leaves += [*iter_leaves(provenance["options"]), (provenance, "analysis")]
    for parent, key in leaves:
        original = parent[key]
        error = parent.get(f"{key}_error") if isinstance(parent, dict) else None
        error = error or max(filter(None, np.ravel(_find_errors(data, parent))), default=0)
        parent[key] = alter_value(original, error)
        if compare_record(name, entry, Record(**data), result).is_verified:
            accepted.append((key, original, parent[key]))
        parent[key] = original
    assert accepted == []


def _find_errors(node, target):
    """Return the standard errors that belong to the array or object `target`."""
    if not isinstance(node, dict):
        return []
    for key, value in node.items():
        if value is target or (key == "spans" and any(span is target for span in value)):
            errors = node.get("lower_error" if key == "spans" else f"{key}_error")
            return list(errors.values()) if isinstance(errors, dict) else errors or []
        if errors := _find_errors(value, target):
            return errors
    return []


@pytest.mark.parametrize("is_released", [False, True], ids=["current", "0.1.0"])
@pytest.mark.parametrize(("stored", "name"), CASES)
def test_altered_structure_is_rejected(stored, name, is_released):
    entry, result = run_stored(stored, name, is_released)
    data = read_stored(stored)["results"][name] if is_released else make_record_data(entry, result)
    provenance, tolerances = data["provenance"], data["tolerances"]
    options = provenance["options"]
    variants = [{k: v for k, v in data.items() if k != key} for key in Record(**data).result]
    variants += [data | {"limit_95": 1.0}, data | {"extra": {}}, data | {"extra": None}]
    variants += [
        data | {"provenance": provenance | changed}
        for changed in (
            {"seed": 77},
            {"options": options | {"unknown": None}},
            {"options": {key: value for key, value in options.items() if key != "fix"}},
        )
    ]
    variants.append(data | {"tolerances": tolerances | {"unknown": {"absolute": 1.0}}})
    for path in list(tolerances)[:2]:
        doubled = {key: (2 * np.array(value)).tolist() for key, value in tolerances[path].items()}
        variants.append(data | {"tolerances": tolerances | {path: doubled}})
        variants.append(data | {"tolerances": {k: v for k, v in tolerances.items() if k != path}})
    for index, variant in enumerate(variants):
        assert not compare_record(name, entry, Record(**variant), result).is_verified, index


SAMPLED_CASES = [
    (stored, name)
    for stored, name in CASES
    if name != "sample" and (stored in ("toys", "chains") or (stored, name) == ("unbinned", "gof"))
]


@pytest.mark.parametrize(("stored", "name"), SAMPLED_CASES)
def test_other_random_numbers_verify(stored, name):
    """Another seed stands in for a machine whose rounding leads to other toys or chains."""
    entry, result = run_stored(stored, name)
    data = make_record_data(*run_stored(stored, name, seed=11))
    data["provenance"] = make_record_data(entry, result)["provenance"]
    findings = compare_record(name, entry, Record(**data), result)
    assert [str(c) for c in findings.comparisons if not c.agrees] + findings.problems == []
    for key in [key for key in data if key.endswith("_error") and isinstance(data[key], float)]:
        # An error near 1% of the estimate's own tolerance cannot be told from a smaller one.
        is_resolved = data[key] > 1e-3 * abs(data[key.removesuffix("_error")])
        can_vanish = key == "critical_error"  # as it does for a discrete statistic
        for factor in (0.02, 50) if is_resolved and not can_vanish else (50,):
            altered = Record(**data | {key: data[key] * factor})
            assert not compare_record(name, entry, altered, result).is_verified, key


def test_edited_warnings_are_rejected():
    data = publish_single("asymptotic", "significance", method="asymptotic")
    [warning] = data["results"]["significance"]["warnings"]
    for warnings in ([], [warning, "Confirmed by toys."], [warning.replace("3", "30")]):
        data["results"]["significance"]["warnings"] = warnings
        assert "warning" in sm.verify(update_checksums(data)).problems[0]


def test_warnings_of_earlier_release_may_differ_and_are_shown():
    data = read_stored("asymptotic")
    data |= {key: {"significance": data[key]["significance"]} for key in ("analyses", "results")}
    data["results"]["significance"]["warnings"] = []
    verification = sm.verify(update_checksums(data))
    assert verification.verified
    assert "Low counts" in verification.warnings[0]


def test_defaults_follow_recorded_version(monkeypatch):
    """Simulate an earlier release whose default `cl` differs from today's."""
    data = read_stored("asymptotic") | {"analyses": {"limit": {"type": "limit"}}}
    current = sm.publish(data | {"results": {}}, cl=0.9, method="asymptotic").to_dict()
    current["analyses"] = data["analyses"]
    assert "the option 'cl'" in " ".join(sm.verify(update_checksums(current)).problems)
    record = current["results"]["limit"]
    del record["method"], record["asymptotic"]
    record["provenance"]["version"] = "0.1.0"
    tolerances = catalog.RELEASES["0.1.0"](record | {"tolerances": {}})
    record["tolerances"] = {path: t.model_dump(mode="json") for path, t in tolerances.items()}
    assert not sm.verify(update_checksums(current)).verified
    monkeypatch.setitem(catalog._read_release("0.1.0")["analyses"]["limit"]["defaults"], "cl", 0.9)
    assert sm.verify(update_checksums(current)).problems == ()
    record["provenance"]["version"] = "9.0"
    assert not sm.verify(update_checksums(current)).verified


def test_keys_follow_recorded_version(monkeypatch):
    """Simulate an earlier release without the key `nll`."""
    entry, result = run_stored("asymptotic", "fit")
    data = read_stored("asymptotic")["results"]["fit"]
    keys = catalog._read_release("0.1.0")["analyses"]["fit"]["keys"]
    monkeypatch.setitem(keys, "", [key for key in keys[""] if key != "nll"])
    assert not compare_record("fit", entry, Record(**data), result).is_verified
    del data["nll"], data["tolerances"]["nll"]
    assert compare_record("fit", entry, Record(**data), result).is_verified


def test_large_observed_count_is_compared_exactly():
    channel = {"observed": 10**11, "samples": {"b": {"yields": "1e11 * n"}}}
    spec = {"specmodel": 1, "parameters": {"n": {"value": 1}}, "channels": {"c": channel}}
    data = sm.publish(spec, add="yields").to_dict()
    assert sm.verify(data).verified
    data["results"]["yields"]["channels"]["c"]["observed"] = [10**11 + 1]
    assert "observed" in sm.verify(update_checksums(data)).problems[0]


def test_contour_with_missing_points_is_rejected():
    entry, result = run_stored("asymptotic", "contour")
    data = make_record_data(entry, result)
    del data["points"][3:8]
    comparisons = compare_record("contour", entry, Record(**data), result).comparisons
    assert [c.quantity.split("/")[0] for c in comparisons if not c.agrees] == ["points"]


def test_sample_from_numpy_2_0_verifies_only_unedited():
    data = read_stored("numpy-2.0")
    record = data["results"]["sample"]
    assert record["provenance"]["libraries"]["numpy"] == "2.0.2"
    redrawn = sm.sample(sm.compile(sm.load(data)), toys=40, seed=record["provenance"]["seed"])
    assert redrawn.to_dict()["auxiliary"] != record["auxiliary"]
    assert sm.verify(data).problems == ()
    record["auxiliary"]["tagged"][-1][0] += 1
    assert "auxiliary/tagged" in sm.verify(update_checksums(data)).problems[0]


def test_numpy_streams_match_stored_records():
    """If a new NumPy fails this, reproduce the earlier stream as `use_legacy_binomial` does."""
    rng = create_random_stream(0, "check", 0)
    draws = [
        rng.poisson(np.tile([0.5, 9.0, 40.0, 1e6], 5000)),
        rng.binomial(np.tile([10, 1000, 10**6], 20000), 0.6),
        rng.choice(3, 1000, p=[0.2, 0.3, 0.5]),
        np.rint(1000 * rng.standard_normal(20000)),
    ]
    digest = hashlib.sha256(np.concatenate(draws).astype("<i8").tobytes()).hexdigest()
    assert digest[:16] == "6ad0a8080ca743ce"


@pytest.mark.parametrize(
    ("value", "tolerance", "is_verified", "has_warning"),
    [(3.5, 0.05, True, False), (3.5, 1e9, True, False), (8, 5, True, True), (8, 1e9, False, False)],
)
def test_wide_quoted_tolerances(value, tolerance, is_verified, has_warning):
    results = {"significance": {"quoted": {"z": {"value": value, "tolerance": tolerance}}}}
    verification = sm.verify(read_stored("asymptotic") | {"results": results})
    assert (verification.verified, bool(verification.warnings)) == (is_verified, has_warning)


def test_report_shows_recomputed_numbers_only():
    data = publish_single("asymptotic", "limit")
    data["results"]["limit"] |= {"limit": 0.98765, "warnings": ["Edited warning."]}
    html = sm.report(update_checksums(copy.deepcopy(data))).html
    assert "2.437" in html
    assert "0.9876" not in html
    assert "Edited warning" not in html


@dataclass(frozen=True, kw_only=True)
class CustomResult(Result):
    undeclared: float
    count: int
    declared: float = field(metadata=declare_tolerance(absolute=0.5, relative=0.0))


@pytest.mark.parametrize(
    ("key", "inside", "outside"),
    [("undeclared", 2.001, 2.01), ("count", 5000, 5001), ("declared", 2.4, 2.6)],
)
def test_new_analysis_declares_its_tolerances(key, inside, outside):
    result = CustomResult(undeclared=2.0, count=5000, declared=2.0)
    for value, expected in ((inside, True), (outside, False)):
        quantities = pair_quantities(result, result.to_dict() | {key: value})
        assert (
            all(compare_quantity("", q, is_reproduced=False).agrees for q in quantities) == expected
        )
