"""`specmodel validate FILE...`."""

import argparse

from specmodel._utils.findings import format_count
from specmodel.cli import output
from specmodel.cli.parser import CommandParser, add_load_arguments, get_load_options
from specmodel.errors import Problem
from specmodel.loading.validate import validate

# GitHub reads annotations line by line, and splits their properties at commas and colons.
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def add_arguments(parser: CommandParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help="Models, or - for standard input.")
    add("--strict", action="store_true", help="Fail on warnings too.")
    add("--ignore", metavar="CODE", action="append", default=[], help="Drop these warnings.")
    add("--schema", metavar="FILE", help="Also apply this JSON Schema.")
    add("--format", choices=("text", "json", "github"), default="text", help="Default: text.")
    add_load_arguments(parser)


def execute_command(args: argparse.Namespace) -> int:
    ignore = [code.strip() for codes in args.ignore for code in codes.split(",")]
    result = validate(
        args.files, strict=args.strict, ignore=ignore, schema=args.schema, **get_load_options(args)
    )
    if args.json or args.format == "json":
        output.print_json(result.to_dict())
    else:
        for problem in result.problems:
            print(
                output.escape_unprintable(
                    (_format_github_annotation if args.format == "github" else _format_text_line)(
                        problem
                    )
                )
            )
        error_count = sum(problem.severity == "error" for problem in result.problems)
        count_labels = (
            format_count(error_count, "error"),
            format_count(len(result.problems) - error_count, "warning"),
        )
        status = "valid" if result.valid else "NOT valid"
        print(f"{status}: {format_count(len(args.files), 'file')}, {', '.join(count_labels)}")
    return 0 if result.valid else 1


def _format_text_line(problem: Problem) -> str:
    return f"{problem.severity}: {problem}"


def _format_github_annotation(problem: Problem) -> str:
    properties = {"file": problem.file, "line": problem.line, "title": problem.code}
    assignments = (f"{k}={str(v).translate(_PROPERTY_ESCAPES)}" for k, v in properties.items() if v)
    message = ": ".join(filter(None, (problem.pointer, problem.message)))
    return f"::{problem.severity} {','.join(assignments)}::{message.translate(_MESSAGE_ESCAPES)}"
