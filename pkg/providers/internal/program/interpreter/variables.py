"""A cell's environment variables."""

from __future__ import annotations

import _locale
import codecs
import contextlib
import os
import sys
import time
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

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

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        """Let no variable be refused for what the interpreter imports for itself."""
        read, modules = dict(self.read_at_import), set(sys.modules)
        try:
            yield
        finally:
            self.read_at_import.clear()
            self.read_at_import.update(read)
            self.modules |= sys.modules.keys() - modules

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
