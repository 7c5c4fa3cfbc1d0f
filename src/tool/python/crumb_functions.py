"""Describes and calls one of the user's functions, which may have a framework's decorator on."""

from __future__ import annotations

import functools
import inspect
import re
import threading
import typing
from typing import Any, Callable

import crumb_hints as hints
from crumb_context import Context, is_context
from crumb_hints import Json
from crumb_schemas import SchemaBuilder
from crumb_values import dumps, from_json

KEY_PARAMETER = "idempotency_key"
DOCSTRING_SECTION = re.compile(r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Examples?)(?::$|\n-+$)|:param)", re.M)

# The attributes in which the frameworks' tool objects keep what the user wrote.
FUNCTION_ATTRIBUTES = ["__wrapped__", "func", "coroutine", "real_fn", "fn", "function", "entrypoint", "forward"]
APPROVAL_ATTRIBUTES = ["needs_approval", "requires_approval", "requires_confirmation", "_require_confirmation"]
# Safeguards of a decorator that cannot be run here, each with the key of the team file that replaces it.
SAFEGUARDS = {"is_enabled": "when", "tool_input_guardrails": "before_tool", "tool_output_guardrails": "after_tool"}


class UnusableFunction(Exception):
    """The reason why a function cannot be served."""


def is_tool_object(value: Any) -> bool:
    """Returns whether this is what a tool decorator makes. A function that is merely wrapped is not."""
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return False
    return any(hasattr(value, name) for name in ("description", "tool_name", "metadata"))


def unwrap(name: str, tool: Any) -> Callable[..., Any]:
    """Returns the function inside a tool object."""
    for setting, replacement in SAFEGUARDS.items():
        value = getattr(tool, setting, None)
        if value not in (None, True, []):
            raise UnusableFunction(
                f"the decorator of `{name}` sets `{setting}`, which would be ignored here; "
                f"remove it, and write `{replacement}` in the team file"
            )

    for attribute in FUNCTION_ATTRIBUTES:
        inner = getattr(tool, attribute, None)
        if callable(inner):
            # smolagents adds a `self` to the signature of its `forward`.
            function: Callable[..., Any] = getattr(inner, "__wrapped__", inner) if attribute == "forward" else inner
            return function

    enclosed = enclosed_function(getattr(tool, "on_invoke_tool", None), name, depth=4)
    if enclosed:
        return enclosed
    if callable(tool):
        return typing.cast(Callable[..., Any], tool)
    raise UnusableFunction(
        f"the decorator of `{name}` made it a {type(tool).__name__}, in which no function was found; "
        "remove the decorator, or name a plain function"
    )


def enclosed_function(value: Any, name: str, depth: int) -> Callable[..., Any] | None:
    """Searches closures for the function `name`, which is where older versions of the Agents SDK keep it."""
    if inspect.isfunction(value) and value.__name__ == name:
        return value
    if depth == 0 or not callable(value):
        return None

    inner_values = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
    for inner in [*inner_values, *getattr(value, "__dict__", {}).values()]:
        if found := enclosed_function(inner, name, depth - 1):
            return found
    return None


def describe_argument(sections: str, name: str) -> str:
    """Finds a parameter's description in a docstring of Google's, Sphinx's or NumPy's style."""
    match = re.search(rf"^{name} :.*\n(?P<text>(?: +.*\n?)+)", sections, re.M)
    if not match:
        match = re.search(rf"^( *)(?::param (?:\S+ )?)?{name}(?: \(.*?\))?:(?P<text>.*(?:\n\1 +.*)*)", sections, re.M)
    return " ".join(match["text"].split()) if match else ""


