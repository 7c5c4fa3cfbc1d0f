"""Reads the tool objects of the agent frameworks: the function inside, its settings, and its kind of result."""

from __future__ import annotations

import inspect
import types
import typing
from typing import Any, Callable, Iterator

import crumb_hints as hints

PACKAGES = {"agents", "agno", "google", "langchain_core", "llama_index", "pydantic_ai", "smolagents", "strands"}

# The attributes in which the frameworks' tool objects keep what the user wrote.
FUNCTION_ATTRIBUTES = [
    "__wrapped__",
    "func",
    "coroutine",
    "real_fn",
    "fn",
    "function",
    "entrypoint",
    "forward",
    "guardrail_function",
]
APPROVAL_ATTRIBUTES = ["needs_approval", "requires_approval", "requires_confirmation", "_require_confirmation"]
# Safeguards of a decorator that cannot be run here, each with the key of the team file that replaces it.
SAFEGUARDS = {
    "is_enabled": "when",
    "tool_input_guardrails": "before_tool",
    "tool_output_guardrails": "after_tool",
    "prepare": "when",
    "args_validator": "before_tool",
}


class UnusableFunction(Exception):
    """The reason why a function cannot be served."""


def is_tool_object(value: Any) -> bool:
    """Returns whether this is what a tool decorator makes. A function that is merely wrapped is not."""
    if hasattr(value, "get_info") and hasattr(value, "invoke"):
        return True
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return False
    return any(hasattr(value, name) for name in ("description", "tool_name", "metadata", "guardrail_function"))


def unwrap(name: str, tool: Any) -> Callable[..., Any]:
    """Returns the function inside a tool object, and refuses one whose safeguards would be lost."""
    for setting, replacement in SAFEGUARDS.items():
        value = getattr(tool, setting, None)
        if value not in (None, True, []):
            raise UnusableFunction(
                f"the decorator of `{name}` sets `{setting}`, which would be ignored here; "
                f"remove it, and write `{replacement}` in the team file"
            )

    if function := function_in(tool, name):
        return function
    if callable(tool):
        return typing.cast(Callable[..., Any], tool)
    raise UnusableFunction(
        f"the decorator of `{name}` made it a {type(tool).__name__}, in which no function was found; "
        "remove the decorator, or name a plain function"
    )


def definition_of(tool: Any) -> hints.Json | None:
    """Returns the definition that a tool gives of itself in OpenAI's format, as tau-bench's classes do."""
    if not hasattr(tool, "get_info"):
        return None
    info = tool.get_info()
    return dict(info.get("function", info))


def function_in(tool: Any, name: str) -> Callable[..., Any] | None:
    if hasattr(tool, "get_info"):
        return getattr(tool, "invoke", None)

    for attribute in FUNCTION_ATTRIBUTES:
        inner = getattr(tool, attribute, None)
        if callable(inner):
            # smolagents adds a `self` to the signature of its `forward`.
            function: Callable[..., Any] = getattr(inner, "__wrapped__", inner) if attribute == "forward" else inner
            return function
    return enclosed_function(getattr(tool, "on_invoke_tool", None), name, depth=4)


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


def is_from_framework(hint: Any) -> bool:
    """Returns whether this is a framework's class, or a subclass of one."""
    return any(package in PACKAGES for package, _ in hints.base_classes(hint))


def tool_objects_in(module: types.ModuleType) -> list[Any]:
    """Returns the tool objects that a module holds, in its variables, its lists and its agents."""
    return [tool for value in vars(module).values() for tool in held_tools(value, depth=4)]


def held_tools(value: Any, depth: int) -> Iterator[Any]:
    inner: list[Any] = []
    if type(value) in (list, tuple, dict):
        # A table of plain data may be large, so it is not searched.
        items = value.values() if isinstance(value, dict) else value
        inner = [item for item in items if type(item).__module__ != "builtins"]
    elif is_from_framework(type(value)):
        inner = [getattr(value, name, None) for name in ("tools", "_function_toolset")]
        if is_tool_object(value):
            yield value

    if depth > 0:
        for item in inner:
            yield from held_tools(item, depth - 1)


def tool_around(function: Any, tools: list[Any]) -> Any:
    """Returns the tool object that was made from `function`, or None. One that needs approval comes first."""
    name = getattr(function, "__name__", "")
    around = [tool for tool in tools if function_in(tool, name) is function]
    return max(around, key=needs_approval, default=None)


def needs_approval(tool: Any) -> bool:
    return any(getattr(tool, name, None) for name in APPROVAL_ATTRIBUTES)


def is_guardrail(tool: Any) -> bool:
    """Returns whether this is a guardrail of the Agents SDK, whose function takes a context, an agent and a text."""
    return hasattr(tool, "guardrail_function")


def part_for_model(tool: Any, result: Any) -> Any:
    """Returns what the framework would show the model of a function's result."""
    if getattr(tool, "response_format", None) == "content_and_artifact":
        return result[0]

    is_strands = any(package == "strands" for package, _ in hints.base_classes(type(tool)))
    if is_strands and isinstance(result, dict) and result.get("status") == "error":
        raise RuntimeError(result.get("content"))
    return result
