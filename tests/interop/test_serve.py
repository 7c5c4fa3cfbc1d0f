import asyncio
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
from harness import BINARY, wait_until
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from served import CALLER, STAFF, Served, bank, ledger

HELD = "touch began; while [ ! -e go ]; do sleep 0.02; done; echo $ARG_AMOUNT >> ledger; echo credited"


@pytest.fixture
def served(project):
    bank(project)
    return Served(project)


def events(response):
    return [json.loads(line[5:]) for line in response if line.startswith(b"data:")]


def test_sessions_vars_and_events(served):
    assert served.run("refund please", session="s", vars={"customer": "C7"})["path"] == ["Triage", "Refunds"]
    result = served.run("make it 5", session="s")
    assert (result["final_output"], result["steps"]) == ("Result: credited C7", [])
    assert served.json(f"/v1/runs/{result['run']}", token=STAFF)["steps"][1]["name"] == "credit"
    body = {"message": "refund 6", "stream": True}
    assert [event["type"] for event in events(served.open("/v1/runs", body))] == ["started", "text", "result"]
    assert "tool_started" in [event["type"] for event in events(served.open("/v1/runs", body, STAFF))]


def test_a_repeated_key_starts_no_second_run(served, project):
    def post(message):
        return served.open("/v1/runs", {"message": message}, idempotency_key="k")

    results = [json.load(response) for response in ThreadPoolExecutor(8).map(post, ["refund 7"] * 8)]
    assert {(result["run"], result["status"]) for result in results} == {(results[0]["run"], "completed")}
    assert (ledger(project), post("refund 8").status) == (["7"], 400)


def test_what_is_refused(served, project):
    call = served.run("refund 9000", session="s")["pending"][0]["id"]
    approve = (f"/v1/approvals/{call}", {"decision": "approve"})
    refusals = [
        (401, served.open("/v1/runs", {"message": "hi"}, "guess")),
        (401, served.open("/mcp", {}, "")),
        (403, served.open(*approve)),
        (403, served.open("/v1/approvals")),
        (403, served.open("/v1/runs")),
        (403, served.open(*approve, STAFF, host="shop.example")),
        (403, served.open(*approve, STAFF, origin="http://shop.example")),
        (404, served.open("/v1/runs/none")),
        (409, served.open("/v1/runs", {"message": "hi", "session": "s"})),
        (400, served.open("/v1/chat/completions", {"messages": [user("hi")], "metadata": {"custmer": "C1"}})),
        (400, served.open("/v1/runs", {"message": "hi", "sesion": "s"})),
        (400, served.open("/v1/runs", {"message": "hi", "vars": {"custmer": "C1"}})),
    ]
    assert [response.status for _, response in refusals] == [status for status, _ in refusals]
    with socket.create_connection(("127.0.0.1", served.port)) as connection:
        connection.sendall(b"POST /v1/runs HTTP/1.1\r\nhost: localhost\r\ncontent-length: 5000000\r\n\r\n")
        assert b" 413 " in connection.recv(100)
    assert (ledger(project), served.decide(call)["status"], ledger(project)) == ([], "completed", ["9000"])
    assert served.open(*approve, STAFF).status == 400


def test_tokens_are_generated_and_must_differ(project):
    bank(project)
    project.terminal("serve", "team.yaml", "--listen", "0").expect(r"CRUMB_TOKEN=\w{26}.*CRUMB_STAFF_TOKEN=\w{26}")
    project.env |= {"CRUMB_TOKEN": "same", "CRUMB_STAFF_TOKEN": "same"}
    assert "must differ" in project.cli("serve", "team.yaml", "--listen", "0", code=2).stderr


def test_a_run_outlives_its_caller_and_fills_its_place(project):
    bank(project, HELD)
    served = Served(project, "--max-runs", "1")
    run = served.begin("refund 1")
    assert (served.status(run), served.open("/v1/runs", {"message": "hi"}).status) == ("running", 429)
    project.write("go", "")
    wait_until(lambda: served.status(run) == "completed")


