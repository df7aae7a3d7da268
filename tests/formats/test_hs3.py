"""HS3 import and export. Set SPECMODEL_ROOT_PYTHON to a Python with ROOT to compare fits."""

import copy
import json
import os
import shlex
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import specmodel as sm
from tests.helpers import hs3_models

MODEL_FACTORIES = {
    "templates": hs3_models.create_template_spec,
    "events": hs3_models.create_unbinned_spec,
    "counts": hs3_models.create_counting_spec,
}
ROOT_FIT = """
import json, sys, ROOT
workspace = ROOT.RooWorkspace("w")
assert ROOT.RooJSONFactoryWSTool(workspace).importJSON(sys.argv[1])
config = workspace["ModelConfig"]
nll = config.createNLL(workspace["obsData"])
minimizer = ROOT.RooMinimizer(nll)
minimizer.setEps(0.001)
minimizer.setPrintLevel(-1)
poi = config.GetParametersOfInterest().first()
start = poi.getVal()
minimizer.minimize("Minuit2")
best, lowest = poi.getVal(), nll.getVal()
poi.setVal(start)
poi.setConstant()
minimizer.minimize("Minuit2")
print(json.dumps([best, nll.getVal() - lowest]))
"""


def export_hs3(spec):
    return json.loads(sm.convert(spec, to="hs3").text)


def fit_poi_and_delta_nll(spec):
    """Return the fitted POI and the NLL increase with the POI fixed at its start value."""
    likelihood, poi = sm.compile(spec), spec.poi[0]
    fit, conditional = sm.fit(likelihood), sm.fit(likelihood, fix={poi: spec.parameters[poi].start})
    return fit.parameters[poi].value, conditional.nll - fit.nll


def test_root_export_of_sbottom_matches_reference(published):
    spec = sm.load(published / "hs3/sbottom_1300_205_60.json")
    best, delta_nll = fit_poi_and_delta_nll(spec)
    assert (best, 2 * delta_nll) == pytest.approx((0, 1.93813), abs=1e-5)
    assert spec.channels["SR_meff"].observed == (12, 3, 2)
    asimov = sm.load(published / "hs3/sbottom_1300_205_60.json", measurement="simPdf_asimovData")
    assert fit_poi_and_delta_nll(asimov)[0] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", ["correlated", "uncorrelated"])
def test_hs3_and_histfactory_files_agree(published, name):
    paths = (published / f"hs3/simplemodel_{name}-background_{end}.json" for end in ("hs3", "hifa"))
    first, second = (fit_poi_and_delta_nll(sm.load(path)) for path in paths)
    assert first == pytest.approx(second, abs=1e-7)


def test_files_without_likelihood(published):
    counting = sm.compile(sm.load(published / "hs3/combine_long_exercise_part1_nosys.json"))
    assert counting.nll({"r": 2}) == pytest.approx(
        -stats.poisson.logpmf(10, 13.03548 + 2 * 0.711064)
    )
    channels = sm.load(published / "hs3/rf501_simultaneouspdf.json").channels.values()
    assert [(channel.is_unbinned, channel.observed) for channel in channels] == [(True, None)] * 2


@pytest.mark.parametrize("model", MODEL_FACTORIES.values(), ids=MODEL_FACTORIES)
def test_round_trip_keeps_likelihood(model):
    spec = hs3_models.load_spec(model)
    original, reloaded = sm.compile(spec), sm.compile(sm.load(export_hs3(spec)))
    rng = np.random.default_rng(0)
    for _ in range(3):
        values = original.start + rng.uniform(0, 0.4, len(original.names)) * ~original.fixed
        point = {
            name.replace("-", "_"): value
            for name, value in zip(original.names, values, strict=True)
        }
        assert reloaded.nll(point) == pytest.approx(original.nll(values), abs=1e-6)
    assert (len(reloaded.names), reloaded.fixed.sum()) == (
        len(original.names),
        original.fixed.sum(),
    )


@pytest.mark.skipif("SPECMODEL_ROOT_PYTHON" not in os.environ, reason="set SPECMODEL_ROOT_PYTHON")
@pytest.mark.parametrize("name", ["templates", "events", "counts", "h4l", "simplified", "sbottom"])
def test_root_finds_same_fit(name, examples, request, tmp_path):
    if name == "sbottom":
        spec = sm.load(next(request.getfixturevalue("published").glob("sbottom/sbottom*.json")))
    else:
        model = MODEL_FACTORIES.get(name)
        spec = hs3_models.load_spec(model) if model else sm.load(examples / f"{name}.json")
    sm.convert(spec, tmp_path / "model.json", to="hs3")
    command = [
        *shlex.split(os.environ["SPECMODEL_ROOT_PYTHON"]),
        "-c",
        ROOT_FIT,
        tmp_path / "model.json",
    ]
    process_result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process_result.returncode == 0, (
        process_result.stdout[-2000:] + process_result.stderr[:2000]
    )
    best, delta_nll = json.loads(
        next(
            line
            for line in process_result.stdout.splitlines()
            if line.startswith("[") and "#" not in line
        )
    )
    assert (best, delta_nll) == pytest.approx(fit_poi_and_delta_nll(spec), rel=2e-3, abs=1e-3)


