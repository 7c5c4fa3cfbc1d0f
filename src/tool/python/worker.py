"""Serves some functions of one file over MCP. Arguments: the file, then the functions' names.

It uses the standard library alone, and imports what is slow only if a function needs it.
"""

from __future__ import annotations

import collections.abc
import dataclasses
import datetime
import decimal
import enum
import importlib.util
import inspect
import json
import os
import queue
import re
import sys
import threading
import types
import typing
from typing import Any, Callable

Json = typing.Dict[str, Any]

KEY = "idempotency_key"
SCALARS: dict[Any, str] = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
DATES: dict[Any, str] = {datetime.date: "date", datetime.datetime: "date-time"}
UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
LISTS = (list, set, frozenset, tuple, collections.abc.Sequence, collections.abc.Iterable)
MAPS = (dict, collections.abc.Mapping)
SECTION = re.compile(r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Examples?)(?::$|\n-+$)|:param)", re.M)


def is_model(hint: Any) -> bool:
    return isinstance(hint, type) and hasattr(hint, "model_json_schema")


def schema_of(hint: Any, definitions: Json, within: tuple[Any, ...] = ()) -> Json:
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)

    def inner(part: Any) -> Json:
        return schema_of(part, definitions, (*within, hint))

    if origin is typing.Annotated:
        notes = [note if isinstance(note, str) else getattr(note, "description", None) for note in parts[1:]]
        notes = [note for note in notes if note]
        return {**inner(parts[0]), **({"description": notes[-1]} if notes else {})}
    if origin in UNIONS:
        return {"anyOf": [inner(part) for part in parts]}
    if origin is typing.Literal or (isinstance(hint, type) and issubclass(hint, enum.Enum)):
        values = [to_json(value) if isinstance(value, enum.Enum) else value for value in parts or hint]
        kinds = {SCALARS.get(type(value)) for value in values}
        return {"type": kinds.pop(), "enum": values} if len(kinds) == 1 else {"enum": values}
    if origin is tuple and parts and ... not in parts:
        # Not every provider takes `prefixItems`, so the order goes in words.
        items = [inner(part) for part in parts]
        order = ", ".join(item.get("format") or item.get("type") or "any" for item in items)
        distinct = [item for index, item in enumerate(items) if item not in items[:index]]
        each = {"anyOf": distinct, "description": f"In order: {order}"} if len(distinct) > 1 else items[0]
        return {"type": "array", "items": each, "minItems": len(items), "maxItems": len(items)}
    if origin in LISTS:
        return {"type": "array", "items": inner(parts[0]) if parts else {}}
    if origin in MAPS or hint in within:
        return {"type": "object", **({"additionalProperties": inner(parts[1])} if parts else {})}
    if is_model(hint):
        schema: Json = hint.model_json_schema()
        definitions.update(schema.pop("$defs", {}))
        return schema
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return object_schema(hint, inner)
    if hasattr(hint, "__required_keys__"):
        fields = {name: inner(field) for name, field in typing.get_type_hints(hint).items()}
        return {"type": "object", "properties": fields, "required": sorted(hint.__required_keys__)}
    if hint in DATES:
        return {"type": "string", "format": DATES[hint]}
    return {"type": SCALARS[hint]} if hint in SCALARS else {"type": "number"} if hint is decimal.Decimal else {}


def parameters_of(function: Any) -> dict[str, inspect.Parameter]:
    every = inspect.signature(function).parameters
    return {name: it for name, it in every.items() if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)}


def object_schema(function: Any, schema: Callable[[Any], Json]) -> Json:
    hints, properties, required = typing.get_type_hints(function, include_extras=True), {}, []
    for name, parameter in parameters_of(function).items():
        if name == KEY:
            continue
        properties[name] = schema(hints.get(name, Any))
        if parameter.default is parameter.empty:
            required.append(name)
        elif type(parameter.default) in (str, int, float, bool):
            properties[name]["default"] = parameter.default
    return {"type": "object", "properties": properties, "required": required}


