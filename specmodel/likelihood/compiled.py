"""`Likelihood`, the interface that fits, toys and samplers use."""

import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.arguments import (
    convert_to_array,
    convert_to_float,
    create_generator,
    require_mapping,
)
from specmodel._utils.array_types import Floats, Ints
from specmodel.errors import AnalysisError, UsageError, suggest_name
from specmodel.likelihood import dataset_export, dataset_import
from specmodel.likelihood.block_hessian import BlockHessian
from specmodel.likelihood.callback import Request
from specmodel.likelihood.content_hash import hash_content
from specmodel.likelihood.dataset import Dataset
from specmodel.likelihood.engine import CONVERGED_STATUS, Engine, Search, Session
from specmodel.likelihood.function_term import Bounds
from specmodel.likelihood.protocols import (
    BatchFits,
    Evaluator,
    Objective,
    ParameterEstimate,
    SearchHints,
)
from specmodel.likelihood.sampling import draw_values
from specmodel.likelihood.structure import ChannelData, ChannelInfo, Structure
from specmodel.likelihood.terms import Term, TermData, compute_poisson_constant
from specmodel.likelihood.variants import LikelihoodState, compute_variant_digest
lazy from specmodel.likelihood.posterior_density import LinearMap, PosteriorDensity, PriorTape
lazy from specmodel.likelihood.unbinned.events import EventList
lazy from specmodel.likelihood.unbinned.spectrum import Spectrum
lazy from specmodel.spec.model import AnalysisEntry

#: A value for each of `names`, or some by name with the rest at their start; None is the start.
Values = Mapping[str, float | ParameterEstimate] | Sequence[float] | Floats | None

MISSING_ORIGIN_MESSAGE = (
    "a pickled or deep-copied likelihood has no spec to add a term to; add the term before "
    "copying, or compile the spec again."
)


