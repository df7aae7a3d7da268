"""Trains a classifier on simulated events, and compares it with the Neyman-Pearson optimum.

Signal and background are unit Gaussians in three observables, a distance of 1.5 apart. No test has
more power at a size a than their likelihood ratio: Phi(1.5 - Phi^-1(1 - a)).
"""

import numpy as np
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier

import specmodel as sm

EVENT_COUNT, SIZE = 20_000, 0.05
SHIFT = {"x": 1.0, "y": 1.0, "z": 0.5}
SIGNAL, BACKGROUND = 30, 400  # expected events
rng = np.random.default_rng(1)


def simulate_events():
    label = np.repeat([1, 0], EVENT_COUNT)
    return rng.normal(size=(2 * EVENT_COUNT, 3)) + np.outer(label, list(SHIFT.values())), label


def create_sample(yields, means):
    factors = [
        {"type": "normal", "observable": key, "mean": means[key], "sigma": 1} for key in SHIFT
    ]
    return {"yields": yields, "density": {"type": "product", "densities": factors}}


# The optimum, from the densities themselves.
channel = {
    "observables": {key: {"min": -7, "max": 8} for key in SHIFT},
    "samples": {
        "signal": create_sample("s", SHIFT),
        "background": create_sample(BACKGROUND, dict.fromkeys(SHIFT, 0)),
    },
}
spec = {"specmodel": 1, "poi": ["s"], "parameters": {"s": {"value": SIGNAL}}}
optimum = sm.select(sm.compile(sm.load(spec | {"channels": {"all": channel}})), size=SIZE)

# A classifier, judged on events that it has not seen.
classifier = HistGradientBoostingClassifier(max_iter=60, max_depth=3).fit(*simulate_events())
events, label = simulate_events()
table = dict(zip(SHIFT, events.T, strict=True))
table |= {"label": label, "score": classifier.predict_proba(events)[:, 1]}
common_options = {
    "label": "label",
    "size": SIZE,
    "signal_yield": SIGNAL,
    "background_yield": BACKGROUND,
}

selections = {
    "likelihood ratio": optimum,
    "classifier": sm.select_events(table, score="score", **common_options),
    "kernel densities": sm.select_events(table, observable=list(SHIFT), **common_options),
    "a cut on x alone": sm.select_events(table, score="x", **common_options),
}
print(f"{'':18}{'power':>8}{'best Z':>8}{'whole Z':>9}")
for name, selection in selections.items():
    print(f"{name:18}{selection.at_size.power:8.3f}{selection.best.z:8.2f}{selection.z_whole:9.2f}")
print(f"{'the formula':18}{norm.cdf(1.5 - norm.isf(SIZE)):8.3f}")
