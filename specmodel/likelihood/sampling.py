"""Pseudo-data: random values for a likelihood's terms, main and auxiliary alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from specmodel._utils.array_types import Floats, Ints
from specmodel.errors import AnalysisError
from specmodel.likelihood.terms import Term

MAX_POISSON_MEAN = 1e18  # NumPy's limit for a Poisson count
_IS_LEGACY_BINOMIAL = ContextVar("is_legacy_binomial", default=False)


def draw_values(kinds: Ints, means: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` rows of data. `means` is one row for all of them, or a row for each."""
    means = np.broadcast_to(means, (count, len(kinds)))
    values = np.zeros(means.shape)
    values[:, kinds == Term.EXTERNAL] = np.nan
    counts = means[:, kinds == Term.COUNT]
    if counts.max(initial=0) > MAX_POISSON_MEAN:
        raise AnalysisError(f"a mean of {counts.max():.3g} events is too large to draw a count.")
    values[:, kinds == Term.COUNT] = rng.poisson(counts)
    pulls = means[:, kinds == Term.PULL]
    values[:, kinds == Term.PULL] = pulls + rng.standard_normal(pulls.shape)
    if (terms := np.flatnonzero((kinds == Term.MEAN) | (kinds == Term.LOG_MEAN))).size:
        values[:, terms] = rng.normal(means[:, terms], means[:, terms + 1])
    if (terms := np.flatnonzero(kinds == Term.SUCCESSES)).size:
        total = means[:, terms] + means[:, terms + 1]
        trials = np.rint(total).astype(np.int64)
        values[:, terms] = _draw_binomial(trials, means[:, terms] / total, rng)
        values[:, terms + 1] = trials - values[:, terms]
    return values


@contextmanager
def use_legacy_binomial() -> Iterator[None]:
    """In this thread, draw the binomial counts that `Generator` gave before NumPy 2.5."""
    token = _IS_LEGACY_BINOMIAL.set(True)
    try:
        yield
    finally:
        _IS_LEGACY_BINOMIAL.reset(token)


def _draw_binomial(trials: Ints, probabilities: Floats, rng: np.random.Generator) -> Ints:
    if not _IS_LEGACY_BINOMIAL.get():
        return rng.binomial(trials, probabilities)
    # NumPy 2.5 corrected the BTPE acceptance bound. `RandomState` keeps the earlier algorithm for
    # good, but unlike `Generator` it consumes random numbers where the count must be 0.
    counts, is_random = np.zeros_like(trials), (trials > 0) & (probabilities > 0)
    legacy = np.random.RandomState(rng.bit_generator)
    counts[is_random] = legacy.binomial(trials[is_random], probabilities[is_random])
    return counts