def create_version_3_document():
    def create_normal(name, x, sigma):
        return {
            "name": f"{name}_pdf",
            "type": "gaussian_dist",
            "x": x,
            "mean": name,
            "sigma": sigma,
        }

    axes = [{"name": "x", "min": 0, "max": 2, "nbins": 2}]
    shape = {"hi": {"contents": [12, 21]}, "lo": {"contents": [9, 17]}}
    modifiers = [
        {"type": "normfactor", "parameters": ["mu"]},
        {"type": "normsys", "parameters": ["free"], "data": {"hi": 1.2, "lo": 0.9}},
        {"type": "histosys", "parameters": ["a"], "constraints": ["a_pdf"], "data": shape}
        | {"interpolation": {"type": "add", "in": "poly1", "out": None}},
        {"type": "shapefactor", "parameters": ["g0", "g1"], "constraints": ["g0_pdf", None]},
    ]
    channel = {"name": "model_SR", "type": "histfactory_dist", "axes": axes}
    channel["default_interpolation"] = {"type": "mult", "in": "exp", "out": None}
    channel["samples"] = [{"name": "s", "data": {"contents": [10, 20]}, "modifiers": modifiers}]
    values = {"mu": 1, "free": 0, "a": 0, "g0": 1, "g1": 1}
    likelihood = {"name": "l", "distributions": ["model_SR", "mu_pdf"], "data": ["d", "p"]}
    return {
        "metadata": {"hs3_version": "0.3.0"},
        "distributions": [
            channel,
            create_normal("a", 0.0, 1),
            create_normal("g0", 1.0, 0.1),
            create_normal("mu", "m", 2),
            create_normal("g1", 1.0, 0.3),
        ],
        "data": [
            {"name": "d", "type": "binned", "axes": axes, "contents": [13, 18]},
            {"name": "p", "type": "point", "value": 1.5, "axes": [{"name": "m"}]},
        ],
        "likelihoods": [likelihood | {"aux_distributions": ["a_pdf", "g1_pdf"]}],
        "domains": [
            {
                "name": "all",
                "type": "product_domain",
                "axes": [{"name": "mu", "min": 0, "max": None}],
            }
        ],
        "parameter_points": [
            {"name": "start", "parameters": [{"name": k, "value": v} for k, v in values.items()]}
        ],
        "analyses": [
            {
                "name": "fit",
                "likelihood": "l",
                "parameters_of_interest": ["mu"],
                "domains": ["all"],
                "init": "start",
            }
        ],
    }


def test_version_3():
    likelihood = sm.compile(sm.load(create_version_3_document()))
    mean = 2 * 1.2**0.5 * np.array([9.5 * 1.1, 18.5 * 0.8])
    terms = stats.norm.logpdf([0, 1, 1, 1.5], [-0.5, 1.1, 0.8, 2], [1, 0.1, 0.3, 2]).sum()
    point = {"mu": 2, "free": 0.5, "a": -0.5, "g[0]": 1.1, "g[1]": 0.8}
    assert likelihood.nll(point) == pytest.approx(
        -terms - stats.poisson.logpmf([13, 18], mean).sum()
    )


def test_constraint_outside_likelihood_is_reported():
    data = export_hs3(hs3_models.load_spec(hs3_models.create_counting_spec))
    data["likelihoods"][0]["distributions"][0] = "model_z"
    assert "'uConstraint' is not part of the likelihood" in sm.load(data).source.warnings[0]


def test_unsupported_distribution_is_rejected_with_line_number(tmp_path):
    data = create_version_3_document()
    data["distributions"][1]["type"] = "landau_dist"
    (path := tmp_path / "model.json").write_text(text := json.dumps(data, indent=1))
    with pytest.raises(sm.SpecError, match="'a_pdf': a constraint of type 'landau_dist'") as raised:
        sm.load(path)
    assert '"a_pdf"' in text.splitlines()[raised.value.problems[0].line]


FILES = [
    create_version_3_document(),
    *(
        export_hs3(hs3_models.load_spec(m))
        for m in (hs3_models.create_template_spec, hs3_models.create_unbinned_spec)
    ),
]


@settings(max_examples=300)
@given(
    st.sampled_from(FILES),
    st.randoms(),
    st.sampled_from([None, "a", "mu", -1, 0, 1e300, [], {}, [[]], True]),
)
def test_corrupted_document_never_crashes(file, random, value):
    parent = file = copy.deepcopy(file)
    while True:
        key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key]) or random.random() < 0.15:
            break
        parent = parent[key]
    parent[key] = value
    report = sm.validate(file)
    assert report.valid or report.problems[0].message


@pytest.mark.parametrize("name", ["regions", "spectrum", "simplified", "diphoton"])
def test_converted_data_are_plain_json(examples, name):
    converted = sm.convert(examples / f"{name}.json", to="hs3")
    assert converted.data == json.loads(converted.text)
    assert sm.load(converted.data).poi
