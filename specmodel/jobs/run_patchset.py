"""Runs one job on every point of a patch set."""

import copy
import hashlib
import pickle
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from specmodel._utils import progress
from specmodel._utils.workers import TaskOutcome, WorkerPool, count_usable_cores
from specmodel.analyses.shared.analysis import get_analysis
from specmodel.errors import SpecError, SpecmodelError, UsageError
from specmodel.jobs.batch import Batch, merge_warnings
from specmodel.jobs.exclusion_contours import ExclusionContours, compute_exclusion_contours
from specmodel.jobs.run import run
from specmodel.results import Cell, Result, Table, create_provenance
from specmodel.spec.model import Spec
lazy from specmodel.compiler.compile import compile
lazy from specmodel.frequentist.calibration import mark_grid_point
lazy from specmodel.likelihood.compiled import Likelihood
lazy from specmodel.loading.patchset import PatchSet

#: The maximum number of submitted, unfinished points, which bounds memory use.
MAX_PENDING_POINTS = 256


@dataclass(frozen=True, kw_only=True)
class PatchSetResult(Batch):
    """`points` has each point's coordinates, in the order of `labels`."""

    poi: tuple[str, ...]
    labels: tuple[str, ...]
    points: Mapping[str, tuple[float | str, ...]]
    contours: ExclusionContours | None  # for CLs values or limits over two coordinates

    def tables(self) -> list[Table]:
        """One row for each point."""
        summaries = {
            name: extract_summary_values(result, self.poi) for name, result in self.results.items()
        }
        columns = list({key: None for cells in summaries.values() for key in cells})
        rows = [
            (name, *values, *map(summaries.get(name, {}).get, columns))
            for name, values in self.points.items()
        ]
        return [Table("", ("point", *self.labels, *columns), rows)]


