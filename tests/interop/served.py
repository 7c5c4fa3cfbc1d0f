"""A bank's desk behind `serve`, for the tests of every protocol."""

import json
import urllib.error
import urllib.request

from harness import BINARY, free_port

CALLER, STAFF = "caller-token", "staff-token"


def desk(request):
    """Hands over on `refund`, credits a number, and otherwise says who it is and what it has heard."""
    messages, agent = request["messages"], request["messages"][0]["content"]
    heard = [message["content"] for message in messages if message["role"] == "user"]
    if agent == "Triage" and "refund" in heard[-1]:
        return [("transfer_to_refunds", {})]
    if messages[-1]["role"] == "tool" and "assistant" not in messages[-1]["content"]:
        return "Result: " + messages[-1]["content"].strip()
    if (amount := heard[-1].split()[-1]).isdigit():
        return [("credit", {"amount": int(amount)})]
    return f"{agent} heard {' | '.join(heard)}"


def bank(project, credit="echo $ARG_AMOUNT >> ledger; echo credited $ARG_CUSTOMER", **keys):
    project.model.answer = desk
    tool = {
        "parameters": {"amount": "integer", "customer": "string"},
        "bind": {"customer": "{{ vars.customer }}"},
        "needs_approval": "args.amount > 5000",
        "sh": credit,
    }
    project.team(
        agents={
            "Triage": {"instructions": "Triage", "handoffs": ["Refunds"]},
            "Refunds": {"instructions": "Refunds", "tools": ["credit"]},
        },
        tools={"credit": tool},
        vars={"customer": {"type": "string", "default": "nobody"}},
        **keys,
    )


class Served:
    def __init__(self, project, *flags, port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        command = [BINARY, "serve", "team.yaml", "--listen", str(self.port), *flags]
        self.process = project.start(*command, port=self.port, CRUMB_TOKEN=CALLER, CRUMB_STAFF_TOKEN=STAFF)

    def open(self, path, body=None, token=CALLER, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"authorization": f"Bearer {token}", **headers})
        try:
            return urllib.request.urlopen(request, timeout=90)
        except urllib.error.HTTPError as refusal:
            return refusal

    def json(self, path, body=None, token=CALLER, **headers):
        response = self.open(path, body, token, **headers)
        assert response.status == 200, response.read()
        return json.load(response)

    def run(self, message, **fields):
        return self.json("/v1/runs", {"message": message, **fields})

    def begin(self, message):
        """Starts a run, and hangs up."""
        with self.open("/v1/runs", {"message": message, "stream": True}) as response:
            return response.headers["x-crumb-run"]

    def status(self, run):
        return self.json(f"/v1/runs/{run}")["status"]

    def decide(self, call, decision="approve"):
        return self.json(f"/v1/approvals/{call}", {"decision": decision}, STAFF)


def ledger(project):
    file = project.folder / "ledger"
    return file.read_text().split() if file.exists() else []
