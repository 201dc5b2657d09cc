"""Each cell's stdin, stdout and stderr."""

from __future__ import annotations

import contextlib
import io
import os
import sys

from .children import Mailbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .imports import Patches

OUTPUTS = {"stdout": 1, "stderr": 2}


class Streams:
    """A cell may replace sys.stdout for later cells, as in a notebook. One that fails or closes it leaves them a working one."""

    def __init__(self, patches: Patches) -> None:
        self.null = os.open(os.devnull, os.O_RDWR)
        self.mailbox = Mailbox(patches)
        self.encodings = {name: (getattr(sys, name).encoding, getattr(sys, name).errors) for name in OUTPUTS}
        self.at_begin: dict[str, Any] = {}
        self.dropped: list[Any] = []

    def begin(self, fds: list[int]) -> None:
        for number, fd in enumerate(fds):
            os.dup2(fd, number)
            os.close(fd)
        sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115 - nothing of the last cell's may be left in it
        self.at_begin = {name: self.working(name, getattr(sys, name, None)) for name in OUTPUTS}
        vars(sys).update(self.at_begin)
        self.mailbox.begin()

    def restore(self) -> None:
        """Put back the streams that the cell began with."""
        self.flush()
        for name, before in self.at_begin.items():
            stream = getattr(sys, name, before)
            with contextlib.suppress(Exception):
                if stream is not before and stream.fileno() in OUTPUTS.values():
                    self.dropped.append(stream)  # collecting it would close what it wraps
            setattr(sys, name, self.working(name, before))

    def working(self, name: str, stream: Any) -> Any:
        """Return the stream if it is open, or else the standard one of that name."""
        if is_open(stream):
            return stream
        if not is_open(getattr(sys, f"__{name}__", None)):
            raw = io.FileIO(OUTPUTS[name], "w", closefd=False)
            setattr(sys, f"__{name}__", io.TextIOWrapper(raw, *self.encodings[name], write_through=True))
        return getattr(sys, f"__{name}__")

    def flush(self) -> None:
        for name in "stdout", "stderr", "__stdout__", "__stderr__":
            try:  # noqa: SIM105 - suppress is slow, and this is on every cell's path
                getattr(sys, name).flush()
            except Exception:  # noqa: BLE001 - it may be the user's own object
                pass

    def end(self) -> None:
        """Let go of the cell's pipes, which the guest waits for."""
        self.mailbox.end()
        for number in range(3):
            os.dup2(self.null, number)


def is_open(stream: Any) -> bool:
    try:
        return stream is not None and getattr(stream, "closed", False) is not True
    except Exception:  # noqa: BLE001 - it is detached, or the user's own object
        return False
