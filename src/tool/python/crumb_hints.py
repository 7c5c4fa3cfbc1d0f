"""Reads type hints, and tells their kinds apart."""

from __future__ import annotations

import collections.abc
import dataclasses
import datetime
import enum
import functools
import inspect
import sys
import types
import typing
from typing import Any

Json = typing.Dict[str, Any]

SCALARS: dict[Any, str] = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
TIMES: dict[Any, str] = {datetime.date: "date", datetime.datetime: "date-time", datetime.time: "time"}
UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
LISTS = (list, set, frozenset, tuple, collections.abc.Sequence, collections.abc.Iterable)
MAPS = (dict, collections.abc.Mapping)


def hints_of(owner: Any) -> dict[str, Any]:
    """Returns the hints of a function's parameters or a class's fields.

    A hint that names something which cannot be found stays a string, and so accepts any value.
    """
    try:
        return typing.get_type_hints(owner, include_extras=True)
    except (NameError, AttributeError, TypeError):
        pass

    hints = {}
    for holder in reversed(owner.__mro__) if isinstance(owner, type) else [inspect.unwrap(owner)]:
        names = names_for_type_checking(getattr(holder, "__module__", ""))
        for name, hint in written_hints(holder).items():
            hints[name] = resolved(hint, names)
    return hints


def written_hints(holder: Any) -> dict[str, Any]:
    """Returns annotations without looking up the names in them."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(holder, format=annotationlib.Format.STRING)
    return dict(getattr(holder, "__annotations__", {}))


def resolved(hint: Any, names: Json) -> Any:
    """Returns the hint with its names looked up, or else as text."""
    holder = types.SimpleNamespace(__annotations__={"hint": hint})
    try:
        return typing.get_type_hints(holder, names, include_extras=True)["hint"]
    except (NameError, AttributeError, TypeError):
        return str(hint)


@functools.cache
def names_for_type_checking(module_name: str) -> Json:
    """Returns a module's globals, and whatever its `if TYPE_CHECKING:` blocks can import."""
    import ast
    import contextlib

    module = sys.modules.get(module_name)
    names = dict(vars(module)) if module else {}
    try:
        statements = ast.parse(inspect.getsource(module)).body if module else []
    except (OSError, TypeError):
        return names

    for block in statements:
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
            for statement in block.body:
                # Such an import may need a package that only a type checker has.
                with contextlib.suppress(Exception):
                    exec(ast.unparse(statement), names)
    return names


def split(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """Returns the origin and the arguments of a hint, such as `list` and `(int,)` for `list[int]`."""
    return typing.get_origin(hint) or hint, typing.get_args(hint)


def without_alias(hint: Any) -> Any:
    """Returns what a `NewType` or a `type` statement stands for, and any other hint as it is."""
    if hasattr(hint, "__supertype__"):
        return without_alias(hint.__supertype__)
    if type(hint).__name__ == "TypeAliasType":
        return without_alias(hint.__value__)
    return hint


def is_subclass(hint: Any, module: str, name: str) -> bool:
    """Tests for a class without importing its module, which the user's code has done if it matters."""
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and is_class(hint) and issubclass(hint, base)


def base_classes(hint: Any) -> list[tuple[str, str]]:
    """Returns the top-level package and the name of a class, and of each of its bases."""
    origin, _ = split(hint)
    bases = origin.__mro__ if isinstance(origin, type) else ()
    return [(base.__module__.split(".")[0], base.__name__) for base in bases]


def is_class(hint: Any) -> bool:
    # Before Python 3.11, `list[int]` passes for a class too.
    return isinstance(hint, type) and typing.get_origin(hint) is None


def is_model(hint: Any) -> bool:
    return is_class(hint) and hasattr(hint, "model_json_schema")


def is_dataclass(hint: Any) -> bool:
    return is_class(hint) and dataclasses.is_dataclass(hint)


def is_enum(hint: Any) -> bool:
    return is_class(hint) and issubclass(hint, enum.Enum)


def is_typed_dict(hint: Any) -> bool:
    return hasattr(hint, "__required_keys__")


def is_key_marker(hint: Any) -> bool:
    """Returns whether the hint is a `Required[...]` or the like, around a field of a typed dict."""
    return getattr(typing.get_origin(hint), "_name", "") in ("Required", "NotRequired", "ReadOnly")


def is_fixed_tuple(hint: Any) -> bool:
    origin, parts = split(hint)
    return origin is tuple and bool(parts) and ... not in parts


def is_pydantic_field(value: Any) -> bool:
    return is_subclass(type(value), "pydantic.fields", "FieldInfo")


def needs_pydantic(hint: Any) -> bool:
    """Returns whether the hint is one of pydantic's own types, or has one of its constraints."""
    origin, parts = split(hint)
    if origin is not typing.Annotated:
        return not is_model(hint) and hasattr(hint, "__get_pydantic_core_schema__")

    packages = {type(note).__module__.split(".")[0] for note in parts[1:]}
    return bool(packages & {"pydantic", "annotated_types"})


adapters: dict[int, tuple[Any, Any]] = {}


def pydantic_adapter(hint: Any) -> Any:
    """Returns pydantic's validator for a hint. It is cached by identity, as a hint may not be hashable."""
    if id(hint) not in adapters:
        import pydantic

        adapters[id(hint)] = (hint, pydantic.TypeAdapter(hint))
    return adapters[id(hint)][1]
