"""Serves some functions of one module over MCP.

The worker uses the standard library alone, and imports what is slow only if a function needs it.
"""

from __future__ import annotations

import inspect
import json
import operator
import os
import queue
import sys
import threading
import types
from typing import Any

from crumb_frameworks import UnusableFunction, is_tool_object, tool_around, tool_objects_in, unwrap
from crumb_functions import Function
from crumb_hints import Json
from crumb_loading import load


def main(module: str, team_folder: str, wanted: Json) -> None:
    """`wanted` has each function's `inject`, as a module and a name for each parameter."""
    worker = Worker()
    loaded = load(module, team_folder)
    tools = tool_objects_in(loaded)

    functions = []
    try:
        for name, targets in wanted.items():
            injections = {parameter: find(load(path, team_folder), it) for parameter, (path, it) in targets.items()}
            functions.append(find_function(loaded, name, tools, injections))
    except UnusableFunction as error:
        sys.exit(str(error))

    # A misspelt parameter would leave the real one to the model.
    injected = {parameter for function in functions for parameter in function.injections}
    for parameter in {parameter for targets in wanted.values() for parameter in targets} - injected:
        sys.exit(f"`inject` names the parameter `{parameter}`, which none of its functions in {label_of(loaded)} has")
    worker.serve(functions)


def label_of(module: types.ModuleType) -> str:
    file = os.path.basename(module.__file__ or "__init__.py")
    return module.__name__ if file == "__init__.py" else file


def find(module: types.ModuleType, name: str) -> Any:
    """Finds `name`, which may be dotted."""
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        members = inspect.getmembers(module, lambda it: inspect.isfunction(it) or is_tool_object(it))
        others = ", ".join(other for other, _ in members) or "none"
        raise UnusableFunction(f"{label_of(module)} has no function `{name}`; it has: {others}") from None


def find_function(module: types.ModuleType, name: str, tools: list[Any], injections: Json) -> Function:
    """A plain function gets the settings of the one of `tools` that holds it."""
    value = find(module, name)
    # A text, such as a prompt, becomes a function that returns it.
    if isinstance(value, str):
        return Function(name, lambda: value, None, {})

    label = label_of(module)
    if inspect.isclass(value) and not is_tool_object(value):
        raise UnusableFunction(
            f"`{name}` in {label} is a class; name a function, or a static method as `{name}.METHOD`"
        )
    if not callable(value) and not is_tool_object(value):
        raise UnusableFunction(
            f"`{name}` in {label} is a {type(value).__name__}, and not a function; if a decorator made it so, remove it"
        )

    tool = value if is_tool_object(value) else tool_around(value, tools)
    return Function(name, value if tool is None else unwrap(name, tool), tool, injections)


class Worker:
    """Reads requests from stdin, and runs each call in a thread."""

    def __init__(self) -> None:
        # The functions' own prints and reads must not touch the protocol.
        self.requests = os.fdopen(os.dup(0), "rb")
        self.replies = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

        self.functions: dict[str, Function] = {}
        self.calls: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self.idle_threads = threading.Semaphore(0)
        self.writing = threading.Lock()

    def serve(self, functions: list[Function]) -> None:
        self.functions = {function.name: function for function in functions}
        tools = [function.listing() for function in functions]

        for request in map(json.loads, self.requests):
            method = request.get("method")
            if method == "tools/call":
                if not self.idle_threads.acquire(blocking=False):
                    threading.Thread(target=self.work, daemon=True).start()
                self.calls.put(request)
            elif method == "tools/list":
                self.reply(request, result={"tools": tools})
            elif method == "initialize":
                server = {"capabilities": {"tools": {}}, "serverInfo": {"name": "python", "version": "1"}}
                self.reply(request, result={"protocolVersion": request["params"]["protocolVersion"], **server})
            elif "id" in request:
                self.reply(request, error={"code": -32601, "message": "not supported"})

    def work(self) -> None:
        for request in iter(self.calls.get, None):
            result = self.call(request["params"])
            self.idle_threads.release()
            self.reply(request, result=result)

    def call(self, call: Json) -> Json:
        meta = call.get("_meta", {})
        key = meta["crumb-agents/idempotency-key"]
        context = meta["crumb-agents/context"]

        try:
            function = self.functions[call["name"]]
            text, changes = function.call(call.get("arguments") or {}, key, context["state"], context["vars"])
        except BaseException as error:
            return {"content": [{"type": "text", "text": f"{type(error).__name__}: {error}"}], "isError": True}

        result: Json = {"content": [{"type": "text", "text": text}], "isError": False}
        if changes:
            result["_meta"] = {"crumb-agents/changes": changes}
        return result

    def reply(self, request: Json, **outcome: Json) -> None:
        line = json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}, ensure_ascii=False)
        with self.writing:
            self.replies.write(line.encode(errors="replace") + b"\n")
            self.replies.flush()
