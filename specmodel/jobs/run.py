"""Runs the analyses that a spec declares."""

from collections.abc import Iterable, Mapping
from typing import Any, cast, get_origin

from specmodel._utils.file_access import OUTPUT_OPTIONS
from specmodel._utils.findings import format_names
from specmodel.analyses.registry import ANALYSES, find_analysis
from specmodel.errors import AnalysisError, SpecError, SpecmodelError, UsageError, suggest_name
from specmodel.jobs.batch import Batch, merge_warnings
from specmodel.loading.load import resolve_spec
from specmodel.options import get_stored_type
from specmodel.results import Result, create_provenance
from specmodel.spec.input_types import SpecSource
from specmodel.spec.model import AnalysisEntry
lazy from specmodel.compiler.compile import compile
lazy from specmodel.likelihood.compiled import Likelihood

#: Overrides that are accepted even if no selected analysis has the option.
ALWAYS_ACCEPTED_OPTIONS = frozenset({"poi", "toys", "seed", "workers", "executor"})


def run(
    model: Likelihood | SpecSource, /, only: str | Iterable[str] = (), **overrides: Any
) -> Batch:
    """Run the analyses that a likelihood, a spec or a file declares, or `only` those named.

    An analysis that fails is recorded in `failed`, and the others still run.

    Args:
        model: A likelihood, a spec, or a path or dict in any format that `load` reads.
        only: The names of the declared analyses to run; by default all.
        **overrides: Each overrides that option in every analysis that has it. `fix` and `at` add to
            what is declared.
    """
    likelihood = (
        cast("Likelihood", model) if hasattr(model, "nll") else compile(resolve_spec(model))
    )
    entries = _select_analyses(likelihood.analyses, [only] if isinstance(only, str) else list(only))
    options = apply_overrides(entries, overrides)
    for key in OUTPUT_OPTIONS:
        if len(writers := [name for name in options if options[name].get(key)]) > 1:
            raise UsageError(
                f"the analyses {format_names(writers)} would write the same {key!r} file; "
                "run one at a time, with only=NAME."
            )
    results: dict[str, Result] = {}
    failed, spec_errors = {}, []
    for name, entry in entries.items():
        try:
            results[name] = find_analysis(entry.type)(likelihood, **options[name])
        except SpecmodelError as error:
            failed[name] = str(error)
            if isinstance(error, SpecError):
                spec_errors.append(error)
    if len(spec_errors) == len(entries):  # an error in a channel that no analysis masks
        raise spec_errors[0]
    recorded_options = {
        key: value for key, value in overrides.items() if key not in ("workers", "executor")
    }
    return Batch(
        results=results,
        failed=failed,
        warnings=merge_warnings(results),
        provenance=create_provenance(
            "run",
            likelihood.digest,
            likelihood.get_spec_digest,
            analyses=list(entries),
            **recorded_options,
        ),
    )


def apply_overrides(
    entries: Mapping[str, AnalysisEntry], overrides: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return the validated keywords of each analysis, with `overrides` applied."""
    valid_keys = set(ALWAYS_ACCEPTED_OPTIONS)
    keywords = {}
    for name, entry in entries.items():
        analysis = find_analysis(entry.type)
        fields = analysis.options.model_fields
        valid_keys.update(fields)
        options = entry.options
        for key in analysis.find_options_forbidden_in_specs(
            options
        ):  # a Spec made in Python skips `load`
            raise AnalysisError(f"analysis {name!r}: a spec may not set {key!r}; remove it.")
        for key in overrides.keys() & fields.keys():
            options[key] = _merge_option(
                options.get(key), overrides[key], get_stored_type(fields[key])
            )
        try:
            analysis.parse_keywords(options)
        except UsageError as error:
            raise UsageError(f"analysis {name!r}: {error}") from None
        keywords[name] = options
    for key in sorted(overrides.keys() - valid_keys):
        raise UsageError(
            f"none of these analyses has the option {key!r}.{suggest_name(key, valid_keys)}"
        )
    return keywords


def _merge_option(declared: Any, value: Any, annotation: Any) -> Any:
    """Merge mappings; otherwise return `value`, adapted to a single name or a list of names."""
    if isinstance(declared, Mapping) and isinstance(value, Mapping):
        return {**declared, **value}
    # One analysis takes a name where another takes a list of them.
    if get_origin(annotation) is tuple:
        return [value] if isinstance(value, str) else value
    match value:
        case [str(name)]:
            return name
    return value


def _select_analyses(
    declared: Mapping[str, AnalysisEntry], names: list[str]
) -> dict[str, AnalysisEntry]:
    if not declared:
        raise AnalysisError(
            'the model declares no analyses. Add "analyses": {"best_fit": {"type": "fit"}} to a '
            f"spec, or ask for one as a command: {', '.join(ANALYSES)}."
        )
    for name in names:
        if name not in declared:
            remedy = suggest_name(name, declared) or f" It declares {format_names(declared)}."
            raise UsageError(f"the model declares no analysis {name!r}.{remedy}")
    return {name: declared[name] for name in names or declared}
