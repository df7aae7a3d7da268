"""Reference values: the H -> 4l count, edge cases where other tools fail, published models."""

import json
import tarfile
from pathlib import Path

import pytest
from scipy import stats

import specmodel as sm
from tests.helpers.paths import DATA_DIRECTORY
from tests.helpers.random_models import compile_file

CASES = DATA_DIRECTORY / "cases"
both_minimizers = pytest.mark.parametrize("minimizer", ["newton", "minuit"])


@both_minimizers
def test_h4l(examples, minimizer):
    h4l = compile_file(examples / "h4l.json")
    fit = sm.fit(h4l, minimizer=minimizer)
    s, b = fit.parameters["s"], fit.parameters["b"]
    assert (s.value, s.error, b.value, b.error) == pytest.approx(
        (15.6, 5.02494, 9.4, 0.5), rel=1e-5
    )
    assert fit.correlations["s"]["b"] == pytest.approx(-0.5 / 5.02494, rel=1e-4)
    interval = sm.interval(h4l, minimizer=minimizer)
    assert (interval.lower, interval.upper) == pytest.approx((10.89889, 20.96063), rel=1e-6)
    discovery = sm.significance(h4l, minimizer=minimizer, method="asymptotic")
    assert (discovery.p_value, discovery.z) == pytest.approx((1.82329e-5, 4.128802), rel=2e-6)
    contour = sm.contour(h4l, poi=["s", "b"], minimizer=minimizer)
    assert contour.threshold == pytest.approx(2.295749, rel=1e-6)
    assert len(contour.points) == 60
    for s, b in contour.points:
        nll = -stats.poisson.logpmf(25, s + b) - stats.gamma.logpdf(37.6 * b, 354.44)
        assert 2 * (nll - fit.nll) == pytest.approx(contour.threshold, abs=1e-5)


REFERENCE_CASES = {
    case["name"]: case
    for case in json.loads((CASES / "cases.json").read_text())
    if case["question"] in ("fit", "cls", "limit", "significance")
}


def compute_case_results(likelihood, case, minimizer):
    options = {"mu": case["mu"]} if "mu" in case else {}
    options |= {} if case["question"] == "fit" else {"method": "asymptotic"}
    result = getattr(sm, case["question"])(likelihood, minimizer=minimizer, **options)
    match case["question"]:
        case "fit":
            return {"poi": result.parameters["strength"].value}
        case "cls":
            return {"cls_obs": result.cls, "cls_exp": result.cls_expected[2]}
        case "limit":
            return {"limit_obs": result.limit, "limit_exp": result.limit_expected[2]}
    return {"z": result.z}


@both_minimizers
@pytest.mark.parametrize("case", REFERENCE_CASES.values(), ids=REFERENCE_CASES)
def test_edge_cases_match_reference_values(case, minimizer):
    likelihood, expected = compile_file(CASES / case["file"]), case["expected"]
    if expected.get("refused"):
        with pytest.raises(sm.AnalysisError) as raised:
            compute_case_results(likelihood, case, minimizer)
        assert all(
            token in str(raised.value) for token in [*expected["mentions"], expected["pointer"]]
        )
    else:
        expected_values = pytest.approx(expected, rel=case["rtol"], abs=case.get("atol", 0))
        assert compute_case_results(likelihood, case, minimizer) == expected_values


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fit-at-ceiling", "At a bound"),
        ("fit-two-minima", "several local minima"),
        ("fit-negative-yield-rewarded", "no expected events in bin 0"),
        ("limit-no-background", "Low counts"),
        ("zero-yield-with-error", "fakes"),
        ("staterror-negative-sample", "mc"),
    ],
)
def test_edge_cases_emit_warnings(name, message):
    case = REFERENCE_CASES[name]
    options = {"method": "asymptotic"} if case["question"] == "limit" else {}
    result = getattr(sm, case["question"])(compile_file(CASES / case["file"]), **options)
    assert message in " ".join(result.warnings)


def test_published_models(published):
    for name, expected in json.loads((published / "expected.json").read_text()).items():
        likelihood = compile_file(published / name)
        best = sm.fit(likelihood).parameters[likelihood.structure.poi[0]]
        assert best.value == pytest.approx(expected["poi"], abs=1e-3), name
        if "cls" in expected:
            cls, limit = (
                sm.cls(likelihood, method="asymptotic"),
                sm.limit(likelihood, method="asymptotic"),
            )
            actual = (cls.cls, *cls.cls_expected, limit.limit, limit.limit_expected[2])
            expected_values = (
                expected["cls"],
                *expected["cls_expected"],
                expected["limit"],
                expected["limit_median"],
            )
            assert actual == pytest.approx(expected_values, rel=1e-3), name
            assert sm.significance(likelihood, method="asymptotic").z == pytest.approx(
                expected["z"], abs=1e-3
            ), name


def test_sbottom_patches(published):
    directory = published / "sbottom"
    for name, expected in json.loads((directory / "expected.json").read_text()).items():
        result = sm.cls(
            compile_file((directory / name).with_name("BkgOnly.json"), patch=directory / name),
            method="asymptotic",
        )
        expected_values = (expected["cls"], *expected["cls_expected"])
        assert (result.cls, *result.cls_expected) == pytest.approx(expected_values, rel=1e-4), name


def test_every_point_of_1lbb_patch_set(published, tmp_path):
    with tarfile.open(published / "1lbb" / "1Lbb-likelihoods.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    points = sm.PatchSet(tmp_path / "BkgOnly.json", tmp_path / "patchset.json")
    results = sm.run_patchset(sm.cls, points, workers=1, method="asymptotic").results
    references = json.loads((published / "1lbb" / "expected.json").read_text())
    assert results.keys() == references.keys()
    for name, expected in references.items():
        result, expected_values = results[name], (expected["cls"], *expected["cls_expected"])
        assert (result.cls, *result.cls_expected) == pytest.approx(expected_values, abs=1e-3), name
        if not expected["several_minima"]:
            assert result.cls == pytest.approx(expected["cls"], rel=2e-3, abs=0), name


def test_fit_hundreds_of_sigma_from_data_converges(published):
    assert (
        sm.significance(compile_file(published / "agc" / "ttbar.json"), method="asymptotic").z > 100
    )
