"""Follows the changes under a folder for the gateway: watch.py MODE REQUEST.

The request and each line of the reply are JSON in the forms of E2B's API.
A failure has its reason on stderr, and the exit status 3, or 2 if the folder is missing.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import json
import os
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# The bits of inotify's masks.
MOVED_TO, IS_FOLDER, OVERFLOW = 0x80, 0x40000000, 0x4000
EVENTS = {0x100: "CREATE", MOVED_TO: "CREATE", 0x2: "WRITE", 0x200: "REMOVE", 0x40: "RENAME", 0x4: "CHMOD"}


def say(message: object) -> None:
    print(json.dumps(message), flush=True)


def changes(root: str, recursive: bool) -> Iterator[dict[str, str]]:
    """Say when the watch has begun, and then yield each event."""
    libc = ctypes.CDLL(None, use_errno=True)
    queue, folders = libc.inotify_init(), {}

    def add(top: str) -> None:
        for path in (path for path, _, _ in os.walk(top)) if recursive else [top]:
            watch = libc.inotify_add_watch(queue, os.fsencode(path), sum(EVENTS))
            if watch < 0 and ctypes.get_errno() != errno.ENOENT:
                raise OSError(ctypes.get_errno(), "Cannot watch", path)
            folders[watch] = path

    os.scandir(root).close()  # it must be a folder
    add(root)
    say({"start": {}})
    while True:
        events = os.read(queue, 1 << 16)
        while events:
            watch, mask, _, size = struct.unpack_from("iIII", events)
            name, events = os.fsdecode(events[16 : 16 + size].rstrip(b"\0")), events[16 + size :]
            if mask & OVERFLOW:
                raise OSError(errno.EOVERFLOW, "Too many changes to follow", root)
            path, kind = os.path.join(folders[watch], name), EVENTS.get(mask & ~IS_FOLDER)
            if not kind or "/.sandyard" in path:  # reporting our own logs would never end
                continue
            if kind == "CREATE" and mask & IS_FOLDER and recursive:
                add(path)
            yield {"name": os.path.relpath(path, root), "type": "EVENT_TYPE_" + kind}
            if mask == MOVED_TO:  # a file took the name, as an upload does
                yield {"name": os.path.relpath(path, root), "type": "EVENT_TYPE_WRITE"}


def serve(mode: str, text: str) -> None:
    """Print each event (watch), keep it in the watcher's file (spool), or print and empty that file (drain)."""
    request = json.loads(text)
    events = changes(os.path.abspath(os.path.expanduser(request.get("path", ""))), request.get("recursive", False))
    if mode == "watch":
        for event in events:
            say({"filesystem": event})
    spools = os.path.expanduser("~/.sandyard/gateway/watchers")
    os.makedirs(spools, exist_ok=True)
    with open(os.path.join(spools, request["watcherId"]), "a+") as file:
        for event in events if mode == "spool" else []:
            fcntl.flock(file, fcntl.LOCK_EX)
            print(json.dumps(event), file=file, flush=True)
            fcntl.flock(file, fcntl.LOCK_UN)
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        say({"events": [json.loads(line) for line in file]})
        file.truncate(0)


try:
    serve(*sys.argv[1:])
except OSError as failure:
    print(failure, file=sys.stderr)
    sys.exit(2 if failure.errno == errno.ENOENT else 3)
