"""Arranges blocks, samples and constraints in the arrays of a kernel `Model`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats, Ints
from specmodel.compiler.samples import Coefficients, SampleBuilder
from specmodel.compiler.tape import Product, TapeBuilder
from specmodel.kernels.model import layout
from specmodel.likelihood.terms import Term, find_poisson_terms
from specmodel.spec.modifiers.base import InterpolationScheme

MAX_LOCAL_PARAMETERS = 64  # in one row; with more, treating them as shared is as fast
MAX_COLUMN_GAP = 32  # of unused columns that a variation stores as zeros
MAX_WOODBURY_COUNT = 1e7  # above this count, solving over rows loses too much precision

_SHAPES = {"kink": layout.KINK, "parabola": layout.PARABOLA, "smooth": layout.SMOOTH}


class _Block(NamedTuple):
    kind: int
    first_row: int
    row_count: int
    samples: list[tuple[SampleBuilder, Floats, list[Coefficients], list[Coefficients]]]


class ModelBuilder:
    """Add every block, then the Poisson constraints, then the normal ones, and `build`."""

    def __init__(self, tape: TapeBuilder) -> None:
        self.tape = tape
        self.kinds: list[Term] = []
        self.data: list[float] = []
        self.constant = 0.0  # the part of -ln L that depends on neither data nor parameters
        self.restarts: list[layout.Restart] = []
        self.peaks: dict[int, list[layout.PeakGridPoint]] = {}  # by the parameter of their position
        self.cell_count = 0
        self._largest_mean = 0.0  # of a Poisson row, at the start values
        self._blocks: list[_Block] = []
        self._constraints: list[layout.Constraint] = []
        self._curves: dict[InterpolationScheme, int] = {}
        self._kinks: set[int] = set()
        self._variations: list[layout.Variation] = []
        self._coefficients: list[Floats] = []
        self._coefficient_count = self._derivative_offset = 0

    def create_sample(self, yields: Sequence[Product]) -> SampleBuilder:
        return SampleBuilder(self.tape, yields, {})

    def add_block(
        self, kind: int, terms: Sequence[Term], data: Sequence[float], samples: list[SampleBuilder]
    ) -> slice:
        """Add rows whose means are the sum of `samples`, and return the slice of those rows."""
        first_row, lowered = len(self.data), []
        magnitudes = np.zeros(len(data))
        for sample in samples:
            constant_factors = sample.fold_constants()
            nominal = sample.nominal * constant_factors
            lowered.append(
                (
                    sample,
                    nominal,
                    list(sample.iter_rate_coefficients()),
                    list(sample.iter_shape_coefficients(constant_factors)),
                )
            )
            scales = [
                self._estimate_magnitude(nodes) if nodes else 1.0 for nodes in sample.cell_factors
            ]
            magnitudes += (
                np.abs(nominal) * self._estimate_magnitude(sample.factors) * np.array(scales)
            )
        self._blocks.append(_Block(kind, first_row, len(data), lowered))
        self.cell_count += len(data) * len(samples)
        self.kinds += terms
        self.data += data
        if kind == layout.POISSON:
            self._largest_mean = max(self._largest_mean, magnitudes.max(initial=0.0))
        return slice(first_row, len(self.data))

    def add_constraint(self, term: Term, parameter: int, scale: float, datum: float) -> slice:
        self._constraints.append(layout.Constraint(parameter, scale))
        self.kinds.append(term)
        self.data.append(datum)
        return slice(len(self.data) - 1, len(self.data))

    def _estimate_magnitude(self, nodes: Sequence[int]) -> float:
        """Return the absolute product of `nodes` at the start values, counting zeros as 1."""
        magnitude = math.prod(abs(self.tape.start[node]) or 1.0 for node in nodes)
        return magnitude if math.isfinite(magnitude) else 1.0

    def build(self) -> layout.Model:
        row_count = len(self.data) - len(self._constraints)
        local_row = self._find_local_rows()
        blocks: list[layout.Block] = []
        samples: list[layout.Sample] = []
        columns: list[int] = []
        sample_factors: list[int] = []
        jacobian_offset = cell = hook_count = 0
        for block in self._blocks:
            parameters = self._order_columns(block, local_row)
            column_indices = dict(zip(parameters, range(len(parameters)), strict=True))
            first_sample, self._derivative_offset = len(samples), 0
            for sample, _, rates, shapes in block.samples:
                first_factor, first_rate = len(sample_factors), len(self._variations)
                sample_factors += sample.factors
                self._store_variations(rates, column_indices)
                first_shape = len(self._variations)
                self._store_variations(shapes, column_indices)
                spans = (len(sample_factors), first_rate, first_shape, len(self._variations))
                samples.append(layout.Sample(cell, first_factor, *spans, sample.floor))
                cell += block.row_count
            spans = (len(columns), len(parameters), first_sample, len(samples))
            blocks.append(layout.Block(*block[:3], *spans, jacobian_offset, hook_count))
            columns += parameters
            jacobian_offset += block.row_count * len(parameters)
            hook_count += block.kind == layout.EXTERNAL
        lowered = [lowered_sample for block in self._blocks for lowered_sample in block.samples]
        cell_factors = [
            nodes for lowered_sample in lowered for nodes in lowered_sample[0].cell_factors
        ]
        order = np.argsort(local_row, kind="stable")
        shared_count = int((local_row < 0).sum())
        gram_cost = sum(block.row_count * block.column_count**2 for block in blocks)
        is_row_space_cheaper = (
            shared_count > 8
            and row_count**2 * (shared_count + row_count / 3) < gram_cost + shared_count**3 / 3
        )
        is_poisson = find_poisson_terms(self.kinds)
        # Asimov data and toys are made at the start values by default, so those count too.
        largest_count = np.fmax.reduce(np.array(self.data)[is_poisson], initial=self._largest_mean)
        arrays = {
            "blocks": blocks,
            "samples": samples,
            "variations": self._variations,
            "curves": [
                layout.InterpolationCurve(_SHAPES[curve.shape], curve.width)
                for curve in self._curves
            ],
            "constraints": self._constraints,
            "coefficients": np.concatenate([np.zeros(0), *self._coefficients]),
            "nominal": np.concatenate(
                [np.zeros(0), *(lowered_sample[1] for lowered_sample in lowered)]
            ),
            "first_cell_factor": [0, *accumulate(map(len, cell_factors))],
            "cell_factor_node": list(chain.from_iterable(cell_factors)),
            "sample_factor_node": sample_factors,
            "column_parameter": columns,
            "is_poisson": is_poisson.astype(np.int64),
            "kinks": sorted(self._kinks),
            "restarts": self.restarts,
            "peaks": [peak for _, peaks in sorted(self.peaks.items()) for peak in peaks],
        }
        return layout.Model(
            parameter_count=self.tape.parameter_count,
            row_count=row_count,
            poisson_constraint_count=self.kinds[row_count:].count(Term.COUNT),
            term_count=len(self.data),
            tape=self.tape.build(),
            block_count=len(blocks),
            curve_count=len(self._curves),
            max_column_count=max((block.column_count for block in blocks), default=0),
            shared_count=shared_count,
            order=order,
            order_index=np.argsort(order),
            local_row=local_row,
            in_row_space=is_row_space_cheaper and bool(largest_count < MAX_WOODBURY_COUNT),
            kink_count=len(self._kinks),
            peak_count=sum(map(len, self.peaks.values())),
            restart_count=len(self.restarts),
            **arrays,  # type: ignore[arg-type]
        )

    def _find_local_rows(self) -> Ints:
        """For each parameter, return the only row in which it is a direct factor, or -1."""
        parameter_count = self.tape.parameter_count
        rows: dict[int, set[int]] = defaultdict(set)
        shared: set[int] = set()
        for block in self._blocks:
            for sample, _, rates, shapes in block.samples:
                for variations in rates + shapes:
                    shared.update(variations.parameters.tolist())
                for node, row in _iter_factors(sample, block):
                    if node < parameter_count and block.kind in (
                        layout.POISSON,
                        layout.UNIT_NORMAL,
                    ):
                        rows[node].add(row)
                    else:
                        shared |= self.tape.dependencies[node]
        shared = shared.union(*self.tape.dependencies[parameter_count:])
        local = {
            i: min(used_rows)
            for i, used_rows in rows.items()
            if len(used_rows) == 1 and i not in shared
        }
        local_counts = Counter(local.values())
        local_row = np.full(parameter_count, -1)
        for parameter, row in local.items():
            local_row[parameter] = row if local_counts[row] <= MAX_LOCAL_PARAMETERS else -1
        return local_row

    def _order_columns(self, block: _Block, local_row: Ints) -> list[int]:
        """Order parameters as shape only, shape and rate, then rate only, to keep runs dense."""
        shape_parameters: dict[int, None] = {}
        rate_parameters: dict[int, None] = {}
        nodes: set[int] = set()
        for sample, _, rates, shapes in block.samples:
            for used, variations in ((rate_parameters, rates), (shape_parameters, shapes)):
                for variation in variations:
                    used.update(dict.fromkeys(variation.parameters.tolist()))
            nodes.update(sample.factors, *sample.cell_factors)
        factors = set().union(*(self.tape.dependencies[node] for node in nodes))
        varied = sorted(
            shape_parameters | rate_parameters,
            key=lambda i: (i in rate_parameters) - (i in shape_parameters),
        )
        return varied + sorted(i for i in factors.difference(varied) if local_row[i] < 0)

    def _store_variations(
        self, variations: list[Coefficients], column_indices: dict[int, int]
    ) -> None:
        """Append `variations` as dense runs of columns, split at long gaps."""
        for curve, parameters, planes in variations:
            index = layout.POLYNOMIAL
            if curve is not None:
                index = self._curves.setdefault(curve, len(self._curves))
                if curve.shape == "kink":
                    self._kinks.update(parameters[planes[1::2].any(axis=0)].tolist())
            columns = np.array([column_indices[parameter] for parameter in parameters.tolist()])
            order = np.argsort(columns)
            gaps = np.flatnonzero(np.diff(columns[order]) > MAX_COLUMN_GAP) + 1
            for run in np.split(order, gaps) if len(gaps) else [order]:
                first = columns.item(run[0])
                width = columns.item(run[-1]) - first + 1
                dense = np.zeros((len(planes), width))
                dense[:, columns[run] - first] = planes[:, run]
                offsets = (self._coefficient_count, self._derivative_offset)
                self._variations.append(layout.Variation(index, first, width, *offsets))
                self._coefficients.append(dense.ravel())
                self._coefficient_count += dense.size
                self._derivative_offset += width


def _iter_factors(sample: SampleBuilder, block: _Block) -> Iterator[tuple[int, int]]:
    """Yield (node, row) for each factor; a whole sample's factor has its first and last row."""
    for node in sample.factors:
        yield node, block.first_row
        yield node, block.first_row + block.row_count - 1
    for row, nodes in enumerate(sample.cell_factors, block.first_row):
        for node in nodes:
            yield node, row
