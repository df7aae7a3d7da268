"""Findings of the checks, located by JSON path, and helpers that format their messages."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from specmodel.errors import suggest_name

JsonPath = tuple[str | int, ...]
Level = Literal["error", "caution", "advice"]

#: Each stage of checking stops after this many findings.
MAX_FINDINGS = 200
MAX_NAME_LENGTH = 500

_NOUNS = {
    "channels": "channel",
    "samples": "sample",
    "modifiers": "modifier",
    "parameters": "parameter",
    "definitions": "definition",
    "observables": "observable",
    "auxiliary": "auxiliary measurement",
    "hypotheses": "hypothesis",
    "analyses": "analysis",
    "results": "result",
    "observations": "observation",
    "measurements": "measurement",
}


class Finding(NamedTuple):
    """A `caution` is a warning that affects numerical results, so every result repeats it.

    `path` is the JSON path of the value or, in a text format, its line number.
    """

    code: str
    path: JsonPath | int
    message: str
    level: Level = "error"


def format_pointer(path: Iterable[str | int]) -> str:
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)


def describe_path(path: JsonPath, data: Any = None) -> str:
    """Describe the named objects along `path`, such as "channel 'SR', sample 'signal'".

    List items are identified by their "name" key in `data`.
    """
    parts = []
    noun = None
    for key in path:
        data = get_value_at_path(data, (key,))
        name = get_value_at_path(data, ("name",)) if isinstance(key, int) else key
        if noun and isinstance(name, str):
            parts.append(f"{noun} {format_repr(name)}")
        noun = None if noun else _NOUNS.get(str(key))
    return ", ".join(parts)


def get_value_at_path(data: Any, path: Iterable[Any]) -> Any:
    """The value at `path` in plain JSON `data`, or None if there is none."""
    for key in path:
        try:
            data = data[key] if isinstance(data, dict | list | tuple) else None
        except LookupError, TypeError:
            return None
    return data


def create_finding(
    code: str, path: JsonPath, message: str, level: Level = "error", *, data: Any = None
) -> Finding:
    """Create a finding whose message starts with the named objects along `path`."""
    names = describe_path(path, data)
    return Finding(code, path, f"{names}: {message}" if names else message, level)


def format_repr(value: object, max_length: int = 120) -> str:
    """The `repr` of `value`, truncated to `max_length` characters."""
    text = repr(value)
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def format_number(value: float) -> str:
    return repr(value).removesuffix(".0")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_names(names: Iterable[str], max_count: int = 8) -> str:
    all_names = list(names)
    text = ", ".join(map(format_repr, all_names[:max_count]))
    return text + f" and {len(all_names) - max_count:,} more" * (len(all_names) > max_count)


def suggest_remedy(name: str, candidates: Collection[str], fallback: str = "") -> str:
    """Suggest the closest of `candidates`, or else `fallback`, or else list the choices.

    The text starts with a space.
    """
    remedy = fallback or (
        f"Use one of {format_names(candidates, 12)}." if candidates else "There are none."
    )
    return (
        suggest_name(name[:MAX_NAME_LENGTH], _prefilter_candidates(name, candidates))
        or f" {remedy}"
    )


def _prefilter_candidates(
    name: str, candidates: Collection[str], max_count: int = 300
) -> Collection[str]:
    """Limit the cost of fuzzy matching: a single typo preserves a prefix or a suffix of `name`."""
    if len(candidates) <= max_count:
        return candidates
    folded, half = name.casefold(), len(name) // 2
    for prefix, suffix in ((folded[:-2], folded[2:]), (folded[:half], folded[half + 1 :])):
        matches = [candidate for candidate in candidates if candidate.casefold().startswith(prefix)]
        if matches := matches + [
            candidate for candidate in candidates if candidate.casefold().endswith(suffix)
        ]:
            break
    return matches[:max_count]


def group_findings(
    findings: Iterable[tuple[str, Finding]], max_separate: int = 3
) -> Iterator[Finding]:
    """Merge (subject, finding) pairs of one code into at most `max_separate` + 1 findings."""
    groups: dict[str, list[Finding]] = {}
    for subject, finding in findings:
        groups.setdefault(subject, []).append(finding)
    subjects = list(groups)
    for index, subject in enumerate(subjects[: max_separate + 1]):
        first, *duplicates = groups[subject]
        notes = [format_count(len(duplicates), "more place")] if duplicates else []
        if index == max_separate and (other_subjects := subjects[max_separate + 1 :]):
            notes.append(format_names(other_subjects, 5))
        suffix = f" Likewise for {', and for '.join(notes)}." if notes else ""
        yield first._replace(message=first.message + suffix)
