"""The outcome of one minimisation."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood

#: The estimated distance to the minimum, in the negative log-likelihood, at which a fit stops.
TOLERANCE = 1e-10


class Minimum(NamedTuple):
    point: Floats
    value: float  # `nll` less `Likelihood.constant`; infinite if the data are impossible
    gradient: Floats  # for a fixed parameter, the derivative of the profile
    converged: bool
    other_minima: tuple[Floats, ...] = ()  # other local minima that the search found
    density_edge: str | None = None  # the density and point whose positivity constrains the fit

    @property
    def has_other_minima(self) -> bool:
        return bool(self.other_minima)

    @property
    def is_feasible(self) -> bool:
        return self.value < math.inf

    def is_at_bound(self, likelihood: Likelihood) -> NDArray[np.bool_]:
        is_on_bound = (self.point <= likelihood.lower) | (self.point >= likelihood.upper)
        return is_on_bound & ~likelihood.fixed
