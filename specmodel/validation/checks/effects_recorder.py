"""Records what a sample's modifiers do, and finds the formulas in any part of a spec."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from specmodel._utils.findings import JsonPath
from specmodel.expressions import FormulaString
from specmodel.spec.base import Node, as_tuple, memoize_on_node
from specmodel.spec.channels import Sample
from specmodel.spec.modifiers.base import InterpolationScheme

Expression = str | float


class RecordedVariation(NamedTuple):
    key: str
    parameter: str
    hi: Any
    lo: Any


class EffectsRecorder:
    """Records the `Effects` calls of a sample's modifiers, so the checks apply to any modifier."""

    def __init__(self, sample: Sample) -> None:
        self.yields: tuple[Any, ...] = as_tuple(sample.yields)
        self.factors: list[tuple[str, Expression]] = []
        self.bin_factors: list[tuple[str, Sequence[Expression]]] = []
        self.bin_sets: list[tuple[str, str]] = []
        self.rates: list[RecordedVariation] = []
        self.shapes: list[RecordedVariation] = []
        self.bin_rates: list[RecordedVariation] = []
        self.errors: list[tuple[str, Mapping[str, Sequence[float]]]] = []
        self.keep_total_keys: list[str] = []
        for self.key, modifier in sample.modifiers.items():
            modifier.apply(self.key, self)
        #: Each formula, with its path in the sample.
        self.formulas: list[tuple[JsonPath, str]] = list(iter_formulas(sample.yields, ("yields",)))
        all_factors = self.factors + [
            (key, f) for key, factors in self.bin_factors for f in factors
        ]
        self.has_formula_yields = bool(self.formulas or sample.density)
        self.formulas += iter_formulas(sample.density, ("density",))
        self.formulas += [(("modifiers", key), f) for key, f in all_factors if isinstance(f, str)]
        per_bin_variations = self.shapes + self.bin_rates
        self.varied_parameters = {
            variation.parameter for variation in self.rates + per_bin_variations
        }
        self.variation_lengths = {len(variation.hi) for variation in per_bin_variations} | {
            len(variation.lo) for variation in per_bin_variations
        }

    def scale(self, factor: Expression) -> None:
        self.factors.append((self.key, factor))

    def scale_bins(self, factors: Sequence[Expression]) -> None:
        self.bin_factors.append((self.key, factors))

    def scale_by_bin_parameters(self, name: str) -> None:
        self.bin_sets.append((self.key, name))

    def vary_rate(
        self, parameter: str, hi: float, lo: float, curve: InterpolationScheme | None
    ) -> None:
        self.rates.append(RecordedVariation(self.key, parameter, hi, lo))

    def vary_shape(
        self, parameter: str, hi: Sequence[float], lo: Sequence[float], curve: InterpolationScheme
    ) -> None:
        self.shapes.append(RecordedVariation(self.key, parameter, hi, lo))

    def vary_bins(
        self, parameter: str, hi: Sequence[float], lo: Sequence[float], curve: InterpolationScheme
    ) -> None:
        self.bin_rates.append(RecordedVariation(self.key, parameter, hi, lo))

    def keep_total(self) -> None:
        self.keep_total_keys.append(self.key)

    def scale_by_errors(self, errors: Mapping[str, Sequence[float]]) -> None:
        self.errors.append((self.key, errors))


record_effects = memoize_on_node(EffectsRecorder)


def iter_formulas(value: Any, path: JsonPath) -> Iterator[tuple[JsonPath, str]]:
    """Yield each formula nested in `value`, with its path prefixed by `path`."""
    if isinstance(value, FormulaString):
        yield path, value
    elif isinstance(value, Node | dict | tuple):
        for key, item in enumerate(value) if isinstance(value, tuple) else dict(value).items():
            if type(item) is not float:
                yield from iter_formulas(item, (*path, key))