def from_json(value: Any, hint: Any, misfits: list[Any]) -> Any:
    """Adds to `misfits` whatever the hint has no place for, which tells a union's members apart."""
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if value is None:
        return None
    if origin in UNIONS:
        return best_fit([(value, part) for part in parts if part is not type(None)], misfits)
    if origin in LISTS and isinstance(value, list):
        is_fixed = origin is tuple and parts and ... not in parts
        if is_fixed and len(value) != len(parts):
            raise ValueError(f"expected {len(parts)} items, got {len(value)}")
        hints = parts if is_fixed else (parts[:1] or (Any,)) * len(value)
        items = [from_json(item, part, misfits) for item, part in zip(value, hints)]
        return origin(items) if origin in (set, frozenset, tuple) else items
    if origin in MAPS and parts:
        return {from_key(key, parts[0], misfits): from_json(item, parts[1], misfits) for key, item in value.items()}
    if is_model(hint):
        if isinstance(value, dict):
            known = {*hint.model_fields, *(field.alias for field in hint.model_fields.values())}
            misfits.extend(value.keys() - known)
        return hint.model_validate(value)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        fields = typing.get_type_hints(hint)
        misfits.extend(value.keys() - fields.keys())
        return hint(**{name: from_json(item, fields[name], misfits) for name, item in value.items() if name in fields})
    if hasattr(hint, "__required_keys__"):
        fields = typing.get_type_hints(hint)
        misfits.extend((value.keys() - fields.keys()) | (hint.__required_keys__ - value.keys()))
        return {name: from_json(item, fields.get(name), misfits) for name, item in value.items()}
    if isinstance(hint, type) and issubclass(hint, enum.Enum):
        return hint(value)
    if hint in DATES:
        # Before Python 3.11, `fromisoformat` does not know the Z.
        return hint.fromisoformat(value.replace("Z", "+00:00"))
    if hint is decimal.Decimal:
        return hint(str(value))
    if origin is typing.Literal:
        fits = value in parts
    else:
        is_plain = origin in (*SCALARS, *LISTS, *MAPS)
        fits = not is_plain or type(value) is origin or (type(value), origin) in ((int, float), (dict, MAPS[1]))
    if not fits:
        misfits.append(value)
    return value


def from_key(key: str, hint: Any, misfits: list[Any]) -> Any:
    """JSON's keys are all strings, so a number or a boolean comes in quotes."""
    try:
        unquoted = json.loads(key)
    except ValueError:
        unquoted = None
    spellings = [key, unquoted] if isinstance(unquoted, (int, float)) else [key]
    return best_fit([(spelling, hint) for spelling in spellings], misfits)


def best_fit(readings: list[tuple[Any, Any]], misfits: list[Any]) -> Any:
    """Converts the first (value, hint) that fits exactly, or else the closest."""
    outcomes, errors = [], []
    for value, hint in readings:
        own: list[Any] = []
        try:
            converted = from_json(value, hint, own)
        except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
            errors.append(error)
            continue
        if not own:
            return converted
        # A value that is wrong as a whole is further off than one with some stray fields.
        outcomes.append((own[0] is value, len(own), own, converted))
    if not outcomes:
        raise errors[-1]
    _, _, own, converted = min(outcomes, key=lambda outcome: outcome[:2])
    misfits.extend(own)
    return converted


def with_plain_keys(value: Any) -> Any:
    """`json.dumps` asks `default` about values only, and refuses a key such as a date."""
    if isinstance(value, dict):
        return {key if type(key) in SCALARS else to_json(key): with_plain_keys(item) for key, item in value.items()}
    return [with_plain_keys(item) for item in value] if isinstance(value, (list, tuple)) else value


