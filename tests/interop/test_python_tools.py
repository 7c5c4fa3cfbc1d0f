import json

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
    assert (tool["description"], list(fields), tool["parameters"]["required"]) == ("Place an order.", ["lines", "speed", "note"], ["lines"])
    assert fields["speed"] == {"type": "string", "enum": ["slow", "fast"], "default": "slow", "description": "How fast."}
    assert (fields["lines"]["description"], fields["lines"]["items"]["required"]) == ("What to send.", ["name", "size"])


def test_calls_overlap_in_one_worker_that_is_replaced_after_a_crash_or_timeout(project):
    with_tools(project, {"python": "shop.py:meet"}, {"python": "shop.py:pid", "timeout": "1s"})
    assert project.call([("meet", {}), ("meet", {})]) == ["met", "met"]
    first, raised, same, _, second, hung, third = project.call(*(("pid", {"then": then}) for then in ["", "raise", "", "crash", "", "hang", ""]))
    assert raised == "Error: ValueError: no such order" and "timed out" in hung
    assert first == same and len({int(first), int(second), int(third)}) == 3


def test_pydantic_comes_from_the_venv_beside_the_file(project):
    (project.folder / ".venv").symlink_to(INTEROP / "mcp1")
    source = "import pydantic\nclass Box(pydantic.BaseModel):\n    n: int\ndef double(box: Box) -> Box:\n    return Box(n=box.n * 2)"
    project.write("boxes.py", source)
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
