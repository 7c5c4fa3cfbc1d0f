"""How well and how fast a router decides, beside semantic-router, and how long a customer waits for the first word."""

import csv
import itertools
import json
import os
import shutil
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .lab import BENCHES, BINARY, CACHE, Lab, answers, goal, row, table, time
from .peers import python_sdk, python_with

# The label of a message that fits no agent.
FRONT_DESK = "front_desk"
DATA = os.environ.get("BENCH_DATA")
HUB = CACHE / "huggingface"

Rows = list[dict[str, str]]


def allow_download(lab: Lab) -> None:
    passed_on = ("HF_", "SSL_", "HTTPS_PROXY", "https_proxy")
    lab.env |= {name: value for name, value in os.environ.items() if name.startswith(passed_on)}
    lab.env["HF_HUB_CACHE"] = str(HUB)


def read(path: Path) -> Rows:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def json_lines(lab: Lab, name: str, rows: Rows) -> str:
    return lab.write(name, "".join(json.dumps(each) + "\n" for each in rows))


def output_of(lab: Lab, command: Sequence[str]) -> list[str]:
    lab.once(command, bool)
    return (lab.folder / "out").read_text().splitlines()


def switchboard(lab: Lab, examples: Rows, **router: float) -> str:
    """A team with a desk for each label, and no model."""
    labels = sorted({example["agent"] for example in examples} - {FRONT_DESK})
    agents: dict[str, Any] = {FRONT_DESK: {"router": router | {"otherwise": "nobody"}, "handoffs": labels}}
    agents |= {label: {"steps": {"template": "ok"}} for label in [*labels, "nobody"]}

    table_file = json_lines(lab, "examples.jsonl", examples)
    return lab.write("switchboard.yaml", json.dumps({"examples": {"file": table_file}, "agents": agents}))


def our_routes(lab: Lab, team: str, messages: Rows) -> list[str]:
    lines = output_of(lab, [BINARY, "batch", team, json_lines(lab, "messages.jsonl", messages), "--no-store"])
    results = sorted(map(json.loads, lines), key=lambda result: result["line"])
    return [FRONT_DESK if result["last_agent"] == "nobody" else result["last_agent"] for result in results]


def peer_routes(lab: Lab, folder: Path) -> tuple[list[str], float]:
    """Gives semantic-router's routes, and the time of one decision."""
    python = python_with("semantic-router", "semantic-router==1.1.1", "onnxruntime", "tokenizers")
    (model,) = HUB.glob("models--Xenova--*/snapshots/*")
    files = [BENCHES / "peers/semantic_router_peer.py", model, folder / "examples.csv", folder / "test.csv"]

    *routes, ms = output_of(lab, [python, *map(str, files)])
    return [FRONT_DESK if route == "None" else route for route in routes], float(ms)


def score(routes: list[str], tests: Rows) -> tuple[float, float]:
    """Gives the percentages of the in-scope messages that were routed, and of all handoffs that were right."""
    pairs = list(zip(routes, (test["agent"] for test in tests), strict=True))
    routed = statistics.mean(route != FRONT_DESK for route, label in pairs if label != FRONT_DESK)
    right = statistics.mean(route == label for route, label in pairs if route != FRONT_DESK)
    return 100 * routed, 100 * right


def accuracy(lab: Lab, data: Path) -> float:
    """Gives semantic-router's time for one decision on `ten-desks`."""
    peer_times = {}
    table(["Data", "`precision`", "Routed", "Right", "semantic-router: routed", "Right", "Goal"])
    for name, precision, least_routed, least_right in [
        ("banking77", 0, 100, 87),
        ("clinc150", 0, 100, 91),
        ("ten-desks", 0.97, 70, 96),
        *((folder.name, 0.97, 0, 96) for folder in sorted(data.glob("hint3-*"))),
    ]:
        folder = data / name
        tests = read(folder / "test.csv")
        team = switchboard(lab, read(folder / "examples.csv"), precision=precision)
        routed, right = score(our_routes(lab, team, tests), tests)
        routes, peer_times[name] = peer_routes(lab, folder)

        shares = [f"{share:.2f}%" for share in (routed, right, *score(routes, tests))]
        is_met = routed >= least_routed and right >= least_right
        row([name, precision, *shares, goal(f"{least_right}% right", is_met)])
    return peer_times["ten-desks"]


