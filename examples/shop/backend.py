"""A shop's site with the chat box on it. Its one job for the chat is to get each visitor a token.

    export CRUMB_TOKEN=for-the-backend CRUMB_STAFF_TOKEN=for-staff
    crumb-agents serve agents/desk.yaml --script agents/desk.script.yaml --allow-origin http://localhost:8000 &
    python3 examples/shop/backend.py

The shop is then at http://localhost:8000, and the staff console at http://localhost:8700.
"""

import hashlib
import json
import os
import secrets
import urllib.request
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DESK_URL = os.environ.get("DESK_URL", "http://localhost:8700")
PORT = int(os.environ.get("PORT", "8000"))
CRUMB_TOKEN = os.environ["CRUMB_TOKEN"]


def customer_token(session: str) -> str:
    body = json.dumps({"session": session}).encode()
    request = urllib.request.Request(f"{DESK_URL}/v1/sessions", body, {"Authorization": f"Bearer {CRUMB_TOKEN}"})
    with urllib.request.urlopen(request) as response:
        return str(json.load(response)["token"])


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        page = Path(__file__).with_name("index.html").read_text().replace("DESK_URL", DESK_URL)
        self.answer(page, {"Content-Type": "text/html; charset=utf-8"})

    def do_POST(self) -> None:
        # A real shop names the session after its signed-in customer. It never lets the browser choose the name.
        cookie = SimpleCookie(self.headers.get("Cookie", "")).get("visitor")
        visitor = cookie.value if cookie and cookie.value.isalnum() else secrets.token_hex(16)
        session = "visitor-" + hashlib.sha256(visitor.encode()).hexdigest()[:20]

        headers = {"Content-Type": "application/json", "Set-Cookie": f"visitor={visitor}; HttpOnly; SameSite=Lax"}
        self.answer(json.dumps({"token": customer_token(session)}), headers)

    def answer(self, body: str, headers: dict[str, str]) -> None:
        self.send_response(200)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


ThreadingHTTPServer(("127.0.0.1", PORT), Shop).serve_forever()
