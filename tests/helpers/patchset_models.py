"""A small spec, with and without a blind channel, and a patch set over it."""

import hashlib
import json

import specmodel as sm

BLIND_VALUE = 73_519.0


def create_spec(**channels):
    signal = {"yields": [5, 9], "modifiers": {"mu": {"type": "normfactor"}}}
    background = {"yields": [50, 20], "modifiers": {"k": {"type": "normsys", "hi": 1.1, "lo": 0.9}}}
    samples = {"signal": signal, "background": background}
    return {
        "specmodel": 1,
        "poi": ["mu"],
        "parameters": {"mu": {"value": 1, "min": 0, "max": 50}, "k": {"constraint": "unit_normal"}},
        "channels": {name: {"samples": samples} | data for name, data in channels.items()},
        "analyses": {"best_fit": {"type": "fit"}},
    }


UNBLINDED_SPEC = create_spec(SR={"observed": [58, 31]})
BLIND_SPEC = create_spec(
    CR={"observed": [58, 31]}, SR={"observed": [BLIND_VALUE, 3], "blind": True}
)


def create_patchset(background):
    path = "/channels/SR/samples/signal/yields"
    text = json.dumps(background, sort_keys=True)
    digests = {"sha256": hashlib.sha256(text.encode()).hexdigest()}
    patches = [
        {
            "metadata": {"name": f"m{mass}", "values": [mass]},
            "patch": [{"op": "replace", "path": path, "value": [mass, 9]}],
        }
        for mass in (3, 20)
    ]
    metadata = {"labels": ["mass"], "digests": digests}
    return sm.PatchSet(background, {"version": "1.0.0", "metadata": metadata, "patches": patches})
