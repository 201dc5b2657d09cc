"""Runs cells with the standard library alone."""

from __future__ import annotations

import ast
import builtins
import contextlib
import linecache
import types

from . import figures
from .loop import COROUTINE, Loop, needs_loop
from .source import without_magics

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .displays import Displays

FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
FORMS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_pdf_": "application/pdf",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
}


class PlainRunner:
    def __init__(self, module: types.ModuleType, displays: Displays, loop: Loop) -> None:
        self.names, self.displays, self.loop = vars(module), displays, loop
        builtins.display = self.display  # type: ignore[attr-defined]

    def display(self, *things: Any, raw: bool = False, **_: object) -> None:
        """Show things as if each were a cell's last expression. A raw one is a dict of data by MIME type."""
        for thing in things:
            self.displays.show(thing if raw else forms_of(thing))

    def run(self, source: str, number: int) -> None:
        body, last = compile_cell(source, f"<cell {number}>")
        if needs_loop(body, last):
            value = self.loop.run(self.evaluate(body, last))
        else:
            exec(body, self.names)
            value = eval(last, self.names)
        if value is not None:
            self.names["_"] = value
            self.displays.show(forms_of(value), is_value=True)

    async def evaluate(self, *codes: types.CodeType) -> object:
        for code in codes:
            value = eval(code, self.names)
            if code.co_flags & COROUTINE:
                value = await value
        return value


NOTHING = compile("None", "<sandyard>", "eval")


def compile_cell(source: str, name: str) -> tuple[types.CodeType, types.CodeType]:
    """Return the cell's statements, and the expression that gives its value."""
    lines = [line + "\n" for line in source.split("\n")]
    linecache.cache[name] = (len(source), None, lines, name)
    try:
        tree = compile(source, name, "exec", FLAGS | ast.PyCF_ONLY_AST, dont_inherit=True)
    except SyntaxError:
        tree = None  # the next error is not to be chained to this one
    tree = tree or compile(without_magics(source, name), name, "exec", FLAGS | ast.PyCF_ONLY_AST, dont_inherit=True)
    last = NOTHING
    if tree.body and isinstance(tree.body[-1], ast.Expr) and not has_semicolon(tree.body[-1], source):
        last = compile(ast.Expression(tree.body.pop().value), name, "eval", FLAGS, dont_inherit=True)
    return compile(tree, name, "exec", FLAGS, dont_inherit=True) if tree.body else NOTHING, last


def has_semicolon(statement: ast.stmt, source: str) -> bool:
    if ";" not in source:
        return False
    line = source.encode().splitlines()[(statement.end_lineno or 0) - 1]
    return line[statement.end_col_offset :].lstrip().startswith(b";")


def forms_of(thing: Any) -> dict[str, Any]:
    """Return a thing's data by MIME type, or nothing if it has shown itself."""
    if figures.is_figure(thing):
        return {"image/png": figures.render(thing)}
    if hasattr(type(thing), "_ipython_display_"):
        with contextlib.suppress(Exception):  # most need IPython
            thing._ipython_display_()
            return {}
    bundle = ask(thing, "_repr_mimebundle_", include=None, exclude=None)
    forms = dict(bundle) if isinstance(bundle, dict) else {}
    if "text/plain" not in forms:
        forms["text/plain"] = repr(thing)
    for method, mime in FORMS.items():
        if mime not in forms and (data := ask(thing, method)) is not None:
            forms[mime] = data
    return forms


def ask(thing: Any, method: str, **arguments: None) -> Any:
    """Return None if the thing lacks the method or the method fails, since its other forms still stand."""
    try:
        data = getattr(thing, method)(**arguments) if hasattr(type(thing), method) else None
    except Exception:  # noqa: BLE001
        return None
    return data[0] if isinstance(data, tuple) and data else data  # the rest is metadata