def to_json(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return with_plain_keys(dataclasses.asdict(value))
    if isinstance(value, enum.Enum):
        return value.value
    return list(value) if isinstance(value, (set, frozenset, collections.abc.Iterator)) else str(value)


def describe_argument(sections: str, name: str) -> str:
    """Finds it in a docstring of Google's, Sphinx's or NumPy's style."""
    numpy = re.search(rf"^{name} :.*\n((?: +.*\n?)+)", sections, re.M)
    other = re.search(rf"^( *)(?::param (?:\S+ )?)?{name}(?: \(.*?\))?:(.*(?:\n\1 +.*)*)", sections, re.M)
    return " ".join((numpy[1] if numpy else other[2] if other else "").split())


class Function:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.function, self.hints = function, typing.get_type_hints(function)
        self.parameters = parameters_of(function)
        self.takes_any = any(it.kind is it.VAR_KEYWORD for it in inspect.signature(function).parameters.values())
        definitions: Json = {}
        schema = object_schema(function, lambda hint: schema_of(hint, definitions))
        doc = inspect.getdoc(function) or ""
        summary = SECTION.split(doc)[0]
        for argument, field in schema["properties"].items():
            if description := describe_argument(doc[len(summary) :], argument):
                field["description"] = description
        schema.update({"$defs": definitions} if definitions else {}, additionalProperties=self.takes_any)
        self.listing = {"name": name, "description": summary.strip(), "inputSchema": schema}

    def call(self, arguments: Json, key: str) -> str:
        """A hook's function may name only those fields of its input that it needs."""
        wanted = {name: it for name, it in arguments.items() if self.takes_any or name in self.parameters}
        values = {name: from_json(value, self.hints.get(name), []) for name, value in wanted.items()}
        if KEY in self.parameters:
            values[KEY] = key
        positional = []
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(values.pop(name, parameter.default))
                if positional[-1] is parameter.empty:
                    raise TypeError(f"missing argument `{name}`")
        result = self.function(*positional, **values)
        if inspect.iscoroutine(result):
            result = wait_for(result)
        if result is None or isinstance(result, str):
            return result or ""
        return json.dumps(with_plain_keys(result), default=to_json, ensure_ascii=False)


loops: list[Any] = []
loop_lock = threading.Lock()


def wait_for(coroutine: Any) -> Any:
    """All coroutines share one event loop, so that they can share a client."""
    import asyncio

    with loop_lock:
        if not loops:
            loops.append(asyncio.new_event_loop())
            threading.Thread(target=loops[0].run_forever, daemon=True).start()
    return asyncio.run_coroutine_threadsafe(coroutine, loops[0]).result()


class Worker:
    def __init__(self, path: str, names: list[str]) -> None:
        # The functions' own prints and reads must not touch the protocol.
        self.requests, self.replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        module = load(path)
        for name in names:
            if not callable(getattr(module, name, None)):
                known = ", ".join(name for name, _ in inspect.getmembers(module, inspect.isfunction))
                sys.exit(f"{os.path.basename(path)} has no function `{name}`; it has: {known}")
        self.functions = {name: Function(name, getattr(module, name)) for name in names}
        self.calls: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self.idle, self.writing = threading.Semaphore(0), threading.Lock()

    def reply(self, request: Json, **outcome: Json) -> None:
        line = json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}, ensure_ascii=False)
        with self.writing:
            self.replies.write(line.encode(errors="replace") + b"\n")
            self.replies.flush()

    def serve(self) -> None:
        for request in map(json.loads, self.requests):
            if request.get("method") == "tools/call":
                if not self.idle.acquire(blocking=False):
                    threading.Thread(target=self.work, daemon=True).start()
                self.calls.put(request)
            elif request.get("method") == "tools/list":
                self.reply(request, result={"tools": [function.listing for function in self.functions.values()]})
            elif request.get("method") == "initialize":
                us = {"capabilities": {"tools": {}}, "serverInfo": {"name": "python", "version": "1"}}
                self.reply(request, result={"protocolVersion": request["params"]["protocolVersion"], **us})
            elif "id" in request:
                self.reply(request, error={"code": -32601, "message": "not supported"})

    def work(self) -> None:
        for request in iter(self.calls.get, None):
            call, failed = request["params"], False
            key = call.get("_meta", {}).get("crumb-agents/idempotency-key", "")
            try:
                text = self.functions[call["name"]].call(call.get("arguments") or {}, key)
            except BaseException as error:
                text, failed = f"{type(error).__name__}: {error}", True
            self.idle.release()
            self.reply(request, result={"content": [{"type": "text", "text": text}], "isError": failed})


def load(path: str) -> types.ModuleType:
    name = os.path.splitext(os.path.basename(path))[0]
    spec = importlib.util.spec_from_file_location(name + "_" * (name in sys.modules), path)
    if not spec or not spec.loader:
        sys.exit(f"{path} is not a Python file")
    sys.path[0], sys.argv[:] = os.path.dirname(path), [path]
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if __name__ == "__main__":
    Worker(sys.argv[1], sys.argv[2:]).serve()
