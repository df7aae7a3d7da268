"""Detection of names that differ by a probable typo."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise

from specmodel._utils.findings import MAX_NAME_LENGTH

#: In shorter words, such as "ttW" and "ttZ", a one-letter difference is usually intentional.
_MIN_WORD_LENGTH = 5
_SEPARATOR = re.compile(r"(?<!\d)[-_.\s\u200b]|[-_.\s\u200b](?!\d)")


def _normalize_name(name: str) -> str:
    """Normalize case and Unicode form, and remove separators except those between digits."""
    return _SEPARATOR.sub("", unicodedata.normalize("NFKC", name).casefold())


def suggest_close_match(name: str, candidates: Collection[str]) -> str:
    """Like `errors.suggest_name`, but stricter, for a `name` that may be correct as written."""
    typo_matches = [
        candidate
        for candidate in candidates
        if _normalize_name(name) == _normalize_name(candidate)
        or _is_one_edit_apart(name, candidate)
    ]
    matches = typo_matches or difflib.get_close_matches(
        name[:MAX_NAME_LENGTH], candidates, n=1, cutoff=0.8
    )
    return f" Did you mean {matches[0]!r}?" if matches else ""


def _is_one_edit_apart(first: str, second: str) -> bool:
    """Whether two names differ by an adjacent transposition, or by one letter of a long word."""
    short, long = sorted((first, second), key=len)
    index = next((i for i, letter in enumerate(short) if letter != long[i]), len(short))
    pair = long[index : index + 2]
    if len(short) >= 3 and pair.isalpha() and short[index:] == pair[::-1] + long[index + 2 :]:
        return True
    if long[index + 1 :] != short[index + (len(short) == len(long)) :]:
        return False
    words = re.finditer("[A-Z]?[a-z]+|[A-Z]+", long)
    is_in_long_word = any(
        w.start() <= index < w.end() and len(w[0]) >= _MIN_WORD_LENGTH for w in words
    )
    return is_in_long_word and (len(short) < len(long) or short[index].isalpha())


def find_equivalent_pairs(names: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs that differ only in case, separators or Unicode form. One-letter names are exempt."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in names:
        if len(name) > 1:
            groups[_normalize_name(name)].append(name)
    return [pair for group in groups.values() for pair in pairwise(group)]


def find_one_edit_pairs(names: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs of names one edit apart, found in linear time by indexing single-letter deletions."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in names:
        letters = (index for index, letter in enumerate(name[:100]) if letter.isalpha())
        for variant in {name, *(name[:index] + name[index + 1 :] for index in letters)}:
            groups[variant].append(name)
    pairs = {pair for group in groups.values() for pair in pairwise(group)}
    return sorted(pair for pair in pairs if _is_one_edit_apart(*pair))
