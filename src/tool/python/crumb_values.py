"""Converts JSON to the types that hints name, and results back to JSON."""

from __future__ import annotations

import collections.abc
import dataclasses
import decimal
import enum
import json
import typing
from typing import Any

import crumb_hints as hints


def from_json(value: Any, hint: Any) -> Any:
    """Returns `value` as the type that `hint` names."""
    return convert(value, hint, [])


def convert(value: Any, hint: Any, misfits: list[Any]) -> Any:
    """Adds to `misfits` whatever the hint has no place for, which tells a union's members apart."""
    hint = hints.without_alias(hint)
    origin, parts = hints.split(hint)

    if value is None:
        return None
    if hints.needs_pydantic(hint):
        return hints.pydantic_adapter(hint).validate_json(json.dumps(value))
    if origin is typing.Annotated or hints.is_key_marker(hint):
        return convert(value, parts[0], misfits)
    if origin in hints.UNIONS:
        return best_fit([(value, part) for part in parts if part is not type(None)], misfits)

    if origin in hints.LISTS and isinstance(value, list):
        return convert_list(value, hint, misfits)
    if origin in hints.MAPS and parts:
        key_hint, item_hint = parts
        return {convert_key(key, key_hint, misfits): convert(item, item_hint, misfits) for key, item in value.items()}
    if hints.is_model(hint) or hints.is_dataclass(hint) or hints.is_typed_dict(hint):
        return convert_record(value, hint, misfits)
    return convert_scalar(value, hint, misfits)


def convert_list(values: list[Any], hint: Any, misfits: list[Any]) -> Any:
    origin, parts = hints.split(hint)

    if not hints.is_fixed_tuple(hint):
        parts = (parts[0] if parts else Any,) * len(values)
    elif len(values) != len(parts):
        raise ValueError(f"expected {len(parts)} items, got {len(values)}")

    items = [convert(item, part, misfits) for item, part in zip(values, parts)]
    return origin(items) if origin in (set, frozenset, tuple) else items


def convert_record(value: Any, hint: Any, misfits: list[Any]) -> Any:
    """Converts an object to a pydantic model, a dataclass or a typed dict."""
    if hints.is_model(hint):
        if isinstance(value, dict):
            known = {*hint.model_fields, *(field.alias for field in hint.model_fields.values())}
            misfits.extend(value.keys() - known)
        return hint.model_validate(value)

    fields = hints.hints_of(hint)
    misfits.extend(value.keys() - fields.keys())
    converted = {name: convert(item, fields.get(name), misfits) for name, item in value.items()}

    if hints.is_typed_dict(hint):
        misfits.extend(hint.__required_keys__ - value.keys())
        return converted
    return hint(**{name: item for name, item in converted.items() if name in fields})


def convert_scalar(value: Any, hint: Any, misfits: list[Any]) -> Any:
    origin, parts = hints.split(hint)

    if hints.is_enum(hint) or hints.is_subclass(hint, "uuid", "UUID") or hints.is_subclass(hint, "pathlib", "PurePath"):
        return hint(value)
    if hint in hints.TIMES:
        # Before Python 3.11, `fromisoformat` does not know the Z.
        return hint.fromisoformat(value.replace("Z", "+00:00"))
    if hint is decimal.Decimal:
        return hint(str(value))

    if origin is typing.Literal:
        fits = value in parts
    elif origin in (*hints.SCALARS, *hints.LISTS, *hints.MAPS):
        fits = type(value) is origin or (type(value), origin) in ((int, float), (dict, collections.abc.Mapping))
    else:
        fits = True
    if not fits:
        misfits.append(value)
    return value


def convert_key(key: str, hint: Any, misfits: list[Any]) -> Any:
    """JSON's keys are all strings, so a number or a boolean comes in quotes."""
    try:
        unquoted = json.loads(key)
    except ValueError:
        unquoted = None

    spellings = [key, unquoted] if isinstance(unquoted, (int, float)) else [key]
    return best_fit([(spelling, hint) for spelling in spellings], misfits)


def best_fit(readings: list[tuple[Any, Any]], misfits: list[Any]) -> Any:
    """Converts the first (value, hint) that fits exactly, or else the closest."""
    outcomes = []
    errors = []

    for value, hint in readings:
        own_misfits: list[Any] = []
        try:
            converted = convert(value, hint, own_misfits)
        except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
            errors.append(error)
            continue
        if not own_misfits:
            return converted

        # A value that is wrong as a whole is further off than one with some stray fields.
        distance = (own_misfits[0] is value, len(own_misfits))
        outcomes.append((distance, own_misfits, converted))

    if not outcomes:
        raise errors[-1]
    _, own_misfits, converted = min(outcomes, key=lambda outcome: outcome[0])
    misfits.extend(own_misfits)
    return converted


def dumps(value: Any) -> str:
    """Returns any value as JSON. One that has no JSON form is given as its text."""
    return json.dumps(with_plain_keys(value), default=simplified, ensure_ascii=False)


def with_plain_keys(value: Any) -> Any:
    """`json.dumps` asks `default` about values only, and refuses a key such as a date."""
    if isinstance(value, dict):
        plain_keys = (key if type(key) in hints.SCALARS else simplified(key) for key in value)
        return dict(zip(plain_keys, map(with_plain_keys, value.values())))
    if isinstance(value, (list, tuple)):
        return [with_plain_keys(item) for item in value]
    return value


def simplified(value: Any) -> Any:
    """Returns what stands for a value that `json` does not know."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return with_plain_keys(dataclasses.asdict(value))
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (set, frozenset, collections.abc.Iterator)):
        return with_plain_keys(list(value))
    return str(value)
