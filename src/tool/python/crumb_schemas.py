"""Describes type hints as JSON Schemas."""

from __future__ import annotations

import decimal
import enum
import inspect
import typing
from typing import Any

import crumb_hints as hints
from crumb_hints import Json


class SchemaBuilder:
    """Builds the schemas of one function's parameters, which share their `definitions`."""

    def __init__(self) -> None:
        self.definitions: Json = {}
        # The hints that are being described, so that a recursive one comes to an end.
        self.enclosing: list[Any] = []

    def schema(self, hint: Any) -> Json:
        hint = hints.without_alias(hint)
        if any(hint is outer for outer in self.enclosing):
            return {"type": "object"} if hints.is_class(hint) else {}

        self.enclosing.append(hint)
        schema = self.describe(hint)
        self.enclosing.pop()
        return schema

    def object_schema(self, parameters: list[inspect.Parameter], parameter_hints: Json) -> Json:
        """Describes the parameters of a function or of a dataclass."""
        properties: Json = {}
        required = []

        for parameter in parameters:
            schema = properties[parameter.name] = self.schema(parameter_hints.get(parameter.name, Any))
            if parameter.default is parameter.empty:
                required.append(parameter.name)
            elif type(parameter.default) in (str, int, float, bool):
                schema["default"] = parameter.default
        return {"type": "object", "properties": properties, "required": required}

    def describe(self, hint: Any) -> Json:
        origin, parts = hints.split(hint)

        if hints.needs_pydantic(hint):
            return self.from_pydantic(hints.pydantic_adapter(hint).json_schema())
        if hints.is_model(hint):
            return self.from_pydantic(hint.model_json_schema())
        if origin is typing.Annotated:
            return self.annotated(parts[0], parts[1:])
        if origin in hints.UNIONS:
            return {"anyOf": [self.schema(part) for part in parts]}
        if origin is typing.Literal or hints.is_enum(hint):
            return choices(parts or hint)

        if hints.is_fixed_tuple(hint):
            return self.fixed_tuple(parts)
        if origin in hints.LISTS:
            return {"type": "array", "items": self.schema(parts[0]) if parts else {}}
        if origin in hints.MAPS:
            return {"type": "object", "additionalProperties": self.schema(parts[1])} if parts else {"type": "object"}

        if hints.is_dataclass(hint):
            return self.object_schema(list(inspect.signature(hint).parameters.values()), hints.hints_of(hint))
        if hints.is_typed_dict(hint):
            fields = {name: self.schema(field) for name, field in hints.hints_of(hint).items()}
            return {"type": "object", "properties": fields, "required": sorted(hint.__required_keys__)}
        if hints.is_key_marker(hint):
            return self.schema(parts[0])
        return scalar(hint)

    def from_pydantic(self, schema: Json) -> Json:
        self.definitions.update(schema.pop("$defs", {}))
        return schema

    def annotated(self, hint: Any, notes: tuple[Any, ...]) -> Json:
        schema = self.schema(hint)
        for note in notes:
            description = note if isinstance(note, str) else getattr(note, "description", None)
            if description:
                schema["description"] = description
        return schema

    def fixed_tuple(self, parts: tuple[Any, ...]) -> Json:
        """Not every provider takes `prefixItems`, so the order goes in words."""
        items = [self.schema(part) for part in parts]
        distinct = [item for index, item in enumerate(items) if item not in items[:index]]

        each = items[0]
        if len(distinct) > 1:
            order = ", ".join(item.get("format") or item.get("type") or "any" for item in items)
            each = {"anyOf": distinct, "description": f"In order: {order}"}
        return {"type": "array", "items": each, "minItems": len(items), "maxItems": len(items)}


def choices(members: Any) -> Json:
    values = [member.value if isinstance(member, enum.Enum) else member for member in members]
    kinds = {hints.SCALARS.get(type(value)) for value in values}
    return {"type": kinds.pop(), "enum": values} if len(kinds) == 1 else {"enum": values}


def scalar(hint: Any) -> Json:
    """Describes a hint that has no parts. One that is not known accepts anything."""
    if not hints.is_class(hint):
        return {}
    if hint in hints.SCALARS:
        return {"type": hints.SCALARS[hint]}
    if hint in hints.TIMES:
        return {"type": "string", "format": hints.TIMES[hint]}
    if hint is decimal.Decimal:
        return {"type": "number"}
    if hints.is_subclass(hint, "uuid", "UUID"):
        return {"type": "string", "format": "uuid"}
    if hints.is_subclass(hint, "pathlib", "PurePath"):
        return {"type": "string"}
    return {}
