"""Results as JSON, tables and plot files; warnings and errors on standard error."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Iterable
from typing import Any

from specmodel._utils.tables import format_tables
from specmodel._utils.text import escape_unprintable as escape_unprintable
from specmodel._utils.text import format_message
from specmodel.errors import SpecmodelError
lazy from specmodel.plots.views import save_plot
lazy from specmodel.results import Result


def print_result(result: Result, args: argparse.Namespace) -> int:
    """Print `result`, save its plot if --plot is given, and return the exit status."""
    if args.json:
        print_json(result.to_dict())
    else:
        print(format_tables(result.tables()))
    sys.stdout.flush()
    for warning in result.warnings:
        print_warning(warning)
    failures = [f"{name}: {reason}" for name, reason in getattr(result, "failed", {}).items()]
    if getattr(args, "plot", None):
        try:
            save_plot(result, args.plot, args.plot_kind)
        except SpecmodelError as error:
            failures.append(str(error))
    for failure in failures:
        print_error(failure, as_json=False)
    return 1 if failures else 0


def print_json(data: Any) -> None:
    """Print ASCII-only JSON, which is valid in any encoding and has no control characters."""
    print(json.dumps(data, allow_nan=False, indent=2 if sys.stdout.isatty() else None))


def print_document(text: str) -> None:
    """Print `text` as UTF-8 if redirected, or with control characters escaped on a terminal."""
    if sys.stdout.isatty():
        print("\n".join(map(escape_unprintable, text.splitlines())))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))


def print_copied_files(names: Iterable[str], to_stderr: bool) -> None:
    """Print the names of the data files that were copied into an output."""
    for name in names:
        print(
            f"copied data from {escape_unprintable(name)}",
            file=sys.stderr if to_stderr else sys.stdout,
        )


def print_warning(message: str) -> None:
    print(format_message("warning", message), file=sys.stderr)


def print_error(error: SpecmodelError | str, as_json: bool, **status_fields: bool) -> None:
    """Print `error` to standard error and, if `as_json`, as a JSON object to standard output."""
    print(format_message("error", str(error)), file=sys.stderr, flush=True)
    if as_json:
        problems = [dataclasses.asdict(problem) for problem in getattr(error, "problems", ())]
        print_json(status_fields | {"error": str(error), "problems": problems})
