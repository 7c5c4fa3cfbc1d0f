"""The REPL, through a real pseudo-terminal and a terminal emulator."""

import json
import re
import threading

import pexpect
import pyte
import pytest
from harness import Handler, Server

PAY = {"name": "pay", "parameters": {"n": "integer"}, "sh": "echo $ARG_N >> ledger", "needs_approval": True}
AGENTS = {"Triage": {"handoffs": ["Refunds"]}, "Refunds": {"instructions": "Refund.", "tools": [PAY]}}


class Chat:
    def __init__(self, project, *flags):
        self.child, self.screen = project.terminal("chat", "team.yaml", *flags), pyte.Screen(120, 40)
        self.stream, self.raw = pyte.Stream(self.screen), ""
        self.child.logfile_read = self
        self.child.expect("> ")

    def write(self, text):
        self.raw += text
        self.stream.feed(text)

    def flush(self):
        pass

    def type(self, keys, until):
        self.child.send(keys)
        self.child.expect(until)

    def lines(self):
        return [line.rstrip() for line in self.screen.display]


@pytest.fixture
def chat(project):
    project.team(agents=AGENTS)
    return Chat(project)


def test_a_handoff_an_approval_markdown_and_the_way_back(project, chat):
    answer = "**Paid** in `full`.\n\n| a | b |\n|---|---|\n| long cell | 2 |\n\x1b]0;owned\x07"
    project.model.replies = [[("transfer_to_refunds", {})], [("pay", {"n": 200})], answer]
    chat.type("cracked jar\r", until=r"Approve\?")
    assert 'Refunds wants to call pay {"n":200}' in chat.lines()
    chat.type("y\r", until="Refunds> ")
    lines = chat.lines()
    assert "Triage  handoff → Refunds" in lines and lines[lines.index("Paid in full.") - 1] == "Refunds"
    assert any(re.match(r"│long cell *│ *2 *│", line) for line in lines), lines
    assert "\x1b]" not in chat.raw and (project.folder / "ledger").read_text() == "200\n"

    chat.type("\x04", until=pexpect.EOF)
    again = Chat(
        project, "--session", re.search(r"To come back: crumb-agents chat team.yaml --session (\S+)", chat.raw)[1]
    )
    assert "Refunds>" in again.lines()
    again.type("\x12crack", until="cracked jar")


def test_ctrl_c_stops_a_stream_or_a_question_and_the_chat_goes_on(project):
    released = threading.Event()

    class Endless(Handler):
        def do_POST(self):
            self.body()
            self.send(
                200,
                f"data: {json.dumps({'choices': [{'delta': {'content': 'Once upon'}}]})}\n\n".encode(),
                **{"content-length": 9999},
            )
            released.wait(60)

    project.team(
        agents={"A": {"model": "slow/m"}, "B": {"tools": [PAY]}},
        providers={"slow": {"base_url": Server(Endless).url}, "local": {"base_url": project.model.url}},
    )
    chat = Chat(project)
    chat.type("a story\r", until="Once upon")
    chat.type("\x03", until="A> ")
    released.set()
    project.model.replies = [[("pay", {"n": 1})], "Fine."]
    chat.type("/agent B\r", until="B> ")
    chat.type("pay\r", until=r"Approve\?")
    chat.type("\x03", until=r"Stopped[\s\S]*B> ")
    chat.type("never mind\r", until="Fine")
    assert "was not run" in project.model.results()[0] and not (project.folder / "ledger").exists()


def test_e_edits_a_call_and_a_refused_change_is_asked_again(project, chat):
    project.model.replies = [[("transfer_to_refunds", {})], [("pay", {"n": 200})], "Paid."]
    chat.type("cracked jar\r", until="e to edit")
    for typed, shown in [("x", "refused the change[\\s\\S]*Approve\\?"), ("\x7f", "Refunds> ")]:
        chat.type("e\r", until="n: 200")
        chat.type(f"{typed}\r", until="A note")
        chat.type("One jar.\r", until=r"The call is now[\s\S]*Approve\?")
        chat.type("y\r", until=shown)

    assert (project.folder / "ledger").read_text() == "20\n"
    assert "with this note: One jar." in project.model.results()[-1]


def test_reload_keeps_the_conversation_and_survives_a_mistake(project, chat):
    chat.type("first\r", until=r"Done[\s\S]*Triage> ")
    project.write("team.yaml", "agents: {Triage: {instrctions: x}}")
    chat.type("/reload\r", until=r"did you mean[\s\S]*Triage> ")
    project.team(agents={"Triage": {"instructions": "New rules."}})
    chat.type("/rel\t\r", until=r"Reloaded[\s\S]*Triage> ")
    chat.type("\x1b[200~two\nlines\x1b[201~ and\\\rthree\r", until="Done")
    assert [message["content"] for message in project.model.requests[-1]["messages"]] == [
        "New rules.",
        "first",
        "Done.",
        "two\nlines and\nthree",
    ]


def test_no_color_and_a_narrow_terminal(project):
    project.team(agents={"A": {"tools": [{"name": "t", "template": "長い" * 99}]}})
    project.env["NO_COLOR"] = "1"
    project.model.replies = [[("t", {})]]
    child = project.terminal("run", "team.yaml", "go", columns=40)
    child.expect(pexpect.EOF)
    screen = pyte.Screen(40, 20)
    pyte.Stream(screen).feed(child.before)
    assert not re.search(r"\x1b\[[0-9;]*m", child.before)
    assert [line.split()[0] for line in screen.display if line.strip()] == ["A", "A", "Done.", "A", "Answered"]
