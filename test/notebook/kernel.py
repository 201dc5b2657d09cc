"""Runs cells in a real Jupyter kernel, in the working folder.

Each line of stdin is a cell's source as a JSON string. Each line of stdout is what a notebook shows once that cell has ended.
"""

from __future__ import annotations

import json
import sys
import tempfile
from typing import Any

from jupyter_client.manager import KernelManager

TIMEOUT = 120


class Cell:
    """The area under one cell."""

    def __init__(self) -> None:
        self.streams = {"stdout": "", "stderr": ""}
        self.displays: list[dict[str, Any]] = []

    def receive(self, message: dict[str, Any]) -> None:
        kind, content = message["msg_type"], message["content"]
        display_id = content.get("transient", {}).get("display_id")
        if kind == "stream":
            self.streams[content["name"]] += content["text"]
        elif kind in ("display_data", "execute_result"):
            self.displays.append({"forms": content["data"], "value": kind == "execute_result", "id": display_id})
        elif kind == "update_display_data":
            for display in self.displays:
                if display["id"] == display_id:
                    display["forms"] = content["data"]
        elif kind == "clear_output":
            self.streams, self.displays = dict.fromkeys(self.streams, ""), []


def run(client: Any, source: str) -> dict[str, Any]:
    cell = Cell()
    reply = client.execute_interactive(source, output_hook=cell.receive, allow_stdin=False, stop_on_error=False, timeout=TIMEOUT)["content"]
    for payload in reply.get("payload", []):
        if payload["source"] == "page":  # help, which JupyterLab puts under the cell
            cell.streams["stdout"] += payload["data"]["text/plain"] + "\n"
    return {**cell.streams, "displays": cell.displays, "error": reply.get("ename", "")}


def serve(sockets: str) -> None:
    manager = KernelManager(transport="ipc", ip=f"{sockets}/kernel")
    manager.start_kernel(stdout=sys.stderr)  # the kernel repeats there what its children print
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=TIMEOUT)
        for line in sys.stdin:
            print(json.dumps(run(client, json.loads(line))), flush=True)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


with tempfile.TemporaryDirectory() as folder:
    serve(folder)
