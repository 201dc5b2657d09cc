"""Brings what a child Python prints, such as a pool's worker, to the cell that is running.

A child has the pipes of the cell that started it, and nobody reads those once that cell has ended. So the present cell's lie
in a socket, as a message that children peek at and never take. Each write borrows a pipe from there. That keeps the order
of output, needs no thread, and leaves no child holding a later cell's pipe. Only Linux gives descriptors to a peek.

A spawned child runs this source too, so it imports nothing of ours.
"""

from __future__ import annotations

import array
import contextlib
import os
import socket
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .imports import Patches


class Mailbox:
    """The interpreter's side. It costs a cell nothing until there has been a child."""

    def __init__(self, patches: Patches) -> None:
        self.ends: tuple[socket.socket, socket.socket] | None = None
        self.in_cell = self.in_child = False
        if sys.platform == "linux":
            os.register_at_fork(before=self.open, after_in_child=self.forked)
            patches.add("multiprocessing.spawn", self.patch_spawn)

    def open(self) -> socket.socket:
        """Return the end that children read."""
        if not self.ends:
            self.ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
            self.ends[1].setblocking(False)
            if self.in_cell:
                self.begin()
        return self.ends[1]

    def begin(self) -> None:
        self.in_cell = True
        if self.ends:
            with contextlib.suppress(OSError):
                self.ends[0].sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [1, 2]))])

    def end(self) -> None:
        self.in_cell = False
        if self.ends:
            with contextlib.suppress(OSError):
                os.read(self.ends[1].fileno(), 1)  # the descriptors are closed with the message

    def forked(self) -> None:
        if self.ends and not self.in_child:
            self.in_child = True
            follow(self.ends[1])

    def patch_spawn(self, spawn: Any) -> None:
        """Add ourselves to what the start methods spawn and forkserver pickle for a child."""
        prepare = spawn.get_preparation_data
        spawn.get_preparation_data = lambda name: {**prepare(name), "sandyard": self}

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import DupFd

        source = __spec__.loader.get_source(__name__)  # type: ignore[union-attr]
        return exec, (source + "\nfollow(socket.socket(fileno=end.detach()))", {"end": DupFd(self.open().fileno())})


def follow(mailbox: socket.socket) -> None:
    """In a child, send Python's stdout and stderr to whichever cell is running."""
    mailbox.set_inheritable(False)
    mailbox.setblocking(False)
    for number, stream in (1, sys.__stdout__), (2, sys.__stderr__):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            if stream and stat.S_ISFIFO(os.fstat(number).st_mode):
                raw: Any = getattr(stream.buffer, "raw", stream.buffer)  # changed in place, since log handlers hold the stream
                raw.write = Writer(mailbox, number).write


class Writer:
    def __init__(self, mailbox: socket.socket, number: int) -> None:
        self.mailbox, self.number, self.inherited = mailbox, number, os.fstat(number)

    def write(self, data: bytes) -> int:
        is_redirected = not os.path.samestat(os.fstat(self.number), self.inherited)
        fds = array.array("i")
        try:
            if not is_redirected:
                with contextlib.suppress(OSError, IndexError):  # no cell is running
                    _, extra, _, _ = self.mailbox.recvmsg(1, socket.CMSG_SPACE(2 * fds.itemsize), socket.MSG_PEEK)
                    fds.frombytes(extra[0][2])
            return os.write(fds[self.number - 1] if len(fds) == 2 else self.number, data)
        finally:
            for fd in fds:
                os.close(fd)
