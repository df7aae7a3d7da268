"""The argument parser, and the arguments that select and load a model."""

import argparse
import os
import re
from collections.abc import Callable
from typing import Any, NoReturn

from specmodel.errors import UsageError, suggest_name
lazy from specmodel.loading.load import load
lazy from specmodel.spec.model import Spec


class _StoreOnce(argparse.Action):
    """Stores a value like argparse's default action, but refuses a second, different one."""

    def __call__(self, parser: Any, namespace: Any, values: Any, *_: Any) -> None:
        if (first := parser.stored_values.setdefault(self.dest, values)) != values:
            message = f"this command takes only one, but got {first!r} and {values!r}"
            raise argparse.ArgumentError(self, message)
        setattr(namespace, self.dest, values)


class CommandParser(argparse.ArgumentParser):
    """Accepts options before, between and after positional arguments, and raises UsageError."""

    def __init__(self, command: str, summary: str) -> None:
        super().__init__(
            prog=f"specmodel {command}",
            description=f"{summary}.",
            allow_abbrev=False,
            conflict_handler="resolve",
        )
        #: The value that each single-valued argument has been given, by `dest`.
        self.stored_values: dict[str, Any] = {}
        self.register("action", None, _StoreOnce)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # So that -1e-3 is not a flag.
        self.add_argument("--json", action="store_true", help="Print one JSON object.")

    def parse_arguments(self, argv: list[str]) -> argparse.Namespace:
        positionals = [action for action in self._actions if not action.option_strings]
        self.usage = " ".join(["%(prog)s", *map(_format_positional, positionals), "[options]"])
        self.stored_values.clear()
        args, unknown = self.parse_known_intermixed_args(argv)
        if unknown:
            argument = next(
                (argument for argument in unknown if argument.startswith("-")), unknown[0]
            )
            remedy = suggest_name(argument.partition("=")[0], self._option_string_actions)
            raise UsageError(
                f"{self.prog} does not take {argument!r}.{remedy or ' --help lists its options.'}"
            )
        if self.stored_values.keys() >= {"mass", "patchset"}:
            self.error("--mass is for a datacard, and a patch set is for a workspace; remove one")
        return args

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.prog}: {message}. --help lists its options.")


def _format_positional(action: argparse.Action) -> str:
    templates: dict[Any, str] = {"?": "[{}]", "*": "[{} ...]", "+": "{} ..."}
    return templates.get(action.nargs, "{}").format(action.metavar or action.dest)


def add_source_arguments(parser: CommandParser) -> None:
    """Add the FILE argument and the options for loading it."""
    parser.add_argument("file", metavar="FILE", help="The model, or - for standard input.")
    add_load_arguments(parser)


def add_load_arguments(parser: CommandParser) -> None:
    add = parser.add_argument_group("reading the model").add_argument
    add("--patch", metavar="FILE", action="append", help="Apply a JSON Patch; may be repeated.")
    add("--patchset", metavar="FILE", help="A HistFactory patch set.")
    add("--point", metavar="NAME", help="One point of the patch set; analyses default to all.")
    add("--measurement", metavar="NAME", help="A workspace's measurement; by default its first.")
    add("--mass", metavar="M", help="The value of $MASS in a datacard.")
    add_data_root_argument(add)


def add_data_root_argument(add_argument: Callable[..., Any]) -> None:
    """Add --data-root, which `main` applies to every file that the command reads."""
    help_text = "Allow events or templates under DIR to be copied into an output; may be repeated."
    add_argument("--data-root", metavar="DIR", action="append", help=help_text)


def get_load_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords for `load` that were given on the command line."""
    options = {
        key: getattr(args, key) for key in ("patch", "patchset", "point", "measurement", "mass")
    }
    return {key: value for key, value in options.items() if value is not None}


def load_source(args: argparse.Namespace) -> Spec:
    return load(args.file, **get_load_options(args))


def check_output_path(path: str) -> str:
    """Argument type: reject a directory, or a path in a missing directory, before any work."""
    directory = os.path.dirname(path) or "."
    if not path or os.path.isdir(path):
        raise argparse.ArgumentTypeError(f"{path!r} is a directory; name a file")
    if not os.path.isdir(directory):
        raise argparse.ArgumentTypeError(f"the directory {directory!r} does not exist")
    return path
