"""Reports a failed write to standard output, and ignores one to standard error."""

import io
import os
import sys
from typing import Any, TextIO

from specmodel.errors import SpecmodelError


class _GuardedFile(io.FileIO):
    """After the first failure it discards all data, so that no later flush fails again."""

    reports_failure = False
    has_failed = False

    def write(self, data: Any, /) -> int:
        if not self.has_failed:
            try:
                return super().write(data)
            except OSError as error:
                self.has_failed = True
                if self.reports_failure and isinstance(error, BrokenPipeError):
                    raise
                if self.reports_failure:
                    message = f"cannot write to standard output: {error.strerror}."
                    raise SpecmodelError(message) from None
        return len(data)


def guard_standard_streams() -> None:
    """Make write errors raise SpecmodelError on stdout, and be ignored on stderr."""
    sys.stdout = _guard_stream(sys.stdout, reports_failure=True)
    sys.stderr = _guard_stream(sys.stderr, reports_failure=False)


def _guard_stream(stream: TextIO | None, reports_failure: bool) -> TextIO:
    is_replaced = stream not in (sys.__stdout__, sys.__stderr__)
    if stream is None:  # The descriptor is closed. Writes to a read-only one fail in the same way.
        descriptor, encoding, is_unbuffered = os.open(os.devnull, os.O_RDONLY), "utf-8", False
    elif stream.isatty() or is_replaced:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        return stream
    else:
        stream.flush()
        descriptor, encoding = stream.fileno(), stream.encoding
        is_unbuffered = bool(stream.line_buffering or getattr(stream, "write_through", False))
    file = _GuardedFile(descriptor, "w", closefd=False)
    file.reports_failure = reports_failure
    return io.TextIOWrapper(
        io.BufferedWriter(file), encoding, "backslashreplace", line_buffering=is_unbuffered
    )
