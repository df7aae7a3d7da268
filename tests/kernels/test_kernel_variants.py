"""The baseline kernels give the same results as those for this processor."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import specmodel as sm
from specmodel.kernels.libraries.variants import BASELINE, X86_64_V3, select_variant
from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.random_models import create_random_workspace

EXAMPLES = REPOSITORY_ROOT / "examples"


def compute_results():
    """Run every kernel library: binned and unbinned fits with errors, toys and chains."""
    results = {"variant": select_variant()}
    for name, source in {
        "binned": EXAMPLES / "regions.json",
        "random": create_random_workspace(1),
        "unbinned": EXAMPLES / "diphoton.json",
    }.items():
        likelihood = sm.compile(sm.load(source))
        estimates = sm.fit(likelihood).parameters.values()
        results[name] = [(item.value, item.error) for item in estimates if item.error]
    counting = sm.compile(sm.load(EXAMPLES / "h4l.json"))
    results["toys"] = sm.cls(counting, mu=25.0, method="toys", toys=300, seed=1, workers=1).cls
    draws = sm.posterior(counting, seed=1, workers=1).draws["s"]
    results["posterior"] = [np.mean(draws), np.std(draws)]
    return results


@pytest.mark.skipif(select_variant() == BASELINE, reason="this processor has only the baseline")
def test_baseline_variant_matches_avx2_variant():
    environment = os.environ | {"NPY_DISABLE_CPU_FEATURES": "X86_V3"}
    actual = json.loads(
        subprocess.check_output(
            [sys.executable, "-m", __name__], cwd=REPOSITORY_ROOT, env=environment
        )
    )
    expected = compute_results()
    assert (actual["variant"], expected["variant"]) == (BASELINE, X86_64_V3)
    for name in ("binned", "random", "unbinned"):
        values, errors = np.transpose(expected[name])
        actual_values, actual_errors = np.transpose(actual[name])
        assert np.max(np.abs(actual_values - values) / errors) < 1e-6
        assert actual_errors == pytest.approx(errors, rel=1e-6)
    assert actual["toys"] == pytest.approx(expected["toys"], rel=1e-12)
    assert actual["posterior"] == pytest.approx(expected["posterior"], rel=1e-6)


if __name__ == "__main__":
    print(json.dumps(compute_results()))
