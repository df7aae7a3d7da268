"""Reads the header of a datacard, up to and including its `rate` line."""

import re
from collections import Counter
from collections.abc import Iterator

from specmodel._utils.findings import format_count, format_repr, suggest_remedy
from specmodel.errors import suggest_name
from specmodel.formats.datacard.card import NUMBER, Card, CardColumn, CardLine
from specmodel.formats.datacard.directives import parse_kind

KEYWORDS = ("imax", "jmax", "kmax", "shapes", "bin", "observation", "process", "rate")
#: Directives that need not end in a number, in forms that a title does not have.
_DIRECTIVE = re.compile(
    r"nuisance edit (add|drop|rename|changepdf|freeze|merge|split) "
    r"|\S+ (group \+?= |rateParam \S+ \S+ \S*[\d@]|extArg \S*[\d@]|constr \S*@)"
)


def read_header(text: str) -> tuple[Card, Iterator[CardLine]]:
    """Return the card with its header parsed, and the lines after the `rate` line."""
    lines = [
        CardLine(number, tokens)
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1)
        if (tokens := line.partition("#")[0].split()) and not tokens[0].startswith("--")
    ]
    for line in lines:
        if control_character := re.search(r"[\0-\x1f\x7f\u200b\ufeff]", "".join(line.tokens)):
            line.raise_error(
                f"the line holds the invisible character {control_character[0]!a}; remove it.",
                "encoding",
            )
    # Combine treats other lines as comments, so a title may start with 'Shapes' or 'Rate'.
    first_tokens = {line.tokens[0] for line in lines}
    lines_by_keyword: dict[str, list[CardLine]] = {keyword: [] for keyword in KEYWORDS}
    remaining_lines = iter(lines)
    for line in remaining_lines:
        first_token = line.tokens[0]
        keyword = first_token if first_token.lower() in first_tokens else first_token.lower()
        if keyword not in lines_by_keyword:
            _check_comment(line)
            continue
        lines_by_keyword[keyword].append(line)
        if keyword == "rate":
            return _build_card(lines_by_keyword), remaining_lines
    last = lines[-1] if lines else CardLine(1, [])
    last.raise_error("the card has no 'rate' line; add one below the two 'process' lines.")


def _check_comment(line: CardLine) -> None:
    """Raise CardError if an ignored header line is a directive or a misspelled keyword."""
    first_token, *other_tokens = line.tokens
    if _DIRECTIVE.match(" ".join(line.tokens)):
        line.raise_error(f"{format_repr(first_token)} comes before the 'rate' line; move it below.")
    elif (
        len(other_tokens) > 1
        and parse_kind(other_tokens[0])
        and other_tokens[0] not in ("group", "edit", "discrete")
    ):
        if (
            NUMBER.match(other_tokens[-1])
            or other_tokens[-1] == "-"
            or NUMBER.match(other_tokens[1])
        ):
            line.raise_error(
                f"{format_repr(first_token)} comes before the 'rate' line; move it below."
            )
    elif hint := suggest_name(first_token[:50], KEYWORDS):
        has_values = other_tokens and all(map(NUMBER.fullmatch, other_tokens))
        if has_values or any("$" in token or ".root" in token for token in other_tokens):
            line.raise_error(f"{format_repr(first_token)} is not a keyword of a datacard.{hint}")


