"""What every cell goes through, with IPython or without."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import types

from . import figures, tracebacks
from .displays import Displays
from .imports import Installs, Patches
from .loop import Loop
from .plain import PlainRunner
from .source import tidy
from .streams import Streams

TYPE_CHECKING = False  # importing typing would take longer than most cells
if TYPE_CHECKING:
    from .notebook import NotebookRunner
    from .variables import Variables


class Context:
    """The variables, and how a cell runs among them. Making one takes over the process."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.pid = os.getpid()
        self.cells = self.interrupts = 0
        self.interruptible = self.interrupted = False
        self.module = types.ModuleType("__main__")
        self.displays, self.installs, self.loop, patches = Displays(), Installs(), Loop(), Patches()
        self.streams = Streams(patches)
        self.runner: PlainRunner | NotebookRunner = PlainRunner(self.module, self.displays, self.loop)
        patches.add("matplotlib.pyplot", self.patch_pyplot)
        patches.add("PIL.ImageShow", lambda viewers: viewers.register(figures.Viewer(self.display), 0))

        self.own_module = sys.modules["__main__"]  # or its globals would be cleared
        sys.modules["__main__"], sys.argv = self.module, [""]
        sys.path.insert(0, "")  # only now that our own imports are done
        os.environ.setdefault("MPLBACKEND", "agg")
        signal.signal(signal.SIGINT, self.interrupt)

    def is_fork(self) -> bool:
        """Report whether this is a child that a cell forked."""
        return os.getpid() != self.pid

    def interrupt(self, *_: object) -> None:
        self.interrupts += 1
        if self.interruptible:
            raise KeyboardInterrupt
        self.interrupted = True

    def display(self, thing: object, raw: bool = False) -> None:
        self.runner.display(thing, raw=raw)

    def show_figures(self) -> None:
        if not self.is_fork():
            figures.show_all(self.display)

    def patch_pyplot(self, pyplot: types.ModuleType) -> None:
        vars(pyplot)["show"] = lambda *_, **__: figures.show_all(self.display)  # not a method, since pyplot sets attributes on it

    def adopt_ipython(self) -> None:
        """Go over to IPython, with the variables as they are, once it is installed."""
        if not isinstance(self.runner, PlainRunner) or not self.installs.has_new("IPython"):
            return
        try:
            with self.variables.unwatched(), self.installs.without_workspace():
                from .notebook import NotebookRunner

                self.runner = NotebookRunner(self)
        except Exception as error:  # noqa: BLE001 - a broken install must not cost the context
            self.installs.reject("IPython")
            print(f"sandyard: IPython did not start, so cells run without it: {type(error).__name__}: {error}", file=sys.stderr)

    def run(self, source: str, quiet: bool) -> int:
        """Return the cell's exit status."""
        self.cells += 1
        try:
            try:
                self.interruptible = True
                if self.interrupted:
                    raise KeyboardInterrupt
                self.installs.notice()
                self.adopt_ipython()
                self.runner.run(tidy(source), self.cells)
            finally:
                self.show_figures()
        except BaseException as error:  # noqa: BLE001 - it is the cell's to see
            self.interruptible = False
            self.streams.restore()
            return self.report(error, quiet)
        finally:
            self.interruptible = self.interrupted = False
        return 0

    def report(self, error: BaseException, quiet: bool) -> int:
        """Tell of what ended the cell, and return its exit status."""
        if isinstance(error, SystemExit):
            if isinstance(error.code, int) or error.code is None:
                return (error.code or 0) % 256
            text = f"{error.code}\n"
        else:
            value, text = tracebacks.describe(error)
            with contextlib.suppress(OSError):
                if not self.is_fork():
                    self.displays.write_exception(type(error).__name__, value, text)
                    text = "" if quiet else text
        with contextlib.suppress(Exception):  # stderr may be the user's own object
            sys.stderr.write(text)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
