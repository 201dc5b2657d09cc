"""A context's one event loop. It runs only during the cells that need it, so asyncio.run works in the others."""

from __future__ import annotations

import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Coroutine
    from typing import Any

COROUTINE = 0x80  # inspect.CO_COROUTINE
# A notebook's loop is always running, so its cells call these with no await.
NEED_A_LOOP = {"create_task", "ensure_future", "gather", "get_running_loop"}
START_A_LOOP = {"run", "run_until_complete", "run_forever"}


def needs_loop(*codes: types.CodeType) -> bool:
    """Report whether a cell's top level awaits, or uses a running loop and starts none."""
    if any(code.co_flags & COROUTINE for code in codes):
        return True
    names = {name for code in codes for name in code.co_names}
    return bool(names & NEED_A_LOOP and names & {"asyncio", "loop"} and not names & START_A_LOOP)


class Loop:
    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        import asyncio

        if not self.loop or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            if task.cancel():  # or it would go on during a later cell
                self.loop.run_until_complete(asyncio.wait([task], timeout=1))
            elif not task.cancelled():
                task.exception()  # or asyncio would log a SystemExit as never retrieved
