//! What each API is sent, and how its streams and faults are read.

use crate::support::*;

const TEAM: &str = "agents: {A: {tools: {name: echo, parameters: {n: {type: integer, optional: true}}, command: cat}}}";

fn chunk(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn piece(index: Value, id: Value, name: Value, arguments: Value) -> Value {
    chunk(
        json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}),
    )
}

#[test]
fn a_stream_can_arrive_a_byte_at_a_time() {
    for wire in WIRES {
        let project = Project::on(wire, TEAM).replies([
            call("echo", json!({"n": 1})).in_chunks_of(1),
            say("Héllo, 世界").in_chunks_of(1),
        ]);
        assert_eq!(project.run().ok().text("/final_output"), "Héllo, 世界");
        assert_eq!(project.results(), [r#"{"n":1}"#]);
    }
}

#[test]
fn chat_calls_are_assembled_however_a_server_labels_them() {
    const NULL: Value = Value::Null;
    let (one, two, echo) = (
        || json!(r#"{"n":1}"#),
        || json!(r#"{"n":2}"#),
        || json!("echo"),
    );
    for pieces in [
        vec![
            piece(json!(0), json!("a"), echo(), one()),
            piece(json!(0), json!("b"), echo(), two()),
        ],
        vec![
            piece(NULL, json!("a"), echo(), json!("{\"n\"")),
            piece(NULL, NULL, NULL, json!(":1}")),
            piece(NULL, json!("b"), echo(), two()),
        ],
        vec![
            piece(json!(0), json!(""), echo(), one()),
            piece(json!(0), json!(""), echo(), two()),
        ],
        vec![
            piece(json!(0), json!("a"), echo(), json!("{\"n\"")),
            piece(json!(1), json!("b"), echo(), two()),
            piece(json!(0), json!(""), json!(""), json!(":1}")),
        ],
        vec![
            piece(json!(0), json!("a"), echo(), json!("{\"n\"")),
            piece(json!(0), json!("a"), echo(), json!(":1}")),
            piece(json!(1), json!("a"), echo(), two()),
        ],
        vec![
            piece(json!(0), json!("a"), json!("ec"), NULL),
            piece(json!(0), NULL, json!("ho"), one()),
            piece(json!(1), json!("b:1"), echo(), json!({"n": 2})),
        ],
        vec![
            piece(json!(0), json!("a"), echo(), one()),
            piece(json!(1), json!("a"), echo(), one()),
            piece(json!(2), json!("b"), echo(), two()),
        ],
    ] {
        let noise = [
            json!({"choices": [], "prompt_filter_results": []}),
            json!({"id": "", "choices": [{"index": 0}]}),
        ];
        let reply = events(
            noise
                .into_iter()
                .chain(pieces.clone())
                .chain([json!({"choices": [{"finish_reason": "stop"}]})]),
        );
        let project = Project::on(Wire::Chat, TEAM).replies([reply.clone(), reply, say("Done.")]);
        project.run().ok();
        assert_eq!(
            project.results(),
            [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":1}"#, r#"{"n":2}"#],
            "{pieces:?}"
        );
    }
}

#[test]
fn passing_faults_are_retried_and_the_answer_is_printed_once() {
    for wire in WIRES {
        let in_stream = events([
            json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        ]);
        for fault in [
            status(429, "slow down"),
            status(503, "busy"),
            status(400, "odd").header("x-should-retry", "true"),
            say("The answer.").broken_at(600),
            in_stream,
        ] {
            let project = Project::on(wire, TEAM).replies([fault, say("The answer.")]);
            assert_eq!(
                project
                    .cli(&["run", "team.yaml", "hi"])
                    .ok()
                    .tells("trying again")
                    .stdout,
                "The answer.\n"
            );
        }
    }
}

#[test]
fn lasting_faults_are_shown_and_not_retried() {
    for (fault, shown) in [
        (status(401, "Incorrect key"), "Check the key"),
        (status(429, "insufficient_quota"), "insufficient_quota"),
        (
            status(429, "later").header("retry-after-ms", "500000"),
            "a wait of 500 s",
        ),
        (
            status(500, "never").header("x-should-retry", "false"),
            "never",
        ),
        (status(404, "no such route"), "{api: chat}"),
        (
            raw(r#"[{"error": {"message": "in a list"}}]"#).with_status(400),
            "Bad Request: in a list",
        ),
        (
            raw(r#"{"object": "error", "message": "flat"}"#).with_status(400),
            "Bad Request: flat",
        ),
        (
            raw(r#"{"error": {"message": "x", "metadata": {"raw": "upstream"}}}"#).with_status(400),
            "x (upstream)",
        ),
        (
            raw("<html>Forbidden</html>").with_status(403),
            "<html>Forbidden",
        ),
        (raw(r#"{"error": "no model loaded"}"#), "no model loaded"),
        (
            events([
                json!({"type": "response.failed", "response": {"error": {"code": "invalid_prompt", "message": "bad prompt"}}}),
            ]),
            "bad prompt",
        ),
    ] {
        let ran = Project::new(TEAM)
            .replies([fault])
            .run()
            .exits(1)
            .tells(shown);
        assert_eq!(ran.text("/error/kind"), "provider");
    }
}

#[test]
fn retries_are_bounded_and_a_failed_run_can_be_resumed() {
    let project = Project::new(TEAM).replies([
        status(500, "down"),
        status(500, "down"),
        status(500, "down"),
        say("Back."),
    ]);
    let ran = project.run().exits(1).tells("tried 3 times");
    assert_eq!(
        project
            .cli(&["resume", &ran.text("/run"), "--json"])
            .ok()
            .json()["usage"]["requests"],
        4
    );
}

#[test]
fn a_cut_off_call_never_runs_and_a_cut_off_or_empty_answer_is_no_success() {
    for wire in WIRES {
        let project = Project::on(wire, TEAM).replies([
            call("echo", json!("")).at_token_limit(),
            say("Half an ans").at_token_limit(),
            say(""),
            say(""),
        ]);
        project.run().exits(1).tells("was cut off");
        assert_has(&project.results()[0], "was not run");
        project.run().exits(1).tells("empty answer");
    }
}

#[test]
fn a_refusal_is_reported() {
    let item = json!({"type": "message", "content": [{"type": "refusal", "refusal": "I cannot."}]});
    let responses = events([json!({"type": "response.completed", "response": {"output": [item]}})]);
    for (wire, reply) in [
        (Wire::Responses, responses),
        (
            Wire::Chat,
            events([chunk(json!({"refusal": "I cannot."})), json!("[DONE]")]),
        ),
    ] {
        Project::on(wire, TEAM)
            .replies([reply])
            .run()
            .exits(1)
            .tells("refused to answer: I cannot.");
    }
}

#[test]
fn reasoning_goes_back_to_its_own_model_alone() {
    let team =
        "agents: {A: {model: one, tools: {name: t, template: x}, handoffs: B}, B: {model: two}}";
    let project = Project::new(team).replies([
        call("t", json!({})).thinking(),
        transfer("b").thinking(),
        say("Done."),
    ]);
    project.run().ok();
    let reasoning = |request: &Request| {
        request
            .history()
            .iter()
            .filter(|item| item["type"] == "reasoning")
            .count()
    };
    assert_eq!(
        project.requests().iter().map(reasoning).collect::<Vec<_>>(),
        [0, 1, 0]
    );
}

#[test]
fn commentary_is_sent_back_but_is_not_the_answer() {
    let said = |phase: &str, text: &str| json!({"type": "message", "id": phase, "role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": text}]});
    let reply = events([
        json!({"type": "response.completed", "response": {"output": [said("final_answer", "Four."), said("commentary", "Easy.")]}}),
    ]);
    let project = Project::new(TEAM).replies([reply, say("Yes.")]);
    assert_eq!(
        project
            .run_with(&["--session", "s"])
            .ok()
            .text("/final_output"),
        "Four."
    );
    project.run_with(&["--session", "s"]).ok();
    assert_eq!(project.requests()[1].history()[2]["phase"], "commentary");
}

#[test]
fn settings_reach_the_request_and_optional_fields_stay_optional() {
    let settings = "model_settings: {temperature: 0.2, max_tokens: 50, reasoning_effort: low, extra_body: {seed: 1}}";
    let project = Project::new(&format!("{TEAM}\n{settings}"))
        .with_default_model()
        .env("OPENAI_API_KEY", "sk-1")
        .replies([say("Hi.")]);
    project.run().ok();
    let request = &project.requests()[0];
    assert_eq!(request.header("authorization"), Some("Bearer sk-1"));
    let sent = [
        "model",
        "temperature",
        "max_output_tokens",
        "reasoning",
        "seed",
    ]
    .map(|field| request.body[field].clone());
    assert_eq!(
        json!(sent),
        json!(["gpt-6.1-terra", 0.2, 50, {"effort": "low"}, 1])
    );
    assert_eq!(
        request.tools()[0]["parameters"]["properties"]["n"]["type"],
        json!(["integer", "null"])
    );
}
