"""`verify` reports a sampled result that agrees only statistically."""

import json

import specmodel as sm
from specmodel.publishing.checksum import compute_checksum


def test_edit_within_sampling_tolerance_warns(tmp_path):
    samples = {"signal": {"yields": "5 * mu"}, "background": {"yields": "b"}}
    spec = {
        "specmodel": 1,
        "poi": ["mu"],
        "parameters": {
            "mu": {"value": 1, "min": 0},
            "b": {"constraint": {"type": "normal", "observed": 20, "sigma": 2}},
        },
        "channels": {"c": {"observed": 27, "samples": samples}},
        "analyses": {"z": {"type": "significance", "method": "toys", "toys": 300}},
    }
    path = tmp_path / "published.json"
    sm.publish(sm.load(spec), path)
    assert not sm.verify(sm.load(path)).warnings

    document = json.loads(path.read_text())
    record = document["results"]["z"]
    record["z"] += 0.1
    edited = sm.load(document)
    record["provenance"]["checksum"] = compute_checksum(
        edited.results["z"], edited.analyses["z"], ["z"]
    )
    [warning] = sm.verify(sm.load(document)).warnings
    assert "the recorded seed does not reproduce" in warning
