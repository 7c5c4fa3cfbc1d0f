"""The trace page in a real browser, and the OpenTelemetry export against the official definitions."""

import json
import socket

import pytest
from harness import Handler, Server
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

MARKUP = "</pre><img src=x onerror=alert(1)>"


@pytest.fixture
def team(project):
    lookup = {"name": "lookup", "parameters": {"q": "string"}, "template": "{{ args.q }}"}
    project.team(
        agents={"Triage": {"handoffs": ["B"]}, "<B>": {"tools": [{"as_tool": "Expert"}]}, "Expert": {"tools": [lookup]}}
    )
    handoff, nested = [("transfer_to__b_", {})], [("expert", {"input": "private question"})]
    project.model.replies = [handoff, nested, [("lookup", {"q": MARKUP})], "private answer", "private reply"]
    return project


def open_page(project, browser, **options):
    project.write("trace.html", project.cli("trace", "--html").stdout)
    page = browser.new_page(**options)
    page.fetched = []
    page.on("request", lambda request: page.fetched.append(request.url))
    page.goto((project.folder / "trace.html").as_uri())
    return page


def test_the_page_is_whole_offline_and_keeps_text_as_text(team, browser):
    team.cli("run", "team.yaml", MARKUP)
    page = open_page(team, browser)
    assert page.locator(".lane b").all_inner_texts() == ["Triage", "<B>", "Expert"]
    assert (page.locator(".arrow.on").count(), page.locator("img").count(), len(page.fetched)) == (2, 0, 1)
    result = page.locator("details:has(> summary:has-text('tool lookup')) pre").last
    assert not result.is_visible()
    page.click("summary:has-text('tool lookup')")
    result.wait_for()
    assert result.text_content() == MARKUP

    phone = open_page(team, browser, color_scheme="dark", viewport={"width": 360, "height": 700})
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    background = "getComputedStyle(document.body).backgroundColor"
    assert phone.evaluate(background) != page.evaluate(background)


def test_the_page_of_a_long_run_has_every_step(project, browser):
    project.team(
        agents={"A": {"tools": [{"name": "t", "template": "x"}]}}, limits={"max_turns": 1001, "max_repeats": 1000}
    )
    project.write("script.yaml", json.dumps({"A": [{"call": "t"}] * 1000 + [{"say": "Done."}]}))
    project.cli("run", "team.yaml", "go", "--script", "script.yaml")
    assert open_page(project, browser).locator("details").count() == 2001


@pytest.mark.parametrize("with_text", [False, True])
def test_the_export_follows_the_genai_conventions(team, with_text):
    received = []

    class Collector(Handler):
        def do_POST(self):
            received.append((self.path, self.headers["x-key"], self.body()))
            self.send(200)

    team.env |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": Server(Collector).url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-key=a%20b",
        "OTEL_SERVICE_NAME": "desk",
    }
    team.env |= {
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": str(with_text),
        "OTEL_EXPORTER_OTLP_TIMEOUT": "20000",
    }
    team.cli("run", "team.yaml", "private message")
    [(path, key, body)] = received
    assert (path, key, b"private" in body) == ("/v1/traces", "a b", with_text)
    [resource] = ExportTraceServiceRequest.FromString(body).resource_spans
    assert resource.resource.attributes[0].value.string_value == "desk"
    spans = {span.span_id: span for span in resource.scope_spans[0].spans}
    span, lineage = next(span for span in spans.values() if span.name == "execute_tool lookup"), []
    while span:
        assert len(span.trace_id) == 16 and 1e18 < span.start_time_unix_nano <= span.end_time_unix_nano
        lineage.append(span.name)
        span = spans.get(span.parent_span_id)
    assert lineage == [
        "execute_tool lookup",
        "invoke_agent Expert",
        "execute_tool expert",
        "invoke_agent <B>",
        "invoke_workflow team",
    ]
    chats = [{field.key: field.value for field in span.attributes} for span in spans.values() if span.name == "chat m"]
    assert len(chats) == 5 and chats[0]["gen_ai.usage.input_tokens"].HasField("int_value")


def test_a_collector_that_never_answers_does_not_fail_the_run(team):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        team.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        ran = team.cli("run", "team.yaml", "go")
    assert ran.stdout == "private reply\n" and "did not answer in time" in ran.stderr
