"""A cell's text: what is forgiven in it, and which of its lines only IPython can run."""

from __future__ import annotations

import contextlib
import re
import tokenize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# A magic or a command, perhaps assigned to names; a request for help; or pip, whose % a notebook lets one leave out.
IPYTHON_LINE = r"\s*(?:[\w.,][\w., ]*=\s*)?(%%?[A-Za-z_]\w*|!)|\s*(\?)|\s*[\w.*]+(\?)\??\s*$|\s*(pip) +[a-z]"
CURE = "install the Python package ipython (submit install ipython) and run the cell again; the variables stay"


def tidy(source: str) -> str:
    """Drop a byte-order mark, the CR of each CRLF, and an indent that the code starts with."""
    source = source.lstrip("\ufeff").replace("\r\n", "\n")
    lines = source.split("\n")
    first = next((line for line in lines if line.lstrip()[:1] not in ("", "#")), "")
    indent = first[: len(first) - len(first.lstrip(" \t"))]
    if not indent:
        return source
    return "\n".join(line[len(indent) :] if line.startswith(indent) else line for line in lines)


def without_magics(source: str, name: str) -> str:
    """Return the source less its %matplotlib lines. Raise a SyntaxError that names any other line of IPython's."""
    lines = source.split("\n")
    for index, word in ipython_lines(lines):
        line = lines[index]
        column = len(line) - len(line.lstrip())
        if word != "%matplotlib":
            what = {"!": "a ! command", "?": "help with ?", "pip": "%pip"}.get(word, word)
            other = {"!": ". Or use subprocess.run", "?": ". Or use help()"}.get(word, "")
            raise SyntaxError(f"{what} needs IPython, which this sandbox lacks: {CURE}{other}", (name, index + 1, column + 1, line))
        lines[index] = line[:column] + "pass"
    return "\n".join(lines)


def ipython_lines(lines: list[str]) -> list[tuple[int, str]]:
    """Return the index and the telling word of each. What is inside a string or brackets does not count."""
    found: list[tuple[int, str]] = []
    starts_statement, depth = True, 0

    def read() -> Iterator[str]:
        nonlocal starts_statement
        for index, line in enumerate(lines):
            if starts_statement and (match := re.match(IPYTHON_LINE, line)):
                found.append((index, match[match.lastindex or 0]))
                line = ""  # it need not be made of Python's tokens
            starts_statement = False
            yield line + "\n"

    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(read().__next__):
            if token.type == tokenize.OP:
                depth += (token.string in ("(", "[", "{")) - (token.string in (")", "]", "}"))
            starts_statement = token.type in (tokenize.NEWLINE, tokenize.NL) and depth == 0
    return found
