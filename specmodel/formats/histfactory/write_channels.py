"""Writes the channels of a workspace, including one for each Poisson auxiliary measurement."""

from collections import defaultdict
from typing import Any, NamedTuple

from specmodel._utils.findings import JsonPath
from specmodel.expressions import quote
from specmodel.formats.export import (
    PRUNE_TEMPLATES_HINT,
    ExportContext,
    UnsupportedFeatureError,
    make_unique_name,
)
from specmodel.formats.histfactory.products import ProductExpander, ProductTerms
from specmodel.spec import auxiliary
from specmodel.spec.base import as_tuple
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.channels import Channel, Sample
from specmodel.spec.modifiers.factors import FormulaFactor, NormFactor
from specmodel.spec.modifiers.per_bin import PerBinModifier
from specmodel.spec.modifiers.variations import HistoSys, NormSys
from specmodel.spec.parameters import NormalConstraint


class WrittenModifier(NamedTuple):
    """A written modifier with its sample. `Settings` assigns a factor's final type."""

    channel: str
    sample: dict[str, Any]
    modifier: dict[str, Any]


class ChannelWriter:
    def __init__(self, export: ExportContext) -> None:
        self.export, spec = export, export.spec
        per_bin = build_bin_parameters(spec)
        self.components = per_bin.components
        self.parameters = {**spec.parameters, **per_bin.parameters}
        self.products = ProductExpander(self.parameters, spec.definitions)
        self.samples: dict[str, list[dict[str, Any]]] = {}
        self.observed: dict[str, list[float]] = {}
        self.uses: dict[str, list[WrittenModifier]] = defaultdict(list)
        for name, channel in spec.channels.items():
            with export.collect_errors_at("channels", name):
                self._write_channel(name, channel)
        for name, measurement in spec.auxiliary.items():
            with export.collect_errors_at("auxiliary", name):
                self._write_auxiliary(name, measurement)

    def _write_channel(self, name: str, channel: Channel) -> None:
        if channel.observables:
            raise UnsupportedFeatureError("observables and densities; HS3 can")
        if channel.blind or channel.observed is None:
            raise UnsupportedFeatureError(
                "a blind channel; give it counts that may be shown, or prune it"
            )
        self.samples[name], self.observed[name] = [], list(as_tuple(channel.observed))  # type: ignore[arg-type]
        for key, sample in channel.samples.items():
            with self.export.collect_errors_at(*(path := ("channels", name, "samples", key))):
                self._write_sample(name, key, sample, path)

    def _write_auxiliary(self, name: str, measurement: auxiliary.Auxiliary) -> None:
        if isinstance(
            measurement, auxiliary.PoissonMeasurement | auxiliary.ScaledPoissonMeasurement
        ):
            scale = getattr(measurement, "scale", 1.0)
            mean = self.products.multiply_terms(
                self.products.expand_formula(measurement.mean), {(): scale}
            )
            self.add_counting_channel(name, [scale * measurement.observed], [mean])
            return
        if isinstance(measurement, auxiliary.NormalMeasurement):
            (names, coefficient), *other_terms = self.products.expand_formula(
                measurement.mean
            ).items()
            sigma = self.products.evaluate_constant(self.products.expand_formula(measurement.sigma))
            is_single_parameter = len(names) == 1 and coefficient and not other_terms
            if (
                is_single_parameter
                and sigma
                and not (parameter := self.parameters[names[0]]).constraint
            ):
                center, width = measurement.observed / coefficient, sigma / abs(coefficient)
                constraint = NormalConstraint(type="normal", observed=center, sigma=width)
                self.parameters[names[0]] = parameter.model_copy(update={"constraint": constraint})
                return
        raise UnsupportedFeatureError(f"this {measurement.type} measurement; HS3 can")

    def add_counting_channel(
        self, name: str, observed: list[float], means: list[ProductTerms]
    ) -> str:
        """Add a channel with the expectations `means`, and return its unique name."""
        channel = make_unique_name(name, {*self.samples, *self.export.spec.channels})
        self.samples[channel], self.observed[channel] = [], observed
        self._write_product_samples(channel, name, means, [1.0] * len(means), [])
        return channel

    def _write_sample(self, channel: str, name: str, sample: Sample, path: JsonPath) -> None:
        yields: tuple[Any, ...] = as_tuple(sample.yields)
        is_numeric = not any(isinstance(bin_yield, str) for bin_yield in yields)
        factors = [
            self.products.expand_formula(1.0 if is_numeric else bin_yield) for bin_yield in yields
        ]
        overall_factor: ProductTerms = {(): 1.0}
        other_modifiers = []
        for key, modifier in sample.modifiers.items():
            modifier_path = (*path, "modifiers", key)
            if isinstance(modifier, NormFactor):
                overall_factor = self.products.multiply_terms(
                    overall_factor, self.products.expand_formula(quote(modifier.parameter or key))
                )
            elif isinstance(modifier, FormulaFactor):
                formulas: tuple[Any, ...] = as_tuple(modifier.formula)
                terms = [self.products.expand_formula(formula) for formula in formulas] * (
                    len(yields) // len(formulas)
                )
                factors = list(map(self.products.multiply_terms, factors, terms, strict=False))
            elif isinstance(modifier, NormSys | HistoSys | PerBinModifier):
                self._check_interpolation(modifier_path, modifier)
                other_modifiers.append((modifier.parameter or key, modifier))
            elif modifier.type == "renormalise":
                self.export.report_approximation(modifier_path, "a renormalisation", "none")
            else:
                self.export.report_unsupported(
                    modifier_path, f"a {modifier.type} modifier; {PRUNE_TEMPLATES_HINT}"
                )
        if self.export.can_reach_floor(sample):
            self.export.report_approximation(path, "a floor", "none")
        if len(
            {(parameter, other_modifier.type) for parameter, other_modifier in other_modifiers}
        ) < len(other_modifiers):
            raise UnsupportedFeatureError(
                "two modifiers of one type and parameter on a sample; merge them"
            )
        factors = [self.products.multiply_terms(factor, overall_factor) for factor in factors]
        self._write_product_samples(
            channel,
            name,
            factors,
            list(yields) if is_numeric else [1.0] * len(yields),
            other_modifiers,
        )

    def _check_interpolation(self, path: JsonPath, modifier: Any) -> None:
        default = {"normsys": "code4", "histosys": "code4p"}.get(modifier.type)
        if default and modifier.interpolation != default:
            self.export.report_approximation(
                path, f"the interpolation {modifier.interpolation!r}", default
            )
        elif getattr(modifier, "width", 1) != 1:
            self.export.report_approximation(path, "an interpolation's width", "1")

    def _write_product_samples(
        self,
        channel: str,
        name: str,
        factors: list[ProductTerms],
        nominal: list[float],
        other_modifiers: list[Any],
    ) -> None:
        """Write one sample for each product of parameters in `factors`."""
        products = list(dict.fromkeys(names for terms in factors for names in terms))
        existing_names = {existing_sample["name"] for existing_sample in self.samples[channel]}
        for names in products:
            coefficients = [terms.get(names, 0.0) for terms in factors]
            sample_name = f"{name}_{'_'.join(names) or 'constant'}" if products[1:] else name
            existing_names.add(sample_name := make_unique_name(sample_name, existing_names))
            modifiers = [
                {"name": factor_name, "type": "normfactor", "data": None} for factor_name in names
            ]
            modifiers += [
                {
                    "name": parameter,
                    "type": modifier.type,
                    "data": _format_modifier_data(modifier, coefficients),
                }
                for parameter, modifier in other_modifiers
            ]
            sample = {
                "name": sample_name,
                "data": _scale_values(nominal, coefficients),
                "modifiers": modifiers,
            }
            self.samples[channel].append(sample)
            for modifier in modifiers:
                self.uses[modifier["name"]].append(WrittenModifier(channel, sample, modifier))  # type: ignore[index]


def _format_modifier_data(modifier: Any, coefficients: list[float]) -> Any:
    if modifier.type == "normsys":
        return {"hi": modifier.hi, "lo": modifier.lo}
    if modifier.type == "histosys":
        return {
            f"{side}_data": _scale_values(as_tuple(getattr(modifier, side)), coefficients)
            for side in ("hi", "lo")
        }
    if modifier.type == "shapefactor":
        return None
    return [abs(error) for error in _scale_values(as_tuple(modifier.errors), coefficients)]


def _scale_values(values: Any, coefficients: list[float]) -> list[float]:
    return [value * coefficient for value, coefficient in zip(values, coefficients, strict=True)]
