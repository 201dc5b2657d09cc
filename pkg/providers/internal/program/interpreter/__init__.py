"""The interpreter of a context. It needs only the standard library of Python 3.8, and uses IPython if that is there.

Its modules are in no file of the sandbox. python.go sends this one, followed by a call of start with all their sources.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
import types

PACKAGE = "_sandyard"


class Importer:
    """Compiles each of our modules when it is first imported."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] != PACKAGE:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        exec(compile(self.get_source(module.__name__), "<sandyard>", "exec"), vars(module))

    def get_source(self, name: str) -> str:
        return self.sources.get(name.partition(".")[2], "")


def start(sources: dict[str, str]) -> None:
    sys.meta_path.insert(0, Importer(sources))
    importlib.import_module(PACKAGE + ".serve").serve()
