"""The public names, and what `inspect`, `help`, mypy and Jedi see of them."""

import dataclasses
import inspect
import pickle
import pydoc
import runpy
import subprocess
import sys
import typing
from dataclasses import dataclass

import pytest

import specmodel as sm
from specmodel import extension
from specmodel.analyses.registry import ANALYSES, find_analysis
from specmodel.extension import Options, Result, analysis, prepare
from tests.helpers.patchset_models import UNBLINDED_SPEC, create_patchset
from tests.helpers.paths import REPOSITORY_ROOT

FUNCTIONS = [name for name in sm.__all__ if inspect.isfunction(getattr(sm, name))]
RELEASED_NAMES = """
    AnalysisError ConvergenceError Dataset Likelihood PatchSet Spec SpecError SpecmodelError
    Template UsageError __version__ cls combine compare compile contour convert coverage diff digest
    ensemble fit from_histograms gof impacts init inspect interval limit load posterior prune
    publish rename report run run_patchset sample scan select select_events show_progress
    significance simplified test validate verify yields
"""
VALID_USAGE = """
from pathlib import Path
from typing import assert_type
import numpy as np
import specmodel as sm

likelihood = sm.compile(sm.load(Path("model.json"), patch=["a.json"]))
counts = {"s": 0}
assert_type(sm.limit(likelihood, mask=["SR"], range={"s": (0, 5)}, fix=counts).limit, float)
assert_type(sm.fit(likelihood, workers=1, correlate=("s",)).parameters["s"], sm.Estimate)
assert_type(sm.select_events({"x": np.ones(3)}, label="y", score="x"), sm.SelectResult)
sm.contour(likelihood, poi=["s", "b"])
sm.coverage(likelihood, poi="s", along={"s": np.ones(2)}, uniform={"b": [0, 1]})
sm.cls(likelihood, method="toys", checkpoint="toys.npz")
sm.impacts(likelihood, group={"JES": "JET_*"})
sm.test(likelihood, null="a", alternative="b", statistic=lambda data: 1.0)
print(sm.run_patchset(sm.cls, sm.PatchSet("a.json", "b.json"), mu=2).results["a"].cls)
print(sm.run(likelihood).results["upper"].limit)
assert_type(likelihood.nll(sm.fit(likelihood).parameters), float)
sm.from_histograms({"SR": {"a": np.histogram([1]), "b": sm.Template([1])}}, {"SR": [53]})
"""
INVALID_USAGE = [
    "sm.limit(likelihood, tois=5)",
    "sm.limit(likelihood, cl='high')",
    "sm.limit(likelihood, method='toy')",
    "sm.fit(likelihood, mask='SR')",
    "sm.fit('model.json')",
    "sm.fit(likelihood).limit",
    "sm.test(likelihood, null='a')",
    "sm.select_events('events.csv', lable='y')",
    "sm.load(3)",
    "sm.limits",
]


@dataclass(frozen=True, kw_only=True)
class ScaledNllResult(Result):
    value: float


class ScaledNllOptions(Options):
    factor: float = 2.0


@analysis(ScaledNllOptions)
def compute_scaled_nll(likelihood: sm.Likelihood, options: ScaledNllOptions) -> ScaledNllResult:
    likelihood, fitter, _ = prepare(likelihood, options)
    return ScaledNllResult(value=options.factor * likelihood.nll(fitter.minimise(likelihood).point))


@pytest.fixture(scope="module")
def likelihood():
    return sm.compile(sm.load(UNBLINDED_SPEC))


def test_public_names():
    assert {*RELEASED_NAMES.split(), *ANALYSES} <= set(sm.__all__) <= set(dir(sm))
    assert set(extension.__all__) == {
        *("Options", "analysis", "prepare", "Result", "Table"),
        *("Effects", "ParameterModifier", "quote", "declare_tolerance", "PROBABILITY"),
    }


def test_classes_in_results_are_exported():
    def find_classes(annotation):
        if dataclasses.is_dataclass(annotation):
            yield annotation
        for argument in typing.get_args(annotation):
            yield from find_classes(argument)

    exported = [getattr(sm, name) for name in sm.__all__]
    annotations = [getattr(sm, name).__annotations__["return"] for name in ANALYSES]
    for cls in exported:
        if dataclasses.is_dataclass(cls) and cls is not sm.Likelihood:
            hints = typing.get_type_hints(cls)
            fields = dataclasses.fields(cls)
            annotations += [hints[f.name] for f in fields if not f.metadata.get("python_only")]
    used = {cls for annotation in annotations for cls in find_classes(annotation)}
    assert sm.Estimate in used
    assert [cls for cls in used if cls not in exported] == []


