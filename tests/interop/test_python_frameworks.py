"""Python tools as they are written for other frameworks: packages, decorators, contexts and pydantic."""

import json

import pytest
from harness import INTEROP

STATE = {"seat": "string", "meals": {"type": "array", "items": "string"}, "id": {"type": "string", "once": True}}


def with_source(project, source, *tools, **team):
    """The team's `.venv` has the Agents SDK, LangChain and Pydantic AI."""
    (project.folder / ".venv").symlink_to(INTEROP / "python")
    project.write("shop.py", source)
    project.team(agents={"A": {"tools": list(tools or [{"python": "shop.py"}])}}, **team)


def latest_state(project):
    return json.loads(project.cli("trace", "--json").stdout)["state"]


@pytest.mark.parametrize("target", ["shop/sub/tools.py:count", "shop.sub.tools:count"])
@pytest.mark.parametrize("init", [["shop/__init__.py", "shop/sub/__init__.py"], ["shop/__init__.py"], []])
def test_a_module_in_a_package_imports_in_every_way(project, target, init):
    for name in init:
        project.write(name, "")
    project.write("shop/stock.py", "JARS = []")
    imports = "from ..stock import JARS\nimport shop.stock\n"
    project.write("shop/sub/tools.py", imports + "def count():\n    return JARS is shop.stock.JARS")
    project.team(agents={"A": {"tools": [{"python": target}]}})
    assert project.call(("count", {})) == ["true"]


def test_an_approval_notices_a_change_elsewhere_in_the_package(project):
    project.write("shop/__init__.py", "")
    project.write("shop/bank.py", "LIMIT = 1")
    project.write("shop/tools.py", "from shop.bank import LIMIT\ndef pay():\n    return LIMIT")
    project.team(agents={"A": {"tools": [{"python": "shop.tools:pay", "needs_approval": True}]}})
    project.write("script.yaml", "A: [{call: pay}, {say: Done.}]")
    paused = project.cli("run", "team.yaml", "go", "--script", "script.yaml", "--json", code=4)

    project.write("shop/bank.py", "LIMIT = 1000")
    assert "has changed" in project.cli("approve", json.loads(paused.stdout)["pending"][0]["id"], code=2).stderr


def test_an_installed_module_needs_no_file(project):
    project.team(agents={"A": {"tools": [{"python": "textwrap:dedent"}]}})
    assert project.call(("dedent", {"text": "  a"})) == ["a"]


def test_a_neighbour_hides_no_library(project):
    for name in ["agents", "email", "json", "queue"]:
        project.write(f"{name}.py", "raise SystemExit('hidden')")
    project.write("helper.py", "WORD = 'near'")
    imports = "import email.utils, helper\nfrom agents import function_tool\n"
    with_source(project, imports + "@function_tool\ndef f():\n    return helper.WORD")
    assert project.call(("f", {})) == ["near"]

    project.write("shop.py", "from email import send\ndef f(): ...")
    assert "write `from .email import ...`" in project.cli("run", "team.yaml", "go", code=1).stderr
    project.write("email.py", "def send():\n    return 'sent'")
    project.write("shop.py", "from .email import send\ndef f():\n    return send()")
    assert project.call(("f", {})) == ["sent"]


def test_a_whole_file_gives_its_public_functions_but_not_one_with_a_definition_of_its_own(project):
    source = """
from os.path import join
def orders(customer: str):
    return customer
async def hours():
    return "8 to 9"
def refund(): ...
def _helper(): ...
def main(): ...
EXAMPLE = \"\"\"
def quoted(): ...
\"\"\"
"""
    guarded = {"refund": {"python": "shop.py:refund", "needs_approval": True}}
    with_source(project, source, {"python": "shop.py", "bind": {"customer": "C7"}}, tools=guarded)
    assert project.call(("orders", {"customer": "C1"}), ("hours", {})) == ["C7", "8 to 9"]
    assert list(project.model.tools()) == ["orders", "hours"]

    project.team(agents={"A": {"tools": [{"python": "shop.py", "bind": {"custmer": "C7"}}]}})
    assert "did you mean `customer`?" in project.cli("run", "team.yaml", "go", code=2).stderr


