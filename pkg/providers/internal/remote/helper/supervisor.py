"""Runs one job to its end, whether or not a worker is there.

It shares the job's folder with the calls: they write "input", "input-end" and
"cancel", and it writes the spools and then "exit".
"""

from __future__ import annotations

import json
import os
import select
import signal
import time

import tree
from spool import Spool, remove

if False:  # only for the type checker: the import is slow
    from typing import Any

TICK = 0.03
PIECE = 1 << 16
KILLED = 128 + 9


def save(path: str, value: object) -> None:
    with open(path + ".new", "w") as file:
        json.dump(value, file)
    os.rename(path + ".new", path)


class Supervisor:
    def __init__(self, folder: str, spec: dict[str, Any], lossy: bool) -> None:
        self.folder, self.spec, self.lossy = folder, spec, lossy
        self.began = time.monotonic()
        self.outputs: dict[int, Spool] = {}
        self.input = os.open(folder + "/input", os.O_RDONLY)
        self.stdin: int | None = None
        self.fed = 0
        self.wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def has(self, name: str) -> bool:
        return os.path.exists(f"{self.folder}/{name}")

    def interruption(self) -> str:
        if self.has("cancel"):
            return "cancelled"
        return "timed_out" if time.monotonic() - self.began >= self.spec["timeout"] else ""

    def run(self) -> None:
        try:
            outcome = self.carry_out()
        except (OSError, ImportError) as error:
            if not self.spec["spare"]:
                tree.kill()
            outcome = {"status": "failed", "message": f"the job's supervisor failed: {error}"}
        remove(self.folder + "/input")
        os.close(self.input)
        save(self.folder + "/exit", {**outcome, "seconds": time.monotonic() - self.began})
        self.close_stdin()
        self.discard()

    def carry_out(self) -> dict[str, object]:
        while self.spec["whole_input"] and not self.has("input-end"):
            if status := self.interruption():
                return {"status": status, "code": KILLED}
            time.sleep(TICK)
        pid = self.start()
        while (code := tree.reap().get(pid)) is None and not (status := self.interruption()):
            self.pump()
        if code is None and not self.spec["spare"]:
            tree.kill()
        self.flush()
        if code is None:
            return {"status": status, "code": KILLED}
        if self.spec["repair"] and code == 0:
            remove(self.spec["repair"]["marker"])
        return {"status": "completed", "code": code}

    def start(self) -> int:
        tree.adopt_orphans()
        if self.has("input-end"):
            theirs = [os.dup(self.input)]
        else:
            stdin, self.stdin = os.pipe()
            os.set_blocking(self.stdin, False)
            theirs = [stdin]
        for name in "stdout", "stderr":
            ours, end = os.pipe()
            self.outputs[ours] = Spool(self.folder, name, self.lossy)
            theirs.append(end)
        if self.spec["source"]:
            with open(self.folder + "/source", "w") as file:
                file.write(self.spec["source"])
            theirs.append(os.open(self.folder + "/source", os.O_RDONLY))
        env = {**os.environ, **dict(variable.split("=", 1) for variable in self.spec["env"])}
        pid = tree.spawn(self.argv(), env, self.spec["cwd"], theirs)
        for fd in theirs:
            os.close(fd)
        return pid

    def argv(self) -> list[str]:
        """An install that was cut short has left its marker, and is run in the way that repairs it."""
        repair = self.spec["repair"]
        if repair and os.path.exists(repair["marker"]):
            import glob
            import shutil

            for path in (path for pattern in repair["debris"] for path in glob.glob(pattern)):
                if os.path.islink(path):
                    remove(path)
                else:
                    shutil.rmtree(path, ignore_errors=True)
            return list(repair["argv"])
        if repair:
            os.makedirs(os.path.dirname(repair["marker"]), exist_ok=True)
            open(repair["marker"], "w").close()
        return list(self.spec["argv"])

    def pump(self) -> None:
        whole = self.has("input-end")  # before the read, or the last bytes could be missed
        pending = b"" if self.stdin is None else os.pread(self.input, PIECE, self.fed)
        if whole and not pending:
            self.close_stdin()
        sources = [fd for fd, spool in self.outputs.items() if spool.has_room()]
        sinks = [self.stdin] if pending and self.stdin is not None else []
        readable, writable, _ = select.select([self.wake, *sources], sinks, [], TICK)
        for fd in readable:
            data = self.read(fd)
            if fd in self.outputs:
                self.outputs[fd].write(data)
        for fd in writable:
            try:
                self.fed += os.write(fd, pending)
            except BlockingIOError:
                continue
            except BrokenPipeError:
                self.close_stdin()

    def read(self, fd: int) -> bytes:
        data = os.read(fd, PIECE)
        if not data:
            del self.outputs[fd]
            os.close(fd)
        return data

    def close_stdin(self) -> None:
        if self.stdin is not None:
            os.close(self.stdin)
            self.stdin = None

    def flush(self) -> None:
        """Take what the pipes hold now. A background child may keep them open for ever."""
        for fd in select.select(list(self.outputs), [], [], 0)[0]:
            self.outputs[fd].write(os.read(fd, 1 << 20))

    def discard(self) -> None:
        """Keep what the job left running from blocking on its output, or dying of it."""
        while self.outputs:
            for fd in select.select([self.wake, *self.outputs], [], [])[0]:
                self.read(fd)
            tree.reap()
            time.sleep(0.005)