class Function:
    """A function, with what its signature says about each parameter."""

    def __init__(self, name: str, value: Any) -> None:
        self.name = name
        self.tool = value if is_tool_object(value) else None
        self.function = value if self.tool is None else unwrap(name, value)
        self.hints = hints.hints_of(self.function)

        every = inspect.signature(self.function).parameters.values()
        self.takes_any = any(it.kind is it.VAR_KEYWORD for it in every)
        self.parameters = [it for it in every if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
        self.context_names = [it.name for it in self.parameters if is_context(it.name, self.hints.get(it.name))]

        self.fields = self.pydantic_fields()
        for field_name, field in self.fields.items():
            if field not in typing.get_args(self.hints.get(field_name)):
                hint = self.hints.get(field_name, Any) if field.annotation is None else field.annotation
                self.hints[field_name] = typing.Annotated[hint, field]

    def pydantic_fields(self) -> Json:
        """Returns each parameter's `Field`: from the decorator's `args_schema`, its default or its hint."""
        model = getattr(self.tool, "args_schema", None)
        model_fields = model.model_fields if model is not None and hints.is_model(model) else {}

        fields = {}
        for parameter in self.parameters:
            notes = getattr(self.hints.get(parameter.name), "__metadata__", ())
            candidates = [model_fields.get(parameter.name), parameter.default, *notes]
            field = next(filter(hints.is_pydantic_field, candidates), None)
            if field is not None and parameter.name not in self.context_names:
                fields[parameter.name] = field
        return fields

    def default_of(self, parameter: inspect.Parameter) -> Any:
        """Returns a parameter's default, or `Parameter.empty` if it has none."""
        field = self.fields.get(parameter.name)
        if field is not None and not field.is_required():
            return field.get_default(call_default_factory=True)
        return parameter.empty if hints.is_pydantic_field(parameter.default) else parameter.default

    def listing(self) -> Json:
        """Describes the function as an MCP tool."""
        offered = [it for it in self.parameters if it.name not in (KEY_PARAMETER, *self.context_names)]
        builder = SchemaBuilder()
        with_defaults = [it.replace(default=self.default_of(it)) for it in offered]
        schema = builder.object_schema(with_defaults, self.hints)

        docstring = inspect.getdoc(self.function) or ""
        summary = DOCSTRING_SECTION.split(docstring)[0]
        for name, field in schema["properties"].items():
            if description := describe_argument(docstring[len(summary) :], name):
                field["description"] = description

        # A decorator's description is either the user's override, or made from the docstring.
        own_description = getattr(self.tool, "description", None)
        if isinstance(own_description, str) and own_description.split() != docstring.split():
            summary = own_description

        if builder.definitions:
            schema["$defs"] = builder.definitions
        schema["additionalProperties"] = self.takes_any

        meta = {}
        if self.context_names:
            meta["crumb-agents/context"] = True
        if any(getattr(self.tool, name, None) for name in APPROVAL_ATTRIBUTES):
            meta["crumb-agents/needs-approval"] = True
        return {"name": self.name, "description": summary.strip(), "inputSchema": schema, "_meta": meta}

    def call(self, arguments: Json, key: str, state: Json, variables: Json) -> tuple[str, Json]:
        """Returns the function's result as text, and the fields of the state that it changed."""
        # A hook's function may name only those fields of its input that it needs.
        names = {it.name for it in self.parameters}
        wanted = {name: value for name, value in arguments.items() if self.takes_any or name in names}
        values = {name: from_json(value, self.hints.get(name)) for name, value in wanted.items()}

        context = None
        for name in self.context_names:
            context = values[name] = context or Context(self.hints.get(name), state, variables)
        if KEY_PARAMETER in names:
            values[KEY_PARAMETER] = key

        positional = []
        for parameter in self.parameters:
            is_positional = parameter.kind is parameter.POSITIONAL_ONLY
            if parameter.name not in values and (is_positional or parameter.name in self.fields):
                values[parameter.name] = self.default_of(parameter)
                if values[parameter.name] is parameter.empty:
                    raise TypeError(f"missing argument `{parameter.name}`")
            if is_positional:
                positional.append(values.pop(parameter.name))

        text = result_text(self.function(*positional, **values))
        return text, context.changes() if context else {}


def result_text(result: Any) -> str:
    """Waits for a coroutine, runs a generator to its end, and gives anything but a string as JSON."""
    if inspect.isasyncgen(result):
        result = collect(result)
    if inspect.iscoroutine(result):
        import asyncio

        with loop_lock:
            loop = event_loop()
        result = asyncio.run_coroutine_threadsafe(result, loop).result()

    if result is None or isinstance(result, str):
        return result or ""
    return dumps(result)


async def collect(generator: Any) -> list[Any]:
    return [item async for item in generator]


loop_lock = threading.Lock()


@functools.cache
def event_loop() -> Any:
    """All coroutines share one event loop, so that they can share a client."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
