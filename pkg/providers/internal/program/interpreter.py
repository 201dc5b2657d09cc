"""The interpreter of a context. It needs only the standard library of Python 3.8.

Each cell comes down the socket on descriptor 4, with its own stdin, stdout, stderr and
displays. One byte, its exit status, goes back. docs/guest.md has the formats.
"""

from __future__ import annotations

import _locale
import array
import ast
import builtins
import codecs
import contextlib
import importlib
import importlib.machinery
import linecache
import os
import signal
import site
import socket
import sys
import time
import tokenize  # noqa: F401 - traceback would import it later, with the workspace on the path
import traceback
import types

TYPE_CHECKING = False  # importing typing would take longer than most cells
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Iterator, Sequence
    from typing import Any

OWN_FILE = "<sandyard>"
MAX_DISPLAY_BYTES = 8 << 20
MAX_DISPLAYS = 1024
MAX_TEXT = 256 << 10
COROUTINE = 0x80  # inspect.CO_COROUTINE
FORMS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
}
# The one display of a cell that did not run. It holds the name of the variable that was in the way.
REFUSED_VARIABLE = "sandyard/refused-variable"
# If a cell has this variable, its exception goes only to its result, and not to stderr too.
QUIET_EXCEPTIONS = "SANDYARD_QUIET_EXCEPTIONS"
# In the order in which they decide the encoding.
LOCALE_VARIABLES = ("LC_ALL", "LC_CTYPE", "LANG")
TEMP_VARIABLES = {"TMPDIR", "TEMP", "TMP"}
# Python reads these once, and Variables makes up for that.
APPLIED = {"TZ", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", *TEMP_VARIABLES}
# How the names begin that a native library reads as it is loaded, out of our sight.
READ_BY_LIBRARIES = (
    *("OMP_", "GOMP_", "KMP_", "OPENBLAS_", "GOTO_NUM_THREADS", "MKL_", "BLIS_", "VECLIB_", "NPY_"),
    *("CUDA_", "RAYON_", "POLARS_MAX_THREADS", "TF_CPP_", "XLA_"),
)


class Displays:
    """What the present cell shows: its value, figures and tables."""

    def __init__(self) -> None:
        self.fd = -1
        self.item = self.count = self.size = 0

    def begin(self, fd: int) -> None:
        self.fd, self.item, self.count, self.size = fd, 0, 0, 0

    def end(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self.fd)
        self.fd = -1

    def display(self, *things: object) -> None:
        """Show things as if each were a cell's last expression."""
        for thing in things:
            self.show(thing)

    def show(self, thing: Any, is_value: bool = False) -> None:
        for mime, data in self.forms(thing):
            if self.size + len(data) > MAX_DISPLAY_BYTES or self.count == MAX_DISPLAYS:
                print(f"sandyard: too_large: left out {len(data)} bytes of {mime}; a cell may show 8 MiB in 1024 outputs", file=sys.stderr)
            elif self.fd >= 0:
                self.size, self.count = self.size + len(data), self.count + 1
                self.write(mime, data, is_value)
        self.item += 1

    def write(self, mime: str, data: bytes, is_value: bool = False) -> None:
        self.send(f"{mime} {len(data)} {self.item} {is_value:d}\n".encode() + data)

    def write_exception(self, name: str, value: str, trace: str) -> None:
        """Follow the last display. The three fit in 64 KiB."""
        kind, message, lines = (text.encode(errors="replace") for text in (name, value, trace))
        fields = kind[:256], message[: 16 << 10], lines[-(47 << 10) :]
        self.send("exception {} {} {}\n".format(*map(len, fields)).encode() + b"".join(fields))

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self.fd, rest) :]

    def forms(self, thing: Any) -> Iterator[tuple[str, bytes]]:
        figures = sys.modules.get("matplotlib.figure")
        if figures and isinstance(thing, figures.Figure):
            yield "image/png", render(thing)
            return
        text = repr(thing)
        if len(text) > MAX_TEXT:
            text = f"{text[: MAX_TEXT // 2]}\n[{len(text) - MAX_TEXT} characters left out]\n{text[-MAX_TEXT // 2 :]}"
        yield "text/plain", text.encode(errors="replace")
        for method, mime in FORMS.items():
            try:
                data = getattr(thing, method)() if hasattr(type(thing), method) else None
            except Exception:  # noqa: BLE001 - the other forms still stand
                continue
            if isinstance(data, tuple):  # with metadata
                data = data[0]
            if isinstance(data, (str, bytes)):
                yield mime, data.encode(errors="replace") if isinstance(data, str) else data

    def show_figures(self) -> None:
        """Show and close all open figures. It stands in for pyplot.show."""
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot and hasattr(pyplot, "get_fignums"):  # or its import is under way
            with contextlib.ExitStack() as each:  # so that one that fails leaves none for the next cell
                for number in reversed(pyplot.get_fignums()):
                    each.callback(self.show, pyplot.figure(number))


