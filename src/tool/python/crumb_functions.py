"""Describes and calls one of the user's functions, which may have a framework's decorator on."""

from __future__ import annotations

import contextlib
import inspect
import re
import types
import typing
from typing import Any

import crumb_frameworks as frameworks
import crumb_hints as hints
from crumb_context import Context, injection_of, is_context
from crumb_hints import Json
from crumb_injection import finished, provide
from crumb_schemas import SchemaBuilder
from crumb_values import dumps, from_json

KEY_PARAMETER = "idempotency_key"
DOCSTRING_SECTION = re.compile(r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Examples?)(?::$|\n-+$)|:param)", re.M)


def describe_argument(sections: str, name: str) -> str:
    """Finds a parameter's description in a docstring of Google's, Sphinx's or NumPy's style."""
    match = re.search(rf"^{name} :.*\n(?P<text>(?: +.*\n?)+)", sections, re.M)
    if not match:
        match = re.search(rf"^( *)(?::param (?:\S+ )?)?{name}(?: \(.*?\))?:(?P<text>.*(?:\n\1 +.*)*)", sections, re.M)
    return " ".join(match["text"].split()) if match else ""


class Function:
    """A function, with what its signature says about each parameter."""

    def __init__(self, name: str, function: Any, tool: Any, injections: Json) -> None:
        """`tool` is the framework's object around the function, or None. `injections` has its `inject` by parameter."""
        self.name = name
        self.tool = tool
        self.function = function
        self.hints = hints.hints_of(self.function)

        every = inspect.signature(self.function).parameters.values()
        self.takes_any = any(it.kind is it.VAR_KEYWORD for it in every)
        self.parameters = [it for it in every if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
        self.injections = {it.name: injections[it.name] for it in self.parameters if it.name in injections}
        self.positional_names = [it.name for it in self.parameters if it.kind is it.POSITIONAL_ONLY]
        self.parameters = [it for it in self.parameters if it.name not in injections]
        self.context_names = [it.name for it in self.parameters if is_context(it.name, self.hints.get(it.name))]

        if frameworks.is_guardrail(tool):
            self.context_names = [self.parameters[0].name]

        markers = {it.name: injection_of(self.hints.get(it.name)) for it in self.parameters}
        self.key_names = [name for name in markers if name == KEY_PARAMETER or markers[name] == "InjectedToolCallId"]
        self.injected_names = [name for name in markers if markers[name] and name not in self.key_names]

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
        offered = [it for it in self.parameters if it.name not in (*self.key_names, *self.context_names)]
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

        if definition := frameworks.definition_of(self.tool):
            summary = definition.get("description", "")
            schema = {"type": "object", **definition.get("parameters", {})}

        if builder.definitions:
            schema["$defs"] = builder.definitions
        schema["additionalProperties"] = self.takes_any

        meta: Json = {"crumb-agents/injected": self.injected_names}
        if self.context_names:
            meta["crumb-agents/context"] = True
        if frameworks.needs_approval(self.tool):
            meta["crumb-agents/needs-approval"] = True
        return {"name": self.name, "description": summary.strip(), "inputSchema": schema, "_meta": meta}

    def call(self, arguments: Json, key: str, state: Json, variables: Json) -> tuple[str, Json]:
        """Returns the function's result as text, and the fields of the state that it changed."""
        if frameworks.is_guardrail(self.tool):
            arguments = dict(zip([it.name for it in self.parameters[1:]], [arguments["agent"], arguments["text"]]))

        # A hook's function may name only those fields of its input that it needs.
        names = {it.name for it in self.parameters}
        wanted = {name: value for name, value in arguments.items() if self.takes_any or name in names}
        values = {name: self.convert(name, value) for name, value in wanted.items()}

        context = None
        for name in self.context_names:
            context = context or Context(self.hints.get(name), state, variables)
            values[name] = context.as_parameter(name, self.hints.get(name))
        values.update(dict.fromkeys(self.key_names, key))

        for parameter in self.parameters:
            is_positional = parameter.kind is parameter.POSITIONAL_ONLY
            if parameter.name not in values and (is_positional or parameter.name in self.fields):
                values[parameter.name] = self.default_of(parameter)
                if values[parameter.name] is parameter.empty:
                    raise TypeError(f"missing argument `{parameter.name}`")

        text = "The call failed. The function under `inject` caught its exception."
        with contextlib.ExitStack() as stack:
            values.update({name: provide(source, stack) for name, source in self.injections.items()})
            positional = [values.pop(name) for name in self.positional_names]
            result = frameworks.part_for_model(self.tool, finished(self.function(*positional, **values)))
            text = (result or "") if result is None or isinstance(result, str) else dumps(result)
        return text, context.changes() if context else {}

    def convert(self, name: str, value: Any) -> Any:
        """Returns an argument as the type that its hint names. Of a framework's agent there is only the name."""
        hint = self.hints.get(name)
        if isinstance(value, str) and name == "agent" and frameworks.is_from_framework(hint):
            return types.SimpleNamespace(name=value)
        return from_json(value, hint)
