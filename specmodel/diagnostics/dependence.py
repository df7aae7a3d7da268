"""Smooth tests of how two or three observables of an unbinned channel depend on each other.

Each observable is mapped to [-1, 1] by the model's distribution function. The means over events
of products of Legendre polynomials in them are compared with the model's, which a fixed
reference sample gives after reweighting to each fit. Toys calibrate the sample's own noise.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
from numpy.polynomial.legendre import legvander

from specmodel._utils.array_types import Floats, Ints
from specmodel.likelihood.compiled import Likelihood

#: By the number of observables in a test, the highest polynomial degrees that it tries.
DEGREES = {2: (1, 2, 4, 8), 3: (1, 2, 4)}
MAX_DEGREE = 8
MAX_OBSERVABLES_WITH_TRIPLES = 6
REFERENCE_FACTOR, MIN_REFERENCE_SIZE, MAX_REFERENCE_SIZE = 4, 4000, 200_000
QUANTILE_COUNT = 129
#: Added to the products' variances, which are 1 for independent observables. It limits the
#: weight of the combinations that only rare events change.
VARIANCE_FLOOR = 0.02


def list_observable_groups(observable_count: int) -> list[tuple[int, ...]]:
    """Return the indices of each pair and each triple of observables that is tested."""
    sizes = (2, 3) if observable_count <= MAX_OBSERVABLES_WITH_TRIPLES else (2,)
    return [group for size in sizes for group in combinations(range(observable_count), size)]


@dataclass(frozen=True, eq=False)
class DependenceTest:
    """The tests of one channel. Arrays of events are (observable, event)."""

    channel: str
    quantiles: Floats  # (observable, quantile)
    reference_events: Floats
    reference_intensity: Floats
    reference_polynomials: Floats  # (observable, degree, event)
    whitening_matrices: tuple[Floats, ...]  # for each group of observables

    @classmethod
    def from_fit(cls, likelihood: Likelihood, channel: str, point: Floats) -> DependenceTest:
        """Draw the reference sample from the model at `point`."""
        spectrum, rng = likelihood.spectrum(channel, point), np.random.default_rng(0)
        size = REFERENCE_FACTOR * likelihood.events(channel).total
        size = min(max(size, MIN_REFERENCE_SIZE), MAX_REFERENCE_SIZE)
        shares = np.abs(list(spectrum.yields.values())) + 1e-100
        counts = dict(zip(spectrum.yields, np.ceil(size * shares / shares.sum()), strict=True))
        samples = [spectrum.draw(name, int(count), rng) for name, count in counts.items()]
        events = np.hstack([np.array(list(sample.values())) for sample in samples])
        columns = dict(zip(spectrum.observables, events, strict=True))
        terms = [count * spectrum.density(name, columns) for name, count in counts.items()]
        intensity: Floats = np.sum(terms, axis=0)
        quantiles = np.quantile(events, np.linspace(0, 1, QUANTILE_COUNT), axis=1).T
        polynomials = _evaluate_polynomials(events, quantiles)
        matrices = tuple(
            _compute_whitening_matrix(polynomials[:, :, :: 1 + len(intensity) // 20_000], group)
            for group in list_observable_groups(len(events))
        )
        return cls(channel, quantiles, events, intensity, polynomials, matrices)

    def compute_statistics(self, likelihood: Likelihood, point: Floats) -> Iterator[float]:
        """Yield, for each group, the largest chi-squared over the degrees, as a normal score."""
        events, spectrum = likelihood.events(self.channel), likelihood.spectrum(self.channel, point)
        assert events.points is not None
        polynomials = _evaluate_polynomials(events.points, self.quantiles)
        weights = np.ones(events.points.shape[1]) if events.weights is None else events.weights
        intensity = spectrum.evaluate_program(spectrum.model.intensity, self.reference_events)
        reference_weights = intensity.clip(0) / self.reference_intensity
        reference_weights *= events.total / (reference_weights.sum() or 1.0)
        groups = list_observable_groups(len(polynomials))
        for group, matrix in zip(groups, self.whitening_matrices, strict=True):
            residuals = _sum_products(polynomials, group, weights) - _sum_products(
                self.reference_polynomials, group, reference_weights
            )
            dof = np.array(DEGREES[len(group)]) ** len(group)
            chi_squares = np.cumsum((matrix @ residuals) ** 2)[dof - 1] / (events.total or 1.0)
            variance = 2 / (9 * dof)  # Wilson and Hilferty's transform
            yield float(((np.cbrt(chi_squares / dof) - 1 + variance) / np.sqrt(variance)).max())


def _evaluate_polynomials(events: Floats, quantiles: Floats) -> Floats:
    """Return the orthonormal polynomials of degree 1 and above, as (observable, degree, event)."""
    levels = np.linspace(-1, 1, QUANTILE_COUNT)
    ranks = [np.interp(*pair, levels) for pair in zip(events, quantiles, strict=True)]
    polynomials = legvander(ranks, MAX_DEGREE) * np.sqrt(2 * np.arange(MAX_DEGREE + 1) + 1)
    return np.ascontiguousarray(polynomials[:, :, 1:].transpose(0, 2, 1))


def _multiply_polynomials(factors: Floats) -> Floats:
    """Return every product of one polynomial of each observable, as (product, event)."""
    return reduce(lambda a, b: (a[:, None] * b).reshape(len(a) * len(b), -1), factors)


def _sum_products(polynomials: Floats, group: Sequence[int], weights: Floats) -> Floats:
    factors = polynomials[list(group), : DEGREES[len(group)][-1]]
    return (_multiply_polynomials(factors[:-1]) @ (factors[-1] * weights).T).ravel()


def _compute_whitening_matrix(polynomials: Floats, group: Sequence[int]) -> Floats:
    """Return the matrix that decorrelates the products, with rows in order of highest degree."""
    degree = DEGREES[len(group)][-1]
    order: Ints = np.indices((degree,) * len(group)).max(axis=0).ravel().argsort(kind="stable")
    covariance = np.cov(_multiply_polynomials(polynomials[list(group), :degree])[order])
    factor = np.linalg.cholesky(covariance + VARIANCE_FLOOR * np.eye(len(order)))
    return np.linalg.inv(factor)[:, order.argsort()]
