"""Samples until the diagnostics pass and the target precision is reached, or raises."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from specmodel._utils import progress
from specmodel._utils.array_types import Floats
from specmodel.bayes.chains import Batch, Chains
from specmodel.bayes.summary import ChainDiagnostics, compute_diagnostics
from specmodel.bayes.warmup import tune_step_size
from specmodel.errors import ConvergenceError
from specmodel.likelihood.posterior_density import DIVERGED, TRANSITION_DTYPE

MAX_R_HAT = 1.01
MIN_ESS = 400
#: Fractions of trajectories that diverge, above which a result has a warning, or is refused.
DIVERGENCE_WARNING_RATE, MAX_DIVERGENCE_RATE = 0.01, 0.03
RETRY_ACCEPTANCES = (0.9, 0.96, 0.99)
SMALL_MODEL_COST = 30  # up to this cost, the divergence rate that causes a retry is ten times lower
MAX_CHUNK_COST = 200_000

#: Maps each row of parameter values to a number or a row of numbers.
Score = Callable[[Floats], Floats]


class Draws:
    """The draws of all chains. `values` has the shape (parameters, chains, iterations).

    Each chain takes from `min_length` to `max_length` draws. Messages begin with `message_prefix`.
    """

    def __init__(
        self, chains: Chains, min_length: int, max_length: int, message_prefix: str = ""
    ) -> None:
        self.chains, self.min_length, self.max_length, self.message_prefix = (
            chains,
            min_length,
            max_length,
            message_prefix,
        )
        self._retry_acceptances = iter(RETRY_ACCEPTANCES)
        self._clear_draws()

    def _clear_draws(self) -> None:
        self.values = np.empty((self.chains.target.size, self.chains.count, 0))
        self.transitions: Any = np.empty((self.chains.count, 0), TRANSITION_DTYPE)
        self._scores: dict[Score, Floats] = {}
        self._cache: dict[Callable[[], Any], Any] = {}

    @property
    def length(self) -> int:
        return self.transitions.shape[1]

    @property
    def is_long(self) -> bool:
        return self.length >= 4 * self.min_length

    @property
    def diagnostics(self) -> list[ChainDiagnostics]:
        return self.compute_cached(self._compute_diagnostics)

    def _compute_diagnostics(self) -> list[ChainDiagnostics]:
        return [compute_diagnostics(series) for series in self.values]

    def compute_cached[T](self, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, cached until more draws are added."""
        if compute not in self._cache:
            self._cache[compute] = compute()
        return self._cache[compute]

    def count_terminations(self, kind: int) -> int:
        return int((self.transitions["termination"] == kind).sum())

    def compute_scores(self, score: Score) -> Floats:
        """Return the scores of all draws, ordered by chain. Only new draws are evaluated."""
        count, size = self.chains.count, self.chains.target.size
        parts = [self._scores.get(score, np.empty((count, 0)))]
        stride = math.ceil(MAX_CHUNK_COST / (count * self.chains.target.cost))
        for start in range(parts[0].shape[1], self.length, stride):
            scores = score(self.values[..., start : start + stride].reshape(size, -1).T)
            parts.append(scores.reshape(count, -1, *scores.shape[1:]))
        self._scores[score] = np.concatenate([part for part in parts if part.size], axis=1)
        return np.concatenate(self._scores[score])

    def extend_to(self, length: int) -> None:
        """Extend each chain to `length`. Retune and restart if the divergence rate is high."""
        max_rate = DIVERGENCE_WARNING_RATE / (
            10 if self.chains.target.cost <= SMALL_MODEL_COST else 1
        )
        trial_length = min(self.min_length, max(400, self.min_length // 4))
        while self.length < length:
            self._append_draws(length if self.length else trial_length)
            if _get_divergence_rate(self) > max_rate and (
                acceptance := next(self._retry_acceptances, None)
            ):
                self._clear_draws()
                tune_step_size(self.chains, max(100, trial_length // 4), acceptance)
                length = self.min_length

    def estimate_required_length(self, draw_factor: float) -> int:
        """Return the next chain length, which is the current one if sampling is complete."""
        length = self.length
        # Diagnostics cost about as much as draws, so defer them until sampling may be complete.
        if draw_factor <= 1 or length >= self.max_length or self.is_long:
            r_hat, ess = (
                max(m.r_hat for m in self.diagnostics),
                min(m.ess for m in self.diagnostics),
            )
            is_converged = r_hat < MAX_R_HAT and ess >= MIN_ESS
            if is_converged and (draw_factor <= 1 or length >= self.max_length):
                return length
            cannot_converge = length >= 4000 and ess * self.max_length / length < MIN_ESS / 2
            if not is_converged and (length >= self.max_length or cannot_converge):
                raise ConvergenceError(_describe_failure(self))
            draw_factor = max(draw_factor, 1.0 if is_converged else max(MIN_ESS / max(ess, 1), 1.5))
        return min(self.max_length, 50 * math.ceil(length * min(1.15 * draw_factor, 4) / 50))

    def _append_draws(self, length: int) -> None:
        old_length, self._cache = self.length, {}
        self.values, self.transitions = (
            _extend_last_axis(self.values, length),
            _extend_last_axis(self.transitions, length),
        )
        with progress.track_task("Sampling", self.chains.count * (length - old_length)) as advance:

            def store_batch(batch: Batch) -> None:
                index = (
                    batch.chain,
                    slice(old_length + batch.iterations.start, old_length + batch.iterations.stop),
                )
                self.values[:, *index], self.transitions[index] = batch.values.T, batch.transitions
                advance(len(batch.transitions))

            self.chains.run(length - old_length, store_batch)


def _extend_last_axis(array: Any, length: int) -> Any:
    extended = np.empty((*array.shape[:-1], length), array.dtype)
    extended[..., : array.shape[-1]] = array
    return extended


def sample_until_converged(
    runs: Sequence[Draws], compute_draw_factors: Callable[[], Sequence[float]]
) -> list[str]:
    """Return the warnings. `compute_draw_factors` gives each run's required draw multiplier."""
    lengths = [run.min_length for run in runs]
    while True:
        for run, length in zip(runs, lengths, strict=True):
            run.extend_to(length)
        run_factors = list(zip(runs, compute_draw_factors(), strict=True))
        lengths = [run.estimate_required_length(draw_factor) for run, draw_factor in run_factors]
        if lengths == [run.length for run in runs]:
            break
    warnings = []
    run, draw_factor = max(run_factors, key=lambda pair: pair[1])
    if draw_factor > 1:
        warnings.append(
            f"After {run.length} draws in each chain, Monte Carlo errors are "
            f"{math.sqrt(draw_factor):.2g} times their target. Raise 'max_draws' to continue."
        )
    for run in runs:
        if _get_divergence_rate(run) > MAX_DIVERGENCE_RATE:
            raise ConvergenceError(_describe_failure(run))
        if _get_divergence_rate(run) > DIVERGENCE_WARNING_RATE:
            warnings.append(
                f"{run.message_prefix}{_describe_divergences(run)}, so that part may be "
                "under-sampled."
            )
    return warnings


def _get_divergence_rate(draws: Draws) -> float:
    return draws.count_terminations(DIVERGED) / draws.transitions.size


def _describe_divergences(draws: Draws) -> str:
    """Name the parameter in which the divergent draws differ most from the others."""
    is_divergent = draws.transitions["termination"] == DIVERGED
    shifts = [
        abs((series < np.median(series[is_divergent])).mean() - 0.5) for series in draws.values
    ]
    axis = int(np.argmax(shifts))
    location = (
        f"{draws.chains.target.names[axis]} = {np.median(draws.values[axis][is_divergent]):.3g}"
    )
    return f"{100 * is_divergent.mean():.2g}% of trajectories diverged, mostly near {location}"


def _describe_failure(draws: Draws) -> str:
    names, diagnostics = draws.chains.target.names, draws.diagnostics
    failing = [
        i for i, m in enumerate(diagnostics) if not (m.r_hat < MAX_R_HAT and m.ess >= MIN_ESS)
    ]
    reasons = [
        f"{names[i]!r} has R-hat {diagnostics[i].r_hat:.3f} and {diagnostics[i].ess:.0f} "
        "effective draws"
        for i in sorted(failing, key=lambda i: diagnostics[i].ess)[:3]
    ]
    if failing:
        reasons[-1] += f" (needed: under {MAX_R_HAT}, and {MIN_ESS})"
    if _get_divergence_rate(draws) > DIVERGENCE_WARNING_RATE:
        reasons.append(_describe_divergences(draws))
    return (
        f"{draws.message_prefix}the chains did not converge in {draws.length} draws each: "
        f"{'; '.join(reasons)}. The posterior may have separate modes, a narrow curved ridge or a "
        "divergent tail. Give those parameters tighter ranges or priors, or raise 'max_draws'."
    )
