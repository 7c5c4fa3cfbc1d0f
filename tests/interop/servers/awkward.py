"""A stdio server with the faults that real ones have. With an argument it speaks only the stateless revision."""

import json
import sys

STATELESS = len(sys.argv) > 1
EITHER = {"anyOf": [{"properties": {"id": {"type": "string"}}}, {"properties": {"tags": {"type": "array"}}}]}
names = ["files/read it", "files.read_it", "x" * 80, "grow", "die", "hang", "structured", "refuse"]
subscription = None


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name):
    if name == "die":
        sys.exit("out of memory")
    if name == "grow":
        names.append("grown")
        meta = {"_meta": {"io.modelcontextprotocol/subscriptionId": subscription}} if STATELESS else {}
        send(method="notifications/tools/list_changed", params=meta)
    if name == "structured":
        return {"content": [], "structuredContent": {"n": 1}}
    return {"content": [{"type": "text", "text": name}], "isError": name == "refuse"}


def page(cursor):
    part = names[:2] if cursor is None else names[2:]
    return {"tools": [{"name": name, "inputSchema": EITHER} for name in part], "nextCursor": ""}


print("a banner that is not JSON", flush=True)
for request in map(json.loads, sys.stdin):
    method, params = request.get("method"), request.get("params") or {}
    with open("heard", "a") as heard:
        print(method, params.get("name", ""), file=heard)
    about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "awkward", "version": "1"}}
    modern = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if STATELESS else {}
    if method == "server/discover" and not STATELESS:
        sys.exit("unknown method")
    elif method == "server/discover":
        send(id=request["id"], result={"supportedVersions": ["2026-07-28"], **about, **modern})
    elif method == "initialize" and STATELESS:
        send(id=request["id"], error={"code": -32601, "message": "no handshake here"})
    elif method == "initialize":
        send(id=request["id"], result={"protocolVersion": "2024-11-05", **about})
    elif method == "subscriptions/listen":
        subscription = request["id"]
        meta = {"io.modelcontextprotocol/subscriptionId": subscription}
        send(
            method="notifications/subscriptions/acknowledged",
            params={"notifications": params["notifications"], "_meta": meta},
        )
    elif method == "tools/list":
        send(id=request["id"], result=page(params.get("cursor")) | modern)
    elif method == "tools/call" and params["name"] != "hang":
        send(id=request["id"], result=call(params["name"]) | modern)
