"""Selection of names by wildcard pattern."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from specmodel._utils.findings import format_repr, suggest_remedy
from specmodel.errors import UsageError

#: One name or pattern, or several.
Patterns = str | Iterable[str]


def list_patterns(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def match_pattern(pattern: str, names: Collection[str]) -> set[str]:
    """Return the `names` that match. Brackets are literal, since bin parameters contain them."""
    if "*" not in pattern and "?" not in pattern:
        return {pattern} if pattern in names else set()
    escaped = pattern.replace("[", "[[]")
    return {name for name in names if fnmatchcase(name, escaped)}


def select_names(patterns: Patterns, names: Collection[str], noun: str) -> set[str]:
    """Return the `names` that match any pattern. Raise UsageError if a pattern matches none."""
    selected: set[str] = set()
    for pattern in list_patterns(patterns):
        if not (matches := match_pattern(pattern, names)):
            raise UsageError(
                f"there is no {noun} "
                f"{format_repr(pattern)}.{suggest_remedy(pattern, sorted(names))}"
            )
        selected |= matches
    return selected
