import asyncio
import json
import sys

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_text_message
from a2a.types import GetTaskRequest, Role, SendMessageRequest, TaskState
from harness import HERE, free_port
from served import CALLER, STAFF, Served, bank, ledger


@pytest.mark.parametrize("streaming", [False, True])
def test_the_sdk_client_holds_a_conversation(project, streaming):
    bank(project)
    served = Served(project)

    async def converse():
        http = httpx.AsyncClient(headers={"authorization": f"Bearer {CALLER}"})
        config = ClientConfig(streaming=streaming, httpx_client=http, supported_protocol_bindings=["HTTP+JSON"])
        client, context, tasks = await create_client(served.url, config), None, []
        for text in ["refund", "more", "9000"]:
            message = new_text_message(text, context_id=context, role=Role.ROLE_USER)
            events = [event async for event in client.send_message(SendMessageRequest(message=message))]
            tasks.append(await client.get_task(GetTaskRequest(id=events[0].task.id)))
            assert (events[-1].status_update if streaming else events[-1].task).status.state == tasks[-1].status.state
            context = tasks[-1].context_id
        return tasks

    _, second, third = asyncio.run(converse())
    assert second.artifacts[0].parts[0].text == "Refunds heard refund | more"
    assert (third.status.state, ledger(project)) == (TaskState.TASK_STATE_AUTH_REQUIRED, [])


@pytest.mark.parametrize("binding", ["HTTP+JSON", "JSONRPC"])
def test_we_call_an_sdk_server(project, binding):
    port = free_port()
    project.start(sys.executable, HERE / "servers/a2a_agent.py", binding, str(port), port=port)
    tools = {
        "remote": {"a2a": f"http://127.0.0.1:{port}", "timeout": "2s"},
        "moved": {"a2a": f"http://localhost:{port}"},
        "absent": {"a2a": f"http://127.0.0.1:{port}/absent"},
    }
    project.team(agents={"A": {"tools": list(tools)}}, tools=tools)
    calls = [("remote", {"message": text}) for text in ["message", "task", "fail", "ask", "hang"]]
    results = project.call([*calls, ("moved", {"message": "x"}), ("absent", {"message": "x"})])
    assert results[:2] == ["A plain message.", "Heard task."]
    parts = ["failed: No stock.", "Which size?", "timed out", "another host", "no agent card"]
    for result, part in zip(results[2:], parts, strict=True):
        assert part in result
    assert project.call(("remote", {"message": "large", "task": results[3].split('"')[1]})) == ["Heard large."]


def test_a_repeated_message_runs_once_and_only_its_own_tasks_go_on(project):
    bank(project)
    served = Served(project)
    message = {"messageId": "5d1c7a52-93f4-4c0e", "parts": [{"text": "refund 70"}]}
    tasks = [served.json("/a2a/message:send", {"message": message})["task"] for _ in range(2)]
    assert (tasks[0], ledger(project)) == (tasks[1], ["70"])
    assert served.open("/a2a/message:send", {"message": message | {"taskId": served.run("hi")["run"]}}).status == 404


def test_the_tool_follows_a_task_through_its_approval(project):
    bank(project)
    served = Served(project)
    remote = {"a2a": {"url": served.url, "headers": {"authorization": f"Bearer {CALLER}"}}}
    project.write("caller.yaml", json.dumps({"agents": {"A": {"tools": ["remote"]}}, "tools": {"remote": remote}}))

    def call(**args):
        project.write("script.yaml", json.dumps({"A": [{"call": "remote", "args": args}, {"say": "Done."}]}))
        ran = project.cli("run", "caller.yaml", "go", "--script", "script.yaml", "--json")
        return json.loads(ran.stdout)["steps"][1]["result"]

    task = call(message="refund 9000").split('"')[1]
    assert "not done yet" in call(message="Well?", task=task)
    served.decide(served.json("/v1/approvals", token=STAFF)[0]["id"])
    assert (call(message="Well?", task=task), ledger(project)) == ("Result: credited nobody", ["9000"])
