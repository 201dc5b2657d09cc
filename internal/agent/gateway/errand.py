"""Does one of the gateway's errands in a sandbox: errand.py NAME REQUEST.

The request and each line of the reply are JSON in the forms of E2B's API.
A failure is exit status 1, with an HTTP status and a message on stderr.
"""

from __future__ import annotations

import errno
import json
import os
import stat
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    Message = dict[str, Any]

STATE = os.path.expanduser("~/.sandyard/gateway")
STATUSES = {
    errno.ENOENT: 404,
    errno.EEXIST: 409,
    errno.EACCES: 403,
    errno.EPERM: 403,
    errno.EROFS: 403,
    errno.ENOSPC: 507,
    errno.EDQUOT: 507,
}

# The bits of inotify's masks.
EVENTS = {0x100: "CREATE", 0x80: "CREATE", 0x2: "WRITE", 0x200: "REMOVE", 0x40: "RENAME", 0x4: "CHMOD"}
IS_FOLDER, OVERFLOW = 0x40000000, 0x4000


def say(message: object) -> None:
    print(json.dumps(message), flush=True)


def resolve(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def folder(path: str) -> str:
    path = resolve(path)
    if not stat.S_ISDIR(os.stat(path).st_mode):
        raise OSError(errno.ENOTDIR, "Not a directory", path)
    return path


def entry(path: str) -> Message:
    import grp
    import pwd

    info = os.lstat(path)
    try:
        owner, group = pwd.getpwuid(info.st_uid).pw_name, grp.getgrgid(info.st_gid).gr_name
    except KeyError:
        owner, group = str(info.st_uid), str(info.st_gid)
    return {
        "name": os.path.basename(path),
        "path": path,
        "type": "FILE_TYPE_" + ("DIRECTORY" if os.path.isdir(path) else "FILE" if os.path.exists(path) else "SYMLINK"),
        "size": str(info.st_size),
        "mode": stat.S_IMODE(info.st_mode),
        "permissions": stat.filemode(info.st_mode),
        "owner": owner,
        "group": group,
        "modifiedTime": time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(info.st_mtime)) + f".{info.st_mtime_ns % 10**9:09}Z",
        "symlinkTarget": os.path.realpath(path) if stat.S_ISLNK(info.st_mode) else "",
    }


def beneath(path: str, depth: int) -> Iterator[Message]:
    for child in sorted(os.scandir(path), key=lambda child: child.name):
        try:
            yield entry(child.path)
            if depth > 1 and child.is_dir(follow_symlinks=False):
                yield from beneath(child.path, depth - 1)
        except FileNotFoundError:
            pass  # it was removed meanwhile


def make_folder(request: Message) -> None:
    path = resolve(request["path"])
    if os.path.lexists(path):
        folder(path)
    os.makedirs(path)
    say({"entry": entry(path)})


def move(request: Message) -> None:
    source, destination = resolve(request["source"]), resolve(request["destination"])
    os.lstat(source)
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    try:
        os.rename(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV or os.path.isdir(destination):
            raise
        import shutil

        shutil.move(source, destination)
    say({"entry": entry(destination)})


def remove(request: Message) -> None:
    path = resolve(request["path"])
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def read(request: Message) -> None:
    with open(resolve(request["path"]), "rb") as file:
        while part := file.read(1 << 18):
            sys.stdout.buffer.write(part)


def write(request: Message) -> None:
    """Replace a file whole, or not at all."""
    path = resolve(request["path"])
    real = os.path.realpath(path)
    os.makedirs(os.path.dirname(real), exist_ok=True)
    draft = os.path.join(os.path.dirname(real), f".sandyard-upload-{os.getpid()}")
    try:
        with open(draft, "wb") as file:
            while part := sys.stdin.buffer.read(1 << 18):
                file.write(part)
            if file.tell() != request["size"]:
                raise OSError(errno.EIO, "The upload was cut short", path)
        if os.path.exists(real):
            os.chmod(draft, stat.S_IMODE(os.stat(real).st_mode))
        os.replace(draft, real)
    finally:
        if os.path.exists(draft):
            os.remove(draft)
    say({"name": os.path.basename(path), "path": path, "type": "file"})


def changes(request: Message) -> Iterator[Message]:
    """Say when the watch has begun, and then yield each event."""
    import ctypes
    import struct

    root, libc = folder(request["path"]), ctypes.CDLL(None, use_errno=True)
    queue, folders = libc.inotify_init(), {}

    def add(top: str) -> None:
        for path in (path for path, _, _ in os.walk(top)) if request.get("recursive") else [top]:
            watch = libc.inotify_add_watch(queue, os.fsencode(path), sum(EVENTS))
            if watch < 0 and ctypes.get_errno() != errno.ENOENT:
                raise OSError(ctypes.get_errno(), "Cannot watch", path)
            folders[watch] = path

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
            if kind == "CREATE" and mask & IS_FOLDER and request.get("recursive"):
                add(path)
            if not kind or name.startswith(".sandyard-upload-") or "/.sandyard/" in path:  # reporting our own logs would never end
                continue
            yield {"name": os.path.relpath(path, root), "type": "EVENT_TYPE_" + kind}
            if mask == 0x80:  # a file took the name, as an upload does
                yield {"name": os.path.relpath(path, root), "type": "EVENT_TYPE_WRITE"}


def watch(request: Message) -> None:
    for event in changes(request):
        say({"filesystem": event})


def state(kind: str, name: str = "") -> str:
    os.makedirs(os.path.join(STATE, kind), exist_ok=True)
    return os.path.join(STATE, kind, name)


def spool(request: Message) -> None:
    """Keep a watch's events for drain."""
    import fcntl

    with open(state("watchers", request["watcherId"]), "a") as file:
        for event in changes(request):
            fcntl.flock(file, fcntl.LOCK_EX)
            print(json.dumps(event), file=file, flush=True)
            fcntl.flock(file, fcntl.LOCK_UN)


def drain(request: Message) -> None:
    import fcntl

    with open(state("watchers", request["watcherId"]), "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        say({"events": [json.loads(line) for line in file]})
        file.truncate(0)


def note_context(request: Message) -> None:
    with open(state("contexts", request["id"]), "w") as file:
        json.dump(request, file)


def contexts(_: Message) -> None:
    found = []
    for name in sorted(os.listdir(state("contexts"))):
        with open(state("contexts", name)) as file:
            found.append(json.load(file))
    say(found)


ERRANDS: dict[str, Callable[[Message], None]] = {
    "Stat": lambda request: say({"entry": entry(resolve(request["path"]))}),
    "ListDir": lambda request: say({"entries": list(beneath(folder(request["path"]), request.get("depth", 1)))}),
    "MakeDir": make_folder,
    "Move": move,
    "Remove": remove,
    "read": read,
    "write": write,
    "watch": watch,
    "spool": spool,
    "drain": drain,
    "forget watcher": lambda request: os.remove(state("watchers", request["watcherId"])),
    "note context": note_context,
    "contexts": contexts,
    "forget context": lambda request: os.remove(state("contexts", request["id"])),
}

try:
    ERRANDS[sys.argv[1]](json.loads(sys.argv[2]))
except (OSError, ValueError) as failure:
    sys.exit(f"{STATUSES.get(getattr(failure, 'errno', 0), 400)} {failure}")
except KeyError as missing:
    sys.exit(f"400 the request needs {missing}")
