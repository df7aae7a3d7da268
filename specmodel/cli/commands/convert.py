"""`specmodel convert FILE --to FORMAT -o OUT`."""

import argparse

from specmodel.cli import output
from specmodel.cli.parser import CommandParser, add_source_arguments, check_output_path, load_source
from specmodel.editing.convert import TARGET_FORMATS, convert
from specmodel.results import create_provenance
from specmodel.spec.digest import digest
from specmodel.spec.model import Spec


def add_arguments(parser: CommandParser) -> None:
    add_source_arguments(parser)
    add_output_arguments(parser)


def add_output_arguments(parser: CommandParser) -> None:
    """Add the options that all commands that write a model share."""
    add = parser.add_argument
    add(
        "-o", "--output", metavar="FILE", type=check_output_path, help="By default standard output."
    )
    add(
        "--to",
        choices=TARGET_FORMATS,
        default=TARGET_FORMATS[0],
        help="The format; by default specmodel.",
    )
    help_text = (
        "Where the format lacks an interpolation or a floor, write its default, with a warning."
    )
    add("--approximate", action="store_true", help=help_text)


def execute_command(args: argparse.Namespace) -> int:
    return write_model("convert", load_source(args), args)


def write_model(command: str, spec: Spec, args: argparse.Namespace) -> int:
    path = None if args.output == "-" else args.output
    converted = convert(spec, path, to=args.to, approximate=args.approximate)
    for warning in converted.warnings:
        output.print_warning(warning)
    output.print_copied_files(converted.files_read, to_stderr=path is None or args.json)
    if path is None:
        output.print_document(converted.text)
    elif args.json:
        origin = create_provenance(command, lambda: digest(spec), to=args.to).to_dict()
        summary = {"file": path, "files_read": converted.files_read}
        output.print_json(summary | {"warnings": converted.warnings, "provenance": origin})
    else:
        print(f"wrote {output.escape_unprintable(path)}")
    return 0