def test_import_loads_nothing_else():
    script = "import sys, specmodel; print(*sorted(n for n in sys.modules if 'specmodel.' in n))"
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"specmodel.version"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_is_typed_documented_and_picklable(name):
    function = getattr(sm, name)
    assert pickle.loads(pickle.dumps(function)) is function
    signature, text = inspect.signature(function), pydoc.plain(pydoc.render_doc(function))
    assert signature.return_annotation is not signature.empty
    for parameter in signature.parameters.values():
        assert parameter.annotation is not parameter.empty
        assert f"{parameter.name}: " in function.__doc__, parameter.name
        assert f" {parameter.name}:\n" not in text


@pytest.mark.parametrize("name", ANALYSES)
def test_analysis_keywords_are_its_options(name):
    first, *keywords = inspect.signature(getattr(sm, name)).parameters.values()
    fields = find_analysis(name).options.model_fields
    assert first.kind is first.POSITIONAL_ONLY
    assert {keyword.kind for keyword in keywords} == {inspect.Parameter.KEYWORD_ONLY}
    assert [keyword.name for keyword in keywords] == list(fields)
    assert fields["workers"].exclude


def test_signature_has_defaults():
    parameters = inspect.signature(sm.limit).parameters
    assert [parameters[name].default for name in ("cl", "toys", "fix")] == [0.95, 2000, {}]
    assert parameters["toys"].annotation is int


def test_shared_keywords_are_accepted_and_not_recorded(likelihood):
    expected = sm.fit(likelihood).to_dict()
    assert sm.fit(likelihood, workers=2, seed=1, executor=None).to_dict() == expected
    assert sm.fit(likelihood, toys=5).warnings == ("The option 'toys' has no effect on fit.",)
    with pytest.raises(sm.UsageError, match="no option 'erors'"):
        sm.fit(likelihood, toys=5, erors=False)
    assert sm.publish(UNBLINDED_SPEC, workers=2) == sm.publish(UNBLINDED_SPEC)


@pytest.mark.parametrize("name", ["digest", "load", "inspect", "convert", "publish", "verify"])
def test_functions_of_specs_reject_likelihood(name, likelihood):
    with pytest.raises(sm.UsageError, match="Likelihood"):
        getattr(sm, name)(likelihood)


def test_own_analysis_pickles_and_runs_on_patch_set():
    assert pickle.loads(pickle.dumps(compute_scaled_nll)) is compute_scaled_nll
    patchset = create_patchset(UNBLINDED_SPEC)
    points = pickle.loads(pickle.dumps(sm.run_patchset(compute_scaled_nll, patchset, factor=3)))
    expected = 3 * sm.fit(sm.compile(patchset.spec("m3"))).nll
    assert points.results["m3"].value == pytest.approx(expected, rel=1e-12)
    assert points.provenance.options["factor"] == 3


def test_reference_is_current():
    reference = runpy.run_path(REPOSITORY_ROOT / "docs" / "generate_api.py")["generate_reference"]()
    is_current = reference == (REPOSITORY_ROOT / "docs" / "api.md").read_text("utf-8")
    assert is_current, "run `python docs/generate_api.py`"


def test_mypy_checks_keywords_and_results(tmp_path):
    pytest.importorskip("mypy")
    # Strict mode reports each `ignore` that has no error. Users have no pydantic plugin.
    path = tmp_path / "usage.py"
    path.write_text(VALID_USAGE + "".join(f"{line}  # type: ignore\n" for line in INVALID_USAGE))
    flags = ["--config-file=", "--strict", "--follow-imports=silent", "--ignore-missing-imports"]
    command = [sys.executable, "-m", "mypy", *flags, "--cache-dir=.mypy_cache/usage", path]
    process = subprocess.run(
        command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize("name", ["limit", "posterior", "select", "select_events"])
def test_jedi_sees_keywords_and_results(name):
    jedi = pytest.importorskip("jedi")

    def create_script(code):
        environment, project = jedi.InterpreterEnvironment(), jedi.Project(REPOSITORY_ROOT)
        return jedi.Script(f"import specmodel\n{code}", environment=environment, project=project)

    expected = inspect.signature(getattr(sm, name))
    [signature] = create_script(f"specmodel.{name}(").get_signatures()
    assert {parameter.name for parameter in signature.params} - {"invalid"} == set(
        expected.parameters
    )
    [result] = create_script(f"result = specmodel.{name}(None)\nresult").infer()
    assert result.name == expected.return_annotation.__name__
