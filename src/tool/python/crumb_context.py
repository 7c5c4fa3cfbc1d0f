"""The context parameter of the agent frameworks, through which a function reads and writes the state."""

from __future__ import annotations

import copy
import dataclasses
import json
import re
from typing import Any

import crumb_hints as hints
from crumb_hints import Json
from crumb_values import dumps, from_json

# The frameworks' context classes, by top-level package. A subclass of one counts too.
CONTEXT_CLASSES = {
    "agents": ["RunContextWrapper"],
    "agno": ["RunContext"],
    "google": ["ReadonlyContext"],
    "langchain_core": ["RunnableConfig"],
    "langgraph": ["ToolRuntime"],
    "pydantic_ai": ["RunContext"],
}
# How such a class is written, in a hint that could not be resolved.
CONTEXT_HINT = re.compile(r"\b(RunContextWrapper|RunContext|ToolContext|ToolRuntime)\b")


def is_context(name: str, hint: Any) -> bool:
    """Returns whether a parameter with this name and hint takes the context."""
    if name in ("tool_context", "session_state"):
        return True
    if isinstance(hint, str):
        return bool(CONTEXT_HINT.search(hint))

    origin, parts = hints.split(hint)
    if origin in hints.UNIONS:
        return any(is_context(name, part) for part in parts)
    return any(base in CONTEXT_CLASSES.get(package, ()) for package, base in hints.base_classes(hint))


def injection_of(hint: Any) -> str | None:
    """Returns the name of LangChain's marker in a hint, which says that the model may not set the parameter."""
    for note in getattr(hint, "__metadata__", ()):
        bases = hints.base_classes(note if isinstance(note, type) else type(note))
        if ("langchain_core", "InjectedToolArg") in bases:
            return bases[0][1]
    return None


class Fields(dict[str, Any]):
    """The state and the vars, as items and as attributes.

    A field that is null is left out, so that `get` gives its default. It still reads as None.
    """

    def __init__(self, values: Json) -> None:
        super().__init__({name: value for name, value in values.items() if value is not None})
        object.__setattr__(self, "_declared", list(values))

    def __missing__(self, name: str) -> None:
        if name not in self._declared:
            raise KeyError(f"`{name}` is not declared under `state` or `vars`")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in (*self, *self._declared):
            raise AttributeError(f"`{name}` is not declared under `state` or `vars`")
        return self.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def to_dict(self) -> Json:
        return dict(self)


class Context:
    """What a function gets in place of its framework's context.

    `state` is ADK's name for the fields, and `session_state` Agno's. `context` and `deps` are those of the Agents
    SDK and Pydantic AI, and are of the class that the hint names, as in `RunContextWrapper[Customer]`.
    """

    def __init__(self, hint: Any, state: Json, variables: Json) -> None:
        values = {**variables, **state}
        self.state = self.session_state = Fields(copy.deepcopy(values))

        _, parts = hints.split(hint)
        has_class = bool(parts) and is_record_class(parts[0])
        self.context = self.deps = build(parts[0], values) if has_class else self.state

        self._declared = values
        self._before = [self._read(self.state), self._read(self.context)]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the context has no `{name}` here; it gives the state as `state`, `context` and `deps`")

    def as_parameter(self, name: str, hint: Any) -> Any:
        """Returns the context in the form that a parameter expects."""
        if name == "session_state":
            return self.state
        if "RunnableConfig" in str(hint):
            return {"configurable": self.state}
        return self

    def changes(self) -> Json:
        """Returns the fields that the function has changed. The runner refuses any that is not declared."""
        changes = {}
        for holder, before in zip([self.state, self.context], self._before):
            after = self._read(holder)
            for name in {**before, **after}:
                if after.get(name) != before.get(name):
                    # NaN is not JSON, so it goes as text, which a number's field refuses.
                    changes[name] = json.loads(after.get(name, "null"), parse_constant=str)
        return changes

    def _read(self, holder: Any) -> dict[str, str]:
        """Returns each field that is not null, as JSON."""
        if isinstance(holder, dict):
            fields = dict(holder)
        else:
            fields = {name: getattr(holder, name, None) for name in attribute_names(holder)}

        if "state" not in self._declared and is_record_class(type(fields.get("state"))):
            return self._read(fields["state"])
        return {name: dumps(value) for name, value in fields.items() if value is not None}


def is_record_class(hint: Any) -> bool:
    """Returns whether the hint is a user's class with attributes."""
    return hints.is_class(hint) and hint.__module__ not in ("builtins", "typing") and not hints.is_typed_dict(hint)


def attribute_names(holder: Any) -> list[str]:
    slots = [field.name for field in dataclasses.fields(holder)] if dataclasses.is_dataclass(holder) else []
    names = [*slots, *getattr(holder, "__dict__", ())]
    return [name for name in names if not name.startswith("_")]


def build(cls: Any, values: Json) -> Any:
    """Creates an instance of the user's context class that holds `values`.

    Its constructor is not called, as that may want things which only the user's own program has.
    """
    if hints.is_model(cls):
        instance = cls.model_construct()
        field_hints = {name: field.annotation for name, field in cls.model_fields.items()}
    else:
        instance = object.__new__(cls)
        field_hints = hints.hints_of(cls) or dict.fromkeys(values, Any)
        set_dataclass_defaults(instance)

    for name, hint in field_hints.items():
        if values.get(name) is not None:
            object.__setattr__(instance, name, from_json(copy.deepcopy(values[name]), hint))
        elif name == "state" and is_record_class(hint):
            # A wrapper, such as ChatKit's, keeps the fields one level down.
            object.__setattr__(instance, name, build(hint, values))
        elif name in values and not hasattr(instance, name):
            object.__setattr__(instance, name, None)
    return instance


def set_dataclass_defaults(instance: Any) -> None:
    for field in dataclasses.fields(instance) if dataclasses.is_dataclass(instance) else []:
        if field.default_factory is not dataclasses.MISSING:
            object.__setattr__(instance, field.name, field.default_factory())
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(instance, field.name, field.default)
