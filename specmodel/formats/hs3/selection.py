"""Selects one likelihood from an HS3 file, which may have several or only distributions."""

from typing import NamedTuple

from specmodel._utils.findings import format_names, format_repr, suggest_remedy
from specmodel.formats.hs3.entry import JsonNode
from specmodel.formats.hs3.spec_builder import Hs3SpecBuilder

_COMPONENT_KEYS = ("factors", "summands", "pdf", "dist", "distribution")
_ABSENT = JsonNode(None, ())


class LikelihoodSelection(NamedTuple):
    #: Each distribution with its data, which may be absent.
    pairs: list[tuple[JsonNode, JsonNode]]
    constraints: list[JsonNode]
    poi: list[JsonNode]
    other_analyses: tuple[str, ...]


def select_likelihood(model: Hs3SpecBuilder, requested_name: str | None) -> LikelihoodSelection:
    """Select the analysis `requested_name`, by default the first that does not use Asimov data."""
    file = model.file
    likelihoods = model.lists["likelihoods"]
    choices = model.lists["analyses"] or likelihoods or _find_top_level_distributions(model)
    if requested_name is not None and requested_name not in choices:
        file.raise_error(
            "there is no analysis "
            f"{format_repr(requested_name)}.{suggest_remedy(requested_name, choices)}",
            "undeclared-name",
        )
    # ROOT lists the analysis of Asimov data first, and Combine its background-only model.
    candidate_names = [
        name for name in choices if "asimov" not in name.lower() and name != "model_b"
    ]
    if not choices or (requested_name is None and candidate_names[1:] and not likelihoods):
        problem = (
            f"choose one of {format_names(candidate_names)} with --measurement"
            if candidate_names
            else "add one"
        )
        file.raise_error(f"the file has no likelihood; {problem}.", "missing-key")
    name = requested_name or (candidate_names or list(choices))[0]
    selected, other_analyses = (
        choices[name],
        tuple(reference for reference in choices if reference not in (name, "model_b")),
    )
    if candidate_names[1:] and requested_name is None:
        message = f"of several analyses this is {format_repr(name)}; --measurement picks another."
        model.add_warning(selected, message)
    analysis = selected if file["analyses"].value else _ABSENT
    _read_settings(model, analysis)
    if not likelihoods:
        return _select_without_likelihood(model, selected)._replace(other_analyses=other_analyses)
    model.mark_used(selected)
    likelihood = model.find_entry("likelihoods", analysis["likelihood"]) if analysis else selected
    if analysis["prior"]:
        model.add_warning(
            analysis["prior"], "the analysis's prior is left out; give the parameters priors."
        )
    distributions, data = list(likelihood["distributions"]), list(likelihood["data"])
    if data and len(data) != len(distributions):
        likelihood["data"].raise_error("give one data set for each distribution.", "wrong-length")
    data_sets = [_find_data(model, reference) for reference in data] or [_ABSENT] * len(
        distributions
    )
    pairs = [
        (model.find_entry("distributions", a), b)
        for a, b in zip(distributions, data_sets, strict=True)
    ]
    pairs = [part for pair in pairs for part in _split_combined(model, *pair)]
    constraints = [
        model.find_entry("distributions", reference)
        for reference in likelihood["aux_distributions"]
    ]
    poi = (analysis["parameters_of_interest"] or analysis["parameter_of_interest"]).as_list()
    return LikelihoodSelection(pairs, constraints, poi, other_analyses)


def _split_combined(
    model: Hs3SpecBuilder, distribution: JsonNode, data: JsonNode
) -> list[tuple[JsonNode, JsonNode]]:
    """Split a combined distribution and its data into pairs with the same key."""
    if not distribution["components"]:
        return [(distribution, data)]
    data_sets = {
        str(component["key"].value): model.find_entry("data", component["dataset"])
        for component in data["components"]
    }
    keys = {str(component["key"].value) for component in distribution["components"]}
    for key in sorted(data_sets.keys() - keys):
        message = (
            f"the data set {format_repr(data_sets[key].name)} is not used: "
            f"{format_repr(distribution.name)} has no component with the key {key}."
        )
        model.add_warning(data, message)
    return [
        (
            model.find_entry("distributions", component["distribution"]),
            data_sets.get(str(component["key"].value), _ABSENT),
        )
        for component in distribution["components"]
    ]


