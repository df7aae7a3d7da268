"""Writes HS3 0.2, in the layout that ROOT reads."""

from collections import defaultdict
from typing import Any

from specmodel._utils.findings import format_names
from specmodel.formats.export import ExportContext
from specmodel.formats.hs3.write_events import write_events
from specmodel.formats.hs3.write_templates import write_templates
from specmodel.formats.hs3.writer import Hs3Writer
from specmodel.spec import auxiliary
from specmodel.spec.model import Spec
from specmodel.version import __version__


def write(spec: Spec, approximate: bool) -> tuple[dict[str, Any], list[str]]:
    """Return `spec` as HS3 data, and notes on what was changed or omitted."""
    export = ExportContext(spec, "HS3", approximate)
    writer, pairs = Hs3Writer(export), {}
    channel_by_parameter: dict[str, str] = {}
    for name, channel in spec.channels.items():
        with export.collect_errors_at("channels", name):
            write_channel = write_events if channel.observables else write_templates
            label, _ = writer.get_name(name, "channel"), writer.pop_used_names()
            pairs[label] = write_channel(writer, name, label, channel)
            channel_by_parameter |= {
                parameter: label
                for parameter in writer.pop_used_names()
                if parameter not in channel_by_parameter
            }
    constraints = _write_constraints(writer, channel_by_parameter)
    distributions = [
        writer.add_object(
            "distributions",
            f"{distribution}_constrained",
            "product_dist",
            factors=[distribution, *constraints[label]],
        )
        if label in constraints
        else distribution
        for label, (distribution, _) in pairs.items()
    ]
    likelihood: dict[str, Any] = {"name": "likelihood", "distributions": distributions}
    likelihood |= {"aux_distributions": constraints[None]} if None in constraints else {}
    blind_channels = [
        name for name, channel in spec.channels.items() if channel.blind or channel.observed is None
    ]
    for name in blind_channels if len(blind_channels) < len(spec.channels) else ():
        export.report_unsupported(
            ("channels", name), "a blind channel beside ones with data; prune it"
        )
    likelihood["data"] = [] if blind_channels else [data for _, data in pairs.values()]
    export.report_omitted(the_counts_of_blind_channels=blind_channels)
    if renamed := writer.list_renamed():
        export.notes.append(f"changed names that ROOT does not accept: {format_names(renamed, 5)}")
    return _build_document(writer, likelihood, list(pairs)), export.finalize_notes()


def _write_constraints(
    writer: Hs3Writer, channel_by_parameter: dict[str, str]
) -> dict[str | None, list[str]]:
    """Write the remaining constraints, grouped by the channel that they will multiply.

    ROOT drops a factor that shares no free parameter with its channel, and fits
    `aux_distributions` only through the ModelConfig, so those are the last resort.
    """
    constraints_by_channel: dict[str | None, list[str]] = defaultdict(list)
    fixed_names = {name for name, parameter in writer.parameters.items() if parameter.fixed}
    for name, measurement in writer.export.spec.auxiliary.items():
        distribution_names = _write_measurement(writer, name, measurement)
        shared_names = sorted(
            channel_by_parameter.keys()
            & writer.parameters.keys()
            & writer.pop_used_names() - fixed_names
        )
        constraints_by_channel[channel_by_parameter[shared_names[0]] if shared_names else None] += (
            distribution_names
        )
    for name in writer.list_unwritten_constraints():
        constraints_by_channel[channel_by_parameter.get(name)].append(writer.write_constraint(name))
    return constraints_by_channel


