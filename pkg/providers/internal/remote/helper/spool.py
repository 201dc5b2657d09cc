"""One output stream of a job, kept on disk as numbered segments of one size."""

from __future__ import annotations

import os

# How many segments may wait for the worker.
WINDOW = 16


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        return


class Spool:
    """The first segment and the latest stay, so that a later worker finds both ends.

    When the window is full, a lossy spool drops its oldest segment; any other has no room.
    """

    def __init__(self, folder: str, name: str, lossy: bool) -> None:
        self.folder, self.prefix, self.lossy = folder, name + ".", lossy
        self.segment = 128 << 10 if lossy else 1 << 20
        self.written = 0

    def path(self, index: int) -> str:
        return f"{self.folder}/{self.prefix}{index}"

    def has_room(self) -> bool:
        oldest = self.written // self.segment - WINDOW
        return self.lossy or oldest < 1 or not os.path.exists(self.path(oldest))

    def write(self, data: bytes) -> None:
        while data:
            index, used = divmod(self.written, self.segment)
            if self.lossy and index > WINDOW:
                remove(self.path(index - WINDOW))
            with open(self.path(index), "ab") as file:
                count = file.write(data[: self.segment - used])
            self.written, data = self.written + count, data[count:]

    def indexes(self) -> list[int]:
        return sorted(int(name[len(self.prefix) :]) for name in os.listdir(self.folder) if name.startswith(self.prefix))

    def end(self) -> int:
        while indexes := self.indexes():
            try:
                return indexes[-1] * self.segment + os.path.getsize(self.path(indexes[-1]))
            except FileNotFoundError:  # a flood has gone round the window since
                continue
        return 0

    def release(self, offset: int) -> None:
        """Free what the worker has."""
        for index in self.indexes():
            if 0 < index < offset // self.segment - 1:
                remove(self.path(index))

    def read(self, offset: int, limit: int) -> tuple[int, bytes]:
        """Return bytes and their offset, which is past the one asked for if that is no longer held."""
        end = self.end()
        if offset < end and not os.path.exists(self.path(offset // self.segment)):
            held = (index * self.segment for index in self.indexes() if index * self.segment > offset)
            offset = max(offset, end - self.segment) if self.lossy else next(held, end)
        data = b""
        while len(data) < min(limit, end - offset):
            index, skip = divmod(offset + len(data), self.segment)
            try:
                with open(self.path(index), "rb") as file:
                    file.seek(skip)
                    piece = file.read(limit - len(data))
            except FileNotFoundError:
                break
            if not piece:
                break
            data += piece
        return offset, data