DECORATED = """
import functools
from agents import function_tool
from langchain_core.tools import tool
from pydantic import BaseModel, Field

@function_tool(description_override="Adds one.")
async def sdk(n: int):
    "Not shown."
    return n + 1

class Args(BaseModel):
    n: int = Field(le=5, description="Small.")

@tool(args_schema=Args)
def langchain(n):
    "Doubles."
    return n * 2

def refusing(function):
    return functools.wraps(function)(lambda *args, **kwargs: "refused by the wrapper")

@refusing
def wrapped(n: int): ...

@function_tool(needs_approval=True)
def pay(): ...

@function_tool(is_enabled=False)
def hidden(): ...

import pydantic_ai

agent = pydantic_ai.Agent()

@agent.tool_plain(prepare=lambda context, tool: None)
def prepared(): ...

class Tool: ...

@(lambda function: object())
def lost(): ...
"""


def test_a_decorated_function_runs_with_its_decorators_settings(project):
    with_source(project, DECORATED, *({"python": f"shop.py:{name}"} for name in ["sdk", "langchain", "wrapped", "pay"]))
    results = project.call(("sdk", {"n": 1}), ("langchain", {"n": 2}), ("langchain", {"n": 9}), ("wrapped", {"n": 1}))
    assert results[:2] == ["2", "4"] and "maximum" in results[2] and results[3] == "refused by the wrapper"
    tools = project.model.tools()
    assert (tools["sdk"]["description"], tools["langchain"]["description"]) == ("Adds one.", "Doubles.")
    assert tools["langchain"]["parameters"]["properties"]["n"]["description"] == "Small."

    project.write("script.yaml", "A: [{call: pay}]")
    project.cli("run", "team.yaml", "go", "--script", "script.yaml", code=4)


@pytest.mark.parametrize(
    "name, cause",
    [
        ("hidden", "write `when` in the team file"),
        ("prepared", "sets `prepare`"),
        ("lost", "decorator"),
        ("Tool", "is a class"),
    ],
)
def test_a_decorator_that_cannot_be_honoured_is_an_error(project, name, cause):
    with_source(project, DECORATED, {"python": f"shop.py:{name}"})
    assert cause in project.cli("run", "team.yaml", "go", code=1).stderr


@pytest.mark.parametrize(
    "source",
    [
        "from agents import function_tool\ndef pay(): ...\nguarded = function_tool(pay, needs_approval=True)",
        "from agents import *\ndef pay(): ...\ndesk = Agent('Desk', tools=[function_tool(pay, needs_approval=True)])",
        "from pydantic_ai import Agent\ndesk = Agent()\n@desk.tool_plain(requires_approval=True)\ndef pay(): ...",
    ],
)
def test_an_approval_holds_wherever_the_module_asks_for_it(project, source):
    with_source(project, source)
    project.write("script.yaml", "A: [{call: pay}]")
    project.cli("run", "team.yaml", "go", "--script", "script.yaml", code=4)


def test_what_langchain_keeps_from_the_model_stays_hidden(project):
    source = """
from typing import Annotated
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, InjectedToolCallId, tool

@tool(response_format="content_and_artifact")
def orders(user: Annotated[str, InjectedToolArg], call: Annotated[str, InjectedToolCallId], config: RunnableConfig):
    "Lists orders."
    return [user, bool(call), config["configurable"].get("seat")], "not for the model"

def helper(): ...
"""
    with_source(project, source)
    assert "`orders` marks `user` as not for the model" in project.cli("run", "team.yaml", "go", code=2).stderr

    tools = [{"python": "shop.py", "bind": {"user": "C7"}}]
    project.team(agents={"A": {"tools": tools}}, state={"seat": {"type": "string", "default": "4A"}})
    assert project.call(("orders", {"user": "C1"})) == ['["C7", true, "4A"]']
    assert {name: tool["parameters"]["properties"] for name, tool in project.model.tools().items()} == {"orders": {}}


def test_the_sdks_guardrails_and_instructions_run_as_they_are(project):
    source = """
from agents import Agent, GuardrailFunctionOutput, input_guardrail

@input_guardrail
async def on_topic(ctx, agent: Agent, input):
    return GuardrailFunctionOutput(f"{agent.name} does no maths", tripwire_triggered="2+2" in input)

def prompt(agent: Agent):
    return f"You are {agent.name}."
"""
    with_source(project, source)
    agent = {"instructions": {"python": "shop.py:prompt"}, "input_guardrails": [{"python": "shop.py:on_topic"}]}
    project.team(agents={"A": agent})
    assert "A does no maths" in project.cli("run", "team.yaml", "2+2?", code=5).stderr

    project.write("script.yaml", "A: [{say: Hello.}]")
    assert project.cli("run", "team.yaml", "Hi", "--script", "script.yaml").stdout == "Hello.\n"


