"""Detects typos that split one parameter into two similar names, which no sample shares."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from specmodel._utils.findings import (
    Finding,
    JsonPath,
    Level,
    create_finding,
    format_repr,
    group_findings,
)
from specmodel.expressions import parse_formula
from specmodel.validation.checks.validation_context import ValidationContext
from specmodel.validation.spelling import find_equivalent_pairs, find_one_edit_pairs


class _SimilarNames(NamedTuple):
    rare_name: str
    common_name: str
    #: The path of the modifier with the rare name, or else of its parameter.
    path: JsonPath
    sample_counts: tuple[int, int]
    has_disjoint_samples: bool

    @property
    def is_likely_typo(self) -> bool:
        return self.has_disjoint_samples and self.path[0] == "channels"

    def to_finding(self, level: Level) -> tuple[str, Finding]:
        message = (
            f"{format_repr(self.rare_name)} is a parameter of its own. "
            f"Did you mean {format_repr(self.common_name)}?"
        )
        return self.rare_name, create_finding("near-duplicate-name", self.path, message, level)


def check_likely_typos(context: ValidationContext) -> Iterator[Finding]:
    """Report modifier names such as JES and Jes as cautions, which every result repeats."""
    pairs = _analyze_name_pairs(context, find_equivalent_pairs(_list_parameter_names(context)))
    return group_findings(pair.to_finding("caution") for pair in pairs if pair.is_likely_typo)


def lint_possible_typos(context: ValidationContext) -> Iterator[Finding]:
    """Report the other pairs of similar names, which may be intentional, as advice."""
    names = _list_parameter_names(context)
    equivalent_pairs = find_equivalent_pairs(names)
    pairs = [
        pair for pair in _analyze_name_pairs(context, equivalent_pairs) if not pair.is_likely_typo
    ]
    for pair in _analyze_name_pairs(
        context, sorted(set(find_one_edit_pairs(names)).difference(equivalent_pairs))
    ):
        if pair.has_disjoint_samples and pair.sample_counts[0] <= 1 < pair.sample_counts[1]:
            pairs.append(pair)
    return group_findings(pair.to_finding("advice") for pair in pairs)


def _list_parameter_names(context: ValidationContext) -> list[str]:
    return sorted({*context.spec.parameters, *context.bin_set_uses})


def _analyze_name_pairs(
    context: ValidationContext, pairs: list[tuple[str, str]]
) -> Iterator[_SimilarNames]:
    """Order the names of each pair by the number of samples that use them."""
    samples_by_name: dict[str, set[int]] = defaultdict(set)
    for index, site in enumerate(context.all_sites if pairs else ()):
        effects = site.effects
        names = {name for _, formula in effects.formulas for name in parse_formula(formula).names}
        for name in names.union(effects.varied_parameters, (name for _, name in effects.bin_sets)):
            samples_by_name[name].add(index)
    for pair in pairs:
        rare_name, common_name = sorted(pair, key=lambda name: len(samples_by_name[name]))
        sites = (context.all_sites[index] for index in sorted(samples_by_name[rare_name]))
        paths = (
            (*site.path, "modifiers", rare_name)
            for site in sites
            if rare_name in site.sample.modifiers
        )
        path = next(paths, ("parameters", rare_name))
        sample_counts = len(samples_by_name[rare_name]), len(samples_by_name[common_name])
        yield _SimilarNames(
            rare_name,
            common_name,
            path,
            sample_counts,
            samples_by_name[rare_name].isdisjoint(samples_by_name[common_name]),
        )