@dataclass(frozen=True, eq=False, repr=False)
class Likelihood:
    """A compiled model or a Python function, with its data.

    It is immutable: the `with_...` methods return a new instance.
    `iminuit.Minuit(likelihood, likelihood.start)` takes its names, ranges and gradient from it.
    """

    structure: Structure
    engine: Engine
    data: TermData
    start: Floats
    lower: Floats
    upper: Floats
    fixed: NDArray[np.bool_]
    #: The masked channels, each with the data that the mask removed from `data`.
    masked_channels: Mapping[str, ChannelData] = field(default_factory=dict)
    #: Warnings about the argument of `with_data`, which every result repeats.
    data_warnings: tuple[str, ...] = ()
    #: The state that the spec compiled to; None stands for this likelihood's own.
    compiled_state: LikelihoodState = None  # type: ignore[assignment]

    errordef = 0.5
    has_hessian = False  # given one, Minuit gets errors wrong when a parameter is fixed

    def __post_init__(self) -> None:
        for array in (self.start, self.lower, self.upper, self.fixed):
            array.flags.writeable = False
        if self.compiled_state is None:
            state = LikelihoodState(self.data, self.start, self.lower, self.upper, self.fixed)
            object.__setattr__(self, "compiled_state", state)

    def __repr__(self) -> str:
        counts = f"{len(self.names)} parameters, {len(self.structure.channels)} channels"
        counts += "".join(f", term {term.name!r}" for term in self.data.functions)
        return f"<Likelihood {self.structure.name or ''!r}: {counts}>"

    @property
    def names(self) -> tuple[str, ...]:
        return self.structure.names

    @property
    def analyses(self) -> Mapping[str, AnalysisEntry]:
        return self.structure.analyses

    @property
    def blind_channels(self) -> list[str]:
        """The unmasked channels that have no data, from the spec or from `with_data`."""
        return [
            name
            for name, channel in self.structure.channels.items()
            if channel.is_blind
            and name not in self.masked_channels
            and not channel.has_data(self.data)
        ]

    def digest(self) -> str:
        """The spec's digest; for a variant, a digest of that and of the changed state."""
        return self._digest

    def get_spec_digest(self) -> str:
        has_spec = self.structure.channels or self.structure.auxiliary or not self.data.functions
        return self.structure.digest if has_spec else self._digest

    @cached_property
    def _digest(self) -> str:
        parameters = (self.start, self.lower, self.upper, self.fixed)
        masked = tuple(sorted(self.masked_channels))
        state = LikelihoodState(self.without_masks().data, *parameters, masked)
        structure = self.structure
        digest = compute_variant_digest(structure.digest, state, self.compiled_state)
        if not self.data.functions:
            return digest
        terms = [(term.name, term.objective, term.data) for term in self.data.functions]
        settings = [structure.parameters, structure.poi, structure.hypotheses]
        return hash_content(digest, terms, settings, state.data.values, *parameters, masked)

    def index(self, name: str) -> int:
        if not isinstance(name, str):
            raise UsageError(f"a parameter name is {reprlib.repr(name)}; give a string.")
        if name not in self.structure.index:
            remedy = (
                suggest_name(name, self.names) or " `specmodel inspect` lists those that it has."
            )
            raise AnalysisError(f"the model has no parameter {name!r}.{remedy}")
        return self.structure.index[name]

    def create_point(self, values: Values = None) -> Floats:
        """Any `Values` as a new array in the order of `names`."""
        if values is None or isinstance(values, Mapping):
            point = self.start.copy()
            for name, value in (values or {}).items():
                number = getattr(value, "value", value)  # a fit's estimates too
                point[self.index(name)] = convert_to_float(number, f"the value of {name!r}")
            return point
        point = convert_to_array(values, "'values'")
        if point.shape != self.start.shape:
            raise UsageError(
                f"'values' has the shape {point.shape}, but expected {len(self.names)} values, one "
                "for each of `names`; give those, or a mapping by name."
            )
        return point

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The ranges, with both ends at the value for a fixed parameter."""
        return (
            np.where(self.fixed, self.start, self.lower),
            np.where(self.fixed, self.start, self.upper),
        )

    # Values and derivatives

    def _open_session(self) -> Session:
        return self.engine.open_session(self.data, (self.lower, self.upper), self.fixed)

    def _open_full_session(self) -> Session:
        """Return a session that differentiates function terms in fixed parameters too."""
        is_fixed = np.zeros_like(self.fixed) if self.data.functions else self.fixed
        return self.engine.open_session(self.data, (self.lower, self.upper), is_fixed)

    def _open_predictor(self) -> Session:
        """A session for means alone, which spends no time on events or function terms."""
        data = self._without_events if self.data.external or self.data.functions else self.data
        return self.engine.open_session(data, (self.lower, self.upper), self.fixed)

    def nll(self, values: Values = None) -> float:
        """The negative log-likelihood, with all its constants. Infinite if a mean is negative."""
        with self._open_session() as session:
            return session.compute_value(self.create_point(values)) + self.constant

    def gradient(self, values: Values = None) -> Floats:
        with self._open_full_session() as session:
            session.evaluate(self.create_point(values))
            return session.gradient.copy()

    def compute_block_hessian(self, values: Values = None) -> BlockHessian:
        """The Hessian in blocks, whose size is linear in the number of bins."""
        with self._open_session() as session:
            return session.compute_block_hessian(self.create_point(values))

    def hessian(self, values: Values = None) -> Floats:
        with self._open_full_session() as session:
            return session.compute_block_hessian(self.create_point(values)).to_dense()

    @cached_property
    def constant(self) -> float:
        """What `nll` adds to the value that kernels minimise."""
        kinds, values = self.structure.kinds, self.data.values
        counts = values[self.structure.is_poisson].tolist()
        logarithms = values[kinds == Term.LOG_MEAN].sum()
        logarithms += sum(events.constant for events in self.data.external)
        return float(
            self.structure.constant + math.fsum(map(compute_poisson_constant, counts)) + logarithms
        )

    # Capabilities for back ends

    @property
    def hints(self) -> SearchHints:
        return self.engine.hints

    def choose_thread_count(self, workers: int | None) -> int | None:
        """A Python function holds the GIL and need not be thread-safe, so it defaults to one."""
        return workers or (1 if self.data.functions else None)

    def open_evaluator(self) -> AbstractContextManager[Evaluator]:
        return self._open_session()

    def minimize_newton(
        self, start: Floats, bounds: Bounds, tolerance: float, search: Search, abort_on_stall: bool
    ) -> tuple[Floats, float, Floats, bool, tuple[Floats, ...]]:
        """Return the point, the value, the gradient, whether it converged, and other minima."""
        points, values = np.array([start]), self.data.values[None]
        with self._open_session() as session:
            value, status, minimum_count, _ = session.minimize_rows(
                values,
                points,
                bounds,
                tolerance=tolerance,
                search=search,
                abort_on_stall=abort_on_stall,
            ).item(0)
            other_minima = session.get_other_minima(minimum_count - 1)
            return (
                points[0],
                value,
                session.get_best_gradient(),
                status == CONVERGED_STATUS,
                other_minima,
            )

    def minimize_batch(
        self, values: Floats, points: Floats, bounds: Bounds, tolerance: float, search: Search
    ) -> BatchFits:
        """Fit each row of term `values` from that row of `points`, which the minimum replaces."""
        has_kinks = self.engine.has_kinks
        with self._open_session() as session:
            outcomes = session.minimize_rows(
                values, points, bounds, tolerance=tolerance, search=search, abort_on_stall=has_kinks
            )
        return BatchFits(outcomes["value"].copy(), outcomes["status"] == CONVERGED_STATUS)

    def evaluate_batch(self, values: Floats, point: Floats) -> Floats:
        """Return `nll` less its constant at `point`, for each row of term `values`."""
        points, bounds = np.tile(point, (len(values), 1)), (point, point)
        with self._open_session() as session:
            return session.minimize_rows(
                values, points, bounds, tolerance=1e-7, search="local", request=Request.VALUE
            )["value"]

    @contextmanager
    def open_posterior_density(
        self, axis_columns: Sequence[Floats | Ints], linear_map: LinearMap, priors: PriorTape
    ) -> Iterator[PosteriorDensity]:
        with self._open_session() as session:
            session.work.point[:] = self.start
            yield PosteriorDensity(session, axis_columns, linear_map, priors)

    def compute_mean_curvatures(self, point: Floats) -> Floats:
        """Return the part of the Hessian's diagonal that second derivatives of the means give."""
        with self._open_session() as session:
            session.evaluate(point)
            return session.work.mean_curvature.copy()

    def find_normalizations(self) -> NDArray[np.bool_]:
        """The parameters in the factors of the channels' yields, less those used non-linearly."""
        channels = self.structure.channels.values()
        cell_ranges = (cells for channel in channels for cells in channel.cells.values())
        return self.engine.find_normalizations(cell_ranges)

    def tabulate_local_parameters(self) -> Ints:
        """Return, by rank and term, the parameters that act on one term alone, padded with -1."""
        return self.engine.tabulate_local_parameters()

    # Expectations

    def iterate_cell_yields(self, points: Iterable[Floats]) -> Iterator[Floats]:
        """Yield the array that `ChannelInfo.cells` index. Each point overwrites the last one's."""
        with self._open_predictor() as session:
            for point in points:
                session.evaluate(point)
                yield session.work.cell_yield

    def compute_means(self, values: Values = None) -> Floats:
        """The mean of every term. A count's mean that is zero up to rounding is zero."""
        with self._open_predictor() as session:
            return session.compute_means(self.create_point(values))

    def expected(self, values: Values = None) -> dict[str, dict[str, Floats]]:
        """The yields, by channel and sample."""
        with self._open_predictor() as session:
            session.evaluate(self.create_point(values))
            cells = session.work.cell_yield + 0.0  # a copy, without negative zeros
        return {
            name: {sample: cells[cell_range] for sample, cell_range in channel.cells.items()}
            for name, channel in self.structure.channels.items()
        }

    def spectrum(self, channel: str, values: Values = None) -> Spectrum:
        """The densities of a channel's samples: to evaluate, project or draw from."""
        if (densities := (info := self._get_channel(channel)).densities) is None:
            raise AnalysisError(f"no sample of channel {channel!r} has a density.")
        with self._open_predictor() as session:
            session.evaluate(self.create_point(values))
            yields = {
                name: session.work.cell_yield[cells].sum() for name, cells in info.cells.items()
            }
            return densities.create_spectrum(yields, session.work.node_value)

    def find_density_problem(self, values: Values = None, *, at_events: bool = False) -> str | None:
        """Return a message if a density is negative or undefined at `values`, else None."""
        for name, channel in self.structure.channels.items():
            events = self.events(name) if channel.is_unbinned else None
            if channel.densities and channel.has_data(self.data):
                spectrum = self.spectrum(name, values)
                problem = channel.densities.find_problem(spectrum, channel.edges)
                if problem or (
                    events and at_events and (problem := events.describe_impossible_event(spectrum))
                ):
                    return problem
        return None

    def compute_valid_means(self, values: Values = None) -> Floats:
        """Return the means for generating data. Raise if an unmasked mean is invalid."""
        means, kinds = self.compute_means(values), self.structure.kinds
        needs_non_negative = self.structure.is_poisson | (kinds == Term.SIGMA)
        is_invalid = ~np.isfinite(means) | (needs_non_negative & (means < 0))
        for name, removed in self.masked_channels.items():
            rows = self._get_channel(name).rows if isinstance(removed, np.ndarray) else removed.rows
            means[rows][is_invalid[rows]] = 0.0
            is_invalid[rows] = False
        for term in np.flatnonzero(is_invalid)[:1].tolist():
            raise AnalysisError(
                f"{self.describe_term(term)} expects {means[term]:.4g} at these parameter values, "
                "so no data can be made there. Choose other values, or narrow the ranges."
            )
        return means

    def asimov(self, values: Values = None) -> Dataset:
        """The data that equal their expectation, for all measurements and unmasked channels."""
        for term in self.data.functions:
            term.require_method("asimov", "asimov(values)", "explicit Asimov data")
        data = self.with_expected(self.blind_channels, values).compute_asimov_terms(values)
        return dataset_export.export_dataset(self.structure, data)

    def sample(self, values: Values = None, *, seed: int | np.random.Generator) -> Dataset:
        """One set of pseudo-data, for all measurements and unmasked channels."""
        filled = self.with_expected(self.blind_channels, values)
        data = filled.draw_terms(values, create_generator(seed))
        return dataset_export.export_dataset(self.structure, data)

    def compute_asimov_terms(self, values: Values = None) -> TermData:
        """Return Asimov data in the kernels' form, for the terms that have data now."""
        means = self.compute_valid_means(values)
        external = tuple(
            e if e.points is None else e.compute_asimov(means) for e in self.data.external
        )
        functions = tuple(
            term.compute_asimov(self.create_point(values), (self.lower, self.upper), self.fixed)
            for term in self.data.functions
        )
        return TermData(np.where(np.isnan(self.data.values), np.nan, means), external, functions)

    def draw_terms(self, values: Values, rng: np.random.Generator) -> TermData:
        """Return pseudo-data in the kernels' form, for the terms that have data now."""
        means = self.compute_valid_means(values)
        drawn = draw_values(self.structure.kinds, means, 1, rng)[0]
        external = tuple(events.draw_toy(means, rng) for events in self.data.external)
        functions = tuple(term.draw(self.create_point(values), rng) for term in self.data.functions)
        return TermData(np.where(np.isnan(self.data.values), np.nan, drawn), external, functions)

    def events(self, channel: str) -> EventList:
        """An unbinned channel's data."""
        if (index := self._get_channel(channel).external) is None:
            raise AnalysisError(f"channel {channel!r} is binned, so it has counts and no events.")
        return self.data.external[index]

    def observed(self) -> dict[str, Any]:
        """The counts of each channel, and the values of each auxiliary measurement.

        An unbinned channel gives its events, as the values of each observable.
        """
        channels = {
            name: dataset_export.export_channel(channel, self.data)
            for name, channel in self.structure.channels.items()
        }
        auxiliary = dataset_export.export_auxiliary(self.structure, self.data.values)
        return channels | auxiliary | dataset_export.export_functions(self.data)

    def get_dataset(self) -> Dataset:
        """Return all the data that this likelihood fits, those of the constraints included."""
        return dataset_export.export_dataset(self.structure, self.data)

    def describe_term(self, term: int) -> str:
        for name, channel in self.structure.channels.items():
            if channel.rows.start <= term < channel.rows.stop:
                return f"bin {term - channel.rows.start} of channel {name!r}"
        for events in self.data.external:
            if events.rows.start <= term < events.rows.stop:
                return f"a yield or a density's argument in channel {events.model.channel!r}"
        for function in self.data.functions:
            if function.rows.start <= term < function.rows.stop:
                return f"a parameter of the likelihood term {function.name!r}"
        for name, measurement in self.structure.constraints.items():
            if measurement.terms.start == term:
                return f"the constraint of {name!r}"
        starts = {m.terms.start: name for name, m in self.structure.auxiliary.items()}
        return f"the auxiliary measurement {starts[max(s for s in starts if s <= term)]!r}"

    # Variants

    def with_data(self, data: Dataset | Mapping[str, Any] | Any) -> Likelihood:
        """The same model and masks with other data.

        `data` is a `Dataset` of any model, or a mapping by channel and measurement name.
        Constraints that it omits keep their values. Data that do not fit raise `UsageError`.
        A likelihood of one Python function also takes that function's data as they are.
        """
        structure, masked = self.structure, self.masked_channels
        function_names = [term.name for term in self.data.functions]
        dataset = dataset_import.parse_dataset(structure, data, function_names)
        functions = dataset_import.import_functions(dataset, self.data)
        channels = dataset_import.import_channels(structure, dataset, self.data, masked)
        values = dataset_import.import_measurements(
            structure, dataset, self.data.values, self.compiled_state.data.values
        )
        masked = {name: channels.pop(name) for name in masked}
        return replace(
            self,
            data=structure.replace_channels(
                TermData(values, self.data.external, functions), channels
            ),
            masked_channels=masked,
            data_warnings=dataset_import.collect_constraint_warnings(structure, data, dataset),
        )

    def with_terms(self, data: TermData) -> Likelihood:
        """With data in this model's own kernel form, which needs no conversion."""
        return replace(self, data=data)

    def with_asimov(self, values: Values = None) -> Likelihood:
        """With Asimov data in all the terms that have data now."""
        return self.with_terms(self.compute_asimov_terms(values))

    def with_fixed(self, values: Mapping[str, float]) -> Likelihood:
        require_mapping(values, "'values' of with_fixed", "parameter")
        fixed = self.fixed.copy()
        fixed[[self.index(name) for name in values]] = True
        return replace(self, start=self.create_point(values), fixed=fixed)

    def with_range(self, name: str, lower: float, upper: float) -> Likelihood:
        index = self.index(name)
        lower = convert_to_float(lower, f"the lower end of {name!r}", allow_infinite=True)
        upper = convert_to_float(upper, f"the upper end of {name!r}", allow_infinite=True)
        if lower > upper or (lower == upper and math.isinf(lower)):
            remedy = "put the lower end first" if lower > upper else "include a finite value"
            raise UsageError(f"the range of {name!r} is {lower:g} to {upper:g}; {remedy}.")
        lowers, uppers = self.lower.copy(), self.upper.copy()
        lowers[index], uppers[index] = lower, upper
        start = np.where(self.fixed, self.start, self.start.clip(lowers, uppers))
        return replace(self, start=start, lower=lowers, upper=uppers)

    def with_masked(self, channels: str | Iterable[str]) -> Likelihood:
        """Without these channels' data. Their yields can still be predicted."""
        selected = self._select_channels(channels)
        removed = {name: channel.get_data(self.data) for name, channel in selected.items()}
        empty = {name: channel.get_empty_data(self.data) for name, channel in selected.items()}
        data = self.structure.replace_channels(self.data, empty)
        return replace(self, data=data, masked_channels={**removed, **self.masked_channels})

    def without_masks(self) -> Likelihood:
        if not self.masked_channels:
            return self
        data = self.structure.replace_channels(self.data, self.masked_channels)
        return replace(self, data=data, masked_channels={})

    def with_expected(self, channels: str | Iterable[str], values: Values = None) -> Likelihood:
        """With Asimov data in these channels alone, even if they are blind. Masks are kept."""
        if not (selected := self._select_channels(channels)):
            return self
        means = self.compute_valid_means(values)
        expected: dict[str, ChannelData] = {
            name: self.events(name).compute_asimov(means)
            if channel.is_unbinned
            else means[channel.rows]
            for name, channel in selected.items()
            if name not in self.masked_channels
        }
        return self.with_terms(self.structure.replace_channels(self.data, expected))

    def _select_channels(self, names: str | Iterable[str]) -> dict[str, ChannelInfo]:
        if not isinstance(names, Iterable):
            raise UsageError(f"'channels' is {reprlib.repr(names)}; give a list of channel names.")
        names = [names] if isinstance(names, str) else list(names)
        channels = [self._get_channel(name) for name in names]
        return dict(zip(names, channels, strict=True))

    def _get_channel(self, name: str) -> ChannelInfo:
        if not isinstance(name, str):
            raise UsageError(f"a channel name is {reprlib.repr(name)}; give a string.")
        if name not in (channels := self.structure.channels):
            remedy = suggest_name(name, channels) or f" It has {', '.join(channels)}."
            raise AnalysisError(f"the model has no channel {name!r}.{remedy}")
        return channels[name]

    @cached_property
    def _without_events(self) -> TermData:
        return TermData(
            self.data.values,
            tuple(events.without_events() for events in self.data.external),
            tuple(term.deactivate() for term in self.data.functions),
        )

    # Sums

    def __add__(self, other: Likelihood | Objective) -> Likelihood:
        """Return the likelihood whose `nll` is the sum of both, with parameters shared by name."""
        return self._compile_sum(self, other) if hasattr(other, "nll") else NotImplemented

    def __radd__(self, other: Objective | int) -> Likelihood:
        if isinstance(other, int) and other == 0:  # the start value of `sum`
            return self
        return self._compile_sum(other, self) if hasattr(other, "nll") else NotImplemented

    def _compile_sum(self, left: Any, right: Any) -> Likelihood:
        if self.structure.origin is None:
            raise UsageError(MISSING_ORIGIN_MESSAGE)
        return self.structure.origin.add(left, right)

    # The cost function that iminuit expects

    def __call__(self, *values: Any) -> float:
        return self.nll(np.ravel(values))

    def grad(self, *values: Any) -> Floats:
        return self.gradient(np.ravel(values))

    @property
    def _parameters(self) -> dict[str, tuple[float, float]]:
        return dict(zip(self.names, zip(*self.bounds, strict=True), strict=True))