def _build_document(
    writer: Hs3Writer, likelihood: dict[str, Any], labels: list[str]
) -> dict[str, Any]:
    spec, parameters = writer.export.spec, writer.parameters
    poi = [writer.get_parameter_name(name) for name in spec.poi]
    axes, values = {}, list(writer.constants)
    for name, parameter in parameters.items():
        hs3_name = writer.get_parameter_name(name)
        bounds = {key: getattr(parameter, key) for key in ("min", "max")}
        axes[hs3_name] = {"name": hs3_name} | {k: v for k, v in bounds.items() if v is not None}
        values.append(
            {"name": hs3_name, "value": parameter.start}
            | ({"const": True} if parameter.fixed else {})
        )
    for name, axis in writer.step_axes.items():
        bin_count = axis.get("nbins") or len(axis["edges"]) - 1
        values.append({"name": name, "value": axis["min"], "nbins": bin_count})
    nuisances = [
        writer.get_parameter_name(n)
        for n, nuisance in parameters.items()
        if not nuisance.fixed and n not in spec.poi
    ]
    domains = {
        "default_domain": [*axes.values(), *writer.axes, *writer.step_axes.values()],
        "analysis_parameters_of_interest": [axes[name] for name in poi],
        "analysis_nuisance_parameters": [axes[name] for name in nuisances],
        "analysis_global_observables": [
            {"name": constant["name"]} for constant in writer.constants
        ],
    }
    domains = {name: domain_axes for name, domain_axes in domains.items() if domain_axes}
    category = {"index_cat": "channel", "indices": list(range(len(labels))), "labels": labels}
    root_metadata = {
        "ModelConfigs": {
            "analysis": {
                "mcName": "ModelConfig",
                "pdfName": "simPdf",
                "combined_data_name": "obsData",
            }
        },
        "combined_distributions": {
            "simPdf": category | {"distributions": likelihood["distributions"]}
        },
        "combined_datasets": {"obsData": category} if likelihood["data"] else {},
    }
    analysis = {"name": "analysis", "likelihood": "likelihood", "parameters_of_interest": poi}
    metadata = {"hs3_version": "0.2", "packages": [{"name": "specmodel", "version": __version__}]}
    return {
        "metadata": metadata | ({"description": spec.description} if spec.description else {}),
        **{key: entries for key, entries in writer.lists.items() if entries},
        "likelihoods": [likelihood],
        "domains": [{"name": k, "type": "product_domain", "axes": v} for k, v in domains.items()],
        "parameter_points": [{"name": "default_values", "parameters": values}],
        "analyses": [analysis | {"domains": list(domains)[1:]}],
        "misc": {"ROOT_internal": root_metadata}
        | ({"specmodel": {"floored": writer.floored_samples}} if writer.floored_samples else {}),
    }


def _write_measurement(writer: Hs3Writer, name: str, spec: auxiliary.Auxiliary) -> list[str]:
    """Write an auxiliary measurement, and return the names of its distributions."""

    def write_value(formula: str | float, role: str) -> str | float:
        return writer.write_value(formula, f"{name}_{role}")

    def write_observed(observed: float, suffix: str = "") -> str:
        return writer.add_constant(f"{name}_observed{suffix}", observed)

    def add_distribution(kind: str, **fields: Any) -> list[str]:
        return [writer.add_object("distributions", name, kind, **fields)]

    if isinstance(spec, auxiliary.PoissonMeasurement):
        return add_distribution(
            "poisson_dist",
            x=write_observed(spec.observed),
            mean=write_value(spec.mean, "mean"),
            integer=False,
        )
    if isinstance(spec, auxiliary.ScaledPoissonMeasurement):
        mean = write_value(f"{spec.scale!r} * ({spec.mean})", "mean")
        return add_distribution(
            "poisson_dist", x=write_observed(spec.scale * spec.observed), mean=mean, integer=False
        )
    if isinstance(spec, auxiliary.NormalMeasurement):
        mean, sigma = write_value(spec.mean, "mean"), write_value(spec.sigma, "sigma")
        return add_distribution(
            "gaussian_dist", x=write_observed(spec.observed), mean=mean, sigma=sigma
        )
    if isinstance(spec, auxiliary.LogNormalMeasurement):
        mu, sigma = write_value(f"log({spec.median})", "mu"), write_value(spec.sigma, "sigma")
        return add_distribution(
            "lognormal_dist", x=write_observed(spec.observed), mu=mu, sigma=sigma
        )
    if isinstance(spec, auxiliary.MultivariateNormalMeasurement):
        x = [
            write_observed(observed_value, f"_{index}")
            for index, observed_value in enumerate(spec.observed)
        ]
        means = [
            write_value(mean_formula, f"mean_{index}")
            for index, mean_formula in enumerate(spec.mean)
        ]
        return add_distribution(
            "multivariate_normal_dist", x=x, mean=means, covariances=spec.covariance
        )
    writer.export.report_unsupported(("auxiliary", name), f"a {spec.type} measurement")
    return []
