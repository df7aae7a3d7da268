"""Patches and patch sets."""

import copy
import hashlib
import json
import pickle
import tarfile

import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import specmodel as sm
from specmodel._utils.findings import format_pointer, get_value_at_path
from specmodel.formats.document import read_document
from specmodel.loading.patches import apply_patches
from tests.helpers.paths import DATA_DIRECTORY
from tests.helpers.spec_edits import iter_paths

VALID_WORKSPACE_PATH = DATA_DIRECTORY / "cases" / "mistakes" / "correct.json"
BACKGROUND = json.loads(VALID_WORKSPACE_PATH.read_text())
SIGNAL = BACKGROUND["channels"][0]["samples"].pop(0)


def add_signal(*yields):
    return [
        {"op": "add", "path": "/channels/0/samples/0", "value": SIGNAL | {"data": list(yields)}}
    ]


def create_patch_set(**points):
    text = json.dumps(BACKGROUND, sort_keys=True).encode()
    digests = {"sha256": hashlib.sha256(text).hexdigest(), "md5": hashlib.md5(text).hexdigest()}
    patches = [
        {"metadata": {"name": name, "values": [100 * index, "x"]}, "patch": patch}
        for index, (name, patch) in enumerate(points.items(), 1)
    ]
    metadata = {"labels": ["mass", "kind"], "digests": digests}
    return {"version": "1.0.0", "metadata": metadata, "patches": patches}


@settings(max_examples=150)
@given(st.data())
def test_patches_agree_with_jsonpatch_and_each_value_is_traced(draws):
    original = {"a": [1, [2, 3], {"b/": 4, "c": [5, 6]}], "d": {"e": [7], "f": 8}}
    before, expected, operations = copy.deepcopy(original), original, []
    for step in range(draws.draw(st.integers(1, 6))):
        pointers = st.sampled_from(
            [format_pointer(path) for path in iter_paths(expected)][1:] or ["/z"]
        )
        operation = {
            "op": draws.draw(st.sampled_from(["add", "remove", "replace", "move", "copy"])),
            "from": draws.draw(pointers),
            "path": draws.draw(pointers) + draws.draw(st.sampled_from(["", "", "/-", "/0"])),
            "value": [10 * step + 10, {"g": 10 * step + 11}],
        }
        if operation["op"] == "move" and operation["path"].startswith(operation["from"] + "/"):
            continue
        try:
            expected = jsonpatch.apply_patch(expected, [operation])
        except jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError:
            with pytest.raises(sm.SpecError):
                apply_patches(read_document(original), [*operations, operation])
        else:
            operations.append(operation)
    patched = apply_patches(read_document(original), [operations])
    assert patched.data == expected and original == before
    for path in iter_paths(expected):
        if isinstance(value := get_value_at_path(expected, path), int):
            document, source_path = patched.origin(path)
            assert get_value_at_path(document.data, source_path) == value


def test_problems_are_attributed_to_source_file(tmp_path):
    background = copy.deepcopy(BACKGROUND)
    background["channels"][0]["samples"][0]["modifiers"][0]["data"]["hi"] = -1.5
    model, patch = tmp_path / "model.json", tmp_path / "patch.json"
    model.write_text(json.dumps(background, indent=1))
    patch.write_text(json.dumps(add_signal(6, float("nan")), indent=1))
    problems_by_file = {
        problem.file: problem for problem in sm.validate(model, patch=patch).problems
    }
    model_problem, patch_problem = problems_by_file[str(model)], problems_by_file[str(patch)]
    assert model_problem.pointer == "/channels/0/samples/0/modifiers/0/data/hi"
    assert "-1.5" in model.read_text().splitlines()[model_problem.line - 1]
    assert (
        patch_problem.pointer == "/0/value/data/1"
        and "/channels/0/samples/0" in patch_problem.message
    )
    assert "NaN" in patch.read_text().splitlines()[patch_problem.line - 1]


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        ({"op": "replace", "path": "/channel/0", "value": 1}, "Did you mean 'channels'"),
        ({"op": "remove", "path": "/channels/2"}, "has 2 items"),
        ({"op": "remove", "path": "channels"}, "must be like"),
        ({"op": "ad", "path": "/x", "value": 1}, "Did you mean 'add'"),
        ({"op": "add", "path": "/x"}, "needs the key 'value'"),
        ({"op": "test", "path": "/version", "value": "2"}, "does not have"),
    ],
)
def test_inapplicable_patch_is_rejected(operation, message):
    with pytest.raises(sm.SpecError, match=message):
        sm.load(BACKGROUND, patch=[operation])


def test_exponential_copy_growth_is_rejected():
    doubling = [{"op": "copy", "from": "/channels", "path": "/channels/-"}] * 60
    with pytest.raises(sm.SpecError, match="too-large"):
        sm.load(BACKGROUND, patch=doubling)


def test_patches_apply_in_order_to_native_specs(examples):
    first = [{"op": "replace", "path": "/channels/count/observed", "value": 9}]
    second = [{"op": "copy", "from": "/channels/count", "path": "/channels/again"}]
    spec = sm.load(examples / "counting.json", patch=[first, second])
    assert spec.channels["again"].observed == 9


def test_point_lookup_and_isolation_of_invalid_points():
    points = sm.PatchSet(BACKGROUND, create_patch_set(bad=add_signal(1), good=add_signal(6, 9)))
    assert (points.names, points.labels) == (("bad", "good"), ("mass", "kind"))
    assert points.values("good") == (200, "x")
    with pytest.raises(sm.SpecError, match="/patches/0/patch/0/value/data"):
        points.spec("bad")
    for point in ("good", (200.0, "x"), "200, x"):
        assert points.spec(point) == sm.load(VALID_WORKSPACE_PATH)
    assert pickle.loads(pickle.dumps(points.create_picklable_loader("good")))() == sm.load(
        VALID_WORKSPACE_PATH
    )
    with pytest.raises(sm.SpecError, match="Did you mean 'good'"):
        points.spec("god")
    assert not sm.validate(
        BACKGROUND, patchset=create_patch_set(a=add_signal(6, 9), b=add_signal(1))
    ).valid


def test_point_patch_does_not_affect_other_points():
    edit = {"op": "replace", "path": "/channels/1/samples/0/data/0", "value": 400}
    points = sm.PatchSet(
        BACKGROUND, create_patch_set(a=[*add_signal(6, 9), edit], b=add_signal(6, 9))
    )
    first, second = points.spec("a"), points.spec("b")
    assert first.channels["CR"].samples["bkg"].yields == (400,)
    assert sm.digest(first) != sm.digest(second) == sm.digest(sm.load(VALID_WORKSPACE_PATH))
    assert first.channels["SR"].samples["bkg"] is second.channels["SR"].samples["bkg"]


def test_patch_set_checks_digest_and_duplicate_points():
    points = create_patch_set(a=[], b=[])
    with pytest.raises(sm.SpecError, match="/metadata/digests/md5"):
        sm.PatchSet(VALID_WORKSPACE_PATH, points)
    points["patches"][1]["metadata"]["values"] = [100.0, "x"]
    with pytest.raises(sm.SpecError, match="values of an earlier point"):
        sm.PatchSet(BACKGROUND, points)


def test_published_point_equals_published_patched_workspace(published, tmp_path):
    with tarfile.open(published / "1lbb" / "1Lbb-likelihoods.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    spec = sm.load(tmp_path / "BkgOnly.json", patchset=tmp_path / "patchset.json", point=(700, 250))
    assert sm.digest(spec) == sm.digest(sm.load(published / "1lbb" / "1lbb_700_250.json"))
