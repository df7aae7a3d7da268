"""Specs from NumPy arrays and histograms of any library that follows UHI."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from specmodel._utils.findings import format_names, format_repr, suggest_remedy
from specmodel.editing.derived_spec import load_derived_spec
from specmodel.editing.histogram_reader import BinContents, HistogramReader
from specmodel.editing.patterns import list_patterns
from specmodel.errors import UsageError
from specmodel.formats.export import make_unique_name
from specmodel.spec.input_types import Histogram
from specmodel.spec.model import FORMAT_VERSION, Spec

_FACTOR = {"value": 1, "min": 0}
_NUISANCE = {"constraint": "unit_normal"}


@dataclass(frozen=True)
class Template:
    """A sample: a histogram, an array or the pair that `numpy.histogram` gives, and its modifiers.

    `rates` holds a relative error, or the factors (up, down). `shapes` holds the histograms
    (up, down). `variances` replaces the histogram's own; False takes the yields as exact.
    """

    histogram: Any
    _: KW_ONLY
    factors: str | Iterable[str] = ()
    rates: Mapping[str, float | tuple[float, float]] = field(default_factory=dict)
    shapes: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)
    variances: Any = None


def from_histograms(
    channels: Mapping[str, Mapping[str, Histogram | Template]],
    observed: Mapping[str, Histogram] | None = None,
    *,
    poi: str | Iterable[str] = (),
    parameters: Mapping[str, Mapping[str, Any]] | None = None,
    bin_errors: Literal["staterror", "shapesys"] = "staterror",
) -> Spec:
    """Build a spec from histograms or Templates, by channel and sample.

    Args:
        channels: The samples, by channel and sample name.
        observed: The observed counts, by channel.
        poi: The parameters of interest.
        parameters: Entries as in a spec, by name. By default, factors start at 1 and cannot be
            negative, and systematics are unit normal.
        bin_errors: Variances become one `staterror` for the samples of a channel that have the same
            factors, or one `shapesys` for each sample.
    """
    if bin_errors not in ("staterror", "shapesys"):
        raise UsageError(f"'bin_errors' is 'staterror' or 'shapesys', not {bin_errors!r}")
    observed, overrides, poi_names = observed or {}, parameters or {}, list_patterns(poi)
    for name in sorted(observed.keys() - channels.keys()):
        raise UsageError(
            f"there is no channel {format_repr(name)} to observe.{suggest_remedy(name, channels)}"
        )
    declared: dict[str, Any] = {}
    builders = {name: _ChannelBuilder(name, declared) for name in channels}
    for name, samples in channels.items():
        if not isinstance(samples, Mapping):
            raise UsageError(
                f"channel {format_repr(name)} must be a dictionary of samples, by name"
            )
        if name in observed:
            builders[name].add_observed(observed[name])
        for sample_name, sample in samples.items():
            template = sample if isinstance(sample, Template) else Template(sample)
            builders[name].add_sample(sample_name, template)
    for name, override in overrides.items():
        declared[name] = declared.get(name, {}) | dict(override)

    unit_factors = {name for name in declared if _is_unit_factor(declared[name])} - {*poi_names}
    used_names = set(declared)
    for builder in builders.values():
        builder.add_bin_errors(bin_errors, unit_factors, used_names)
    data = {
        "specmodel": FORMAT_VERSION,
        "poi": poi_names,
        "parameters": declared,
        "channels": {name: builder.build_channel() for name, builder in builders.items()},
    }
    warnings = [message for builder in builders.values() for message in builder.list_warnings()]
    return load_derived_spec(data, [], warnings)


def simplified(
    observed: Histogram, background: Histogram, covariance: ArrayLike, signal: Histogram
) -> Spec:
    """A simplified likelihood: Poisson(n | mu signal + b) in each bin, and Normal(background | b).

    Args:
        observed: The count in each bin.
        background: The expected background in each bin.
        covariance: The covariance matrix of the background.
        signal: The signal in each bin at mu = 1.
    """
    reader = HistogramReader("regions")
    histograms = {"observed": observed, "background": background, "signal": signal}
    counts, means, yields = (
        reader.read_contents(histogram, label).values.tolist()
        for label, histogram in histograms.items()
    )
    names = [f"b{index}" for index in range(len(means))]
    samples = {
        "signal": {"yields": yields, "modifiers": {"mu": {"type": "normfactor"}}},
        "background": {"yields": names},
    }
    matrix = np.atleast_2d(reader.read_array(covariance, "covariance")).tolist()
    measurement = {"type": "multivariate_normal", "observed": means, "mean": names}
    starts = {name: {"value": mean} for name, mean in zip(names, means, strict=True)}
    data = {
        "specmodel": FORMAT_VERSION,
        "poi": ["mu"],
        "parameters": {"mu": _FACTOR, **starts},
        "channels": {
            "regions": {"observed": counts, **reader.get_axis_fields(), "samples": samples}
        },
        "auxiliary": {"background": measurement | {"covariance": matrix}},
    }
    return load_derived_spec(data, [], reader.list_warnings())


def _is_unit_factor(parameter: Mapping[str, Any]) -> bool:
    """Return whether a factor is fixed at 1 or constrained around 1, as a luminosity is."""
    if parameter.get("fixed"):
        return parameter.get("value") == 1
    constraint = parameter.get("constraint")
    return isinstance(constraint, Mapping) and constraint.get("observed") == constraint.get(
        "scale", 1
    )


class _ChannelBuilder:
    """Builds the data of one channel, and adds its parameters to `declared`."""

    def __init__(self, name: str, declared: dict[str, Any]) -> None:
        self.name, self.declared, self.reader = name, declared, HistogramReader(name)
        self.observed: dict[str, Any] = {}
        self.samples: dict[str, Any] = {}
        self.factors: dict[str, list[str]] = {}
        self.errors: dict[str, list[float]] = {}
        #: The samples whose variances equal their contents, by whether those are integers.
        self.unweighted_samples: dict[bool, list[str]] = {True: [], False: []}

    def add_observed(self, histogram: Any) -> None:
        self.observed["observed"] = self.reader.read_contents(histogram, "the data").values.tolist()

    def add_sample(self, name: str, template: Template) -> None:
        label = f"sample {format_repr(name)}"
        contents = self.reader.read_contents(template.histogram, label)
        self.factors[name] = list_patterns(template.factors)
        modifiers: dict[str, Any] = {}
        for parameter, modifier in self.create_modifiers(template, self.factors[name], label):
            default = _FACTOR if modifier["type"] == "normfactor" else _NUISANCE
            if self.declared.setdefault(parameter, default) != default:
                problem = f"{format_repr(parameter)} is both a factor and a systematic; rename one"
                self.reader.raise_usage_error(label, problem)
            if parameter in modifiers:
                modifier["parameter"] = parameter
            modifiers[make_unique_name(parameter, modifiers)] = modifier
        self.samples[name] = {"yields": contents.values.tolist(), "modifiers": modifiers}
        if (variances := self.read_variances(name, template, contents)) is not None:
            if not (variances >= 0).all():
                self.reader.raise_usage_error(label, "a variance is negative or not a number")
            if variances.any():
                self.errors[name] = np.sqrt(variances).tolist()

    def create_modifiers(
        self, template: Template, factors: Iterable[str], label: str
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each modifier of a template with the name of its parameter."""
        reader = self.reader
        for name in factors:
            yield name, {"type": "normfactor"}
        for name, rate in template.rates.items():
            match reader.read_array(rate, f"{label}, rate {format_repr(name)}").ravel().tolist():
                case [error] if abs(error) < 1:
                    yield name, {"type": "normsys", "hi": 1 + error, "lo": 1 - error}
                case [hi, lo]:
                    yield name, {"type": "normsys", "hi": hi, "lo": lo}
                case _:
                    remedy = (
                        f"give {format_repr(name)} as an error below 1, or as factors (up, down)"
                    )
                    reader.raise_usage_error(label, remedy)
        for name, pair in template.shapes.items():
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                remedy = f"give the shape {format_repr(name)} as two histograms, (up, down)"
                reader.raise_usage_error(label, remedy)
            up, down = (
                reader.read_contents(histogram, f"{label}, shape {format_repr(name)} {side}").values
                for side, histogram in zip(("up", "down"), pair, strict=True)
            )
            yield name, {"type": "histosys", "hi": up.tolist(), "lo": down.tolist()}

    def read_variances(
        self, name: str, template: Template, contents: BinContents
    ) -> NDArray[np.float64] | None:
        """Return the variances of a sample's yields; None if the yields are exact."""
        label, (values, get_variances) = f"sample {format_repr(name)}", contents
        if template.variances is False:
            return None
        if template.variances is not None:
            label = f"the variances of {label}"
            return self.reader.read_contents(template.variances, label, reports_flow=False).values
        if get_variances is None:
            return None
        if (reported := get_variances()) is None:
            self.reader.raise_usage_error(
                label,
                "the histogram was filled with weights but has no variances; "
                "fill it with Weight storage, or give the Template variances",
            )
        variances = self.reader.read_array(reported, label).ravel()
        # Assigned contents, and a TH1 without Sumw2, report their values as their variances.
        if values.any() and _equals_contents(variances, values):
            are_counts = bool(np.allclose(variances, np.round(values), rtol=1e-9, atol=0))
            self.unweighted_samples[are_counts].append(name)
            return variances if are_counts else None
        return variances

    def add_bin_errors(self, kind: str, unit_factors: set[str], used_names: set[str]) -> None:
        """Add a modifier of type `kind` to each sample with errors, under a name not yet used.

        The width of a `staterror` weights its samples by their nominal yields, which is valid only
        while their ratios are the nominal ones. So only samples with the same factors share one.
        """
        groups = defaultdict(list)
        for name in self.errors:
            factors = sorted(factor for factor in self.factors[name] if factor not in unit_factors)
            groups[(name,) if kind == "shapesys" else tuple(factors)].append(name)
        for suffixes, sample_names in groups.items():
            has_suffix = kind == "shapesys" or len(groups) > 1
            key = make_unique_name(
                "_".join(map(str, (kind, self.name, *suffixes * has_suffix))), used_names
            )
            used_names.add(key)
            for name in sample_names:
                self.samples[name]["modifiers"][key] = {"type": kind, "errors": self.errors[name]}

    def build_channel(self) -> dict[str, Any]:
        return self.observed | self.reader.get_axis_fields() | {"samples": self.samples}

    def list_warnings(self) -> Iterator[str]:
        yield from self.reader.list_warnings()
        if exact_samples := self.unweighted_samples[False]:
            counted = format_names(self.unweighted_samples[True])
            yield (
                f"channel {format_repr(self.name)}: the yields of {format_names(exact_samples)} "
                "are taken as exact, since they are not counts and their histograms hold no "
                "variances of their own (the contents were assigned, or Sumw2 is missing)."
                + (f" The integer yields of {counted} are taken as counts." if counted else "")
                + " Give each Template its variances, or variances=False."
            )


def _equals_contents(variances: NDArray[np.float64], values: NDArray[np.float64]) -> bool:
    """Compare to single precision, in which a TH1F holds its contents but not its variances."""
    return bool(np.allclose(np.abs(variances), np.abs(values), rtol=2e-7, atol=0))
