"""The look-elsewhere effect: the probability that the largest local significance reaches z.

For many events the local significances under the null form a Gaussian field, whose
correlations follow from Asimov data. Its maximum is sampled without fits. For a small
probability, the field is sampled conditional on one point exceeding z, and weighted by the
number of points that do. If the signals are too many for a grid, the result is an upper bound.
"""

import math
from collections.abc import Sequence

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel._utils.gaussian import compute_log_normal_tail, invert_log_normal_tail
from specmodel._utils.random_streams import create_random_stream
from specmodel.errors import AnalysisError
from specmodel.frequentist.signal_space import (
    SignalGrid,
    SignalSpace,
    build_signal_grid,
    sample_rotation_rates,
)
from specmodel.likelihood.compiled import Likelihood

GRID_ANGLES = (0.25, 0.5, 1.0)  # between neighbors, in radians; the finest feasible one is used
DRAW_COUNT, BATCH_SIZE = 8000, 500
BOUND_SIGMAS = 3.0  # sampling errors that are added to a bound's trial factor
MIN_PLAIN_P_VALUE = 0.1  # from this p-value up, plain draws have the smaller error


def compute_global_log_p(
    likelihood: Likelihood,
    null_point: Floats,
    poi_index: int,
    signal_strength: float,
    absent_indices: Sequence[int],
    z: float,
    seed: int,
) -> tuple[float, float, bool]:
    """Return ln of the global p-value, its error, and whether it is only an upper bound.

    `signal_strength` is a typical value.
    """
    for term in likelihood.data.functions[:1]:
        names = ", ".join(likelihood.names[index] for index in absent_indices[:6])
        raise AnalysisError(
            f"{names} have no meaning without signal, and the asymptotic global significance needs "
            f"predicted means, which the likelihood term {term.name!r} lacks (the local one is "
            f"{z:.3f}). Fix them with 'fix', or use the method 'toys'."
        )
    signals = SignalSpace(likelihood, null_point, poi_index, 1e-3 * signal_strength, absent_indices)
    # With many parameters, a grid that turns out too large takes seconds, so estimate its size.
    rates = sample_rotation_rates(signals) if len(absent_indices) > 2 else None
    angles = [
        angle
        for angle in GRID_ANGLES
        if rates is None or (1 + rates / angle).prod(axis=1).mean() < signals.max_signal_count
    ]
    grid = next(filter(None, (build_signal_grid(signals, angle) for angle in angles)), None)
    if grid is None:
        rates = sample_rotation_rates(signals) if rates is None else rates
        return _bound_log_p(rates, z), 0.0, True
    if not len(grid.signals) or (grid.signals @ grid.signals[0]).min() > 1 - 1e-9:
        return compute_log_normal_tail(z), 0.0, False  # they only rescale one signal
    log_p, error = _sample_maximum(
        _reduce_dimension(grid.signals), z, create_random_stream(seed, "field", 0)
    )
    log_correction = _compute_log_grid_correction(grid, z)
    if log_p > math.log(1e-9):
        corrected_log_p = math.log(
            -math.expm1(math.exp(log_correction) * math.log1p(-min(math.exp(log_p), 1 - 1e-12)))
        )
    else:
        corrected_log_p = log_p + log_correction
    error = math.hypot(error, (corrected_log_p - log_p) / 2)
    return max(corrected_log_p, compute_log_normal_tail(z)), error, False


def _bound_log_p(rates: Floats, z: float) -> float:
    """Return ln of an upper bound on the global p-value, from the signals' rates of rotation.

    By Rice's formula, one parameter multiplies the local p-value by at most
    1 + rate (z + 1) / sqrt(2 pi), averaged over its range. The product of these factors treats the
    parameters' effects as orthogonal, which overstates the volume that the signals span.
    """
    factors = (1 + rates * (z + 1) / math.sqrt(2 * math.pi)).prod(axis=1)
    trial_factor = factors.mean() + BOUND_SIGMAS * factors.std() / math.sqrt(len(factors))
    return min(compute_log_normal_tail(z) + math.log(trial_factor), 0.0)


def _reduce_dimension(signals: Floats) -> np.ndarray:
    """Return vectors with the same dot products, and no more components than vectors."""
    if len(signals) >= signals.shape[1]:
        return signals
    return np.linalg.cholesky(signals @ signals.T + 1e-10 * np.eye(len(signals)))


def _sample_maximum(signals: Floats, z: float, rng: np.random.Generator) -> tuple[float, float]:
    """Return ln P(maximum of the field >= z), and its Monte Carlo error."""
    signal_count, signals = len(signals), signals.astype(np.float32)
    exceedances, weights = [], []
    for _ in range(DRAW_COUNT // BATCH_SIZE):
        noise = rng.standard_normal((BATCH_SIZE, signals.shape[1]), np.float32)
        field, indices = noise @ signals.T, rng.integers(signal_count, size=BATCH_SIZE)
        exceedances.append(field.max(axis=1) >= z)
        log_tails = compute_log_normal_tail(z) - rng.standard_exponential(BATCH_SIZE)
        field_values = np.array(
            [invert_log_normal_tail(log_p) for log_p in log_tails.tolist()], np.float32
        )
        field += (field_values - field[range(BATCH_SIZE), indices])[:, None] * (
            signals[indices] @ signals.T
        )
        weights.append(signal_count / np.maximum((field >= z).sum(axis=1), 1))
    is_rare = np.mean(exceedances) < MIN_PLAIN_P_VALUE
    draws = np.ravel(weights if is_rare else exceedances)
    error = float(draws.std() / draws.mean()) / math.sqrt(DRAW_COUNT)
    return math.log(draws.mean()) + is_rare * compute_log_normal_tail(z), error


def _compute_log_grid_correction(grid: SignalGrid, z: float) -> float:
    """Return ln of the rate of all maxima above `z` over the rate that the grid detects."""
    scaled_spacings = [z * angle / math.sqrt(8) for angle in grid.spacing.tolist()]
    return sum(math.log(2 * a / math.sqrt(math.pi) / math.erf(a)) for a in scaled_spacings if a > 0)