@pytest.mark.parametrize(("stop", "ending"), [(signal.SIGTERM, "completed"), (signal.SIGKILL, "paused")])
def test_a_stop_finishes_the_tool_and_a_crash_asks_a_person(project, stop, ending):
    bank(project, HELD.replace("touch began;", "touch began; sleep 6;"))
    project.write("go", "")
    first = Served(project)
    run = first.begin("refund 1")
    wait_until((project.folder / "began").exists)
    first.process.send_signal(stop)
    first.process.wait()
    assert project.cli("runs", "--json").stdout.count("interrupted") == 1
    second = Served(project)
    wait_until(lambda: second.status(run) == ending and ledger(project))
    assert ledger(project) == ["1"]


def chat(served, messages, stream=False, **more):
    client = openai.OpenAI(base_url=served.url + "/v1", api_key=CALLER)
    reply = client.chat.completions.create(
        model=client.models.list().data[0].id, messages=messages, stream=stream, **more
    )
    return (
        "".join(chunk.choices[0].delta.content or "" for chunk in reply) if stream else reply.choices[0].message.content
    )


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_client_keeps_its_agent(served, stream):
    messages = [user("refund")]
    messages += [{"role": "assistant", "content": chat(served, messages, stream)}]
    assert chat(served, [*messages, user("one")], stream) == "Refunds heard refund | one"
    assert chat(served, [*messages, user("two")], stream) == "Refunds heard refund | two"
    assert chat(served, [user("three")], stream) == "Triage heard three"
    chat(served, [user("refund")], stream, metadata={"session": "s", "customer": "C7", "chat_id": "x"})
    assert chat(served, [user("4")], stream, extra_headers={"x-crumb-session": "s"}) == "Result: credited C7"


@pytest.mark.parametrize("metadata", [{}, {"session": "s"}])
def test_the_openai_client_pays_once_when_it_retries_after_a_timeout(project, metadata):
    bank(project, "echo $ARG_AMOUNT >> ledger; sleep 2; echo credited")
    client = openai.OpenAI(base_url=Served(project).url + "/v1", api_key=CALLER, timeout=1, max_retries=8)

    reply = client.chat.completions.create(model="team", messages=[user("refund 7")], metadata=metadata)
    assert (reply.choices[0].message.content, ledger(project)) == ("Result: credited", ["7"])


def test_a_blocked_message_does_not_return_as_history(project):
    bank(project, input_guardrails=[{"sh": "if grep -q forbidden; then echo false; else echo true; fi"}])
    served, messages = Served(project), []
    for text in ["hello", "forbidden", "again"]:
        messages += [user(text), {"role": "assistant", "content": chat(served, [*messages, user(text)])}]
    assert messages[-1]["content"] == "Triage heard hello | again"


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_the_mcp_client_holds_a_conversation(served, project, transport):
    async def converse():
        http = httpx2.AsyncClient(headers={"authorization": f"Bearer {CALLER}"})
        stdio = StdioServerParameters(command=BINARY, args=["mcp", "team.yaml"], cwd=project.folder, env=project.env)
        server = stdio if transport == "stdio" else streamable_http_client(served.url + "/mcp", http_client=http)
        async with Client(server) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["team"]
            session = (await client.call_tool("team", {"message": "refund"})).structured_content["session"]
            second = await client.call_tool("team", {"message": "more", "session": session})
            assert second.content[0].text == "Refunds heard refund | more"
            assert (await client.call_tool("team", {"message": "hi", "session": "1"})).is_error
            return await client.call_tool("team", {"message": "9000", "session": session})

    assert (asyncio.run(converse()).structured_content["status"], ledger(project)) == ("paused", [])
    served.decide(served.json("/v1/approvals", token=STAFF)[0]["id"])
    assert ledger(project) == ["9000"]


def test_a_team_that_moves_keeps_its_sessions_or_does_not_start(project):
    bank(project)
    project.env["CRUMB_STORE"] = str(project.folder / "store.db")
    Served(project).run("refund", session="s")
    first = project.folder / "team.yaml"
    project.write("next/team.yaml", first.read_text())
    project.folder /= "next"
    assert f"--team-id {first}" in project.cli("serve", "team.yaml", "--listen", "0", code=2).stderr
    assert Served(project, "--team-id", first).run("more", session="s")["last_agent"] == "Refunds"
