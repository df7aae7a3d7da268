"""Lowers channels whose samples have densities: to an external block, or to bins' fractions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import chain, pairwise

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel._utils.findings import format_pointer
from specmodel.compiler.builder import ModelBuilder
from specmodel.compiler.channels import BinNames, lower_binned_channel, lower_sample
from specmodel.compiler.peaks import add_density_peaks
from specmodel.compiler.samples import SampleBuilder
from specmodel.compiler.tape import Product, TapeBuilder
from specmodel.compiler.unbinned.binning import choose_rule
from specmodel.compiler.unbinned.components import ComponentBuilder, DensityComponent
from specmodel.compiler.unbinned.model import compile_densities
from specmodel.compiler.unbinned.steps import iter_step_only_inputs
from specmodel.errors import Problem, SpecError
from specmodel.expressions import OPERATIONS, Symbol, Value, fold_graph
from specmodel.expressions.intervals import UNBOUNDED, Interval
from specmodel.kernels.model import layout
from specmodel.kernels.unbinned.elementary import LOG_OF_ZERO
from specmodel.kernels.unbinned.event_tape import LOG_SCALE, interpolate_table
from specmodel.kernels.unbinned.log_scale import MAX_UNSCALED_LOG
from specmodel.likelihood.structure import ChannelInfo
from specmodel.likelihood.terms import Term
from specmodel.likelihood.unbinned.binning import BinRule
from specmodel.likelihood.unbinned.channel_densities import ChannelDensities
from specmodel.likelihood.unbinned.diagnostics import (
    find_density_problem,
    iter_moving_discontinuities,
)
from specmodel.likelihood.unbinned.events import EventList
from specmodel.likelihood.unbinned.spectrum import Spectrum
from specmodel.spec.channels import Channel, Sample
from specmodel.spec.events import Events
lazy from specmodel.spec.parameters import Parameter

#: Formulas over bins are tested for under- and overflow this factor away from the start values.
PROBE_RATIO = 1e4


class DensityChannel:
    """The densities of one channel, checked at the start values."""

    def __init__(
        self,
        builder: ModelBuilder,
        name: str,
        channel: Channel,
        parameters: Sequence[Parameter],
        bin_names: BinNames,
    ) -> None:
        self.builder, self.channel, self.parameters = builder, channel, parameters
        self.densities = {k: v.density for k, v in sorted(channel.samples.items()) if v.density}
        self.model, self.parts = compile_densities(
            name, channel.observables, self.densities, self._get_range
        )
        self.arguments = [builder.tape.lower_formula(formula) for formula in self.model.formulas]
        self.bin_names = bin_names
        for problem in self._iter_problems():
            raise SpecError([Problem("bad-density", problem, format_pointer(("channels", name)))])

    def _get_range(self, name: str) -> Interval:
        """The declared range of the parameter `name`, even if it is fixed."""
        index = self.builder.tape.index.get(name)
        return UNBOUNDED if index is None else self.parameters[index].range

    def _iter_problems(self) -> Iterator[str]:
        if problem := find_density_problem(start := self._create_spectrum({})):
            yield f"at the start values, {problem}"
        jumps = chain(iter_step_only_inputs(self.model), iter_moving_discontinuities(start))
        for sample, index in jumps:
            if not all(
                self.parameters[i].fixed
                for i in self._find_dependencies([self.arguments[index - len(self.densities)]])
            ):
                yield (
                    f"the density of sample {sample!r} jumps at a position that depends on "
                    f"{self.model.formulas[index - len(self.densities)]}, so the likelihood is not "
                    "differentiable. Set 'fixed' on that parameter, or smooth the edge with erf."
                )

    def _find_dependencies(self, arguments: Sequence[Product]) -> list[int]:
        """Return the sorted indices of the parameters that `arguments` depend on."""
        dependencies = self.builder.tape.dependencies
        return sorted(
            {i for argument in arguments for node in argument.nodes for i in dependencies[node]}
        )

    def _create_spectrum(self, changes: Mapping[int, float]) -> Spectrum:
        values = [
            self.builder.tape.evaluate_product(argument, changes) for argument in self.arguments
        ]
        return Spectrum(self.model, np.array([1.0] * len(self.densities) + values))

    def lower_channel(self, external: list[EventList]) -> ChannelInfo:
        """If the channel is unbinned, its events are added to `external`."""
        if not self.channel.is_unbinned:
            return self._lower_binned()
        events, cells = self._lower_unbinned()
        external.append(events)
        rows, blind = slice(events.rows.start, events.rows.start), events.points is None
        shapes = ChannelDensities(self.model, tuple(self.arguments), None)
        return ChannelInfo(
            rows, cells, blind, None, None, self.channel.axis, shapes, len(external) - 1
        )

    def _select_events(self) -> Floats | None:
        """Return the events within range, with shape (observables, events)."""
        if self.channel.blind or not isinstance(self.channel.observed, Events):
            return None
        inside = self.channel.observed.compute_range_mask(self.channel.observables)
        columns = (
            np.asarray((self.channel.observed.events or {})[k]) for k in self.model.observables
        )
        return np.array([column if inside.all() else column[inside] for column in columns])

    def _lower_unbinned(self) -> tuple[EventList, dict[str, slice]]:
        """The block has a row for each sample's yield, then one for each argument."""
        builder, sample_count, first_cell = (
            self.builder,
            len(self.densities),
            self.builder.cell_count,
        )
        row_count, samples, cells = sample_count + len(self.arguments), [], {}
        for row, name in enumerate(self.densities):
            sample, yields = self.channel.samples[name], [Product(0.0)] * row_count
            yields[row] = Product(1.0)
            samples.append(lower_sample(builder.tape, sample, {}, yields))
            samples[-1].scale(_get_total_yield(sample))
            cells[name] = slice(cell := first_cell + row * row_count + row, cell + 1)
        self._add_peaks(dict(zip(self.densities, samples, strict=True)))
        samples.append(builder.create_sample([Product(0.0)] * sample_count + self.arguments))
        rows = builder.add_block(
            layout.EXTERNAL, [Term.EXTERNAL] * row_count, [math.nan] * row_count, samples
        )
        return EventList(self.model, rows, self._select_events()), cells

    def _lower_binned(self) -> ChannelInfo:
        """Lower each sample with a density to yields proportional to its bin integrals."""
        edges, tape = np.array(self.channel.edges), self.builder.tape
        bound_changes = [
            {i: bound}
            for i in self._find_dependencies(self.arguments)
            for bound in self.parameters[i].range
        ]
        probes = [
            self._create_spectrum(changes)
            for changes in bound_changes
            if math.isfinite(sum(changes.values()))
        ]
        start = self._create_spectrum({})
        rule = choose_rule(edges, start, probes)
        fractions, samples = _BinFractionBuilder(tape, edges, rule), {}
        for name, part in self._select_parts([start, *probes]).items():
            sample = self.channel.samples[name]
            samples[name] = lower_sample(
                tape, sample, self.bin_names, fractions.compute_fractions(part)
            )
            samples[name].scale(_get_total_yield(sample))
        self._add_peaks(samples)
        ranges = [parameter.range for parameter in self.parameters]
        info = lower_binned_channel(self.builder, self.channel, self.bin_names, ranges, samples)
        return info._replace(densities=ChannelDensities(self.model, tuple(self.arguments), rule))

    def _select_parts(self, spectra: Sequence[Spectrum]) -> dict[str, DensityComponent]:
        """Return the faster unscaled parts, unless `spectra` or distant values need scaling."""
        operations = np.asarray(self.model.tape.nodes)["operation"]
        nodes = np.flatnonzero(operations == LOG_SCALE).tolist()
        probes = chain(spectra, self._iter_distant_spectra())
        if not nodes or any(spectrum.get_scalar(node) for spectrum in probes for node in nodes):
            return self.parts
        builder = ComponentBuilder(self.model.observables, self._get_range, rescales=False)
        return {name: builder.build(density) for name, density in self.densities.items()}

    def _iter_distant_spectra(self) -> Iterator[Spectrum]:
        """Yield spectra with one parameter far from its start, since its range may be unbounded."""
        for index in self._find_dependencies(self.arguments):
            start, (lower, upper) = self.builder.tape.start[index], self.parameters[index].range
            magnitude = abs(start) or 1.0
            for value in (start / PROBE_RATIO, PROBE_RATIO * magnitude, -PROBE_RATIO * magnitude):
                if lower < value < upper:
                    yield self._create_spectrum({index: value})

    def _add_peaks(self, samples: Mapping[str, SampleBuilder]) -> None:
        for name, density in self.densities.items():
            if len(self.channel.samples) > 1 or len(list(density.iter_components())) > 1:
                factors = samples[name].factors
                add_density_peaks(self.builder, density, self.channel, self.parameters, factors)