def test_a_static_method_is_a_tool_and_its_bind_is_checked(project):
    source = "class Move:\n    @staticmethod\n    def invoke(user, city):\n        return f'{user} in {city}'"
    tool = {"name": "move", "python": "shop.py:Move.invoke", "parameters": {"user": "string", "city": "string"}}
    with_source(project, source, tool | {"bind": {"user": "C7"}})
    assert project.call(("move", {"city": "Pune"})) == ["C7 in Pune"]

    project.team(agents={"A": {"tools": [tool | {"bind": {"customer": "C7"}}]}})
    assert "`bind` names `customer`" in project.cli("run", "team.yaml", "go", code=2).stderr


def test_context_functions_of_one_reply_lose_no_write(project):
    source = "import time\ndef add(wait: float, tool_context):\n    time.sleep(wait)\n    tool_context.state['n'] += 1"
    with_source(project, source, state={"n": {"type": "integer", "default": 0}})
    project.call([("add", {"wait": wait}) for wait in (0.2, 0, 0.1)])
    assert latest_state(project) == {"n": 3}


CONTEXTS = {
    "a dict": "RunContextWrapper[dict]",
    "a dataclass": "RunContextWrapper[Plain]",
    "a model": "RunContextWrapper[Model]",
    "a hint that is not imported": "'NotInstalled.RunContextWrapper[Gone]'",
}
CONTEXT_SOURCE = """
import dataclasses
from typing import Optional
from agents import RunContextWrapper
from pydantic import BaseModel

@dataclasses.dataclass
class Plain:
    shop: str
    seat: Optional[str] = None
    meals: list = dataclasses.field(default_factory=list)

class Model(BaseModel):
    shop: str
    seat: Optional[str] = None
    meals: list[str] = []

def book(context: HINT, seat: str):
    fields = context.context
    before = fields.seat
    fields.seat = seat
    fields.meals = fields.meals or []
    fields.meals.append("veg")
    if seat == "0Z":
        raise ValueError("no such seat")
    return f"{before} at {fields.shop}"
"""


@pytest.mark.parametrize("hint", CONTEXTS.values(), ids=CONTEXTS)
def test_a_context_reads_and_writes_the_state(project, hint):
    shop = {"shop": {"type": "string", "default": "Baner"}}
    with_source(project, CONTEXT_SOURCE.replace("HINT", hint), state=STATE, vars=shop)

    results = project.call(*(("book", {"seat": seat}) for seat in ["4A", "5B", "0Z"]))
    assert results == ["None at Baner", "4A at Baner", "Error: ValueError: no such seat"]
    assert list(project.model.tools()["book"]["parameters"]["properties"]) == ["seat"]
    assert latest_state(project) == {"seat": "5B", "meals": ["veg", "veg"], "id": None}


def test_a_tool_context_keeps_to_the_declared_fields(project):
    source = "def put(name: str, value: str, tool_context):\n    old = tool_context.state.get(name, 'none')\n"
    with_source(project, source + "    tool_context.state[name] = value\n    return old", state=STATE)

    writes = [("id", "C1"), ("id", "C2"), ("sat", "4A")]
    first, second, third = project.call(*(("put", {"name": name, "value": value}) for name, value in writes))
    assert first == "none" and "`id` is already set" in second and "`sat` is not declared" in third
    assert latest_state(project)["id"] == "C1"


def test_only_a_tool_a_step_or_a_handoff_may_write(project):
    project.write("shop.py", "def prompt(tool_context):\n    tool_context.state['seat'] = '1A'")
    project.team(agents={"A": {"instructions": {"python": "shop.py:prompt"}}}, state=STATE)
    assert "it changed the state" in project.cli("run", "team.yaml", "go", code=1).stderr

    project.team(agents={"A": {"steps": [{"python": "shop.py:prompt"}, {"template": "{{ state.seat }}"}]}}, state=STATE)
    assert project.cli("run", "team.yaml", "go").stdout == "1A\n"
    project.cli("check", "team.yaml", "--strict")


