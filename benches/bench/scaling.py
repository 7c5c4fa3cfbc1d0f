"""crumb-agents alone: at the usual size and at ten times it, and against a slow model."""

import itertools
import json
import os
import random
import ssl
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .lab import BINARY, LOOKUP, PADDING, TEMPLATE, Cost, Lab, WrongAnswer, answers, goal, row, table, time, typical
from .peers import TRIAGE

# The exit code of a batch with a blocked row.
BLOCKED = 5
WIRES = ["chat", "responses", "anthropic"]


def turns(lab: Lab, size: int, orders: str = "", **team: Any) -> Cost:
    command = [BINARY, "run", lab.team(**team), f"go turns={size} {orders}"]
    return lab.measure(command, answers(f"done after {size} results"))


def deltas(lab: Lab, size: int, api: str) -> Cost:
    return lab.measure([BINARY, "run", lab.team(api), f"go turns=0 deltas={size}"], answers("word " * size))


def over_https(lab: Lab, size: int) -> Cost:
    """With the system's own roots beside the server's, as loading them is part of the cost."""
    roots = Path(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt").read_text()
    lab.env["SSL_CERT_FILE"] = lab.write("roots.pem", roots + (lab.folder / "certificate.pem").read_text())
    try:
        return turns(lab, size - 1, url=lab.secure_url)
    finally:
        del lab.env["SSL_CERT_FILE"]


def served(lab: Lab, start: str = "") -> dict[str, Any]:
    tools = lab.write("served.yaml", json.dumps({"tools": {"lookup": LOOKUP | TEMPLATE}}))
    return {"menu": {"command": ["sh", "-c", f"{start} exec {BINARY} mcp {tools}"]}}


def mcp_turns(lab: Lab, size: int) -> Cost:
    return turns(lab, size, agents={"Worker": {"mcp_servers": ["menu"]}}, mcp_servers=served(lab))


def big_team(lab: Lab, size: int) -> Cost:
    def agent(n: int) -> dict[str, Any]:
        handoffs = [f"Agent {(n + step) % size}" for step in (1, 2, 3)]
        return {"description": f"Topic {n}.", "instructions": "Help. " * 80, "tools": ["lookup"], "handoffs": handoffs}

    return turns(lab, 0, agents={f"Agent {n}": agent(n) for n in range(size)})


def long_session(lab: Lab, size: int) -> Cost:
    team, session, check = lab.team(), ["--session", f"long{size}"], answers("done after 0 results")
    lines = lab.write("lines", f"go turns=0 {'words ' * 30}\n" * (size // 2))
    lab.once([BINARY, "chat", team, *session], answers("done after 0 results", size // 2), lines)
    # Each run lengthens the session, so there are only a few.
    return typical([lab.once([BINARY, "run", team, "go turns=0", *session], check) for _ in range(9)])


def batch(lab: Lab, size: int) -> Cost:
    command = [BINARY, "batch", lab.team(), lab.rows("go turns=0", size), "--jobs", "100"]
    return lab.once(command, answers("done after 0 results", size))


def for_each(lab: Lab, size: int) -> Cost:
    rows = [{"id": n, "name": f"Row {n}"} for n in range(size)]
    steps = [
        {"name": "rows", "command": ["cat", lab.write("rows.json", json.dumps({"rows": rows}))]},
        {"name": "each", "for_each": "outputs.rows.rows", "template": "{{ item.name }}"},
        {"name": "count", "template": "{{ output | length }} rows"},
    ]
    team = lab.write("steps.yaml", json.dumps({"agents": {"Flow": {"steps": steps}}}))
    return lab.measure([BINARY, "run", team, "go"], answers(f"{size} rows"))


Case = tuple[str, int, Callable[[Lab, int], Cost]]
CASES: list[Case] = [
    *((f"tool turns on `{api}`", 20, partial(turns, api=api)) for api in WIRES),
    *((f"deltas on `{api}`", 10_000, partial(deltas, api=api)) for api in WIRES),
    ("requests over HTTPS", 2, over_https),
    ("turns with a `command` tool", 20, partial(turns, tools={"lookup": LOOKUP | {"command": ["echo", PADDING]}})),
    ("turns with an MCP tool", 20, mcp_turns),
    ("calls in one reply", 100, lambda lab, size: turns(lab, size, f"together={size}")),
    ("agents in the team", 200, big_team),
    ("messages in the session", 1000, long_session),
    ("rows in a `for_each`", 1000, for_each),
    ("rows in a batch", 10_000, batch),
]


def sizes(lab: Lab) -> None:
    table(["What grows", "Usual size", "At that size", "At ten times it"])
    for name, size, case in CASES:
        lab.forget_runs()
        row([name, f"{size:,}", case(lab, size), case(lab, size * 10)])


def fill_store(lab: Lab, first: int, count: int, *flags: str) -> None:
    """Adds runs with a message and an answer of 15 words each. One in a thousand is blocked."""
    chance = random.Random(first)
    vocabulary = [f"w{number}x" for number in range(20_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))

    lines = []
    for number in range(first, first + count):
        words = " ".join(chance.choices(vocabulary, cum_weights=weights, k=13))
        lines.append(json.dumps({"message": f"order A{number}z {words}"}) + "\n")

    team = {"agents": {"Echo": {"steps": {"template": "{{ input }}"}}}, "input_guardrails": [{"pattern": "999z"}]}
    command = [BINARY, "batch", lab.write("echo.yaml", json.dumps(team)), lab.write("many.jsonl", "".join(lines))]
    ran = subprocess.run(
        [*command, "--jobs", "100", "--again", *flags], env=lab.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    if ran.returncode != BLOCKED:
        raise WrongAnswer(ran.stderr.decode()[-1500:])


def store(lab: Lab) -> None:
    """With BENCH_POSTGRES, the URL of an empty database, that store is measured too."""
    queries = [
        ("`runs`", [], 20),
        ("A rare status", ["--status", "blocked"], 20),
        ("No match", ["--status", "completed", "--agent", "Nobody"], 0),
        ("A common word", ["--search", "order"], 20),
        ("A common and a rare word", ["--search", "order A777z"], 1),
    ]
    table(["Store", "Runs", "One message", "`approvals`", *(name for name, _, _ in queries), "`runs stats`"])

    postgres = os.environ.get("BENCH_POSTGRES")
    for name, flags in [("SQLite", []), *([("PostgreSQL", ["--store", postgres])] if postgres else [])]:
        lab.forget_runs()
        stored = 0
        for total in [100_000, 1_000_000]:
            fill_store(lab, stored, total - stored, *flags)
            stored = total

            costs = [
                lab.measure([BINARY, "run", lab.team(), "go turns=0", *flags], answers("done after 0 results")),
                lab.measure([BINARY, "approvals", *flags], answers("", 0)),
                *(lab.measure([BINARY, "runs", "--json", *it, *flags], lists(count)) for _, it, count in queries),
                lab.once([BINARY, "runs", "stats", *flags], partial(has_total, total)),
            ]
            row([name, f"{total:,}", *(time(cost.wall) for cost in costs)])
    lab.forget_runs()


def lists(count: int) -> Callable[[str], bool]:
    return lambda output: len(json.loads(output)) == count


def has_total(total: int, output: str) -> bool:
    return str(total) in output.split()


def overlap(lab: Lab) -> None:
    table(["With a model that takes 200 ms", "Critical path", "Wall time", "Over", "Goal"])
    slow_tool = {"lookup": LOOKUP | {"sh": f"sleep 0.2; echo {PADDING}"}}
    late = TRIAGE | {
        "Refunds": {"instructions": "You do refunds.", "mcp_servers": ["menu"], "tools": [{"as_tool": "Expert"}]}
    }

    def triage(**team: Any) -> Cost:
        # The expert's message has no orders in it, so its instructions give them.
        team["agents"] = team["agents"] | {
            "Expert": TRIAGE["Expert"] | {"instructions": "You are the expert. delay=200"}
        }
        return lab.measure([BINARY, "run", lab.team(**team), "go delay=200"], answers("done after 2 results"))

    for name, path, cost in [
        ("the triage flow", 1200, triage(agents=TRIAGE)),
        (
            "the same, with an MCP server that takes 150 ms to start",
            1200,
            triage(agents=late, mcp_servers=served(lab, "sleep 0.15;")),
        ),
        ("five calls of 200 ms in one reply", 600, turns(lab, 5, "together=5 delay=200", tools=slow_tool)),
    ]:
        over = cost.wall / path - 1
        row([name, time(path), time(cost.wall), f"{over:.1%}", goal("3%", over <= 0.03)])
