"""A likelihood's data: one number for each of its terms, in the units that kernels use."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from specmodel._utils.array_types import Floats, Ints
lazy from specmodel.likelihood.function_term import FunctionTerm
lazy from specmodel.likelihood.unbinned.events import EventList


class Term(IntEnum):
    """How a datum is distributed about its term's mean."""

    COUNT = 0  # Poisson
    PULL = 1  # normal, with a standard deviation of 1
    MEAN = 2  # normal, with the next term's mean as standard deviation
    LOG_MEAN = 3  # the same, for the logarithm of the measured value
    SIGMA = 4  # that next term; its datum is 0 except in Asimov data
    SUCCESSES = 5  # binomial, with the next term
    FAILURES = 6
    EXTERNAL = 7  # an input of an external block; its datum is NaN


def find_poisson_terms(kinds: ArrayLike) -> NDArray[np.bool_]:
    """Which terms are Poisson counts. A binomial measurement is two of them."""
    return np.isin(kinds, (Term.COUNT, Term.SUCCESSES, Term.FAILURES))


class MeasurementTerms(NamedTuple):
    """Where an auxiliary measurement's data are. `unit` times them gives the measured values."""

    terms: slice
    unit: float | Floats = 1.0

    def read(self, values: Floats, kinds: Ints) -> Floats:
        """The measured values, from a row of data or from each of several."""
        measured = np.dot(values[..., self.terms], np.transpose(self.unit))
        return np.exp(measured) if kinds[self.terms.start] == Term.LOG_MEAN else measured


class Hook(Protocol):
    """What a thread needs to evaluate an external block: see `evaluate_external_block`."""

    address: int
    context: int


class ExternalData(Protocol):
    """The data of an external block, such as a list of events."""

    @property
    def summary(self) -> ExternalData:
        """Cheaper data with nearly the same likelihood, or `self` if there are none."""

    def create_hook(self) -> Hook:
        """A hook that no other thread is using. It lives as long as the object returned."""

    def draw_toy(self, means: Floats, rng: np.random.Generator) -> ExternalData:
        """Pseudo-data of the same kind, given the means of all the likelihood's terms."""


@dataclass(frozen=True, eq=False)
class TermData:
    """One model's data in the kernels' order and units; `Dataset` is the public form.

    A count that is NaN is left out of the likelihood.
    """

    values: Floats
    external: tuple[EventList, ...] = ()
    functions: tuple[FunctionTerm, ...] = ()

    def __post_init__(self) -> None:
        self.values.flags.writeable = False


def compute_poisson_constant(count: float) -> float:
    """-ln Poisson(count | count), which a deviance leaves out."""
    if count > 1e5:  # Stirling's series, where the terms below would cancel
        return 0.5 * math.log(2 * math.pi * count) + 1 / (12 * count)
    return math.lgamma(count + 1) + count - count * math.log(count) if count > 0 else 0.0
