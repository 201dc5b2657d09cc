"""Carries out one file operation, as a job. It is confined to the current folder, unless its last argument is "true".

Content comes on stdin and goes to stdout. Stderr gets one JSON report.
"""

from __future__ import annotations

import contextlib
import errno
import io
import json
import os
import re
import signal
import stat
import sys
import time

MAX_BYTES = 1 << 30
MAX_NANOSECONDS = (1 << 63) - 1
ROOT = os.getcwd()
ANYWHERE = sys.argv[-1] == "true"
HOME = sys.argv[-2]
# A file of up to this size is read before its header is written, so that it may shrink meanwhile.
MAX_BUFFERED_BYTES = 4 << 20
# What a name gives that has been removed or replaced since it was listed.
GONE = (FileNotFoundError, NotADirectoryError)
TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink"}
CODES = {errno.ENOENT: "not_found", errno.ENOSPC: "quota_exceeded", errno.EDQUOT: "quota_exceeded", errno.EFBIG: "too_large"}


def invalid(why: str) -> OSError:
    return OSError(errno.EINVAL, why)


def escape(name: str) -> str:
    """Spell each byte that is not UTF-8 as a listing does."""
    return os.fsencode(name).decode(errors="backslashreplace")


def unescape(path: str) -> str:
    """Undo escape in each name, if a file has those bytes and none has the name as it is written."""
    found = "/" if path.startswith("/") else ""
    for name in path.split("/"):
        exact = os.fsdecode(re.sub(rb"\\x([89a-f][0-9a-f])", lambda match: bytes([int(match[1], 16)]), os.fsencode(name)))
        escaped = escape(exact) == name and not os.path.lexists(os.path.join(found, name)) and os.path.lexists(os.path.join(found, exact))
        found = os.path.join(found, exact if escaped else name)
    return found


def resolve(path: str, follow_last: bool = True) -> str:
    folder, name = os.path.split(path)
    found = os.path.realpath(path) if follow_last or name in ("", ".", "..") else os.path.join(os.path.realpath(folder), name)
    if not ANYWHERE and not (found + "/").startswith(ROOT + "/"):
        raise invalid("the path leads out of /workspace")
    return found


def existing(path: str) -> str:
    """Refuse now what would fail only once it had been emptied."""
    if (found := resolve(path, follow_last=False)) == ROOT:
        raise invalid("the workspace itself cannot be moved or removed; name what is in it, or destroy the session")
    if ANYWHERE and any((fixed + "/").startswith(found.rstrip("/") + "/") for fixed in (ROOT, os.path.realpath(HOME))):
        raise invalid("it is or holds the workspace or the home, and cannot be moved or removed; name what is in it")
    os.lstat(found)
    if ANYWHERE and (os.path.ismount(found) or not os.access(os.path.dirname(found), os.W_OK)):
        raise invalid("it is a mount point, or the folder above it cannot be written")
    return found


def is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def children(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in sorted(os.listdir(folder))]


def unlock(folder: str) -> str:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(folder, 0o700)
    return folder


def erase(path: str) -> None:
    if not is_folder(path):
        os.unlink(path)
        return
    # What a folder holds is moved up before the folder goes, so that no path grows long, at any depth.
    pending = children(unlock(path))
    while pending:
        if not is_folder(last := pending.pop()):
            os.unlink(last)
            continue
        for child in children(unlock(last)):
            if is_folder(child):
                pending.append(f"{path}/.{os.urandom(12).hex()}")
                os.rename(unlock(child), pending[-1])
            else:
                os.unlink(child)
        os.rmdir(last)
    os.rmdir(path)


def describe(path: str, asked: str) -> None:
    info = os.lstat(path)
    entry = {
        "name": os.path.basename(path) if path != ROOT else ".",
        "type": TYPES.get(stat.S_IFMT(info.st_mode), "other"),
        "size": info.st_size,
        "mode": f"{info.st_mode & 0o777:04o}",
        "modified": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(min(max(info.st_mtime, 0), 1 << 37))),
    }
    if stat.S_ISLNK(info.st_mode):
        entry["target"] = os.readlink(path)
    if ANYWHERE:
        import grp
        import pwd

        entry.update(path=os.path.normpath(os.path.join("/workspace", asked)), owner=str(info.st_uid), group=str(info.st_gid))
        with contextlib.suppress(KeyError):
            entry.update(owner=pwd.getpwuid(info.st_uid).pw_name, group=grp.getgrgid(info.st_gid).gr_name)
        if "target" in entry and os.path.exists(path):
            entry.update(final_path=os.path.realpath(path), final_type=TYPES.get(stat.S_IFMT(os.stat(path).st_mode), "other"))
    print(json.dumps({key: escape(value) if isinstance(value, str) else value for key, value in entry.items()}, separators=(",", ":")))