def extract_summary_values(result: Result, poi: tuple[str, ...]) -> dict[str, Cell]:
    """Return the scalar values of `result`, the median of each band, and the POI estimates."""
    if isinstance(result, Batch):
        summaries = {
            name: extract_summary_values(child, poi) for name, child in result.results.items()
        }
        return {
            f"{name} {key}": summaries[name][key] for name in summaries for key in summaries[name]
        }
    data = result.to_dict()
    estimates = {name: data.get("parameters", {}).get(name, {}) for name in poi}
    cells: dict[str, Cell] = {
        f"{name} {key}": value
        for name, estimate in estimates.items()
        for key, value in estimate.items()
        if isinstance(value, float)
    }
    for key, value in data.items():
        if isinstance(value, float) and key not in (data["provenance"] or {}).get("options", ()):
            cells[key] = value
        elif key.endswith("_expected") and isinstance(value, list) and value:
            cells[key] = value[len(value) // 2]
    return cells


def run_patchset(
    job: Callable[..., Result],
    patchset: PatchSet,
    /,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> PatchSetResult:
    """Call `job(likelihood, **options)`, such as `specmodel.cls`, on each point.

    A point that is invalid or whose job fails is recorded in `failed`, and the others still run.

    Args:
        job: An analysis, `run`, or any function of a likelihood that returns a result.
        patchset: The points.
        workers: The threads over which points are spread; by default one for each core. With
            `executor`, the threads that each point may use for its toys.
        executor: Spread the points over this executor, such as Dask's, in place of threads.
        **options: The keywords of `job`.
    """
    if workers is not None and workers < 1:
        raise UsageError(f"workers is {workers!r}; it must be at least 1.")
    core_count = workers or count_usable_cores()
    thread_count = min(core_count, len(patchset))
    recorded_options = {key: value for key, value in options.items() if not callable(value)}
    if analysis := get_analysis(job):
        recorded_options = analysis.parse_keywords(options).model_dump(mode="json")
        if options.get("checkpoint"):
            raise UsageError("a checkpoint belongs to one model; name a point of the patch set.")
        if options.get("save_draws"):
            raise UsageError("saved draws belong to one model; name a point of the patch set.")
    if job is run or analysis:
        # With fewer points than cores, each point uses several cores for its toys.
        options["workers"] = (workers or 1) if executor else core_count // thread_count

    def create_task(name: str) -> Callable[[], _PointOutcome]:
        source = (
            patchset.create_picklable_loader(name) if executor else partial(patchset.spec, name)
        )
        return partial(_run_point, source, job, options)

    with WorkerPool(thread_count, executor) as pool:
        outcomes = _run_tasks(pool, create_task, patchset.names)
    completed = {
        name: outcome for name, outcome in outcomes.items() if isinstance(outcome, _PointOutcome)
    }
    has_blind_background = patchset.has_blind_channels()
    for name, outcome in completed.items():
        loader = _PointLoader(patchset, name, has_blind_background or outcome.is_blind)
        _release_likelihoods(outcome.result, loader)
    results = {name: outcome.result for name, outcome in completed.items()}
    points = {name: patchset.values(name) for name in patchset.names}
    return PatchSetResult(
        results=results,
        failed={
            name: _format_failure(outcome, patchset, name)
            for name, outcome in outcomes.items()
            if isinstance(outcome, BaseException)
        },
        poi=tuple({name: None for outcome in completed.values() for name in outcome.poi}),
        labels=patchset.labels,
        points=points,
        contours=compute_exclusion_contours(patchset.labels, points, results),
        warnings=merge_warnings(results),
        provenance=create_provenance(
            getattr(job, "__name__", ""), partial(_combine_digests, results), **recorded_options
        ),
    )


class _PointOutcome(NamedTuple):
    result: Result
    poi: tuple[str, ...]
    is_blind: bool


@dataclass(frozen=True)
class _PointLoader:
    """Compiles a point again when a plot needs its likelihood."""

    patchset: PatchSet
    name: str
    is_blind: bool

    def __call__(self) -> Likelihood:
        return compile(self.patchset.spec(self.name))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_blind:  # The documents hold the blind data, and the likelihood does not.
            return partial, (pickle.loads, pickle.dumps(self()))
        return partial, (_compile_source, self.patchset.create_picklable_loader(self.name))


def _compile_source(source: Callable[[], Spec]) -> Likelihood:
    return compile(source())


def _release_likelihoods(result: Result, loader: _PointLoader | None) -> None:
    if result.provenance:
        result.provenance._release_likelihood(loader)
    for part in result.results.values() if isinstance(result, Batch) else ():
        _release_likelihoods(part, loader)


def _run_point(
    source: Callable[[], Spec], job: Callable[..., Result], options: dict[str, Any]
) -> _PointOutcome:
    spec = source()
    with mark_grid_point():
        result = job(compile(spec), **options)
    # The copy evaluates the lazy mappings, which would keep the point's whole model alive.
    result = copy.deepcopy(result)
    _release_likelihoods(result, None)
    return _PointOutcome(result, spec.poi, any(channel.blind for channel in spec.channels.values()))


def _run_tasks(
    pool: WorkerPool,
    create_task: Callable[[str], Callable[[], _PointOutcome]],
    names: Sequence[str],
) -> dict[str, _PointOutcome | Exception]:
    """Return each point's outcome or exception. Finished points are kept if `pool` fails."""
    outcomes: dict[str, _PointOutcome | Exception] = {}
    pending: dict[Future[TaskOutcome[_PointOutcome]], str] = {}
    try:
        with progress.track_task("Points", len(names)) as advance:
            for submitted_count, name in enumerate(names, 1):
                pending[pool.submit(create_task(name))] = name
                while len(pending) > (MAX_PENDING_POINTS if submitted_count < len(names) else 0):
                    for future in pool.wait_for_any(pending):
                        finished_name = pending.pop(future)
                        try:
                            outcomes[finished_name] = pool.get_result(future)
                        except Exception as error:
                            outcomes[finished_name] = error
                        advance(1)
    finally:
        pool.cancel_tasks(pending)
    return {name: outcomes[name] for name in names}


def _format_failure(error: BaseException, patchset: PatchSet, name: str) -> str:
    if isinstance(error, SpecError):
        try:
            patchset.spec(name)  # Only this process has the source text for line numbers.
        except SpecError as located_error:
            return str(located_error)
    return str(error) if isinstance(error, SpecmodelError) else repr(error)


def _combine_digests(results: Mapping[str, Result]) -> str:
    """Return the SHA-256 of the digests of the points, sorted by point name."""
    origins = (results[name].provenance for name in sorted(results))
    return hashlib.sha256(
        "".join(origin.digest for origin in origins if origin).encode()
    ).hexdigest()
