"""What the conformance suite leaves out: refreshing, and where the tokens are kept."""

import json
import stat
from urllib.parse import parse_qs, urlparse

from harness import HERE, Handler, Server


def test_a_token_is_private_and_is_refreshed(project):
    valid, grants = [], []

    class Service(Handler):
        def json(self, value):
            self.send(200, json.dumps(value).encode(), content_type="application/json")

        def do_GET(self):
            query = {name: value for name, [value] in parse_qs(urlparse(self.path).query).items()}
            if "protected-resource" in self.path:
                self.json({"resource": f"{url}/mcp", "authorization_servers": [url]})
            elif "authorization-server" in self.path:
                endpoints = {f"{name}_endpoint": f"{url}/{name}" for name in ["authorization", "token", "registration"]}
                self.json({"issuer": url, "code_challenge_methods_supported": ["S256"], **endpoints})
            elif "state" in query:
                self.send(302, location=f"{query['redirect_uri']}?code=c&state={query['state']}")
            else:
                self.send(405)

        def do_POST(self):
            body = self.body().decode()
            if self.path == "/registration":
                return self.json({"client_id": "c", "redirect_uris": []})
            if self.path == "/token":
                grants.extend(parse_qs(body)["grant_type"])
                valid[:] = [f"Bearer t{len(grants)}"]
                return self.json({"access_token": f"t{len(grants)}", "token_type": "Bearer", "refresh_token": "r"})
            if self.headers["authorization"] not in valid:
                return self.send(401, www_authenticate="Bearer")
            request = json.loads(body)
            about = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
            result = {"initialize": about, "tools/list": {"tools": []}}.get(request["method"])
            outcome = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
            self.json({"jsonrpc": "2.0", "id": request["id"], **outcome}) if "id" in request else self.send(202)

    url = Server(Service).url
    project.with_server(url=f"{url}/mcp")
    project.env["BROWSER"] = str(HERE / "browser")
    assert "crumb-agents login team.yaml s" in project.cli("run", "team.yaml", "go", code=1).stderr
    project.cli("login", "team.yaml")
    project.cli("run", "team.yaml", "go")
    valid.clear()
    project.cli("run", "team.yaml", "go")
    assert grants == ["authorization_code", "refresh_token"]
    assert {stat.S_IMODE(file.stat().st_mode) for file in project.folder.glob(".local/state/*/tokens/*")} == {0o600}

    project.cli("login", "team.yaml", "--logout")
    project.cli("run", "team.yaml", "go", code=1)
    project.with_server(url=f"{url}/mcp", headers={"Authorization": "${HEADER}"})
    project.env["HEADER"] = valid[0]
    project.cli("run", "team.yaml", "go")
