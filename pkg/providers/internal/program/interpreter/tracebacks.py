"""Tracebacks that start at the user's own line."""

from __future__ import annotations

import os
import sys
import traceback

OWN_FILE = "<sandyard>"


def describe(error: BaseException) -> tuple[str, str]:
    """Return an exception's message and its traceback."""
    summary = traceback.TracebackException(type(error), error, error.__traceback__)
    first = next((i for i, frame in enumerate(summary.stack) if frame.filename.startswith("<cell ")), None)
    if first is not None or isinstance(error, (SyntaxError, KeyboardInterrupt)):
        del summary.stack[:first]
    ipython = getattr(sys.modules.get("IPython"), "__path__", [])
    hidden = (OWN_FILE, *(folder + os.sep for folder in ipython))
    link: traceback.TracebackException | None = summary
    while link:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(hidden)]
        link = link.__cause__ or link.__context__
    return str(error.msg if isinstance(error, SyntaxError) else summary), "".join(summary.format())