def render(figure: Any) -> bytes:
    """Draw a figure and close it, so that no later cell shows it again."""
    import io

    png = io.BytesIO()
    try:
        figure.savefig(png, format="png", bbox_inches="tight")
    finally:
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(figure)
    return png.getvalue()


class PyplotFinder:
    """Replaces pyplot.show as pyplot is imported. Child processes keep the real one."""

    def __init__(self, displays: Displays) -> None:
        self.displays = displays

    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "matplotlib.pyplot" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                module.show = lambda *_, **__: self.displays.show_figures()

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


class Context:
    """The variables, and how a cell runs among them."""

    def __init__(self) -> None:
        self.module = types.ModuleType("__main__")
        self.displays = Displays()
        self.cells = 0
        self.pid = os.getpid()
        self.loop: asyncio.AbstractEventLoop | None = None
        self.interruptible = self.interrupted = False
        self.installed = 0

    def install(self) -> None:
        self.own_module = sys.modules["__main__"]  # or its globals would be cleared
        sys.modules["__main__"], sys.argv = self.module, [""]
        sys.path.insert(0, "")  # only now that our own imports are done
        sys.meta_path.insert(0, PyplotFinder(self.displays))
        builtins.display = self.displays.display  # type: ignore[attr-defined]
        os.environ.setdefault("MPLBACKEND", "agg")
        signal.signal(signal.SIGINT, self.interrupt)

    def interrupt(self, *_: object) -> None:
        if self.interruptible:
            raise KeyboardInterrupt
        self.interrupted = True

    def notice_installs(self) -> None:
        """Let packages import that were installed since the last cell."""
        importlib.invalidate_caches()
        folder = site.getusersitepackages()
        with contextlib.suppress(OSError):
            changed = os.stat(folder).st_mtime_ns
            if site.ENABLE_USER_SITE and changed != self.installed:
                if folder not in sys.path:  # ahead of the system's, as it would be at a start
                    system = [i for i, entry in enumerate(sys.path) if entry.endswith("-packages")]
                    sys.path.insert(system[0] if system else len(sys.path), folder)
                site.addsitedir(folder)
                self.installed = changed

    def run(self, source: str, quiet: bool) -> int:
        """Return the cell's exit status."""
        self.cells += 1
        name = f"<cell {self.cells}>"
        linecache.cache[name] = (len(source), None, [line + "\n" for line in source.split("\n")], name)
        try:
            try:
                self.interruptible = True
                if self.interrupted:
                    raise KeyboardInterrupt
                self.notice_installs()
                self.execute(source, name)
            finally:
                if os.getpid() == self.pid:
                    self.displays.show_figures()
        except SystemExit as leaving:
            self.interruptible = False
            if isinstance(leaving.code, int) or leaving.code is None:
                return (leaving.code or 0) % 256
            print(leaving.code, file=sys.stderr)
            return 1
        except BaseException as error:  # noqa: BLE001 - it is the cell's to see
            self.interruptible = False
            self.report(error, quiet)
            return 130 if isinstance(error, KeyboardInterrupt) else 1
        finally:
            self.interruptible = self.interrupted = False
        return 0

    def execute(self, source: str, name: str) -> None:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree = compile(source, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        last = None
        if tree.body and isinstance(tree.body[-1], ast.Expr) and not source.rstrip().endswith(";"):
            last = compile(ast.Expression(tree.body.pop().value), name, "eval", flags, dont_inherit=True)
        if tree.body:
            self.evaluate(compile(tree, name, "exec", flags, dont_inherit=True))
        if last and (value := self.evaluate(last)) is not None:
            self.module.__dict__["_"] = value
            self.displays.show(value, is_value=True)

    def evaluate(self, code: types.CodeType) -> object:
        value = eval(code, self.module.__dict__)
        if not code.co_flags & COROUTINE:
            return value
        import asyncio

        if not self.loop or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            if task.cancel():  # or it would go on during a later cell
                self.loop.run_until_complete(asyncio.wait([task], timeout=1))

    def report(self, error: BaseException, quiet: bool) -> None:
        """Give a traceback that starts at the user's own line."""
        summary = traceback.TracebackException(type(error), error, error.__traceback__)
        while summary.stack and not summary.stack[0].filename.startswith("<cell "):
            del summary.stack[0]
        summary.stack[:] = [frame for frame in summary.stack if frame.filename != OWN_FILE]
        trace = "".join(summary.format())
        with contextlib.suppress(OSError):
            if os.getpid() == self.pid:  # and not a child that the cell forked
                self.displays.write_exception(type(error).__name__, str(error.msg if isinstance(error, SyntaxError) else summary), trace)
                if quiet:
                    return
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(trace)


def receive(guest: socket.socket) -> tuple[list[str], list[int]]:
    """Return a cell's fields and descriptors, or exit if the guest has let go."""
    fds = array.array("i")
    data, extra, _, _ = guest.recvmsg(1 << 16, socket.CMSG_SPACE(4 * fds.itemsize))
    while data and (len(data) < 4 or len(data) < 4 + int.from_bytes(data[:4], "big")):
        data += guest.recv(1 << 20) or os._exit(0)
    if not extra:
        os._exit(0)
    fds.frombytes(extra[0][2])
    return data[4:].decode().split("\0"), list(fds)


class Variables:
    """Gives one cell its variables as a new process would have them, or names one that it cannot."""

    def __init__(self, read_at_start: str, *to_put_back: str) -> None:
        """Take the interpreter's arguments, which code.go describes."""
        self.read_at_start = tuple(read_at_start.split(","))
        self.at_start = dict(os.environ)
        for entry in to_put_back:
            name, is_set, value = entry.partition("=")
            set_variable(name, value if is_set else None)
        self.modules = set(sys.modules)
        self.seen_by_libraries: list[dict[str, str]] = []
        self.read_at_import: dict[str, str | None] = {}
        self.watch_imports()

    def watch_imports(self) -> None:
        """Note each variable that a module reads as it is imported, since it will not read it again."""
        read_at_import, listed = self.read_at_import, set()
        plain: Any = type(os.environ)

        class Environ(plain):  # type: ignore[misc]
            def __iter__(self) -> Iterator[str]:
                names = list(plain.__iter__(self))
                listed.update(names)  # a copy of them all depends on none in particular
                return iter(names)

            def __getitem__(self, name: str) -> str:
                value = None
                try:
                    value = str(plain.__getitem__(self, name))
                    return value
                finally:
                    if name in listed:
                        listed.discard(name)
                    elif is_importing():
                        read_at_import[name] = value

        self.listed = listed
        os.environ.__class__ = Environ

    def note_libraries(self) -> None:
        """If the cell that is ending has loaded native libraries, note the variables that they found."""
        if len(sys.modules) == len(self.modules):
            return
        known, self.modules = self.modules, set(sys.modules)
        if any(may_load_libraries(name) for name in self.modules - known):
            self.seen_by_libraries.append({name: os.environ[name] for name in os.environ if name.startswith(READ_BY_LIBRARIES)})

    def obstacle(self, wanted: dict[str, str]) -> str:
        """Return the name of a variable that cannot take effect, or nothing."""
        for name, value in sorted(wanted.items()):
            if name in APPLIED or (name == "PYTHONUNBUFFERED" and value and self.at_start.get(name)):
                continue
            if name.startswith(self.read_at_start) and value != self.at_start.get(name):
                return name
            if name.startswith(READ_BY_LIBRARIES) and any(seen.get(name) != value for seen in self.seen_by_libraries):
                return name
            if self.read_at_import.get(name, value) != value:
                return name
        name = next((name for name in LOCALE_VARIABLES if wanted.get(name, os.environ.get(name))), "")
        if name in wanted and encoding_of(wanted[name]) != codecs.lookup(sys.getfilesystemencoding()).name:
            return name
        return ""

    @contextlib.contextmanager
    def applied(self, wanted: dict[str, str]) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if "TZ" in wanted:
                undo.callback(time.tzset)
            for name, value in wanted.items():
                undo.callback(set_variable, name, os.environ.get(name))
                os.environ[name] = value
            if "TZ" in wanted:
                time.tzset()
            if any(name == "LANG" or name.startswith("LC_") for name in wanted):
                undo.callback(_locale.setlocale, _locale.LC_ALL, _locale.setlocale(_locale.LC_ALL))
                name = next(filter(None, map(os.environ.get, LOCALE_VARIABLES)), "C")
                if is_installed(name):  # otherwise Python keeps to UTF-8
                    _locale.setlocale(_locale.LC_CTYPE, name)
            if wanted.keys() & TEMP_VARIABLES:
                undo.callback(set_temp_folder, set_temp_folder(None))
            if "PYTHONDONTWRITEBYTECODE" in wanted:
                undo.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
                sys.dont_write_bytecode = wanted["PYTHONDONTWRITEBYTECODE"] not in ("", "0")
            if "PYTHONPATH" in wanted:
                own = folders(self.at_start.get("PYTHONPATH", ""))
                undo.callback(swap_folders, folders(wanted["PYTHONPATH"]), own)
                swap_folders(own, folders(wanted["PYTHONPATH"]))
            self.listed.clear()
            yield
            self.note_libraries()


def is_importing() -> bool:
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "_find_and_load":
        frame = frame.f_back
    return frame is not None


def may_load_libraries(module: str) -> bool:
    """Report whether a module is ctypes, or native code from outside the standard library."""
    try:  # not by getattr, which would wake a lazy module
        file = str(object.__getattribute__(sys.modules[module], "__dict__").get("__file__"))
    except (AttributeError, KeyError):
        return False
    return module == "ctypes" or (file.endswith(".so") and "/lib-dynload/" not in file)


def set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def is_installed(locale: str) -> bool:
    return bool(codeset(locale)) and locale not in ("C", "POSIX")


def codeset(locale: str) -> str:
    """Return nothing for a locale that the system lacks."""
    before = _locale.setlocale(_locale.LC_CTYPE)
    try:
        _locale.setlocale(_locale.LC_CTYPE, locale)
        return str(_locale.nl_langinfo(_locale.CODESET))
    except _locale.Error:  # type: ignore[attr-defined]
        return ""
    finally:
        _locale.setlocale(_locale.LC_CTYPE, before)


def encoding_of(locale: str) -> str:
    """Return the encoding that Python would start with."""
    try:
        return codecs.lookup(codeset(locale)).name if is_installed(locale) else "utf-8"
    except LookupError:
        return ""


def set_temp_folder(folder: str | None) -> str | None:
    """Replace the folder that tempfile remembers, and return it."""
    tempfile: Any = sys.modules.get("tempfile")
    if not tempfile:
        return None
    before: str | None = tempfile.tempdir
    tempfile.tempdir = folder
    return before


def folders(search_path: str) -> list[str]:
    return [os.path.abspath(folder) for folder in search_path.split(os.pathsep)] if search_path else []


def swap_folders(old: list[str], new: list[str]) -> None:
    """Put new on the module path in place of old, right after the working folder."""
    for folder in old:
        if folder in sys.path:
            sys.path.remove(folder)
    start = sys.path.index("") + 1 if "" in sys.path else 0
    sys.path[start:start] = new


def serve() -> None:
    context, guest = Context(), socket.socket(fileno=4)
    guest.set_inheritable(False)
    variables = Variables(*sys.argv[1:])
    context.install()
    null = os.open(os.devnull, os.O_RDWR)
    while True:
        (source, folder, *pairs), fds = receive(guest)
        for number, fd in enumerate(fds[:3]):
            os.dup2(fd, number)
            os.close(fd)
        os.set_inheritable(fds[3], False)
        context.displays.begin(fds[3])
        sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115 - nothing of the last cell's may be left in it
        wanted = dict(pair.split("=", 1) for pair in pairs)
        quiet = bool(wanted.pop(QUIET_EXCEPTIONS, ""))
        if name := variables.obstacle(wanted):
            context.displays.write(REFUSED_VARIABLE, name.encode())
            status = 125
        else:
            if folder:
                os.chdir(folder)
            with variables.applied(wanted):
                status = context.run(source.lstrip("\ufeff"), quiet)
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(Exception):
                stream.flush()
        if os.getpid() != context.pid:  # a child that the cell forked
            os._exit(status)
        for number in range(3):
            os.dup2(null, number)
        context.displays.end()
        guest.send(bytes([status]))


serve()
