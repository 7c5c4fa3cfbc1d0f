"""The model server, a scratch folder, and whole-process measurements whose answers are checked."""

import json
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BENCHES = Path(__file__).resolve().parent.parent
CACHE = BENCHES.parent / "target" / "bench"
CHOSEN = os.environ.get("BENCH_BINARY")
BINARY = CHOSEN or str(BENCHES.parent / "target" / "release" / "crumb-agents")
TOOLS = str(CACHE / "release" / "bench-tools")
PADDING = "x" * 2000 + "END_OF_RESULT"
LOOKUP = {"description": "Look a key up.", "parameters": {"key": "string"}}
TEMPLATE = {"template": "{{ args.key }} " + PADDING}

SLOW_MS = 2500

Check = Callable[[str], bool]


class WrongAnswer(Exception):
    """The work was not done, so its time means nothing."""


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float

    def __str__(self) -> str:
        return f"{time(self.wall)} / {time(self.cpu)} / {self.megabytes:.0f} MB"


def typical(costs: Sequence[Cost]) -> Cost:
    median = statistics.median
    return Cost(median(it.wall for it in costs), median(it.cpu for it in costs), max(it.megabytes for it in costs))


def time(ms: float) -> str:
    return f"{ms / 1000:.2f} s" if ms >= 1000 else f"{ms:.0f} ms" if ms >= 100 else f"{ms:.1f} ms"


def table(header: Sequence[str]) -> None:
    print()
    row(header)
    row(["---"] * len(header))


def row(cells: Sequence[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def goal(text: str, is_met: bool) -> str:
    return f"{text}: {'met' if is_met else 'missed'}"


def setup(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)


def build(crate: Path) -> None:
    manifest = crate / "Cargo.toml"
    setup("cargo", "build", "-q", "--release", "--locked", "--manifest-path", manifest, "--target-dir", CACHE)


def from_conda(name: str, version: str) -> Path:
    """Installs it once, and gives the folder of its programs."""
    if not (CACHE / name).exists():
        setup("micromamba", "create", "-y", "-q", "-p", CACHE / name, "-c", "conda-forge", f"{name}={version}")
    return CACHE / name / "bin"


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, {platform.system()}"


def answers(text: str, count: int = 1) -> Check:
    """Every line is `text`, bare or as a result object."""

    def check(output: str) -> bool:
        lines = (json.loads(line)["final_output"] if line[0] == "{" else line for line in output.splitlines() if line)
        return [line.strip() for line in lines] == [text.strip()] * count

    return check


class Lab:
    def __init__(self, folder: Path, port: int, secure_port: int) -> None:
        self.folder, self.address = folder, f"127.0.0.1:{port}"
        self.url, self.secure_url = f"http://{self.address}/v1", f"https://127.0.0.1:{secure_port}/v1"
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": "bench-key-0123456789",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
        }

    def write(self, name: str, text: str) -> str:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return str(path)

    def team(self, api: str = "chat", url: str | None = None, **keys: Any) -> str:
        """A worker with the tool `lookup`, unless `keys` say otherwise."""
        team = {
            "providers": {"openai": {"api": api, "base_url": url or self.url}},
            "model": "m",
            "limits": {"max_turns": 10_000},
            "agents": {"Worker": {"instructions": "You are a worker.", "tools": ["lookup"]}},
            "tools": {"lookup": LOOKUP | TEMPLATE},
        }
        return self.write("team.yaml", json.dumps(team | keys, indent=2))

    def rows(self, message: str, count: int) -> str:
        return self.write("rows.jsonl", "".join(json.dumps({"id": n, "message": message}) + "\n" for n in range(count)))

    def forget_runs(self) -> None:
        shutil.rmtree(self.folder / "home" / ".local", ignore_errors=True)

    def once(self, command: Sequence[str], check: Check, stdin: str = os.devnull) -> Cost:
        report, out, errors = (self.folder / name for name in ("cost", "out", "errors"))
        with open(stdin) as source, out.open("w") as sink, errors.open("w") as notes:
            measured = [TOOLS, "measure", str(report), *command]
            code = subprocess.call(measured, env=self.env, cwd=self.folder, stdin=source, stdout=sink, stderr=notes)
        if code != 0 or not check(out.read_text()):
            raise WrongAnswer(f"{command} exited with {code}:\n{out.read_text()[:500]}\n{errors.read_text()[-1500:]}")
        return Cost(*map(float, report.read_text().split()))

    def measure(self, command: Sequence[str], check: Check) -> Cost:
        """The median of about a second of runs (3 to 100), after one to warm the caches. A slow run counts alone."""
        first = self.once(command, check)
        if first.wall > SLOW_MS:
            return first
        return typical([self.once(command, check) for _ in range(min(100, max(3, int(1000 / first.wall))))])


@contextmanager
def open_lab() -> Iterator[Lab]:
    if not CHOSEN:
        setup("cargo", "build", "-q", "--release", "--locked", "--manifest-path", BENCHES.parent / "Cargo.toml")
    build(BENCHES / "tools")
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        folder = Path(name)
        certificate, key = folder / "certificate.pem", folder / "key.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        openssl = ["openssl", *request.split(), *extensions.split(), "-out", str(certificate), "-keyout", str(key)]
        subprocess.run(openssl, check=True, capture_output=True)
        with subprocess.Popen([TOOLS, "serve", certificate, key], stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                yield Lab(folder, *map(int, server.stdout.readline().split()))
            finally:
                server.kill()
