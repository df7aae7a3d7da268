"""The mass, quantiles and peaks of a prior density on a range."""

from typing import NamedTuple

import numpy as np

QUANTILE_LEVELS = np.array([1e-9, 0.16, 0.5, 0.84, 1 - 1e-9])


class PriorMass(NamedTuple):
    mass: float
    divergent_ends: tuple[float, ...] = ()  # towards which the mass is infinite
    quantiles: tuple[float, ...] = ()  # at `QUANTILE_LEVELS`, if the mass is finite
    peaks: tuple[float, ...] = ()  # of a formula
