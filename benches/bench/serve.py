"""`serve` under load: its memory with many conversations open, and the latency that it adds."""

import json
import os
import re
import resource
import socket
import subprocess
import time as clock
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .lab import BINARY, TOOLS, Lab, WrongAnswer, goal, row, table, time

# The load generator sends the same one.
TOKEN = "bench-token-0123456789abcdef0123456789"
OPEN = 5000
IDLE_BOXES = 2000
RATE = 500
SECONDS = 10


@dataclass(frozen=True)
class Load:
    median: float
    p99: float
    most_open: float


def load(address: str, path: str, body: object, count: int, rate: int) -> Load:
    """The generator fails unless every response has the model's last answer."""
    command = [TOOLS, "load", address, path, json.dumps(body), str(count), str(rate)]
    try:
        ran = subprocess.run(command, capture_output=True, text=True, timeout=count / rate + 30)
    except subprocess.TimeoutExpired as error:
        raise WrongAnswer(f"{path} left requests unanswered") from error
    if ran.returncode != 0:
        raise WrongAnswer(ran.stderr[:1500])
    return Load(*map(float, ran.stdout.split()))


@contextmanager
def serving(lab: Lab) -> Iterator[tuple[str, int]]:
    """A new server: its address and process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, log = f"127.0.0.1:{port}", lab.folder / "serve.log"
    command = [BINARY, "serve", lab.team(), "--listen", address]
    env = lab.env | {"CRUMB_TOKEN": TOKEN}
    lab.forget_runs()
    with log.open("w") as sink, subprocess.Popen(command, env=env, cwd=lab.folder, stdout=sink, stderr=sink) as server:
        try:
            deadline = clock.monotonic() + 10
            while not is_listening(port):
                if server.poll() is not None or clock.monotonic() > deadline:
                    raise WrongAnswer(f"the server did not start:\n{log.read_text()[-1500:]}")
                clock.sleep(0.02)
            yield address, server.pid
        finally:
            server.kill()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def check_stored(lab: Lab, count: int) -> None:
    """A stream can hold the answer though its run then failed, so the store must agree."""
    command = [BINARY, "runs", "--limit", str(count + 1)]
    lab.once(command, lambda output: output.count("completed") == count)


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def open_chat_box(address: str, session: str) -> socket.socket:
    """Gets a customer token, sends a message, and follows the session's events as far as the answer."""

    def post(path: str, token: str, body: object) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {token}"}
        request = urllib.request.Request(f"http://{address}/v1/sessions{path}", json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as response:
            return dict(json.load(response))

    token = post("", TOKEN, {"session": session})["token"]
    post(f"/{session}/messages", token, {"message": "go turns=0"})

    host, port = address.split(":")
    box = socket.create_connection((host, int(port)), timeout=10)
    head = f"GET /v1/sessions/{session}/events HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\r\n"
    box.sendall(head.encode())

    received = b""
    while b"done after 0 results" not in received:
        if not (more := box.recv(4096)):
            raise WrongAnswer(f"the stream of {session} ended: {received!r}")
        received += more
    return box


def idle_chat_boxes(lab: Lab) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with serving(lab) as (address, pid), ExitStack() as boxes:
        for number in range(IDLE_BOXES):
            boxes.enter_context(open_chat_box(address, f"s{number}"))
        clock.sleep(1)

        before = processor_seconds(pid)
        clock.sleep(5)
        busy = (processor_seconds(pid) - before) / 5
        megabytes = peak_megabytes(pid)

    name = f"peak memory, {IDLE_BOXES:,} idle chat boxes"
    row([name, f"{megabytes:.0f} MB", "", "", goal("under 200 MB", megabytes < 200)])
    row(["share of one core that they keep busy", f"{busy:.1%}", "", "", ""])


def memory(lab: Lab) -> None:
    # Each lasts four seconds and all start within two, so they overlap.
    body = {"message": "go turns=3 delay=1000", "stream": True}
    with serving(lab) as (address, pid):
        result = load(address, "/v1/runs", body, OPEN, OPEN // 2)
        megabytes = peak_megabytes(pid)
        check_stored(lab, OPEN)
    if result.most_open < OPEN:
        raise WrongAnswer(f"the conversations did not all run at once: {result}")
    name = f"peak memory, {OPEN:,} streaming conversations open"
    row([name, f"{megabytes:.0f} MB", "", "", goal("under 500 MB", megabytes < 500)])
    # Had some waited for others to end, it would show here.
    row(["p99 length of those conversations", time(result.p99), time(4000), time(result.p99 - 4000), ""])


def latency(lab: Lab) -> None:
    message, count = "go turns=0", RATE * SECONDS
    request = {"model": "m", "stream": True, "messages": [{"role": "user", "content": message}]}
    direct = load(lab.address, "/v1/chat/completions", request, count, RATE)
    with serving(lab) as (address, _):
        body = {"message": message, "stream": True}
        load(address, "/v1/runs", body, RATE, RATE)  # Warms the connections and the store.
        served = load(address, "/v1/runs", body, count, RATE)
        check_stored(lab, RATE + count)
    for name, ours, theirs, verdict in [
        ("median", served.median, direct.median, ""),
        ("p99", served.p99, direct.p99, goal("under 5 ms added", served.p99 - direct.p99 < 5)),
    ]:
        row([f"{name} latency at {RATE} requests a second", time(ours), time(theirs), time(ours - theirs), verdict])


def measure(lab: Lab) -> None:
    table(["Measure", "Through `serve`", "Model server directly", "Added", "Goal"])
    latency(lab)
    memory(lab)
    idle_chat_boxes(lab)