def _build_card(lines_by_keyword: dict[str, list[CardLine]]) -> Card:
    rate = lines_by_keyword["rate"][0]
    for keyword, max_count in (("observation", 1), ("process", 2), ("bin", 2)):
        for line in lines_by_keyword[keyword][max_count:]:
            line.raise_error(f"there is one {keyword!r} line too many; remove it.")
    if len(lines_by_keyword["process"]) < 2 or not lines_by_keyword["bin"]:
        rate.raise_error(
            "a 'bin' line and two 'process' lines, of names and numbers, must come first."
        )
    bins, (names, numbers) = lines_by_keyword["bin"][-1], lines_by_keyword["process"]
    if all(map(NUMBER.fullmatch, names.tokens[1:])) and not NUMBER.fullmatch(numbers.tokens[-1]):
        names, numbers = numbers, names
    for line in (names, numbers, rate):
        _check_token_counts(line, bins)
    columns = list(map(CardColumn, bins.tokens[1:], names.tokens[1:], strict=False))
    for column, occurrence_count in Counter(columns).items():
        if occurrence_count > 1:
            names.raise_error(
                f"{column} has {occurrence_count} columns; keep one.", "duplicate-name"
            )
    signs = {
        (c.process, numbers.parse_integer(w) <= 0)
        for c, w in zip(columns, numbers.tokens[1:], strict=True)
    }
    signals = {process for process, is_signal in signs if is_signal}
    for process in sorted(process for process in signals if (process, False) in signs):
        numbers.raise_error(
            f"{format_repr(process)} is both signal (0 or less) and background; choose one."
        )
    card = Card(
        lines={keyword: lines[-1] for keyword, lines in lines_by_keyword.items() if lines},
        shapes=_read_shapes_lines(lines_by_keyword["shapes"]),
        observed=_read_observations(lines_by_keyword, dict.fromkeys(bins.tokens[1:])),
        rates=dict(zip(columns, map(rate.parse_number, rate.tokens[1:]), strict=True)),
        signals=signals,
    )
    card.check_count("imax", len(card.observed), "bins")
    card.check_count("jmax", len(card.processes) - 1, "processes, less one,")
    _warn_about_unused_shapes(card)
    return card


def _warn_about_unused_shapes(card: Card) -> None:
    """Warn about `shapes` lines with an unknown name, which a `*` line would mask."""
    for (channel, process), line in card.shapes.items():
        for noun, name, valid_names in (
            ("bin", channel, card.observed),
            ("process", process, [*card.processes, "data_obs"]),
        ):
            if name != "*" and name not in valid_names:
                hint = suggest_remedy(name, valid_names, "Correct or remove the line.")
                message = (
                    f"this 'shapes' line is not used: there is no {noun} {format_repr(name)}.{hint}"
                )
                card.add_warning("unused-setting", line, message, "caution")


def _check_token_counts(line: CardLine, bins: CardLine) -> None:
    if len(line.tokens) != len(bins.tokens) or not line.tokens[1:]:
        line.raise_error(
            f"{line.tokens[0]!r} has {format_count(len(line.tokens) - 1, 'value')}, but 'bin' on "
            f"line {bins.number} has {len(bins.tokens) - 1}; give one for each.",
            "wrong-length",
        )


def _read_shapes_lines(lines: list[CardLine]) -> dict[tuple[str, str], CardLine]:
    shapes: dict[tuple[str, str], CardLine] = {}
    for line in lines:
        if line.tokens[3:4] != ["FAKE"]:
            line.check_token_count(
                5, float("inf"), "shapes PROCESS BIN FILE HISTOGRAM [VARIED_HISTOGRAM]"
            )
        first = shapes.setdefault((line.tokens[2], line.tokens[1]), line)
        if first is not line:
            line.raise_error(
                f"line {first.number} gives these shapes too; keep one.", "duplicate-name"
            )
    return shapes


def _read_observations(
    lines_by_keyword: dict[str, list[CardLine]], process_channels: dict[str, None]
) -> dict[str, float | None]:
    if not lines_by_keyword["observation"]:
        return dict(process_channels)
    line, bins = lines_by_keyword["observation"][0], lines_by_keyword["bin"][0]
    # Old cards name their bins only above the processes.
    if not lines_by_keyword["bin"][1:]:
        bins = CardLine(bins.number, ["bin", *process_channels])
    _check_token_counts(line, bins)
    names = bins.tokens[1:]
    for name, occurrence_count in Counter(names).items():
        if occurrence_count > 1 or name not in process_channels:
            problem = "is named twice" if occurrence_count > 1 else "has no process"
            bins.raise_error(f"the bin {format_repr(name)} {problem}; correct the 'bin' lines.")
    for name in sorted(process_channels.keys() - set(names)):
        message = f"the bin {format_repr(name)} has no observation.{suggest_remedy(name, names)}"
        lines_by_keyword["bin"][-1].raise_error(message, "undeclared-name")
    return dict(zip(names, map(line.parse_number, line.tokens[1:]), strict=True))
