"""A scratch project for the real binary, and a model on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pexpect

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BINARY = str(ROOT / "target/debug/crumb-agents")
INTEROP = ROOT / "target/interop"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def wait_for_port(port):
    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_open)


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)


class Handler(BaseHTTPRequestHandler):
    def body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0)))

    def send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Model:
    """Speaks Chat Completions. `answer` maps a request to a text, or to a list of (tool, arguments)."""

    def __init__(self):
        self.requests, self.replies = [], []
        self.answer = lambda _: self.replies.pop(0) if self.replies else "Done."
        model = self

        class Chat(Handler):
            def do_POST(self):
                request = json.loads(self.body())
                model.requests.append(request)
                reply = model.answer(request)
                calls = [] if isinstance(reply, str) else reply
                functions = [{"name": name, "arguments": json.dumps(args)} for name, args in calls]
                calls = [{"index": index, "function": function} for index, function in enumerate(functions)]
                chunk = {
                    "choices": [
                        {"delta": {"tool_calls": calls} if calls else {"content": reply}, "finish_reason": "stop"}
                    ]
                }
                self.send(200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

        self.url = Server(Chat).url

    def tools(self, index=0):
        return {tool["function"]["name"]: tool["function"] for tool in self.requests[index].get("tools", [])}

    def results(self):
        return [message["content"] for message in self.requests[-1]["messages"] if message["role"] == "tool"]


class Project:
    def __init__(self, folder):
        self.folder, self.model, self.children = Path(folder), Model(), []
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "TERM": "xterm"}

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def team(self, **keys):
        model = {"providers": {"local": {"base_url": self.model.url}}, "model": "local/m"}
        self.write("team.yaml", json.dumps(model | keys))

    def with_server(self, agent=None, **server):
        self.team(agents={"A": {"mcp_servers": ["s"], **(agent or {})}}, mcp_servers={"s": server})

    def cli(self, *args, code=0):
        ran = subprocess.run(
            [BINARY, *args],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert code is None or ran.returncode == code, ran.stdout + ran.stderr
        return ran

    def call(self, *turns):
        """Runs the team with a model that makes these calls, one turn each, and gives their results."""
        self.model.replies = [turn if isinstance(turn, list) else [turn] for turn in turns]
        self.last = self.cli("run", "team.yaml", "go", "--events")
        return self.model.results()

    def terminal(self, *args, columns=120):
        return pexpect.spawn(
            BINARY, list(args), cwd=self.folder, env=self.env, encoding="utf-8", timeout=25, dimensions=(40, columns)
        )

    def start(self, *command, port, **env):
        child = subprocess.Popen(
            command, cwd=self.folder, env=self.env | env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )
        self.children.append(child)
        wait_for_port(port)
        return child
