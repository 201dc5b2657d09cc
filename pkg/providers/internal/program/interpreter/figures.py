"""What matplotlib and Pillow would show in a window."""

from __future__ import annotations

import contextlib
import io
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def is_figure(thing: object) -> bool:
    return isinstance(thing, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))


def show_all(display: Callable[[Any], None]) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and hasattr(pyplot, "get_fignums"):  # or its import is under way
        with contextlib.ExitStack() as each:  # so that one that fails leaves none for the next cell
            for number in reversed(pyplot.get_fignums()):
                each.callback(display, pyplot.figure(number))


def close(figure: Any) -> None:
    """Keep a figure that has been shown from showing again."""
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(figure)


def render(figure: Any) -> bytes:
    png = io.BytesIO()
    try:
        figure.savefig(png, format="png", bbox_inches="tight")
    finally:
        close(figure)
    return png.getvalue()


class Viewer:
    """Where Pillow's Image.show sends an image."""

    def __init__(self, display: Callable[[Any, bool], None]) -> None:
        self.display = display

    def show(self, image: Any, **_: object) -> bool:
        png = io.BytesIO()
        fits_png = image.mode in ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
        (image if fits_png else image.convert("RGB")).save(png, "PNG", compress_level=1)
        text = f"<{type(image).__module__}.{type(image).__name__} image mode={image.mode} size={image.width}x{image.height}>"
        self.display({"text/plain": text, "image/png": png.getvalue()}, True)
        return True