def speed(lab: Lab, data: Path, peer_ms: float) -> None:
    table(["Work", "crumb-agents", "semantic-router", "Goal"])
    team = switchboard(lab, read(data / "ten-desks/examples.csv"))

    messages = data / "ten-desks/test.csv"
    count = len(read(messages))
    batch = lab.once([BINARY, "batch", team, str(messages), "--no-store", "--jobs", "1"], answers("ok", count))
    each = batch.wall / count
    row(["one decision, warm", time(each), time(peer_ms), goal("under 2 ms", each < 2)])

    run = lab.measure([BINARY, "run", team, "How do I freeze my card?"], answers("ok"))
    row(["a whole `run`, 800 cached examples", run, "", goal("60 ms, 100 MB", run.wall < 60 and run.megabytes < 100)])

    files = [
        data / name / f"{part}.csv" for name in ("banking77", "clinc150") for part in ("examples", "validation", "test")
    ]
    distinct = {example["message"].lower(): example for example in itertools.chain(*map(read, files))}
    team = switchboard(lab, list(distinct.values())[:10_000])
    shutil.rmtree(lab.folder / "home/.cache/crumb-agents")
    command = [BINARY, "run", team, "How do I freeze my card?"]
    fit = lab.once(command, answers("ok"))
    row(["10,000 examples, encoded and fitted", fit, "", goal("under 30 s", fit.wall < 30_000)])
    row(["a whole `run`, those 10,000 cached", lab.measure(command, answers("ok")), "", ""])


def data_folder(lab: Lab) -> Path | None:
    """Gives the folder of the data sets, and lets the encoder be downloaded."""
    if not DATA:
        print("\nSet BENCH_DATA to the folder of the data sets that docs/performance.md names.")
        return None
    allow_download(lab)
    return Path(DATA)


def measure(lab: Lab) -> None:
    if data := data_folder(lab):
        speed(lab, data, accuracy(lab, data))


def wait(lab: Lab) -> None:
    """Our time is that of the whole process. The SDK's leaves out its start."""
    allow_download(lab)
    message = "My jar arrived cracked and I want my money back delay=1000"
    examples = read(BENCHES.parent / "agents/switchboard.csv")
    desks = sorted({example["agent"] for example in examples})

    table(["With two guardrail agents, and a model that takes 1 s", "First word after"])
    for name, is_parallel, has_router in [
        ("crumb-agents", False, False),
        ("crumb-agents, `parallel` guardrails", True, False),
        ("crumb-agents, `parallel` guardrails and a router", True, True),
    ]:
        agents: dict[str, Any] = {
            "Triage": {"instructions": "You are triage.", "handoffs": desks, "router": has_router}
        }
        agents |= {desk: {"instructions": "You answer at once."} for desk in desks}
        agents["Guard"] = {"instructions": "You are a guard."}
        team = lab.team(
            agents=agents,
            examples={"file": str(BENCHES.parent / "agents/switchboard.csv")},
            input_guardrails=[{"agent": "Guard", "parallel": is_parallel}] * 2,
        )
        lab.once([BINARY, "check", team], bool)
        row([name, time(lab.measure([BINARY, "run", team, message], answers("Sorry.")).wall)])

    command = [python_sdk(), str(BENCHES / "peers/python_sdk_guarded.py"), message]
    row(["The Python Agents SDK", time(statistics.median(float(output_of(lab, command)[0]) for _ in range(3)))])
