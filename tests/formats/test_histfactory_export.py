"""HistFactory JSON export, compared with pyhf."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import specmodel as sm

pyhf = pytest.importorskip("pyhf")


def assert_same_in_pyhf(spec, aliases=None, shift=0.05):
    """pyhf validates the export, and its likelihood differs from ours by a constant."""
    converted = sm.convert(spec, to="histfactory")
    workspace = pyhf.Workspace(json.loads(converted.text))
    model, likelihood, rng = workspace.model(), sm.compile(spec), np.random.default_rng(0)
    names = [(aliases or {}).get(name, name) for name in model.config.par_names]
    start, (lower, upper) = (
        model.config.suggested_init(),
        np.transpose(model.config.suggested_bounds()),
    )
    start, fixed = np.array(start), ((lower == upper) | model.config.suggested_fixed()).tolist()
    assert start == pytest.approx(likelihood.start[[likelihood.index(name) for name in names]])
    assert fixed == [likelihood.fixed[likelihood.index(name)] for name in names]
    differences = []
    for _ in range(3):
        point = np.where(fixed, start, start + rng.uniform(0, shift, len(start)))
        pyhf_nll = -model.logpdf(point, workspace.data(model))[0]
        differences.append(pyhf_nll - likelihood.nll(dict(zip(names, point, strict=True))))
    assert np.ptp(differences) < 1e-9
    return converted, model, workspace.data(model)


def load_native_spec(parameters, samples, observed=(12, 30), **overrides):
    channels = {"a": {"observed": observed, "samples": samples}}
    return sm.load({"specmodel": 1, "parameters": parameters, "channels": channels, **overrides})


def test_published_workspaces(published):
    """pyhf takes seconds per model, so one is compared with it and the others round-trip."""
    paths = [*published.glob("sbottom/sbottom*.json"), published / "agc/ttbar.json"]
    assert_same_in_pyhf(sm.load(paths[0]), shift=0.01)
    for path in [
        *paths,
        published / "1lbb/1lbb_700_250.json",
        *published.glob("test-signal/*.json"),
    ]:
        spec = sm.load(path)
        reloaded = sm.load(sm.convert(spec, to="histfactory").data)
        assert reloaded.channels == spec.channels
        assert sm.compile(reloaded).nll() == sm.compile(spec).nll()


@given(seed=st.integers(0, 10**6))
def test_random_models(seed):
    rng = np.random.default_rng(seed)
    parameters = {"mu": {"value": 2, "min": 0}, "x": {"constraint": "unit_normal"}}
    parameters["lumi"] = {"constraint": {"type": "normal", "observed": 1.1, "sigma": 0.05}}
    parameters["y"] = {"constraint": {"type": "normal", "observed": 0.3, "sigma": 1}}
    channels = {}
    for channel in "ba":
        samples = {}
        for name in ("s", "t", "u"):
            yields = rng.uniform(1, 30, 3)
            errors = (yields * rng.choice([0, 0.1, 0.3], 3)).tolist()
            hi, lo = (yields * rng.uniform(0.8, 1.2, (2, 3))).tolist()
            optional = {
                "y": {"type": "histosys", "hi": hi, "lo": lo},
                "lumi": {"type": "lumi"},
                "free": {"type": "shapefactor"},
                "tilt": {"type": "formula", "formula": [1, 2, 0.5]},
                f"own_{channel}{name}": {
                    "type": "shapesys",
                    "errors": errors,
                    "constraint": str(rng.choice(["normal", "poisson"])),
                },
                f"count_{channel}": {
                    "type": "staterror",
                    "errors": errors,
                    "constraint": "poisson",
                },
            }
            modifiers = {key: modifier for key, modifier in optional.items() if rng.random() < 0.5}
            modifiers["x"] = {"type": "normsys", "hi": rng.uniform(1, 2), "lo": rng.uniform(0.5, 1)}
            modifiers |= (
                {"mu": {"type": "normfactor"}}
                if name == "s"
                else {"stat": {"type": "staterror", "errors": errors}}
            )
            samples[name] = {"yields": yields.tolist(), "modifiers": modifiers}
        channels[channel] = {"observed": rng.poisson(50, 3).tolist(), "samples": samples}
    spec = sm.load({"specmodel": 1, "poi": ["mu"], "parameters": parameters, "channels": channels})
    assert_same_in_pyhf(spec, shift=0.5)


def test_h4l_has_its_sideband_as_channel(examples):
    converted, model, data = assert_same_in_pyhf(sm.load(examples / "h4l.json"), shift=3)
    assert model.config.channels == ["four_leptons", "sideband"]
    assert pyhf.infer.mle.fit(data, model)[model.config.poi_index] == pytest.approx(15.6, abs=0.02)
    assert any(re.match("left out analyses: 'best_fit'", warning) for warning in converted.warnings)


def test_sums_of_products_and_constrained_factors():
    parameters = {"s": {"value": 2}, "k": {"value": 4, "fixed": True}, "b": {"value": 3}}
    parameters["n"] = {"constraint": {"type": "poisson", "observed": 4, "scale": 2}}
    spec = load_native_spec(
        parameters,
        {"x": {"yields": ["s * (b + 1) / k", "total"]}, "y": {"yields": [1, "2 * n * k * k"]}},
        definitions={"total": "sqrt(k) * b - -s"},
        auxiliary={"m": {"type": "normal", "observed": 6, "mean": "2 * b", "sigma": 1}},
    )
    converted, _, _ = assert_same_in_pyhf(spec, {"lumi": "b"}, shift=1)
    assert "renamed 'b' to 'lumi'" in converted.warnings


def test_unbounded_range_does_not_get_pyhf_default_bound():
    spec = load_native_spec(
        {"mu": {"value": 1, "min": 0}}, {"s": {"yields": "mu"}}, observed=40, poi=["mu"]
    )
    _, model, data = assert_same_in_pyhf(spec)
    assert pyhf.infer.mle.fit(data, model)[0] == pytest.approx(40, rel=1e-3)


def test_all_unsupported_features_are_reported():
    rate = {"x": {"type": "normsys", "hi": 1.2, "lo": 0.9, "interpolation": "code1"}}
    parameters = {"x": {"constraint": "unit_normal"}, "s": {"value": 1}}
    samples = {"b": {"yields": [10, 20], "modifiers": rate}}
    measured = {"m": {"type": "lognormal", "observed": 1, "median": "s", "sigma": 1}}
    spec = load_native_spec(
        parameters, samples | {"s": {"yields": ["exp(s)", 1]}}, auxiliary=measured
    )
    with pytest.raises(sm.SpecError) as raised:
        sm.convert(spec, to="histfactory")
    pointers = ["/channels/a/samples/b/modifiers/x", "/channels/a/samples/s", "/auxiliary/m"]
    assert [problem.pointer for problem in raised.value.problems] == pointers
    converted = sm.convert(
        load_native_spec(parameters, samples), to="histfactory", approximate=True
    )
    assert "likelihood changed, with code4 for the interpolation 'code1'" in converted.warnings[0]


def test_convert_command(cli, examples, tmp_path):
    path = tmp_path / "out.json"
    result = cli("convert", examples / "h4l.json", "--to", "histfactory", "-o", path, "--json")
    assert result.json["file"] == str(path) and "left out hypotheses" in result.err
    assert cli("fit", path, "--json").json["parameters"]["s"]["value"] == pytest.approx(15.6, 1e-4)
    reloaded = sm.load(json.loads(cli("convert", path).out))
    assert sm.digest(reloaded) == sm.digest(sm.load(path))
    rejected = cli("convert", examples / "simplified.json", "--to", "histfactory", "-o", path)
    assert rejected.status == 1 and "multivariate_normal" in rejected.err
    assert sm.digest(sm.load(path)) == sm.digest(reloaded)


def test_blind_counts_are_not_exported_or_overwritten(cli, examples, tmp_path):
    data = json.loads((examples / "counting.json").read_text())
    data["channels"]["count"] |= {"blind": True, "observed": 777}
    (path := tmp_path / "blind.json").write_text(json.dumps(data))
    for target in ("specmodel", "histfactory", "hs3"):
        result = cli("convert", path, "--to", target)
        assert "777" not in result.out and "blind" in result.err
    assert cli("convert", path, "-o", path).status == 2 and "777" in path.read_text()


def test_model_with_no_channel_is_rejected(examples):
    with pytest.raises(sm.SpecError, match=r"'mu'.*scales no sample"):
        sm.convert(examples / "gaussian.json", to="histfactory")


def test_single_bin_shapefactor_remains_poi():
    samples = {"s": {"yields": 5, "modifiers": {"mu": {"type": "shapefactor"}}}}
    converted, model, _ = assert_same_in_pyhf(load_native_spec({}, samples, 12, poi=["mu[0]"]))
    assert model.config.poi_name == "mu" and sm.load(converted.data).poi == ("mu[0]",)