def test_pydantic_keeps_bounds_defaults_and_validators(project):
    source = """
from typing import Annotated, Optional
from pydantic import AfterValidator, Field, PositiveInt

def pay(
    amount: Annotated[int, Field(le=200)],
    counts: list[PositiveInt] = Field(default_factory=list, max_length=2),
    code: Annotated[str, AfterValidator(str.upper), Field(description="A code.")] = "NONE",
    note: Optional[str] = Field(None, description="Why."),
):
    return [amount, counts, code, note]
"""
    with_source(project, source)
    calls = [{"amount": 5000}, {"amount": 1, "counts": [0]}, {"amount": 1}, {"amount": 1, "code": "ab"}]
    too_much, not_positive, *results = project.call(*(("pay", args) for args in calls))
    assert "maximum of 200" in too_much and "counts/0" in not_positive
    assert results == ['[1, [], "NONE", null]', '[1, [], "AB", null]']

    schema = project.model.tools()["pay"]["parameters"]
    assert schema["required"] == ["amount"] and schema["properties"]["note"]["description"] == "Why."


def test_special_types_generators_and_hints_for_the_type_checker(project):
    source = """
from __future__ import annotations
import datetime, pathlib
from typing import TYPE_CHECKING, NewType
if TYPE_CHECKING:
    from not_installed import Rows
    from uuid import UUID

Count = NewType("Count", int)

def kinds(u: UUID, p: pathlib.Path, t: datetime.time, extra: Rows = None) -> Rows:
    return [u.int, p.suffix, t.hour]

def upto(n: Count):
    yield from range(n)

async def slowly(n: int):
    for i in range(n):
        yield {"i": i}
"""
    with_source(project, source)
    kinds = {"u": "00000000-0000-0000-0000-000000000007", "p": "a.txt", "t": "10:30:00"}
    results = project.call(("kinds", kinds), ("upto", {"n": "2"}), ("slowly", {"n": 1}))
    assert results == ['[7, ".txt", 10]', "[0, 1]", '[{"i": 0}]']


DATABASE = """
import contextlib
LOG = []
def opened():
    try:
        yield LOG
        LOG.append("committed")
    except ValueError:
        LOG.append("rolled back")
        raise
decorated = contextlib.contextmanager(opened)
async def awaited():
    with decorated() as log:
        yield log
"""


@pytest.mark.parametrize("provider", ["opened", "decorated", "awaited"])
def test_an_injected_database_is_hidden_and_is_closed_after_each_call(project, provider):
    source = """
from database import LOG
def pay(db, amount: int):
    if amount < 0:
        raise ValueError("negative")
    return db is LOG and db
"""
    project.write("database.py", DATABASE)
    with_source(project, source, {"python": "shop.py", "inject": {"db": f"database.py:{provider}"}})
    project.write("script.yaml", "A: [{call: pay, args: {amount: -1}}, {call: pay, args: {amount: 1}}, {say: Done.}]")

    result = json.loads(project.cli("run", "team.yaml", "go", "--script", "script.yaml", "--json").stdout)
    assert [step for step in result["steps"] if step["kind"] == "tool"][1]["result"] == '["rolled back"]'
    assert '"db"' not in project.cli("check", "team.yaml", "--tools").stdout


def test_a_class_describes_itself_a_text_is_instructions_and_env_covers_the_team(project):
    source = """
import os
PROMPT = "Be kind."
class Total:
    @staticmethod
    def invoke(n):
        return f"{n} {os.environ['CURRENCY']}"
    @staticmethod
    def get_info():
        parameters = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 9}}}
        return {"type": "function", "function": {"name": "total", "description": "Adds.", "parameters": parameters}}
"""
    project.write("shop.py", source)
    agent = {"instructions": {"python": "shop.py:PROMPT"}, "tools": [{"name": "total", "python": "shop.py:Total"}]}
    project.team(agents={"A": agent}, env={"CURRENCY": "INR"})

    fits, too_large = project.call(("total", {"n": 5}), ("total", {"n": 10}))
    assert fits == "5 INR"
    assert "9" in too_large


def test_a_misspelt_inject_is_an_error(project):
    with_source(project, "SHOP = 1\ndef pay(tenant): ...", {"python": "shop.py", "inject": {"tennant": "shop.py:SHOP"}})
    assert "`tennant`" in project.cli("check", "team.yaml", "--connect", code=1).stderr


def test_each_case_has_its_own_module_which_setup_shares(project):
    source = "OPEN = []\ndef stock():\n    OPEN.append('A1')\ndef count():\n    return len(OPEN)"
    with_source(project, source, {"python": "shop.py:count"})
    cases = [{"name": name, "call": "count", "expect": {"output": "1"}} for name in "abc"]
    project.write(
        "a.test.yaml", json.dumps({"team": "team.yaml", "setup": {"python": "shop.py:stock"}, "cases": cases})
    )
    assert "3 passed" in project.cli("test", "a.test.yaml").stdout
