"""Starts a job's process, and finds and kills all that descends from it."""

from __future__ import annotations

import os
import select
import signal
import time
from typing import NamedTuple

PR_SET_CHILD_SUBREAPER = 36
KILL_SECONDS = 4


def adopt_orphans() -> None:
    """From now on, no descendant can leave this process's tree."""
    import ctypes  # slow, and only the supervisor needs it

    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError("the machine does not let a process adopt its orphans")


def spawn(argv: list[str], env: dict[str, str], cwd: str, descriptors: list[int]) -> int:
    """The descriptors become 0, 1, 2 and so on. As in a shell, a program that cannot be run is an exit status."""
    import fcntl

    if pid := os.fork():
        return pid
    status = 126
    try:
        os.setsid()
        for number, copy in enumerate([fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 10) for fd in descriptors]):
            os.dup2(copy, number)
        for ignored in signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:
            signal.signal(ignored, signal.SIG_DFL)
        os.chdir(cwd)
        os.execvpe(argv[0], argv, {**env, "PWD": cwd})
    except FileNotFoundError:
        status = 127
        os.write(2, f"{argv[0][:200]}: command not found\n".encode())
    except (OSError, ValueError) as error:
        os.write(2, f"{argv[0][:200]}: {error}\n".encode())
    finally:
        os._exit(status)


def reap() -> dict[int, int]:
    """Return the exit status of each child that has ended."""
    ended = {}
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = child
            ended[pid] = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    except ChildProcessError:
        pass
    return ended


def await_all() -> None:
    """Return when no descendant is left."""
    try:
        while True:
            os.wait()
    except ChildProcessError:
        return


def descendants() -> list[int]:
    """Parents come first, so that no shell lives to report its child's death."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except (OSError, IndexError):  # it has just ended
            continue
    found = [os.getpid()]
    for pid in found:
        found.extend(children.pop(pid, []))
    return found[1:]


class Filter(NamedTuple):
    """A process whose stdin is a pipe with no writer left."""

    unread: bool
    computing: bool
    # It has outlived its parent, although no shell put it in the background with &, which makes it ignore SIGINT.
    foreground: bool


def filters(except_pipe: str) -> list[Filter]:
    """Find those among the descendants."""
    found = []
    for pid in descendants():
        try:
            name = os.readlink(f"/proc/{pid}/fd/0")
            if not name.startswith("pipe:") or name == except_pipe:
                continue
            with open(os.open(f"/proc/{pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe, open(f"/proc/{pid}/stat", "rb") as stat:
                poll = select.poll()
                poll.register(pipe, select.POLLIN)
                events = sum(event for _, event in poll.poll(0))
                if events & select.POLLHUP:
                    fields = stat.read().rpartition(b")")[2].split()
                    state, parent, ignored = fields[0], int(fields[1]), int(fields[30])
                    foreground = parent == os.getpid() and not ignored & 1 << (signal.SIGINT - 1)
                    found.append(Filter(bool(events & select.POLLIN), state in (b"R", b"D"), foreground))
        except (OSError, IndexError):  # it has just ended, or is another user's
            continue
    return found


def kill() -> None:
    deadline = time.monotonic() + KILL_SECONDS
    while (pids := descendants()) and time.monotonic() < deadline:
        for pid in pids:
            try:
                os.kill(pid, signal.SIGKILL)
            except OSError:  # it has ended, or sudo has made it another user's
                continue
        time.sleep(0.005)
        reap()