def _find_data(model: Hs3SpecBuilder, reference: JsonNode) -> JsonNode:
    if not isinstance(reference.value, str):
        return reference  # A literal value may replace a data set.
    is_absent = reference.text == "0" and "0" not in model.lists["data"]  # ROOT's null reference
    return _ABSENT if is_absent else model.find_entry("data", reference)


def _read_settings(model: Hs3SpecBuilder, analysis: JsonNode) -> None:
    domains, points = model.lists["domains"], model.lists["parameter_points"]
    domain_references = (analysis["domains"] or analysis["domain"]).as_list()
    default_domains = (
        [domains["default_domain"]] if "default_domain" in domains else [*domains.values()][::-1]
    )
    initial_points = (
        [points["default_values"]] if "default_values" in points else [*points.values()][:1]
    )
    initial_points += (
        [model.find_entry("parameter_points", analysis["init"])] if analysis["init"] else []
    )
    selected = [model.find_entry("domains", reference) for reference in domain_references]
    model.read_settings([*default_domains, *selected], initial_points)
    model.global_observables = {
        axis.name: axis
        for domain in selected
        if domain.name.endswith("global_observables")  # ROOT's export of a ModelConfig
        for axis in domain["axes"]
    }


def _find_top_level_distributions(model: Hs3SpecBuilder) -> dict[str, JsonNode]:
    """Return the distributions that are not components of other distributions."""
    combined = model.root_metadata["combined_distributions"]
    choices = {name: combined[name] for name in combined.keys()}  # noqa: SIM118
    nested_names = {
        reference.text for entry in choices.values() for reference in entry["distributions"]
    }
    for entry in model.lists["distributions"].values():
        for key in _COMPONENT_KEYS:
            nested_names.update(reference.text for reference in entry[key].as_list())
    top_level = {k: v for k, v in model.lists["distributions"].items() if k not in nested_names}
    templates = {k: v for k, v in top_level.items() if v.type == "histfactory_dist"}
    return choices | (templates or {k: v for k, v in top_level.items() if k != "nuisancePdf"})


def _select_without_likelihood(model: Hs3SpecBuilder, selected: JsonNode) -> LikelihoodSelection:
    """Pair `selected` with its data by name, in a file that defines no likelihood."""
    data = [
        data_set for name, data_set in model.lists["data"].items() if "asimov" not in name.lower()
    ]
    if selected["index_cat"]:
        distributions = [
            model.find_entry("distributions", reference) for reference in selected["distributions"]
        ]
        labels = [f"_{label_entry.text}" for label_entry in selected["labels"]]
    else:
        distributions, labels = [selected], [""]
    pairs = []
    for distribution, label in zip(
        distributions, labels + ["\0"] * len(distributions), strict=False
    ):
        matching_data = [data_set for data_set in data if data_set.name.endswith(label)]
        if matching_data[1:]:
            names = format_names(data_set.name for data_set in matching_data)
            model.file["data"].raise_error(
                f"{names} could be the data; add a likelihood.", "missing-key"
            )
        pairs.append(
            (
                model.mark_used(distribution),
                model.mark_used(matching_data[0]) if matching_data else _ABSENT,
            )
        )
    attributes = model.root_metadata["attributes"]
    poi_entries = [
        JsonNode(name, attributes[name].path)
        for name in attributes.keys()  # noqa: SIM118
        if any(tag.value == "group_POI" for tag in attributes[name]["tags"])
    ]
    return LikelihoodSelection(pairs, [], poi_entries, ())
