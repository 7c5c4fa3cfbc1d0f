"""Acts out one conformance scenario as a user would: it runs a team, and logs in when it is told to."""

import json
import os
import sys
import tempfile

import pexpect
from harness import HERE, Project

SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True}
MAX_LOGINS = 3


def call_everything(request):
    if any(message["role"] == "tool" for message in request["messages"]):
        return "Done."
    if "toolCalls" in context:
        return [(call["name"], call["arguments"]) for call in context["toolCalls"]]
    calls = []
    for tool in (tool["function"] for tool in request.get("tools", [])):
        fields = tool["parameters"]["properties"]
        calls.append(
            (
                tool["name"],
                {name: SAMPLES.get(fields[name].get("type")) for name in tool["parameters"].get("required", [])},
            )
        )
    return calls or "Done."


def converse(project):
    """Takes every default that the server offers. Gives all that was shown or sent to the model."""
    terminal, shown = project.terminal("run", "team.yaml", "go", "--no-store"), ""
    while terminal.expect([r"\x1b\[K\? ", pexpect.EOF]) == 0:
        shown += terminal.before
        terminal.sendline("y" if "Go on?" in terminal.before else "")
    return shown + terminal.before + json.dumps(project.model.requests[-1:])


context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
with tempfile.TemporaryDirectory() as folder:
    project = Project(folder)
    project.env["BROWSER"] = str(HERE / "browser")
    project.model.answer = call_everything
    oauth = {key: context[key] for key in ["client_id", "client_secret"] if key in context}
    project.with_server(
        url=sys.argv[-1], oauth={"client_metadata_url": "https://conformance-test.local/client-metadata.json", **oauth}
    )
    for _ in range(MAX_LOGINS):
        project.model.requests.clear()
        print(shown := converse(project), file=sys.stderr)
        if "crumb-agents login" not in shown:
            break
        print((login := project.cli("login", "team.yaml", code=None)).stderr, file=sys.stderr)
        if login.returncode:
            break