def walk(folder: str) -> list[tuple[str, os.stat_result]]:
    """Pass over what is removed meanwhile."""
    found, pending = [], children(folder)[::-1]
    while pending:
        with contextlib.suppress(*GONE):
            found.append((path := pending.pop(), info := os.lstat(path)))
            if stat.S_ISDIR(info.st_mode):
                pending += children(path)[::-1]
    return found


def get(path: str, asked: str) -> dict[str, object]:
    info = os.stat(path)
    folder = stat.S_ISDIR(info.st_mode)
    if not folder and not stat.S_ISREG(info.st_mode):
        raise invalid("it is neither a file nor a folder")
    entries = walk(path) if folder else [(path, info)]
    if sum(each.st_size for _, each in entries) > MAX_BYTES:
        raise OSError(errno.EFBIG, f"it is over the limit of {MAX_BYTES} bytes (1 GiB)")
    if folder:
        pack(path, os.path.normpath(os.path.join("/workspace", asked)), entries)
    else:
        with open(path, "rb") as file:
            left = info.st_size or MAX_BYTES  # a file in /proc has no size
            while piece := file.read(min(1 << 20, left)):
                left -= sys.stdout.buffer.write(piece)
    modified = min(max(info.st_mtime_ns, -MAX_NANOSECONDS), MAX_NANOSECONDS) or 1
    skipped = sum(stat.S_IFMT(each.st_mode) not in TYPES for _, each in entries)
    return {"folder": folder, "mode": info.st_mode & 0o777, "modified": modified, "skipped": skipped}


def pax_time(nanoseconds: int) -> str:
    return f"{'-' if nanoseconds < 0 else ''}{abs(nanoseconds) // 10**9}.{abs(nanoseconds) % 10**9:09}"


def parse_pax_time(text: str) -> int:
    """Return nanoseconds, which the float that tarfile gives cannot hold."""
    seconds, _, fraction = text.partition(".")
    return min(max(int(seconds + fraction[:9].ljust(9, "0")), -MAX_NANOSECONDS), MAX_NANOSECONDS)


def set_time(path: str, nanoseconds: int) -> None:
    os.utime(path, ns=(time.time_ns(), nanoseconds), follow_symlinks=False)


def relative(link: str, target: str, tops: list[str]) -> str:
    """Return a symlink's target, as a relative path if it leads into the folder that has these absolute ones."""
    for top in tops:
        if (target + "/").startswith(top.rstrip("/") + "/") and ".." not in target.split("/"):
            return os.path.relpath(target, os.path.join(top, os.path.dirname(link)))
    return target


def pack(folder: str, alias: str, entries: list[tuple[str, os.stat_result]]) -> None:
    import tarfile

    numbers: dict[tuple[int, int], int] = {}  # of the files that have several names

    def header(name: str, kind: bytes, info: os.stat_result) -> tarfile.TarInfo:
        member, records = tarfile.TarInfo(name), {"mtime": pax_time(info.st_mtime_ns)}
        if kind == tarfile.REGTYPE and info.st_nlink > 1:
            records["comment"] = f"same file {numbers.setdefault((info.st_dev, info.st_ino), len(numbers) + 1)}"
        member.type, member.mode, member.pax_headers = kind, info.st_mode & 0o777, records
        return member

    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", format=tarfile.PAX_FORMAT) as archive:
        for path, listed in entries:
            name = path[len(folder) :].lstrip("/")
            with contextlib.suppress(*GONE):
                if stat.S_ISDIR(listed.st_mode):
                    archive.addfile(header(name, tarfile.DIRTYPE, listed))
                elif stat.S_ISLNK(listed.st_mode) and os.path.islink(path):
                    member = header(name, tarfile.SYMTYPE, listed)
                    member.linkname = relative(name, os.readlink(path), [folder, alias])
                    archive.addfile(member)
                elif stat.S_ISREG(listed.st_mode) and stat.S_ISREG(os.lstat(path).st_mode):
                    with open(path, "rb") as file:
                        info = os.fstat(file.fileno())
                        member, small = header(name, tarfile.REGTYPE, info), info.st_size <= MAX_BUFFERED_BYTES
                        content = file.read(info.st_size) if small else b""
                        member.size = len(content) if small else info.st_size
                        archive.addfile(member, io.BytesIO(content) if small else file)


def unpack(staging: str) -> None:
    import shutil
    import tarfile

    os.mkdir(staging)
    folders, total = [], 0
    try:
        with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
            for member in archive:
                path, total = os.path.normpath(os.path.join(staging, member.name)), total + member.size
                if not path.startswith(staging + "/") or os.path.realpath(path) != path:
                    raise invalid(f"{member.name[:200]!r} leads out of the folder, or through a symlink")
                if total > MAX_BYTES:
                    raise OSError(errno.EFBIG, f"it is over the limit of {MAX_BYTES} bytes (1 GiB)")
                os.makedirs(path if member.isdir() else os.path.dirname(path), exist_ok=True)
                modified = parse_pax_time(member.pax_headers.get("mtime", str(member.mtime)))
                if member.isdir():
                    folders.append((path, member.mode, modified))
                elif member.issym():
                    os.symlink(member.linkname, path)
                    set_time(path, modified)
                elif member.isreg() and (content := archive.extractfile(member)):
                    with open(path, "xb") as file:
                        shutil.copyfileobj(content, file)
                    os.chmod(path, member.mode & 0o777)
                    set_time(path, modified)
                else:
                    raise invalid(f"{member.name[:200]!r} is not a file, a folder or a symlink")
    except (tarfile.TarError, ValueError) as error:
        raise invalid(f"the archive is damaged: {error}") from None
    for path, mode, modified in reversed(folders):
        set_time(path, modified)
        os.chmod(path, mode & 0o777 | 0o700)  # or it could not be moved into place


