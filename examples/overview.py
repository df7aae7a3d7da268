"""Draws three results of regions.json side by side: python overview.py [FILE]."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import specmodel as sm

likelihood = sm.compile(sm.load(Path(__file__).with_name("regions.json")))
figure = plt.figure(figsize=(15.5, 4.6), layout="constrained")
left, middle, right = (part.subplots() for part in figure.subfigures(1, 3, width_ratios=(6, 6, 4)))
sm.yields(likelihood).plot(left, kind="postfit:search")
sm.impacts(likelihood).plot(middle)
sm.interval(likelihood).plot(right)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "overview.png", dpi=110)
