"""Runs cells through IPython, in the interpreter's own process. It is imported only where IPython is installed."""

from __future__ import annotations

import ast
import builtins
import contextlib
import os
import shutil
import subprocess
import sys
import types
import warnings
from typing import TYPE_CHECKING, Any

import IPython
from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from traitlets.config import Config

from . import figures, tracebacks
from .loop import NEED_A_LOOP, needs_loop

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .context import Context

OLDEST_IPYTHON = 8


class NotebookRunner:
    def __init__(self, context: Context) -> None:
        if IPython.version_info[0] < OLDEST_IPYTHON:
            raise ImportError(f"it is version {IPython.__version__}, and contexts need {OLDEST_IPYTHON} or later")
        self.display = display
        config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
        earlier = {name: value for name, value in vars(context.module).items() if not name.startswith("__")}
        Shell.context = context
        InteractiveShell.clear_instance()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a home that cannot be written to
            self.shell = Shell.instance(
                config=config, user_module=context.module, compiler_class=Compiler, displayhook_class=ValueHook, display_pub_class=Publisher
            )
        vars(context.module).update(earlier)  # they may have names that IPython uses, such as Out
        self.shell.displayhook._ = earlier.get("_", "")
        self.shell.loop_runner = context.loop.run
        self.shell.events.register("post_execute", context.show_figures)  # in time for %%capture

    def run(self, source: str, number: int) -> None:
        shell = self.shell
        shell.execution_count, shell.failure = number, None
        shell.compile.begin(number)
        result = shell.run_cell(source, store_history=True)
        for error in result.error_before_exec, result.error_in_exec:
            if error is not None and shell.failure is None:
                shell.failure = error
        if shell.failure is not None:
            raise shell.failure


class Compiler(CachingCompiler):  # type: ignore[misc]
    """Names code as it is named without IPython. A cell that a magic runs inside cell 3 is <cell 3.1>."""

    number = inner = 0

    def begin(self, number: int) -> None:
        self.number, self.inner = number, -1

    def get_code_name(self, *_: object) -> str:
        self.inner += 1
        return f"<cell {self.number}.{self.inner}>" if self.inner else f"<cell {self.number}>"

    def format_code_name(self, _: str) -> None:
        return None


class ValueHook(DisplayHook):  # type: ignore[misc]
    """Shows a cell's value, with no prompt around it and no copy kept."""

    def quiet(self) -> bool:
        cells = self.shell.history_manager.input_hist_parsed
        return bool(cells and ";" in cells[-1] and super().quiet())  # which tokenizes the cell

    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, forms: dict[str, Any], _: object = None) -> None:
        self.shell.context.displays.show(forms, is_value=True)

    def log_output(self, _: object) -> None:
        pass

    def finish_displayhook(self) -> None:
        self._is_active = False


class Publisher(DisplayPublisher):  # type: ignore[misc]
    """Where IPython's display, update_display and clear_output end up."""

    def publish(self, data: dict[str, Any], *_: object, transient: Any = None, update: bool = False, **__: object) -> None:
        displays = self.shell.context.displays
        (displays.update if update else displays.show)(data, name=(transient or {}).get("display_id"))

    def clear_output(self, wait: bool = False) -> None:
        self.shell.context.displays.clear()


class Formatter(DisplayFormatter):  # type: ignore[misc]
    def format(self, thing: Any, *args: Any, **options: Any) -> Any:
        if figures.is_figure(thing):
            return self.format_figure(thing, *args, **options)
        earlier = self.parent.failure
        forms, metadata = super().format(thing, *args, **options)
        if "text/plain" in forms and self.parent.failure is not earlier:  # one form failed, and the others still stand
            self.parent.forgive()
        return forms, metadata

    def format_figure(self, figure: Any, *args: Any, **options: Any) -> Any:
        """Use the formats of a notebook's inline backend, so that its settings hold, but not its way of showing figures."""
        try:
            kind = sys.modules["matplotlib.figure"].Figure
            if not any(kind in formatter.type_printers for formatter in self.formatters.values()):
                from matplotlib_inline.backend_inline import configure_inline_support

                configure_inline_support(self.parent, "agg")
            return super().format(figure, *args, **options)
        finally:
            figures.close(figure)


