import json
import sys

import pexpect
import pytest
from harness import HERE, INTEROP, free_port

AWKWARD = [sys.executable, str(HERE / "servers/awkward.py")]


@pytest.mark.parametrize("over_http", [False, True])
@pytest.mark.parametrize("sdk", ["mcp1", "python"])
def test_the_python_sdks(project, sdk, over_http):
    command = [str(INTEROP / sdk / "bin/python"), str(HERE / "servers/sdk.py")]
    server = {"command": command}
    if over_http:
        project.start(*command, str(port := free_port()), port=port)
        server = {"url": f"http://127.0.0.1:{port}/mcp"}
    instructions = {"server": "s", "prompt": "brief", "args": {"shop": "Crumb"}}
    project.with_server({"instructions": instructions}, resources=True, **server)
    calls = [
        ("add", {"a": 2, "b": "3"}),
        ("work", {}),
        ("list_resources", {}),
        ("read_resource", {"uri": "menu://today"}),
    ]
    added, worked, listed, read = project.call(*calls)
    assert (added, worked, read) == ("5", "worked", "millet buns")
    assert "menu://today" in listed
    assert project.model.requests[0]["messages"][0]["content"] == "You work at Crumb."


@pytest.mark.parametrize("over_http", [False, True])
def test_server_everything(project, over_http):
    server = {"command": "mcp-server-everything"}
    if over_http:
        project.start("mcp-server-everything", "streamableHttp", port=(port := free_port()), PORT=str(port))
        server = {"url": f"http://127.0.0.1:{port}/mcp"}
    project.with_server(**server)
    slow = ("trigger-long-running-operation", {"duration": 0.4, "steps": 2})
    echo, _, _, asked = project.call(
        ("echo", {"message": "hi"}), ("get-tiny-image", {}), slow, ("trigger-elicitation-request", {})
    )
    assert echo == "Echo: hi"
    assert "data:image/png;base64," in json.dumps(project.model.requests[-1])
    assert '"type":"progress","message":"s: 1/2"' in project.last.stdout
    assert "Nobody was there" in asked and "so it was declined" in project.last.stdout


def test_a_servers_question_is_put_to_the_terminal(project):
    project.with_server(command="mcp-server-everything")
    project.model.replies = [[("trigger-elicitation-request", {})]]
    terminal = project.terminal("run", "team.yaml", "go")
    terminal.expect("Go on")
    answers = iter(["y", "Asha"])
    while terminal.expect([r"\x1b\[K\? ", pexpect.EOF]) == 0:
        terminal.sendline(next(answers, ""))
    assert "Asha" in project.model.results()[0]


def test_server_filesystem_from_a_pasted_file(project):
    project.write("data/note.txt", "two eggs")
    entry = {"type": "stdio", "command": "mcp-server-filesystem", "args": ["data"], "env": {}, "disabled": False}
    project.write("mcp.json", json.dumps({"mcpServers": {"files": entry}}, indent="\t"))
    project.team(include="mcp.json", agents={"A": {"mcp_servers": [{"name": "files", "tools": ["read_text_file"]}]}})
    inside, outside = project.call(
        *(("read_text_file", {"path": str(project.folder / name)}) for name in ["data/note.txt", "mcp.json"])
    )
    assert (inside, outside[:6]) == ("two eggs", "Error:")
    assert list(project.model.tools()) == ["read_text_file"]


@pytest.mark.parametrize("revision", [[], ["stateless"]])
def test_awkward_names_schemas_pages_and_changes(project, revision):
    project.with_server(command=AWKWARD + revision)
    results = project.call(("grow", {}), ("structured", {}), ("refuse", {}), ("grown", {}))
    assert results == ["grow", '{"n":1}', "Error: refuse", "grown"]
    tools = project.model.tools()
    assert len(tools) == 8 and "grown" not in tools
    assert tools["grow"]["parameters"] == {
        "type": "object",
        "properties": {"id": {"type": "string"}, "tags": {"type": "array", "items": {}}},
    }
    assert project.call(*((name, {}) for name in list(tools)[:3])) == ["files/read it", "files.read_it", "x" * 80]


def test_a_dead_server_is_restarted_and_a_slow_call_is_cancelled(project):
    project.with_server(command=AWKWARD, timeout="2s")
    died, hung, alive = project.call(("die", {}), ("hang", {}), ("structured", {}))
    assert "may or may not have taken effect" in died and "timed out" in hung and alive == '{"n":1}'
    heard = (project.folder / "heard").read_text()
    assert heard.count("tools/call die") == 1 and "notifications/cancelled" in heard
