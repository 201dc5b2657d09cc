"""What a cell shows beside its output: its value, figures and tables, and then its exception."""

from __future__ import annotations

import _thread
import contextlib
import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

MAX_DISPLAY_BYTES = 8 << 20
MAX_DISPLAYS = 1024
MAX_TEXT = 256 << 10
# The worker stops reading at a type of any other shape.
MIME = r"[a-z]{1,20}/[a-z0-9.+-]{1,80}"
# A display of this type has the worker drop those before it.
CLEARED = "sandyard/cleared"


class Thing:
    """One thing that is shown, in all its forms."""

    def __init__(self, forms: list[tuple[str, bytes]], is_value: bool, name: str | None) -> None:
        self.forms, self.is_value, self.name = forms, is_value, name


class Displays:
    """Sends each thing at once, so that a crash loses none.

    What is sent cannot be changed, and counts against the limits. So from a cell's first clear, or
    first thing with a name, things wait for its end.
    """

    def __init__(self) -> None:
        self.fd = -1
        self.item = self.count = self.size = 0
        self.held: list[Thing] | None = None
        self.lock = _thread.RLock()
        os.register_at_fork(after_in_child=self.forget_parent)

    def forget_parent(self) -> None:
        self.lock, self.held = _thread.RLock(), None

    def begin(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        with self.lock:
            self.fd, self.item, self.count, self.size, self.held = fd, 0, 0, 0, None

    def end(self) -> None:
        with self.lock:
            with contextlib.suppress(OSError):
                self.release()
            with contextlib.suppress(OSError):
                os.close(self.fd)
            self.fd = -1

    def show(self, bundle: Mapping[str, Any], is_value: bool = False, name: str | None = None) -> None:
        """Show one thing, given its data by MIME type. With a name, update can replace it."""
        forms = list(encode(bundle))
        with self.lock:
            if self.fd < 0:
                return
            if name and self.held is None:
                self.held = []
            thing = Thing(self.admit(forms), is_value, name)
            if self.held is None:
                self.send_thing(thing)
            elif thing.forms:
                self.held.append(thing)

    def update(self, bundle: Mapping[str, Any], name: str | None) -> None:
        """Replace the things of that name. One that an earlier cell showed is shown anew."""
        with self.lock:
            named = [thing for thing in self.held or () if name and thing.name == name]
            for thing in named:
                self.refund(thing)
                thing.forms = self.admit(list(encode(bundle)))
            if not named:
                self.show(bundle, name=name)

    def clear(self) -> None:
        with self.lock:
            for thing in self.held or ():
                self.refund(thing)
            self.held = []
            if self.fd >= 0 and self.item and self.count < MAX_DISPLAYS:  # the worker reads no further than that
                self.write(CLEARED, b"")
                self.item = 0

    def admit(self, forms: list[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
        """Return the forms that fit in the cell's limits, and count them."""
        fitting = []
        for mime, data in forms:
            if self.size + len(data) > MAX_DISPLAY_BYTES or self.count == MAX_DISPLAYS:
                print(f"sandyard: too_large: left out {len(data)} bytes of {mime}; a cell may show 8 MiB in 1024 outputs", file=sys.stderr)
            else:
                self.size, self.count = self.size + len(data), self.count + 1
                fitting.append((mime, data))
        return fitting

    def refund(self, thing: Thing) -> None:
        self.size -= sum(len(data) for _, data in thing.forms)
        self.count -= len(thing.forms)

    def release(self) -> None:
        held, self.held = self.held, None
        for thing in held or ():
            self.send_thing(thing)

    def send_thing(self, thing: Thing) -> None:
        for mime, data in thing.forms:
            self.write(mime, data, thing.is_value)
        self.item += bool(thing.forms)

    def write(self, mime: str, data: bytes, is_value: bool = False) -> None:
        self.send(f"{mime} {len(data)} {self.item} {is_value:d}\n".encode() + data)

    def write_exception(self, name: str, value: str, trace: str) -> None:
        """Follow the last display. The three fit in 64 KiB."""
        kind, message, lines = (text.encode(errors="replace") for text in (name, value, trace))
        fields = kind[:256], message[: 16 << 10], lines[-(47 << 10) :]
        with self.lock:
            self.release()
            self.send("exception {} {} {}\n".format(*map(len, fields)).encode() + b"".join(fields))

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self.fd, rest) :]


def encode(bundle: Mapping[str, Any]) -> Iterator[tuple[str, bytes]]:
    """Yield each form as a file of its type would hold it, the plain text first."""
    for key in sorted(bundle, key=lambda key: key != "text/plain"):
        mime = str(key).partition(";")[0].strip().lower()
        try:
            if mime != "text/plain" and not re.fullmatch(MIME, mime):
                raise ValueError("that is not a MIME type")
            if bundle[key] is not None:
                yield mime, to_bytes(mime, bundle[key])
        except (TypeError, ValueError) as error:
            print(f"sandyard: left out the form {key!r:.100}: {error}", file=sys.stderr)


def to_bytes(mime: str, data: Any) -> bytes:
    if isinstance(data, (bytes, bytearray, memoryview)):
        return bytes(data)
    if not isinstance(data, str):
        if not mime.endswith("json") and not isinstance(data, (dict, list)):
            raise TypeError(f"it is {type(data).__name__}, not text or bytes")
        import json

        return json.dumps(data, ensure_ascii=False, default=to_json).encode(errors="replace")
    if mime == "application/pdf" or (mime.startswith(("image/", "audio/", "video/")) and not mime.endswith("+xml")):
        import binascii

        return binascii.a2b_base64(data)  # a notebook holds binary data so
    return (shorten(data) if mime == "text/plain" else data).encode(errors="replace")


def shorten(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[: MAX_TEXT // 2]}\n[{len(text) - MAX_TEXT} characters left out]\n{text[-MAX_TEXT // 2 :]}"


def to_json(value: Any) -> Any:
    """Convert what charts hold and json does not know: NumPy's values, dates and sets."""
    for method in "tolist", "isoformat":
        if hasattr(value, method):
            return getattr(value, method)()
    return list(value)
