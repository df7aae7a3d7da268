"""Turns a method and its declared options into a function, a command and a spec entry."""

import annotationlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Concatenate, cast

from pydantic import ValidationError

from specmodel._utils.file_access import OUTPUT_OPTIONS, check_outputs
from specmodel._utils.signatures import declare_keywords
from specmodel.errors import UsageError
from specmodel.options import Options, parse_options
from specmodel.results import Provenance, Result
lazy from specmodel.compiler.user_likelihood import adapt_objective
lazy from specmodel.likelihood.compiled import Likelihood
lazy from specmodel.likelihood.protocols import Objective

#: Every analysis accepts these, so that one script can pass them to all. The value says whether an
#: analysis that has no such option warns.
SHARED_KEYWORDS = {"poi": True, "toys": True, "seed": False, "executor": False}

# Type checkers read these aliases. Jedi has no ParamSpec and skips them, so it follows the body of
# `analysis` to the options class. It would not if the aliases were written out there.
type OptionsClass[**Keywords, Parsed] = Callable[Keywords, Parsed]
type Method[Parsed, Output] = Callable[[Likelihood, Parsed], Output]
type AnalysisFunction[**Keywords, Output] = Callable[Concatenate[Objective, Keywords], Output]
type AnalysisDecorator[**Keywords, Parsed, Output] = Callable[
    [Method[Parsed, Output]], AnalysisFunction[Keywords, Output]
]


@dataclass(frozen=True)
class Analysis:
    """The declaration that commands, specs and jobs use. Calling it calls `function`."""

    name: str
    options: type[Options]
    function: Callable[..., Result]

    def __call__(self, likelihood: Likelihood, /, **keywords: Any) -> Result:
        return self.function(likelihood, **keywords)

    def parse_keywords(self, keywords: Mapping[str, Any]) -> Options:
        """Validate `keywords`, except for the shared ones that this analysis does not use."""
        unused = SHARED_KEYWORDS.keys() - self.options.model_fields.keys()
        used = {key: value for key, value in keywords.items() if key not in unused}
        return parse_options(self.name, self.options, used)

    def get_unused_warnings(self, keywords: Mapping[str, Any]) -> list[str]:
        return [
            f"The option {key!r} has no effect on {self.name}."
            for key, value in keywords.items()
            if SHARED_KEYWORDS.get(key) and value and key not in self.options.model_fields
        ]

    def find_options_forbidden_in_specs(self, keywords: dict[str, Any]) -> list[str]:
        """Return the keywords that an untrusted spec must not set: output files and executors."""
        local_options = {key for key, field in self.options.model_fields.items() if field.exclude}
        return sorted(keywords.keys() & local_options - {"workers"})


def get_analysis(function: Callable[..., Any]) -> Analysis | None:
    """Return the declaration of a function that `analysis` made, or None for any other."""
    return getattr(function, "analysis", None)


def analysis[**Keywords, Parsed: Options, Output: Result](
    options_class: OptionsClass[Keywords, Parsed],
) -> AnalysisDecorator[Keywords, Parsed, Output]:
    """Decorate `method(likelihood, options)`, to make the function `method(likelihood, **options)`.

    The function validates its keywords, and adds the provenance to the result.

    Args:
        options_class: `Options` or a subclass. Its fields are the function's keywords.
    """

    def decorate(method: Method[Parsed, Output]) -> AnalysisFunction[Keywords, Output]:
        name = method.__name__

        def run_analysis(likelihood: Objective, /, *invalid: Any, **keywords: Any) -> Any:
            if invalid or not hasattr(likelihood, "nll"):
                raise UsageError(
                    f"call it as {name}(specmodel.compile(spec), option=value), or pass the result "
                    "of specmodel.make_likelihood or an object with 'names' and 'nll'."
                )
            if not isinstance(likelihood, Likelihood):
                likelihood = adapt_objective(likelihood)
            warnings = []
            try:
                options = options_class(**keywords)  # type: ignore[call-arg]
            except ValidationError:
                options = cast("Parsed", declaration.parse_keywords(keywords))
                warnings = declaration.get_unused_warnings(keywords)
            if outputs := [getattr(options, key) for key in OUTPUT_OPTIONS if key in keywords]:
                check_outputs(outputs, likelihood.structure.input_files)
            result = method(likelihood, options)
            # The result is still private to this call, and a copy costs as much as a small fit.
            provenance = Provenance(
                name, options, likelihood.digest, likelihood, likelihood.get_spec_digest
            )
            unique_warnings = tuple(dict.fromkeys((*result.warnings, *warnings)))
            object.__setattr__(result, "provenance", provenance)
            object.__setattr__(result, "warnings", unique_warnings)
            return result

        declaration = Analysis(name, cast("type[Options]", options_class), run_analysis)
        _copy_metadata(method, declaration)
        return run_analysis

    return decorate


def _copy_metadata(method: Callable[..., Any], declaration: Analysis) -> None:
    """Give the function the name of `method`, by which it pickles, and its docs and types."""
    function = declaration.function
    for attribute in ("__module__", "__name__", "__qualname__"):
        setattr(function, attribute, getattr(method, attribute))
    try:
        annotations = annotationlib.get_annotations(method, eval_str=True)
    except NameError:  # A type is imported for type checkers only.
        annotations = annotationlib.get_annotations(method, format=annotationlib.Format.STRING)
    function.__annotations__ = {
        "likelihood": annotations.get("likelihood", "Likelihood"),
        "return": annotations.get("return", Result),
    }
    function.__doc__ = (
        f"{inspect.getdoc(method) or ''}\n\nArgs:\n"
        "    likelihood: The model with its data, as `compile` or `make_likelihood` returns it,\n"
        "        or any `Objective`."
    )
    declare_keywords(function, declaration.options.model_fields)
    function.__dict__.update(analysis=declaration, __wrapped__=method)
