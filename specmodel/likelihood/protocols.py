"""What analyses need from a likelihood.

A user's object implements `Objective`, and optionally the protocols that extend it. `Likelihood`
implements all of them. Arrays of parameter values are in the order of `names`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from specmodel._utils.array_types import Floats, Ints
from specmodel.likelihood.block_hessian import BlockHessian


class Objective(Protocol):
    """A negative log-likelihood, which is enough for fits, asymptotic tests and posteriors.

    Optional attributes are `start`, `bounds` as `(lower, upper)`, `poi` and `hypotheses`.
    """

    @property
    def names(self) -> Sequence[str]: ...

    def nll(self, values: Floats, /) -> float:
        """Return -ln L, or infinity or NaN outside the domain."""


class DifferentiableObjective(Objective, Protocol):
    """An objective that needs no finite differences for its gradient."""

    def gradient(self, values: Floats, /) -> ArrayLike | Mapping[str, float]: ...


class DataGenerator(Objective, Protocol):
    """An objective that draws pseudo-data, which toys need."""

    def sample(self, values: Floats, /, *, seed: np.random.Generator) -> Any: ...

    def with_data(self, data: Any, /) -> Self:
        """Return a copy that evaluates `data`, leaving this object unchanged."""


class AsimovGenerator(Objective, Protocol):
    """An objective that gives the data for which the estimates equal `values`."""

    def asimov(self, values: Floats, /) -> Any: ...

    def with_data(self, data: Any, /) -> Self: ...


class Predictor(Protocol):
    """A likelihood that predicts yields, by channel and sample."""

    def expected(self, values: Floats, /) -> Mapping[str, Mapping[str, Floats]]: ...


class Evaluator(Protocol):
    """One thread's scratch space for repeated evaluations of a likelihood.

    Values omit the likelihood's `constant`. After `reset_penalty`, a quadratic penalty replaces
    the infinite value at negative means, so that a minimiser can cross the edge of the domain.
    """

    @property
    def gradient(self) -> Floats:
        """The gradient at the last point evaluated. The next evaluation overwrites it."""

    @property
    def term_weights(self) -> Floats:
        """Each term's second derivative in its mean, at the last point evaluated."""

    @property
    def is_penalty_exhausted(self) -> bool: ...

    def evaluate(self, point: Floats) -> float: ...

    def compute_block_hessian(
        self, point: Floats, *, gauss_newton: bool = False
    ) -> BlockHessian: ...

    def reset_penalty(self) -> None: ...

    def increase_penalty(self) -> bool:
        """If a penalty is active at the last point, make it steeper and return True."""


class ParameterEstimate(Protocol):
    """An entry of a fit's `parameters`, which a likelihood accepts in place of its value."""

    @property
    def value(self) -> float: ...


class BatchFits(NamedTuple):
    """The outcome of one Newton minimisation for each of several data sets."""

    values: Floats  # infinite where the data are impossible
    is_converged: NDArray[np.bool_]


class SearchHints(NamedTuple):
    """What the structure of a likelihood implies about its minima."""

    has_kinks: bool  # whether the gradient can be discontinuous
    can_cancel_parameters: bool  # whether a parameter can occur and yet have no effect
    is_nonlinear: bool  # whether an unconstrained parameter may have several minima
    constrained_indices: Ints
    #: Records of `parameter`, `value`, `mirror` and `max_curvature`: see `Restart`.
    restarts: NDArray[Any]
    #: Records of `parameter`, `position` and `is_scan_end`: see `PeakGridPoint`.
    peaks: NDArray[Any]
