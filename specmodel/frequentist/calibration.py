"""How many toys the method `auto` draws, and where it can do without them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from specmodel.frequentist.exact import find_single_count_term
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.fitter import Fitter
from specmodel.optimize.profile import Profile
from specmodel.toys.distribution import ProbabilityEstimate
from specmodel.toys.options import ToyOptions

#: From this count up, an exact sum is used only if the asymptotic formula is inaccurate.
MAX_PREFERRED_EXACT_COUNT = 1000
#: Toys in each ensemble of the first run, and of a model whose toys take microseconds.
TOY_COUNT, SMALL_MODEL_TOY_COUNT = 500, 2000
MAX_SMALL_MODEL_TERMS = 16
#: While a sampling error is above its target, the toys are increased to these multiples.
TOY_COUNT_FACTORS = (1, 2, 4, 8, 16)
#: The targets: a quarter of the 10% and 0.2 by which a default limit and Z may be too strong.
MAX_LIMIT_ERROR, MAX_Z_ERROR = 0.025, 0.05

_IS_GRID_POINT = ContextVar("is_grid_point", default=False)


@contextmanager
def mark_grid_point() -> Iterator[None]:
    """In this thread, `auto` draws toys for CLs and limits only near the exclusion line."""
    token = _IS_GRID_POINT.set(True)
    try:
        yield
    finally:
        _IS_GRID_POINT.reset(token)


def is_grid_point() -> bool:
    return _IS_GRID_POINT.get()


def find_exact_count(profile: Profile) -> float | None:
    """Return the observed count if the test is an exact sum over it, and else None."""
    term = find_single_count_term(profile.likelihood, profile.indices.tolist())
    return None if term is None else float(profile.likelihood.data.values[term])


def list_toy_counts(
    likelihood: Likelihood, options: ToyOptions, ensemble_count: int = 1
) -> list[int]:
    """Return the toys for `ensemble_count` ensembles in successive runs, or the option `toys`."""
    if options.toys != type(options).model_fields["toys"].default:
        return [options.toys]
    data = likelihood.data
    is_small = len(data.values) <= MAX_SMALL_MODEL_TERMS and not (data.external or data.functions)
    first_count = ensemble_count * (SMALL_MODEL_TOY_COUNT if is_small else TOY_COUNT)
    return [factor * first_count for factor in TOY_COUNT_FACTORS]


def has_precise_z(probability: ProbabilityEstimate) -> bool:
    """Whether the sampling error of its Z is within the target. A Z of 0 cannot be overstated."""
    return not probability.z or probability.compute_z_error(probability.z) <= MAX_Z_ERROR


def choose_toy_fitter(profile: Profile) -> Fitter:
    """Toys start at the data's minimum, so they search only if the POI's shape is non-linear."""
    hints = profile.likelihood.hints
    needs_search = hints.is_nonlinear or len(hints.peaks)
    return replace(
        profile.fitter,
        minimizer="newton",
        search=profile.fitter.search if needs_search else "local",
    )
