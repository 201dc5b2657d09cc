"""The exchange with the guest.

Each cell comes down the socket on descriptor 4, with its own stdin, stdout, stderr and
displays. One byte, its exit status, goes back. docs/guest.md has the formats.
"""

from __future__ import annotations

import array
import os
import socket
import sys

from .context import Context
from .variables import Variables

# The one display of a cell that did not run. It holds the name of the variable that was in the way.
REFUSED_VARIABLE = "sandyard/refused-variable"
# If a cell has this variable, its exception goes only to its result, and not to stderr too.
QUIET_EXCEPTIONS = "SANDYARD_QUIET_EXCEPTIONS"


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


def serve() -> None:
    guest = socket.socket(fileno=4)
    guest.set_inheritable(False)
    variables = Variables(*sys.argv[1:])
    context = Context(variables)
    while True:
        (source, folder, *pairs), fds = receive(guest)
        context.streams.begin(fds[:3])
        context.displays.begin(fds[3])
        wanted = dict(pair.split("=", 1) for pair in pairs)
        quiet = bool(wanted.pop(QUIET_EXCEPTIONS, ""))
        if name := variables.obstacle(wanted):
            context.displays.write(REFUSED_VARIABLE, name.encode())
            status = 125
        else:
            if folder:
                os.chdir(folder)
            with variables.applied(wanted):
                status = context.run(source, quiet)
        context.streams.flush()
        if context.is_fork():
            os._exit(status)
        context.streams.end()
        context.displays.end()
        guest.send(bytes([status]))
