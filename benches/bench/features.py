"""What a tool call, a replayed test and the built-in `grep` cost."""

import json
import random
import shutil
from collections.abc import Sequence
from typing import Any

from .lab import (
    BINARY,
    LOOKUP,
    PADDING,
    TEMPLATE,
    TOOLS,
    Check,
    Lab,
    answers,
    from_conda,
    goal,
    row,
    table,
    time,
    typical,
)
from .peers import TRIAGE
from .scaling import served

CALLS = 200
CASES = 1000
FILES = 20_000

Job = tuple[Sequence[str], Check]


def side_by_side(lab: Lab, *jobs: Job) -> list[float]:
    """Their median times. They take turns, so that a busy moment does not fall on one alone."""
    rounds = [[lab.once(*job) for job in jobs] for _ in range(8)]
    return [typical(costs).wall for costs in zip(*rounds[1:], strict=True)]


def one_turn(lab: Lab, team: str, *flags: str) -> float:
    """The short run has the start-up and the first call, so the difference is warm turns alone."""

    def run(turns: int) -> Job:
        return [BINARY, "run", team, f"go turns={turns}", *flags], answers(f"done after {turns} results")

    def floor(turns: int) -> Job:
        return [TOOLS, "floor", lab.address, f"go turns={turns}", "1", "1"], answers("done")

    long, short, long_floor, short_floor = side_by_side(lab, run(CALLS + 1), run(1), floor(CALLS + 1), floor(1))
    return (long - short - (long_floor - short_floor)) / CALLS


def tool_calls(lab: Lab) -> None:
    def tool(action: dict[str, Any]) -> dict[str, Any]:
        return {"tools": {"lookup": LOOKUP | action}}

    lab.write("shop.py", f"def lookup(key: str) -> str:\n    return key + ' {PADDING}'\n")
    kinds: list[tuple[str, dict[str, Any], int | None]] = [
        ("`template`", tool(TEMPLATE), None),
        ("`command`", tool({"command": ["echo", PADDING]}), None),
        ("`http`", tool({"http": {"url": f"http://{lab.address}/tool"}}), None),
        ("`python`", {"tools": {"lookup": {"python": "shop.py:lookup"}}}, 1),
        ("MCP", {"agents": {"Worker": {"mcp_servers": ["menu"]}}, "mcp_servers": served(lab)}, 1),
    ]
    table(["Tool kind", "One warm call adds", "With `--no-store`", "Goal"])
    for name, keys, limit in kinds:
        team = lab.team(**keys)
        stored, unstored = one_turn(lab, team), one_turn(lab, team, "--no-store")
        row(
            [name, f"{stored:.2f} ms", f"{unstored:.2f} ms", goal(f"under {limit} ms", stored < limit) if limit else ""]
        )


def replay(lab: Lab) -> None:
    expect = {"path": ["Triage", "Refunds"], "called": ["lookup"], "output_contains": "done after 2 results"}
    cases = [{"name": f"jar {n}", "user": f"Jar {n} is cracked.", "expect": expect} for n in range(CASES)]
    tests = lab.write("jars.test.yaml", json.dumps({"team": lab.team(agents=TRIAGE), "cases": cases}, indent=2))

    def all_passed(output: str) -> bool:
        return f"{CASES} passed, 0 failed" in output

    lab.once([BINARY, "test", tests, "--record"], all_passed)
    # With no key, a case can pass only from its recording.
    cost = lab.measure(["env", "-u", "OPENAI_API_KEY", BINARY, "test", tests], all_passed)
    row([f"{CASES:,} replayed cases of 6 requests", time(cost.wall), "", goal("under 1 s", cost.wall < 1000)])


def plant_files(lab: Lab) -> list[str]:
    """Files of about 4 kB in 200 folders. Gives the lines that a search must find."""
    dice, planted = random.Random(0), []
    words = "let fn order price total customer return match self value error items".split()
    lines = [" ".join(dice.choices(words, k=8)) for _ in range(1000)]
    for n in range(FILES):
        name, text = f"part{n // 100}/file{n}.txt", dice.choices(lines, k=85)
        if n % 200 == 0:
            text[40] = f"coupon_{n} expired"
            planted.append(f"{name}:41:{text[40]}")
        lab.write(f"tree/{name}", "\n".join(text) + "\n")
    return sorted(planted)


def grep(lab: Lab) -> None:
    ripgrep = shutil.which("rg") or str(from_conda("ripgrep", "14") / "rg")
    planted, pattern = plant_files(lab), r"coupon_\d+ expired"
    team = lab.team(agents={"Worker": {"tools": ["grep"]}}, workspace="tree")
    replies = [{"call": "grep", "args": {"pattern": pattern}}, {"say": "Found."}]
    script = lab.write("grep.script.yaml", json.dumps({"Worker": replies}))

    def we_found(output: str) -> bool:
        results = [step["result"] for step in json.loads(output)["steps"] if step["kind"] == "tool"]
        return sorted("".join(results).splitlines()) == planted

    def it_found(output: str) -> bool:
        return sorted(line.removeprefix("tree/") for line in output.splitlines()) == planted

    ours, theirs = side_by_side(
        lab,
        ([BINARY, "run", team, "go", "--script", script, "--json"], we_found),
        ([ripgrep, "--line-number", pattern, "tree"], it_found),
    )
    against = f"ripgrep, {time(theirs)}: {ours / theirs:.2f}x"
    row([f"`grep` over {FILES:,} files", time(ours), against, goal("at most 1.5x", ours <= 1.5 * theirs)])


def measure(lab: Lab) -> None:
    tool_calls(lab)
    table(["Work", "crumb-agents", "Against", "Goal"])
    replay(lab)
    grep(lab)
