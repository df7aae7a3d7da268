"""Dispatches to a command, and converts exceptions into a message and an exit status."""

import argparse
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from specmodel._utils.file_access import OUTPUT_OPTIONS, FilePath, track_files
from specmodel._utils.progress import show_progress
from specmodel.analyses.registry import ANALYSES
from specmodel.cli import output
from specmodel.cli.commands import COMMANDS, CUSTOM_ANALYSIS_COMMANDS
from specmodel.cli.parser import CommandParser
from specmodel.cli.streams import guard_standard_streams
from specmodel.errors import SpecmodelError, UsageError, suggest_name
from specmodel.version import __version__
lazy from specmodel.cli.analysis import AnalysisCommand

EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 1, 2, 130, 141
#: These copy a model's data even without -o, to standard output or to a default file.
COPYING_COMMANDS = ("combine", "convert", "prune", "publish", "report")
#: These may update a native spec in place, so `load_for_output` checks their -o.
IN_PLACE_COMMANDS = ("convert", "prune", "publish")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv[1:]`, and return its exit status."""
    if argv is not None:
        return _run_with_error_handling(list(argv))
    _configure_process()
    try:
        status = _run_with_error_handling(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(EXIT_BROKEN_PIPE)
    except SpecmodelError as error:  # From standard output.
        output.print_error(error, as_json=False)
        status = EXIT_FAILURE
    sys.stderr.flush()
    if status == EXIT_INTERRUPTED:
        os._exit(status)  # A normal exit would wait for the threads that are still in a kernel.
    gc.freeze()  # Garbage collection of a large model at exit takes as long as fitting it.
    return status


def _configure_process() -> None:
    # specmodel runs its own threads; a BLAS thread pool would only slow start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)
    guard_standard_streams()


def _run_with_error_handling(argv: list[str]) -> int:
    as_json = "--json" in argv
    try:
        with show_progress(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: output.print_warning(str(message))
            return _dispatch_command(argv)
    except SystemExit as exit_request:  # From --help.
        return int(exit_request.code or 0)
    except KeyboardInterrupt:
        output.print_error("interrupted.", as_json)
        return EXIT_INTERRUPTED
    except SpecmodelError as error:
        output.print_error(error, as_json)
        return EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILURE
    except MemoryError:
        output.print_error("there is not enough memory for this job.", as_json)
        return EXIT_FAILURE
    except Exception as error:
        if isinstance(error, BrokenPipeError) or os.environ.get("SPECMODEL_TRACEBACK"):
            raise
        remedy = "Please report it, with the output under SPECMODEL_TRACEBACK=1."
        output.print_error(f"internal error: {error!r}. {remedy}", as_json)
        return EXIT_FAILURE


def _dispatch_command(argv: list[str]) -> int:
    if not argv:
        print(_format_usage(), file=sys.stderr)
        return EXIT_USAGE
    name, *arguments = argv
    if name == "help" and arguments:
        name, arguments = arguments[0], ["--help"]
    if name in ("-h", "--help", "help", "--version"):
        print(f"specmodel {__version__}" if name == "--version" else _format_usage())
        return 0
    parser = CommandParser(name, (ANALYSES | COMMANDS).get(name, ""))
    command = _find_command(name)
    command.add_arguments(parser)
    args = parser.parse_arguments(arguments)
    with track_files(
        outputs=_list_outputs(name, args),
        data_root=getattr(args, "data_root", None),
        copies_data=name in COPYING_COMMANDS or bool(getattr(args, "output", None)),
    ):
        status: int = command.execute_command(args)
    return status


def _list_outputs(command_name: str, args: argparse.Namespace) -> list[FilePath]:
    """Return the paths that the command may write, which it must not also read."""
    keys = ["plot", *(f"option:{name}" for name in OUTPUT_OPTIONS)]
    paths = [getattr(args, key, None) for key in keys]
    if command_name not in IN_PLACE_COMMANDS and getattr(args, "output", "-") != "-":
        paths.append(args.output)
    return [path for path in paths if path is not None]


def _find_command(name: str) -> Any:
    if name in COMMANDS or name in CUSTOM_ANALYSIS_COMMANDS:
        return import_module(f"specmodel.cli.commands.{name}")
    if name in ANALYSES:
        return AnalysisCommand(name)
    remedy = suggest_name(name, ANALYSES | COMMANDS) or " `specmodel --help` lists them."
    raise UsageError(f"there is no command {name!r}.{remedy}")


def _format_usage() -> str:
    lines = ["usage: specmodel COMMAND FILE [options]"]
    for title, commands in (("analyses", ANALYSES), ("specs and results", COMMANDS)):
        lines += ["", f"{title}:", *(f"  {name:<14}{text}" for name, text in commands.items())]
    return "\n".join([*lines, "", "`specmodel COMMAND --help` lists a command's options."])
