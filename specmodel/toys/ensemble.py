"""An unbounded sequence of toys, drawn in blocks so that toy i depends on no other option."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel._utils.random_streams import create_random_stream
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.content_hash import hash_content
from specmodel.likelihood.sampling import draw_values
from specmodel.likelihood.terms import Term
from specmodel.optimize.fitter import Fitter
from specmodel.toys.batch import Statistic, ToyBatch

#: The point at which toys are made, or a function `(rng, count)` that draws a row for each.
Truth = Floats | Callable[["np.random.Generator", int], Floats]

# These fix which random numbers a seed gives to which toy.
TERMS_PER_BLOCK = 8192
MIN_BLOCK_SIZE, MAX_BLOCK_SIZE = 8, 4096
MAX_RANDOM_TRUTH_BLOCK_SIZE = 128  # where each toy has its own truth and means


@dataclass(frozen=True)
class Ensemble:
    likelihood: Likelihood
    fitter: Fitter
    truth: Truth
    seed: int
    name: str

    @cached_property
    def block_size(self) -> int:
        if self.likelihood.data.external or self.likelihood.data.functions:
            return 1
        size = TERMS_PER_BLOCK // max(len(self.likelihood.data.values), 1)
        max_size = MAX_RANDOM_TRUTH_BLOCK_SIZE if callable(self.truth) else MAX_BLOCK_SIZE
        return min(max(size, MIN_BLOCK_SIZE), max_size)

    def _draw_block(self, index: int) -> ToyBatch:
        likelihood, rng = self.likelihood, create_random_stream(self.seed, self.name, index)
        truth = self.truth(rng, self.block_size) if callable(self.truth) else self.truth
        if likelihood.data.external or likelihood.data.functions:
            toy = likelihood.with_terms(likelihood.draw_terms(truth.ravel(), rng))
            return ToyBatch(toy, self.fitter, np.array([toy.data.values]), truth)
        means = np.array([likelihood.compute_valid_means(point) for point in np.atleast_2d(truth)])
        values = draw_values(likelihood.structure.kinds, means, self.block_size, rng)
        values[:, np.isnan(likelihood.data.values)] = np.nan
        return ToyBatch(likelihood, self.fitter, values, truth)

    def iter_batches(self, toy_indices: range) -> Iterator[ToyBatch]:
        """Yield the toys with these indices, in batches."""
        size = self.block_size
        for block_start in range(
            toy_indices.start - toy_indices.start % size, toy_indices.stop, size
        ):
            rows = slice(max(toy_indices.start - block_start, 0), toy_indices.stop - block_start)
            yield self._draw_block(block_start // size).select_rows(rows)

    def compute_statistic(self, statistic: Statistic, toy_indices: range) -> Floats:
        """The statistic, a row for each of these toys."""
        parts = []
        for toys, inverse_indices in map(_deduplicate_toys, self.iter_batches(toy_indices)):
            parts.append(np.asarray(statistic(toys), float).reshape(len(toys), -1)[inverse_indices])
        return np.concatenate(parts)


def _deduplicate_toys(toys: ToyBatch) -> tuple[ToyBatch, np.ndarray | slice]:
    """Return the unique toys and the inverse index, so that repeated counts are fitted once."""
    has_data = ~np.isnan(toys.values[0])
    if toys.truth.ndim == 1 and (toys.likelihood.structure.kinds[has_data] == Term.COUNT).all():
        counts = toys.values[:, has_data].astype(np.int64).T
        counts -= counts.min(axis=1, keepdims=True)
        shape = (counts.max(axis=1) + 1).tolist()
        if 0 < len(shape) <= 16 and math.prod(shape) < 2**62:
            keys = np.ravel_multi_index(tuple(counts), shape)
            _, unique_indices, inverse_indices = np.unique(
                keys, return_index=True, return_inverse=True
            )
            return toys.select_rows(unique_indices), inverse_indices
    return toys, slice(None)


def hash_likelihood_state(likelihood: Likelihood) -> str:
    """Hash the data, start values and bounds, which the spec's digest does not cover."""
    events = [
        event_list.points.ravel()
        for event_list in likelihood.data.external
        if event_list.points is not None
    ]
    values = np.concatenate([likelihood.data.values, *events, likelihood.start, *likelihood.bounds])
    content = np.nan_to_num(values, nan=-1).tobytes()
    content += "".join(hash_content(term.data) for term in likelihood.data.functions).encode()
    return hashlib.sha256(content).hexdigest()