def moves(source: str, target: str, times: dict[str, int]) -> list[tuple[str, str]]:
    """Plan a merge, which follows no symlink, and note the times that merged folders get. A conflict shows before anything has moved."""
    if is_folder(source) and is_folder(target):
        times[target] = os.stat(source).st_mtime_ns
        return [move for child in children(source) for move in moves(child, f"{target}/{os.path.basename(child)}", times)]
    if os.path.exists(target) and not os.path.islink(target) and is_folder(source) != is_folder(target):
        raise invalid(f"a file and a folder cannot replace each other at {os.path.relpath(target)[:200]!r}")
    return [(source, target)]


def keep_spare(source: str, target: str, spare: str) -> None:
    """With a hard link the target's name is never missing. Not every file can have one."""
    if not is_folder(source):
        with contextlib.suppress(OSError):
            os.link(target, spare, follow_symlinks=False)
            return
    os.rename(target, spare)


def move_all(plan: list[tuple[str, str]], spares: str) -> None:
    """If a move fails, undo those before it. Until then spares holds the replaced files."""
    os.mkdir(spares)
    try:
        for number, (source, target) in enumerate(plan):
            if os.path.lexists(target):
                keep_spare(source, target, f"{spares}/{number}")
            os.rename(source, target)
    except OSError:
        for number, (source, target) in enumerate(plan):
            if not os.path.lexists(source):
                os.rename(target, source)
            if os.path.lexists(f"{spares}/{number}"):
                os.rename(f"{spares}/{number}", target)
        raise


def put(path: str, folder: bool, mode: int, modified: int) -> None:
    """SIGTERM stops it until it begins to move files into place. From then on it goes on to its end."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    # A rename cannot cross mounts, so outside the workspace a put is staged in the nearest folder that exists.
    near = path if ANYWHERE else ROOT
    while not os.path.isdir(near):
        near = os.path.dirname(near)
    if os.path.exists(path) and not os.path.isdir(path) and not os.path.isfile(path) and ANYWHERE:
        raise invalid("it is neither a file nor a folder, and cannot be replaced")
    staging = os.path.join(near, f".sandyard-tmp-{os.getpid()}")
    spares = staging + ".replaced"
    times: dict[str, int] = {}
    try:
        if folder:
            unpack(staging)
        else:
            with open(staging, "xb") as file:
                while piece := sys.stdin.buffer.read(1 << 20):
                    file.write(piece)
            mode = mode or (os.stat(path).st_mode if os.path.exists(path) else 0o644)
        os.chmod(staging, mode & 0o777 | (0o700 if folder else 0))
        if modified:
            set_time(staging, modified)
        plan = moves(staging, path, times)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        move_all(plan, spares)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for leftover in filter(os.path.lexists, [staging, spares]):
            erase(leftover)
    for merged, nanoseconds in times.items():
        with contextlib.suppress(PermissionError):  # only a folder's owner may, though others may write in it
            set_time(merged, nanoseconds)


def carry_out(op: str, path: str, to: str, folder: str, mode: str, modified: str) -> dict[str, object]:
    path, to = unescape(path), unescape(to)
    if op == "get":
        return get(resolve(path), path)
    if op == "put":
        put(resolve(path), folder == "true", int(mode), int(modified))
    elif op == "ls" and os.path.isdir(resolve(path)):
        for child in children(resolve(path)):
            with contextlib.suppress(*GONE):
                describe(child, f"{path}/{os.path.basename(child)}")
    elif op in ("ls", "stat"):
        describe(resolve(path, follow_last=False), path)
    elif op == "mkdir":
        os.makedirs(resolve(path), exist_ok=True)
    elif op == "rm":
        erase(existing(path))
    elif op == "mv":
        source, target = existing(path), resolve(to, follow_last=False)
        if target == ROOT or target.startswith(source + "/"):
            raise invalid("it cannot be moved onto the workspace or into itself")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if ANYWHERE and not os.path.isdir(target):
            import shutil

            shutil.move(source, target)  # also across mounts
        else:
            os.rename(source, target)
    return {}


if __name__ == "__main__":
    try:
        report = carry_out(*sys.argv[1:-2])
    except OSError as failure:
        report = {"code": CODES.get(failure.errno or 0, "invalid_request"), "message": failure.strerror or str(failure)}
    json.dump(report, sys.stderr)