def _get_total_yield(sample: Sample) -> str | float:
    return sample.yields[0] if isinstance(sample.yields, tuple) else sample.yields


class _BinFractionBuilder:
    """Lowers the normalized bin integrals of a `DensityComponent` to the scalar tape."""

    def __init__(self, tape: TapeBuilder, edges: Floats, rule: BinRule) -> None:
        self.tape, self.edges, self.rule = tape, edges.tolist(), rule
        self._cache: dict[Symbol, Product] = {}
        self._integrals: dict[Value, list[Product]] = {}

    def compute_fractions(self, part: DensityComponent) -> list[Product]:
        if part.weights:
            weights = [self._lower_expression(weight, 0.0, self._cache) for weight in part.weights]
            by_bin = zip(*map(self.compute_fractions, part.children), strict=True)
            return [
                self._sum_terms(
                    [
                        self._apply_operation("mul", *pair)
                        for pair in zip(weights, bin_fractions, strict=True)
                    ]
                )
                for bin_fractions in by_bin
            ]
        if part.curve and part.arguments:
            areas = [
                part.curve.integral(*bin_edges, part.arguments)
                for bin_edges in pairwise(self.edges)
            ]
            bins = [self._lower_expression(area, 0.0, self._cache) for area in areas]  # type: ignore[arg-type]
        else:
            bins = self._integrate_bins(part.shape or part.density)
        total = self._sum_terms(bins)
        start_total = abs(total.constant * math.prod(self.tape.start[node] for node in total.nodes))
        if 0.0 < start_total < math.inf and abs(math.log(start_total)) > MAX_UNSCALED_LOG:
            # The derivatives of a quotient overflow long before its value does.
            total, *bins = (Product(k / start_total, nodes) for k, nodes in (total, *bins))
        return [self._apply_operation("div", integral, total) for integral in bins]

    def _integrate_bins(self, shape: Value) -> list[Product]:
        if shape not in self._integrals:
            terms: list[list[Product]] = [[] for _ in self.edges[1:]]
            for index, x, weight in zip(*(column.tolist() for column in self.rule), strict=True):
                value = self._lower_expression(shape, x, {})
                terms[index].append(Product(weight * value.constant, value.nodes))
            self._integrals[shape] = [self._sum_terms(bin_terms) for bin_terms in terms]
        return self._integrals[shape]

    def _lower_maximum(self, root: Value) -> Product:
        """The maximum of `root` over the rule's outermost points and a central one of each bin."""
        bounds = np.searchsorted(self.rule.bins, np.arange(len(self.edges)))
        points = self.rule.points[[0, *(bounds[:-1] + bounds[1:]) // 2, -1]].tolist()
        values = (self._lower_expression(root, x, {}) for x in points)
        return reduce(partial(self._apply_operation, "detached_max"), values)

    def _apply_operation(self, name: str, *operands: Product) -> Product:
        return self.tape.apply_operation(OPERATIONS[name], *operands)

    def _sum_terms(self, terms: list[Product]) -> Product:
        total = terms[0]
        for term in terms[1:]:
            total = self._apply_operation("add", total, term)
        return total

    def _lower_expression(self, root: Value, x: float, cache: dict[Symbol, Product]) -> Product:
        def visit(value: Value, operands: list[Product]) -> Product:
            if not isinstance(value, Symbol):
                return Product(float(value))
            match value.operation:
                case "observable":
                    return Product(x)
                case "input":
                    return self.tape.lower_formula(value.content)
                case "lookup":
                    table = value.content
                    return Product(
                        float(
                            interpolate_table(table.ravel(), len(table) - 1, operands[0].constant)
                        )
                    )
                case "integral":
                    if value not in self._cache:
                        self._cache[value] = self._sum_terms(
                            self._integrate_bins(value.operands[0])
                        )
                    return self._cache[value]
                case "log_scale":
                    if value not in self._cache:
                        self._cache[value] = self._lower_maximum(value.operands[0])
                    return self._cache[value]
                case "log" if operands[0] == Product(0.0):  # as on the event tape
                    return Product(LOG_OF_ZERO)
            return self._apply_operation(value.operation, *operands)

        return fold_graph(root, visit, cache)
