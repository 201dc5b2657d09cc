"""Edits a sandbox's files at random, and describes them. The same seeds give the same files anywhere.

Arguments: a folder to use in place of the sandbox's own or "-", whether folders are renamed, and a seed for each round of edits.
"""

import hashlib
import os
import random
import shutil
import stat
import sys

NAMES = [
    b"a",
    b"b",
    b"c",
    b"with space",
    b"-rf",
    b"line\nbreak",
    b"\xff\xfe",
    "é☃".encode(),
    b".wh.a",
    b".wh..wh..opq",
    b"back\\slash",
    b"n" * 200,
]
# An entry with a later time than this got it from the clock.
LATEST = 1_600_000_000 * 10**9
# A file that starts so has two names. It is only ever removed, since a write to one name in a fork parts the two.
LINKED = b"linked"

place, renames_folders, seeds = sys.argv[1], sys.argv[2] == "true", sys.argv[3:]
roots = [b"/workspace/tree", os.path.expanduser(b"~/tree")] if place == "-" else [os.fsencode(place) + b"/%d" % i for i in (0, 1)]


def walk(path):
    yield path
    if stat.S_ISDIR(os.lstat(path).st_mode):
        for name in sorted(os.listdir(path)):
            yield from walk(path + b"/" + name)


def kind(path):
    return stat.S_IFMT(os.lstat(path).st_mode)


def content(path):
    """Reads a file whatever its mode."""
    mode = stat.S_IMODE(os.lstat(path).st_mode)
    if not mode & 0o400:
        os.chmod(path, mode | 0o400)
    with open(path, "rb") as f:
        data = f.read()
    if not mode & 0o400:
        os.chmod(path, mode)
    return data


def remove(path):
    if os.path.lexists(path):
        (shutil.rmtree if kind(path) == stat.S_IFDIR else os.unlink)(path)


def write(path, data, how="wb"):
    with open(path, how) as f:
        f.write(data)


def edit(rng, root):
    entries = list(walk(root))
    new = rng.choice([p for p in entries if kind(p) == stat.S_IFDIR and len(p) - len(root) < 500]) + b"/" + rng.choice(NAMES)
    old = rng.choice(entries)
    is_file = kind(old) == stat.S_IFREG and not content(old).startswith(LINKED)
    is_folder = kind(old) == stat.S_IFDIR and old != root
    writable = is_file and os.lstat(old).st_mode & 0o600 == 0o600
    what = rng.choice(
        [
            "file",
            "file",
            "file",
            "folder",
            "folder",
            "symlink",
            "link",
            "fifo",
            "remove",
            "append",
            "rewrite",
            "chmod",
            "touch",
            "rename",
            "rename",
        ]
    )
    if what in ("file", "folder", "symlink", "link", "fifo"):
        remove(new)
    if what == "file":
        write(new, rng.randbytes(rng.choice([0, 1, 512, 5000, 70000])))
    elif what == "folder":
        os.mkdir(new)
    elif what == "symlink":
        os.symlink(rng.choice(NAMES + [b"..", b"/etc/passwd", b"../" * 60 + b"x"]), new)
    elif what == "link":
        write(new, LINKED + rng.randbytes(8))
        os.link(new, root + b"/link-%d" % rng.getrandbits(32))
    elif what == "fifo":
        os.mkfifo(new)
    elif what == "remove" and old != root:
        remove(old)
    elif what == "append" and writable:
        write(old, rng.randbytes(3), "ab")
    elif what == "rewrite" and writable:  # with the same size and time
        before = os.lstat(old)
        write(old, rng.randbytes(before.st_size), "r+b")
        os.utime(old, ns=(0, before.st_mtime_ns))
    elif what == "chmod" and (is_file or is_folder):
        os.chmod(old, rng.choice([0o700, 0o750, 0o1777] if is_folder else [0, 0o400, 0o600, 0o666, 0o755]))
    elif what == "touch" and (is_file or is_folder):
        os.utime(old, ns=(0, rng.randrange(LATEST)))
    elif what == "rename" and (is_file or is_folder and renames_folders) and not os.path.lexists(new) and not new.startswith(old + b"/"):
        os.rename(old, new)


os.umask(0o022)
for seed in seeds:
    rng = random.Random(int(seed))
    for root in roots:
        os.makedirs(root, exist_ok=True)
        for _ in range(rng.randint(5, 30)):
            edit(rng, root)
        for path in walk(root):
            if os.lstat(path).st_mtime_ns > LATEST:
                os.utime(path, ns=(0, rng.randrange(LATEST)), follow_symlinks=False)

for number, root in enumerate(roots):
    first_names = {}
    for path in walk(root):
        info, name, holds = os.lstat(path), path[len(root) :], ""
        if stat.S_ISREG(info.st_mode):
            data = content(path)
            holds = hashlib.sha256(data).hexdigest()[:16], first_names.setdefault(info.st_ino, name) if data.startswith(LINKED) else ""
        elif stat.S_ISLNK(info.st_mode):
            holds = os.readlink(path)
        print(number, name, stat.filemode(info.st_mode), info.st_uid, info.st_gid, info.st_mtime_ns, holds)
