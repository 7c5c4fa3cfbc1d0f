"""The same five workloads on every runner that can do them, side by side."""

import json
import shutil
import sys
from dataclasses import dataclass
from typing import Any

from .lab import BENCHES, BINARY, CACHE, TOOLS, Cost, Lab, answers, build, from_conda, goal, row, setup, table

TRIAGE: dict[str, dict[str, Any]] = {
    "Triage": {"instructions": "You are triage.", "handoffs": ["Refunds"]},
    "Refunds": {"instructions": "You do refunds.", "tools": ["lookup", {"as_tool": "Expert"}]},
    "Expert": {"description": "Ask the expert.", "instructions": "You are the expert.", "tools": ["lookup"]},
}


@dataclass(frozen=True)
class Work:
    name: str
    message: str
    answer: str
    goal: int
    count: int = 1
    jobs: int = 1


WORKLOADS = [
    Work("one message, cold start", "go turns=0", "done after 0 results", 2),
    Work("the triage flow", "My jar is cracked.", "done after 2 results", 60),
    Work("200 tool turns", "go turns=200", "done after 200 results", 4),
    Work("1,000 conversations of 5 requests, 100 at once", "go turns=4", "done after 4 results", 3, 1000, 100),
    Work("100,000 deltas", "go turns=0 deltas=100000", "word " * 100_000, 10),
]


def python_with(name: str, *packages: str) -> str:
    """Installs a virtual environment once, and gives its interpreter."""
    if not (CACHE / name / "installed").exists():
        setup(sys.executable, "-m", "venv", CACHE / name)
        setup(CACHE / name / "bin" / "pip", "install", "-q", *packages)
        (CACHE / name / "installed").touch()
    return str(CACHE / name / "bin" / "python")


def python_sdk() -> str:
    return python_with("python", "openai-agents==0.30.0")


def install() -> None:
    build(BENCHES / "peers" / "rig")
    if not (CACHE / "js" / "node_modules").exists():
        setup("npm", "install", "--silent", "--prefix", CACHE / "js", "@openai/agents@0.20", "zod@4")
    shutil.copy(BENCHES / "peers" / "js_sdk.mjs", CACHE / "js")
    from_conda("aichat", "0.30")


def peer_commands(lab: Lab, work: Work) -> dict[str, list[str] | None]:
    """Rig has no handoffs, and aichat no tools inside its process."""
    arguments = [work.message, str(work.count), str(work.jobs)]
    client = {"type": "openai-compatible", "name": "local", "api_base": lab.url, "models": [{"name": "m"}]}
    lab.write("home/.config/aichat/config.yaml", json.dumps({"model": "local:m", "clients": [client]}))
    return {
        "Python SDK": [python_sdk(), str(BENCHES / "peers/python_sdk.py"), *arguments],
        "JS SDK": ["node", str(CACHE / "js/js_sdk.mjs"), *arguments],
        "Rig": [str(CACHE / "release/rig-peer"), *arguments] if "turns=" in work.message else None,
        "aichat": [str(CACHE / "aichat/bin/aichat"), work.message] if "turns=0" in work.message else None,
    }


def ours(lab: Lab, work: Work) -> Cost:
    team = lab.team() if "turns=" in work.message else lab.team(agents=TRIAGE)
    batch = [BINARY, "batch", team, lab.rows(work.message, work.count), "--jobs", str(work.jobs)]
    command = batch if work.count > 1 else [BINARY, "run", team, work.message]
    lab.forget_runs()
    return lab.measure(command, answers(work.answer, work.count))


def compare(lab: Lab) -> None:
    install()
    table(["Work", "crumb-agents", *peer_commands(lab, WORKLOADS[0]), "Floor", "Over the fastest peer", "Goal"])
    for work in WORKLOADS:
        check, commands = answers(work.answer, work.count), peer_commands(lab, work).values()
        us, peers = ours(lab, work), [lab.measure(command, check) if command else None for command in commands]
        bare = [TOOLS, "floor", lab.address, work.message, str(work.count), str(work.jobs)]
        floor = lab.measure(bare, answers("done", work.count)) if "turns=" in work.message else ""
        lead = min(peer.wall for peer in peers if peer) / us.wall
        verdict = goal(f"{work.goal}x", lead >= work.goal)
        row([work.name, us, *(peer or "" for peer in peers), floor, f"{lead:.1f}x", verdict])
