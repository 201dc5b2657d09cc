"""Answers one call of the worker's. Any call may come twice, or late, and then does no harm."""

from __future__ import annotations

import binascii
import fcntl
import json
import os
import pwd
import sys
import time
import zlib

from spool import Spool, remove
from supervisor import Supervisor, save

if False:  # only for the type checker: the import is slow
    from typing import Any

    Message = dict[str, Any]

# What uploads are called until they are in place.
TEMPORARY = ".sandyard-tmp-"
# How long output waits for more, or for the exit, which saves a call.
LINGER = 0.05


class Objection(Exception):
    """Its text is one of the words that call.go knows."""


def load(path: str) -> Message:
    try:
        with open(path) as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return {}


def kernel() -> str:
    """Return what changes when the machine, or the container, starts again."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot, open("/proc/1/stat") as init:
            return boot.read() + init.read().rpartition(")")[2].split()[19]
    except OSError:
        return ""


def erase(path: str) -> None:
    if os.path.islink(path) or not os.path.isdir(path):
        remove(path)
        return
    for name in os.listdir(path):
        erase(f"{path}/{name}")
    os.rmdir(path)


def make_workspace(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except PermissionError:  # the services' images give their user sudo
        if os.spawnlp(os.P_WAIT, "sudo", "sudo", "-n", "install", "-d", "-o", str(os.getuid()), "-g", str(os.getgid()), path):
            sys.exit(f"cannot make {path}; set the profile's workspace to a folder that the user can write")


class Call:
    def __init__(self, request: Message, data: bytes) -> None:
        self.request, self.data = request, data
        self.home = os.path.expanduser("~")
        self.root = os.path.join(self.home, request["root"])
        self.workspace = os.path.join(self.home, request["workspace"])
        self.folder = f"{self.root}/jobs/{request['seq']}"
        os.makedirs(self.root, 0o700, exist_ok=True)
        self.lock = os.open(self.root + "/lock", os.O_RDWR | os.O_CREAT)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        self.state = load(self.root + "/state")

    def answer(self) -> Message:
        if self.request["op"] == "hello":
            return self.hello()
        if self.state.get("boot") != self.request["boot"] or self.state["kernel"] != kernel():
            raise Objection("gone")
        self.take_over()
        if self.request["seq"] > self.state["seq"]:
            self.begin()
        elif not os.path.isdir(self.folder):
            raise Objection("forgotten")
        if self.request["op"] == "cancel":
            open(self.folder + "/cancel", "w").close()
            return {}
        if self.request["op"] == "feed":
            self.feed()
            return {}
        os.close(self.lock)
        return self.follow()

    def hello(self) -> Message:
        request = self.request
        if self.state.get("kernel") != kernel() or (request.get("started") and self.state["boot"] != request["boot"]):
            if request.get("existing"):
                raise Objection("gone")
            erase(self.root + "/jobs")
            self.state = {"kernel": kernel(), "boot": request["boot"], "shape": request["shape"], "generation": -1, "seq": 0}
        self.take_over()
        make_workspace(self.workspace)
        try:
            user = pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            user = str(os.getuid())
        machine = {
            "boot": self.state["boot"],
            "shape": self.state["shape"],
            "seq": self.state["seq"],
            "user": user,
            "home": self.home,
            "workspace": self.workspace,
            "temp": os.environ.get("TMPDIR", "/tmp"),
            "path": os.environ.get("PATH", os.defpath),
            "python": sys.executable,
            "shell": next(filter(os.path.exists, ["/bin/bash", "/usr/bin/bash"]), "/bin/sh"),
        }
        return {"machine": machine}

    def take_over(self) -> None:
        if self.request["generation"] < self.state["generation"]:
            raise Objection("superseded")
        if self.request["generation"] > self.state["generation"]:
            self.state["generation"] = self.request["generation"]
            save(self.root + "/state", self.state)

    def begin(self) -> None:
        """Use up the job's number, and only then start it. A call that has no spec makes sure that it never starts."""
        self.state["seq"] = self.request["seq"]
        save(self.root + "/state", self.state)
        self.tidy()
        os.makedirs(self.folder)
        spec = self.request.get("spec")
        if not spec:
            save(self.folder + "/exit", {"status": "cancelled", "unstarted": True})
        elif not os.access(spec["cwd"] + "/.", os.X_OK):
            save(self.folder + "/exit", {"status": "refused", "message": f"cannot start in the cwd {spec['cwd'][:200]!r}"})
        else:
            self.feed()
            self.detach(spec)

    def tidy(self) -> None:
        """Remove earlier jobs and their unfinished uploads, as far as that can be done."""
        try:
            erase(self.root + "/jobs")
            for folder in self.root, self.workspace:
                for name in os.listdir(folder):
                    if name.startswith(TEMPORARY):
                        erase(f"{folder}/{name}")
        except OSError:
            return

    def detach(self, spec: Message) -> None:
        """The supervisor outlives the call, and holds a lock that shows that it is there."""
        alive = os.open(self.folder + "/alive", os.O_RDWR | os.O_CREAT)
        fcntl.flock(alive, fcntl.LOCK_EX)
        if os.fork():
            os.close(alive)
            return
        try:
            os.setsid()
            os.chdir("/")
            os.close(self.lock)
            null = os.open(os.devnull, os.O_RDWR)
            for fd in range(3):  # a service answers only once these are closed
                os.dup2(null, fd)
            Supervisor(self.folder, spec, self.request["lossy"]).run()
        finally:
            os._exit(0)

    def feed(self) -> None:
        if os.path.exists(self.folder + "/exit"):
            return
        with open(self.folder + "/input", "ab") as file:
            repeated = file.tell() - self.request.get("offset", 0)
            if repeated < 0:
                raise Objection("forgotten")
            file.write(self.data[repeated:])
        if self.request.get("end"):
            open(self.folder + "/input-end", "w").close()

    def outcome(self) -> Message:
        """Return nothing while the job runs."""
        try:
            with open(self.folder + "/alive") as alive:
                fcntl.flock(alive, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return load(self.folder + "/exit")
        except FileNotFoundError:  # it never had a supervisor
            pass
        if outcome := load(self.folder + "/exit"):
            return outcome
        raise Objection("forgotten")

    def follow(self) -> Message:
        request = self.request
        spools = {name: Spool(self.folder, name, request["lossy"]) for name in ("stderr", "stdout")}
        for name, spool in spools.items():
            spool.release(request[name])
        began = time.monotonic()
        while not (outcome := self.outcome()) and (waited := time.monotonic() - began) < request["wait"]:
            if waited > LINGER and any(spool.end() > request[name] for name, spool in spools.items()):
                break
            time.sleep(min(0.002 + waited / 10, 0.05))

        reply: Message = {}
        room = request["room"] // 2
        for name, spool in spools.items():
            offset = max(request[name], spool.end() - room * 9 // 10) if request.get("hurry") else request[name]
            offset, data = spool.read(offset, min(room * 8, 4 << 20))
            count, packed = pack(data, room)
            reply[name] = {"offset": offset, "packed": binascii.b2a_base64(packed, newline=False).decode()}
            room = request["room"] - len(packed)
            if offset + count < spool.end():
                outcome = {}  # it comes with the last of the output
        try:
            reply["fed"] = os.path.getsize(self.folder + "/input")
            reply["hungry"] = not os.path.exists(self.folder + "/input-end")
        except FileNotFoundError:  # the job has ended
            pass
        return {**reply, "exit": outcome or None}


def pack(data: bytes, room: int) -> tuple[int, bytes]:
    """Compress as much of data as fits, and say how much that is."""
    sample = data[:4096]
    level = 1 if len(zlib.compress(sample, 1)) < len(sample) * 2 // 3 else 0
    while len(packed := zlib.compress(data, level)) > room:
        data = data[: len(data) * room // len(packed) * 19 // 20]
    return len(data), packed


def main(argument: str) -> None:
    """The argument is the call, or "@" and the file that it was uploaded to."""
    if argument.startswith("@"):
        with open(argument[1:], "rb") as file:
            message = file.read()
        remove(argument[1:])
    else:
        message = binascii.a2b_base64(argument)
    head, _, data = message.partition(b"\n")
    try:
        reply = Call(json.loads(head), data).answer()
    except Objection as objection:
        reply = {"objection": str(objection)}
    sys.stdout.write(f"\nsandyard-reply {json.dumps(reply)}\n")
