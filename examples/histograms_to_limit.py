"""From histograms of simulated events to an upper limit."""

import hist
import numpy as np

import specmodel as sm

rng = np.random.default_rng(1)
signal, background = rng.normal(125, 4, 5_000), 100 + rng.exponential(40, 50_000)
data = 100 + rng.exponential(40, 500)


def fill_histogram(masses, weight=1.0):
    return hist.Hist.new.Regular(12, 100, 160).Weight().fill(masses, weight=weight)


scale = (fill_histogram(signal * 1.01, 0.004), fill_histogram(signal * 0.99, 0.004))
samples = {
    "signal": sm.Template(
        fill_histogram(signal, 0.004), factors="mu", shapes={"energy_scale": scale}
    ),
    "background": sm.Template(fill_histogram(background, 0.01), rates={"background_rate": 0.1}),
}
spec = sm.from_histograms({"mass": samples}, observed={"mass": fill_histogram(data)}, poi="mu")
result = sm.limit(sm.compile(spec))
print(f"95% limit on mu: {result.limit:.2f} (expected {result.limit_expected[2]:.2f})")
