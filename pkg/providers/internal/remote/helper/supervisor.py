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

import script
import tree
from spool import Spool, remove

if False:  # only for the type checker: the import is slow
    from typing import Any

TICK = 0.03
PIECE = 1 << 16
KILLED = 128 + 9
# Children that still hold the output when the job ends get this long, and may print this much.
STRAGGLER_SECONDS, STRAGGLER_BYTES = 0.5, 16 << 20
# Both start afresh whenever a filter is seen at work, up to these in all.
# One in the foreground has all of that time, and has it afresh while it computes or prints.
FILTER_SECONDS, FILTER_BYTES = 5, 1 << 30
# How long a put that is told to stop may take to move the rest of its files into place.
MERGE_SECONDS = 120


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
        self.stdin_name = ""
        self.fed = self.copied = 0
        self.script = ""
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
        if self.script:
            tree.await_all()  # any of them may run the file again
            script.remove(self.script)

    def carry_out(self) -> dict[str, object]:
        while self.spec["whole_input"] and not self.has("input-end"):
            if status := self.interruption():
                return {"status": status, "code": KILLED}
            time.sleep(TICK)
        pid = self.start()
        while (code := tree.reap().get(pid)) is None and not (status := self.interruption()):
            self.pump()
        if code is None and self.spec["whole_input"]:
            code = self.stop_put(pid)
        if code is None and not self.spec["spare"]:
            tree.kill()
        cut = code is not None and self.await_stragglers()
        self.flush()
        if code is None:
            return {"status": status, "code": KILLED}
        if self.spec["repair"] and code == 0:
            remove(self.spec["repair"]["marker"])
        return {"status": "completed", "code": code, "cut": cut}

    def stop_put(self, pid: int) -> int | None:
        """Ask a put to stop. Return 0 if it had gone too far for that, and has finished."""
        os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + MERGE_SECONDS
        while (code := tree.reap().get(pid)) is None and time.monotonic() < deadline:
            self.pump()
        return 0 if code == 0 else None

    def await_stragglers(self) -> bool:
        """Copy what children still print, and say whether they were at work on it when their time was up.

        Time in which they wait for the worker does not count.
        """
        self.close_stdin()
        first = seen = filtered = self.copied
        waited, last_filtered, last_worked, last_printed = 0.0, 0.0, 0.0, -STRAGGLER_SECONDS
        while self.outputs:
            began = time.monotonic()
            while self.outputs and time.monotonic() < began + TICK:
                self.pump()
            if not self.outputs:
                break
            if all(spool.has_room() for spool in self.outputs.values()):
                waited += time.monotonic() - began
            printed, seen = self.copied > seen, self.copied
            if printed:
                last_printed = waited
            filters = tree.filters(self.stdin_name)
            working = any(found.computing or printed for found in filters)
            if working or any(found.unread or found.foreground for found in filters):
                filtered, last_filtered = seen, waited
            if working and any(found.foreground for found in filters):
                last_worked = waited
            if (
                self.interruption()
                or waited >= last_worked + FILTER_SECONDS
                or seen > min(filtered + STRAGGLER_BYTES, first + FILTER_BYTES)
            ):
                return True
            if waited >= last_filtered + STRAGGLER_SECONDS:
                return waited < last_printed + STRAGGLER_SECONDS / 2
        return False

    def start(self) -> int:
        tree.adopt_orphans()
        if self.has("input-end"):
            theirs = [os.dup(self.input)]
        else:
            stdin, self.stdin = os.pipe()
            os.set_blocking(self.stdin, False)
            self.stdin_name = f"pipe:[{os.fstat(stdin).st_ino}]"
            theirs = [stdin]
        for name in "stdout", "stderr":
            ours, end = os.pipe()
            self.outputs[ours] = Spool(self.folder, name, self.lossy)
            theirs.append(end)
        argv = self.argv()
        if self.spec["script"]:
            self.script = script.write(self.spec["script"]["parents"], self.spec["script"]["name"], self.spec["source"], self.spec["cwd"])
            argv.append(self.script)
        elif self.spec["source"]:
            with open(self.folder + "/source", "w") as file:
                file.write(self.spec["source"])
            theirs.append(os.open(self.folder + "/source", os.O_RDONLY))
        env = {**os.environ, **dict(variable.split("=", 1) for variable in self.spec["env"])}
        pid = tree.spawn(argv, env, self.spec["cwd"], theirs)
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
                self.copied += len(data)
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