class Shell(InteractiveShell):  # type: ignore[misc]
    context: Context
    # The last exception that IPython wanted to show. The cell fails with it, even if a magic such as %run caught it.
    failure: BaseException | None = None
    # Libraries such as pandas format for a notebook if the attribute is there, and use a kernel only if it is set.
    kernel = None

    def init_virtualenv(self) -> None:
        """Leave the module path as the profile made it."""

    def init_hooks(self) -> None:
        super().init_hooks()
        self.set_hook("show_in_pager", lambda _, text, *__, **___: print(text.get("text/plain", "") if isinstance(text, dict) else text))

    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    def init_user_ns(self) -> None:
        """Keep Python's own exit, which takes a status, and its open, which takes descriptor 0."""
        super().init_user_ns()
        own = {name: getattr(builtins, name, sys.exit) for name in ("exit", "quit", "open")}
        self.user_ns.update(own)
        self.user_ns_hidden.update(own)

    def transform_cell(self, source: str) -> str:
        if ">>>" in source and compiled(source):  # IPython would take a doctest in a string for a pasted session
            return source
        blank_lines = source.count("\n", 0, len(source) - len(source.lstrip()))  # which IPython drops, so that line numbers shift
        try:
            return "\n" * blank_lines + str(super().transform_cell(source))
        except SyntaxError as error:
            error.filename, error.lineno = f"<cell {self.context.cells}>", (error.lineno or 1) + blank_lines
            raise

    def should_run_async(self, source: str, *, transformed_cell: str | None = None, **_: object) -> bool:
        source = transformed_cell or source
        if not self.autoawait or not any(word in source for word in ("await", "async", *NEED_A_LOOP)):
            return False
        code = compiled(source)
        return code is not None and needs_loop(code)

    @contextlib.contextmanager
    def keeping_interrupts(self) -> Iterator[None]:
        """Raise an interrupt that IPython swallows. A cell that ran on after its timeout would be killed, with its variables."""
        before = self.context.interrupts
        yield
        if self.context.interrupts != before:
            raise KeyboardInterrupt

    async def run_code(self, code: types.CodeType, *args: Any, **options: Any) -> Any:
        has_magic = "get_ipython" in code.co_names
        with self.keeping_interrupts() if has_magic else contextlib.nullcontext():
            return await super().run_code(code, *args, **options)

    def getoutput(self, command: str, split: bool = True, depth: int = 0) -> Any:
        with self.keeping_interrupts():
            return super().getoutput(command, split, depth + 1)

    def system(self, command: str) -> None:
        """Run a ! line. IPython's own way needs a terminal, and swallows the interrupt that is to end the cell."""
        argv = [os.environ.get("SHELL") or shutil.which("bash") or "/bin/sh", "-c", self.var_expand(command, depth=1)]
        is_captured = sys.stdout is not sys.__stdout__
        sys.stdout.flush()
        done = subprocess.run(argv, stdout=subprocess.PIPE if is_captured else None, stderr=subprocess.STDOUT)
        if is_captured:
            sys.stdout.write(done.stdout.decode(errors="replace"))
        self.user_ns["_exit_code"] = done.returncode
        self.context.installs.notice()  # it may have been pip
        if getattr(self, "system_raise_on_error", False):
            done.check_returncode()

    def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
        """Figures show with no backend of IPython's, whichever %matplotlib asks for."""
        return None, "agg"

    def enable_gui(self, gui: str | None = None) -> None:
        """There is no screen."""

    def showtraceback(self, exc_tuple: Any = None, *_: object, **__: object) -> None:
        error: BaseException | None = exc_tuple[1] if exc_tuple else sys.exc_info()[1]
        if error is None:  # %tb
            last = getattr(sys, "last_value", None)
            print(tracebacks.describe(last)[1] if last else "No cell has failed.\n", end="", file=sys.stderr)
            return
        if error is not self.failure:
            self.forgive()
        self.failure = error
        if isinstance(error, SystemExit):
            raise error  # past IPython's advice on how to leave it
        vars(sys).update(last_exc=error, last_type=type(error), last_value=error, last_traceback=error.__traceback__)

    def showsyntaxerror(self, *_: object, **__: object) -> None:
        self.showtraceback()

    def forgive(self) -> None:
        """Print the failure so far, which the cell has outlived."""
        if isinstance(self.failure, Exception):
            print(tracebacks.describe(self.failure)[1], end="", file=sys.stderr)
        self.failure = None

    # IPython 9 keeps all output, and a second traceback of each exception, for %notebook. That takes memory without limit, and time.

    def _tee(self, channel: str) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def _format_exception_for_storage(self, error: BaseException, *_: object, **__: object) -> dict[str, Any]:
        return {"ename": type(error).__name__, "evalue": "", "traceback": []}


def compiled(source: str) -> types.CodeType | None:
    """Return None for what is not Python."""
    try:
        code: types.CodeType = compile(source, tracebacks.OWN_FILE, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, MemoryError):
        return None
    return code
