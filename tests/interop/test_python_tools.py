import json

import pytest
from harness import INTEROP

SHOP = '''
import asyncio, dataclasses, enum, os, time
from typing import Literal, Optional

print("loading")

class Size(enum.Enum):
    SMALL = "s"

@dataclasses.dataclass
class Line:
    name: str
    size: Size
    count: int = 1

def order(lines: list[Line], customer: str, speed: Literal["slow", "fast"] = "slow", note: Optional[str] = None):
    """Place an order.

    Args:
        lines: What to
            send.
        speed (str): How fast.
    """
    print("ordering")
    return {"first": lines[0], "size": lines[0].size.name, "for": customer, "speed": speed, "note": note}

met = []

async def meet(idempotency_key):
    met.append(idempotency_key)
    while len(set(met)) < 2:
        await asyncio.sleep(0.01)
    return "met"

def pid(then: str = "") -> int:
    if then == "raise":
        raise ValueError("no such order")
    if then == "crash":
        os._exit(1)
    if then == "hang":
        time.sleep(60)
    return os.getpid()

def check(text):
    return "bad" not in text
'''

TYPES = """
import enum
from dataclasses import dataclass
from datetime import date
from typing import Literal, TypedDict, Union

@dataclass
class A:
    a: int = 0

@dataclass
class B:
    b: int = 0

@dataclass
class Cat:
    kind: Literal["cat"]

@dataclass
class Dog:
    kind: Literal["dog"]

class Visit(TypedDict):
    day: date

class Floor(enum.Enum):
    FIRST = 1
"""


def with_tools(project, *tools, **agent):
    project.write("shop.py", SHOP)
    project.team(agents={"A": {"tools": list(tools), **agent}})


def test_the_schema_and_the_values_follow_the_signature(project):
    with_tools(project, {"python": "shop.py:order", "bind": {"customer": "C7"}})
    (result,) = project.call(("order", {"lines": [{"name": "bun", "size": "s"}], "customer": "C1", "other": 1}))
    first = {"name": "bun", "size": "s", "count": 1}
    assert json.loads(result) == {"first": first, "size": "SMALL", "for": "C7", "speed": "slow", "note": None}
    tool = project.model.tools()["order"]
    fields = tool["parameters"]["properties"]
    assert (tool["description"], list(fields), tool["parameters"]["required"]) == (
        "Place an order.",
        ["lines", "speed", "note"],
        ["lines"],
    )
    assert fields["speed"] == {
        "type": "string",
        "enum": ["slow", "fast"],
        "default": "slow",
        "description": "How fast.",
    }
    assert (fields["lines"]["description"], fields["lines"]["items"]["required"]) == ("What to send.", ["name", "size"])


@pytest.mark.parametrize(
    "hint, sent, received",
    [
        ("Union[A, B]", {"b": 7}, "B(b=7)"),
        ("Union[A, B]", {"a": 7}, "A(a=7)"),
        ("Union[A, B]", {"b": 7, "stray": 1}, "B(b=7)"),
        ("Union[int, A, B]", {"b": 7, "stray": 1}, "B(b=7)"),
        ("Union[list[A], list[B]]", [{"b": 7}], "[B(b=7)]"),
        ("Union[Cat, Dog]", {"kind": "dog"}, "Dog(kind='dog')"),
        ("Union[int, date]", "2024-05-06", "datetime.date(2024, 5, 6)"),
        ("Visit", {"day": "2024-05-06"}, "{'day': datetime.date(2024, 5, 6)}"),
        ("tuple[date, int]", ["2024-05-06", 2], "(datetime.date(2024, 5, 6), 2)"),
        ("tuple[date, ...]", ["2024-05-06"], "(datetime.date(2024, 5, 6),)"),
        ("dict[int, str]", {"1": "one"}, "{1: 'one'}"),
        ("dict[str, str]", {"1": "one"}, "{'1': 'one'}"),
        ("dict[Floor, str]", {"1": "one"}, "{<Floor.FIRST: 1>: 'one'}"),
    ],
)
def test_a_value_arrives_as_its_hint_says(project, hint, sent, received):
    project.write("hints.py", f"{TYPES}\ndef show(x: {hint}):\n    return repr(x)")
    with_tools(project, {"python": "hints.py:show"})
    assert project.call(("show", {"x": sent})) == [received]


def test_dates_can_be_keys_in_both_directions(project):
    project.write("hints.py", f"{TYPES}\ndef first(x: dict[date, int]):\n    return {{min(x): min(x).year}}")
    with_tools(project, {"python": "hints.py:first"})
    assert project.call(("first", {"x": {"2024-05-06": 1}})) == ['{"2024-05-06": 2024}']


def test_parameters_can_be_positional_only(project):
    project.write("digits.py", "def join(a: int, b: int = 2, c: int = 3, /, d: int = 4):\n    return f'{a}{b}{c}{d}'")
    with_tools(project, {"python": "digits.py:join"})
    assert project.call(("join", {"a": 1}), ("join", {"d": 8, "c": 9, "a": 1})) == ["1234", "1298"]


def test_calls_overlap_in_one_worker_that_is_replaced_after_a_crash_or_timeout(project):
    with_tools(project, {"python": "shop.py:meet"}, {"python": "shop.py:pid", "timeout": "1s"})
    assert project.call([("meet", {}), ("meet", {})]) == ["met", "met"]
    first, raised, same, _, second, hung, third = project.call(
        *(("pid", {"then": then}) for then in ["", "raise", "", "crash", "", "hang", ""])
    )
    assert raised == "Error: ValueError: no such order" and "timed out" in hung
    assert first == same and len({int(first), int(second), int(third)}) == 3


def test_pydantic_comes_from_the_venv_beside_the_file(project):
    (project.folder / ".venv").symlink_to(INTEROP / "mcp1")
    model = "import pydantic\nclass Box(pydantic.BaseModel):\n    n: int\n"
    project.write("boxes.py", model + "def double(box: Box) -> Box:\n    return Box(n=box.n * 2)")
    with_tools(project, {"python": "boxes.py:double"})
    assert project.call(("double", {"box": {"n": 2}})) == ['{"n": 4}']


def test_a_function_can_be_a_guardrail(project):
    with_tools(project, input_guardrails={"python": "shop.py:check"})
    project.cli("run", "team.yaml", "good")
    project.cli("run", "team.yaml", "bad", code=5)


def test_mistakes_name_their_cause(project):
    project.write("broken.py", "import no_such_module")
    for tool, code, cause in [
        ({"python": "shop.py:ordr"}, 1, "has no function `ordr`"),
        ({"python": "broken.py:f"}, 1, "No module named 'no_such_module'"),
        ({"python": "gone.py:f"}, 2, "there is no file gone.py"),
        ({"python": "shop.py:order", "bind": {"custmer": "C7"}}, 2, "did you mean `customer`?"),
    ]:
        with_tools(project, tool)
        assert cause in project.cli("run", "team.yaml", "go", code=code).stderr


def test_a_result_past_the_limit_says_so(project):
    project.write("big.py", "def big():\n    return 'x' * 20_000_000\n")
    project.team(agents={"A": {"tools": [{"python": "big.py:big"}]}})
    assert "larger than the limit of 16 MB" in project.call(("big", {}))[0]
