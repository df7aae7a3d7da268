"""`specmodel init [FILE]`."""

import argparse
import shlex

from specmodel._utils.files import format_json
from specmodel.cli import output
from specmodel.cli.parser import CommandParser, check_output_path
from specmodel.editing.init import STARTER_SPEC, init


def add_arguments(parser: CommandParser) -> None:
    help_text = "By default model.json; - for standard output."
    parser.add_argument("file", metavar="FILE", nargs="?", type=check_output_path, help=help_text)
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=check_output_path, help="Same as FILE."
    )


def execute_command(args: argparse.Namespace) -> int:
    path = args.output or args.file or "model.json"
    if path == "-":
        output.print_document(format_json(STARTER_SPEC))
        return 0
    init(path)
    if args.json:
        output.print_json({"file": path})
    else:
        print(output.escape_unprintable(f"wrote {path}; try: specmodel run {shlex.quote(path)}"))
    return 0
