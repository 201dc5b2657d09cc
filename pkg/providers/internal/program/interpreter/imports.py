"""Keeps up with what a session installs and imports."""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any


class Installs:
    def __init__(self) -> None:
        importlib.invalidate_caches()  # some Pythons import much at the first call, which must not find the workspace's files
        self.at_start = set(sys.path)
        self.user_site_changed = 0
        self.rejected: dict[str, tuple[str, int] | None] = {}

    def notice(self) -> None:
        """Let packages import that were installed since the last call."""
        importlib.invalidate_caches()
        folder = site.getusersitepackages()
        with contextlib.suppress(OSError):
            changed = os.stat(folder).st_mtime_ns
            if site.ENABLE_USER_SITE and changed != self.user_site_changed:
                if folder not in sys.path:  # ahead of the system's, as it would be at a start
                    system = [i for i, entry in enumerate(sys.path) if str(entry).endswith("-packages")]
                    sys.path.insert(system[0] if system else len(sys.path), folder)
                site.addsitedir(folder)
                self.user_site_changed = changed

    def folders(self) -> list[str]:
        """Return the module path, less the working folder and what cells have added of their own."""
        return [entry for entry in sys.path if entry in self.at_start or str(entry).endswith("-packages")]

    def locate(self, package: str) -> tuple[str, int] | None:
        """Return the folder that holds a package, and when it last changed. It is much quicker than find_spec."""
        for folder in self.folders():
            if os.access(f"{folder}/{package}/__init__.py", os.R_OK):
                return folder, os.stat(folder).st_mtime_ns
        return None

    def has_new(self, package: str) -> bool:
        return self.locate(package) not in (None, self.rejected.get(package))

    def reject(self, package: str) -> None:
        """Have has_new pass over a package until something is installed beside it."""
        self.rejected[package] = self.locate(package)

    @contextlib.contextmanager
    def without_workspace(self) -> Iterator[None]:
        """Keep a user's random.py or code.py from taking the place of the standard one."""
        whole, sys.path = sys.path, self.folders()
        try:
            yield
        finally:
            sys.path = whole


class Patches:
    """Changes modules as they are imported, so that none is imported for our sake. Child processes get the real ones."""

    def __init__(self) -> None:
        self.patches: dict[str, Callable[[Any], object]] = {}
        sys.meta_path.insert(0, self)

    def add(self, module: str, patch: Callable[[Any], object]) -> None:
        self.patches[module] = patch

    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in self.patches else None
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):  # a zip's loader is shared by its modules
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                self.patches[name](module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
