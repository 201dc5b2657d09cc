"""The file that code runs from. stream.Script, in the guest's package, describes it."""

from __future__ import annotations

import os

FOLDER_PREFIX = ".sandyard-code-"
MAX_LINKS = 1000


def write(parents: list[str], name: str, source: str, cwd: str) -> str:
    """Return the file's path, in the first of the parents that has room."""
    failure = OSError()
    for parent in parents:
        path = f"{parent}/{FOLDER_PREFIX}{os.urandom(6).hex()}/{name}"
        try:
            fill(path, source, cwd)
        except OSError as error:
            failure = error
            remove(path)
        else:
            return path
    raise failure


def fill(path: str, source: str, cwd: str) -> None:
    folder, name = os.path.split(path)
    os.mkdir(folder, 0o700)
    with open(path, "wb") as file:
        file.write(source.encode())
    for entry in os.listdir(cwd)[:MAX_LINKS] if os.access(cwd, os.R_OK) else []:
        if entry != name:
            os.symlink(f"{cwd}/{entry}", f"{folder}/{entry}")
    os.chmod(path, 0o500)
    os.chmod(folder, 0o500)


def remove(path: str) -> None:
    """Spare what a job has managed to write into the folder."""
    folder, name = os.path.split(path)
    try:
        os.chmod(folder, 0o700)
        for entry in os.scandir(folder):
            if entry.is_symlink() or os.path.splitext(entry.name)[0] == os.path.splitext(name)[0]:
                os.remove(entry.path)
            elif entry.name == "__pycache__":  # Python makes it if it is root
                import shutil  # slow, and seldom needed

                shutil.rmtree(entry.path)
        os.rmdir(folder)
    except OSError:
        return
