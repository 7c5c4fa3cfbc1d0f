//! Providers that refuse a setting or a message, interrupt a reply, cut a prompt or close a connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use crate::support::*;

const SESSION: &[&str] = &["--session", "s"];

fn ended(reason: &str, input_tokens: u64) -> Reply {
    let usage = json!({"prompt_tokens": input_tokens, "completion_tokens": 5});
    events([
        json!({"choices": [{"delta": {"content": "It is appro"}, "finish_reason": reason}], "usage": usage}),
    ])
}

fn error(status: u16, error: Value) -> Reply {
    raw(&json!({"error": error}).to_string()).with_status(status)
}

#[test]
fn a_refused_setting_is_dropped_said_once_and_remembered() {
    for (wire, setting, field, complaint) in [
        (
            Wire::Responses,
            "temperature: 0",
            "temperature",
            "Unsupported parameter: 'temperature'",
        ),
        (
            Wire::Responses,
            "reasoning_effort: none",
            "reasoning",
            "Unsupported value for 'reasoning.effort'",
        ),
        (
            Wire::Responses,
            "",
            "include",
            "Encrypted content is not supported with this model.",
        ),
        (
            Wire::Anthropic,
            "top_p: 0.5",
            "top_p",
            "`top_p` is deprecated for this model.",
        ),
        (
            Wire::Anthropic,
            "reasoning_effort: none",
            "thinking",
            "\"thinking.type.disabled\" is not supported",
        ),
        (
            Wire::Chat,
            "tool_choice: required",
            "tool_choice",
            "Thinking mode does not support this tool_choice",
        ),
        (
            Wire::Chat,
            "max_tokens: 50, extra_body: {max_tokens: 50}",
            "max_tokens",
            "Use 'max_completion_tokens' instead.",
        ),
    ] {
        let team = format!(
            "agents: {{A: {{tools: {{name: t, template: x}}, model_settings: {{{setting}}}}}}}"
        );
        let project = Project::on(wire, &team).answering(move |request| {
            if request.body.get(field).is_some() {
                status(400, complaint)
            } else {
                say("Hi.")
            }
        });

        let ran = project.piped(&["chat", "team.yaml"], "one\ntwo\n").ok();
        assert_eq!(ran.stderr.matches(complaint).count(), 1, "{}", ran.stderr);
        assert_eq!(project.requests().len(), 3, "{complaint}");
    }
}

#[test]
fn a_setting_is_kept_if_leaving_it_out_did_not_help() {
    let team = "agents: {A: {model_settings: {temperature: 0}}}";
    let complaint = || {
        status(
            400,
            "Invalid schema: the property 'temperature' has no type",
        )
    };
    let project = Project::new(team).replies([complaint(), complaint(), say("Hi.")]);

    let ran = project.piped(&["chat", "team.yaml"], "one\ntwo\n");
    assert_lacks(ran.stderr, "warning");
    assert_eq!(project.requests()[2].body["temperature"], 0.0);
}

#[test]
fn a_ban_on_calls_and_a_token_limit_are_never_dropped() {
    let team = "agents: {A: {tools: {name: t, template: x}, model_settings: {tool_choice: none, max_tokens: 50}}}";
    let project = Project::on(Wire::Anthropic, team)
        .replies([status(400, "tool_choice and max_tokens are wrong")]);

    project.run().exits(1);
    assert_eq!(project.requests().len(), 1);
}

#[test]
fn reasoning_is_turned_off_where_it_rules_out_tools() {
    let project =
        Project::on(Wire::Chat, "agents: {A: {tools: {name: t, template: x}}}").replies([
            status(
                400,
                "Function tools with reasoning_effort are not supported",
            ),
            say("Hi."),
        ]);

    project.run().ok();
    assert_eq!(project.requests()[1].body["reasoning_effort"], "none");
}

#[test]
fn the_default_token_limit_gives_way_to_a_smaller_one() {
    let project = Project::on(Wire::Anthropic, "agents: {A: {}}")
        .replies([status(400, "max_tokens: 64000 > 32000"), say("Hi.")]);

    project.run().ok();
    let limits: Vec<_> = project
        .requests()
        .iter()
        .map(|request| request.body["max_tokens"].clone())
        .collect();
    assert_eq!(limits, [64_000, 16_384]);
}

#[test]
fn the_schema_is_in_the_first_request_wherever_the_provider_does_not_show_it() {
    for wire in WIRES {
        let team = format!(
            "providers: {{local: {{api: {}, base_url: '${{MODEL_URL}}'}}}}\nagents: {{A: {{model: local/m, output_schema: {{shelf: string}}}}}}",
            wire.name()
        );
        let project = Project::new(&team).replies([
            status(400, "json_schema is unavailable"),
            say(r#"{"shelf": "b"}"#),
        ]);

        project.run().ok();
        assert_has(project.requests()[0].instructions(), "shelf");
        assert_lacks(project.requests()[1].body.to_string(), "json_schema");
    }
}

#[test]
fn an_unknown_model_gets_advice_on_choosing_another() {
    for reply in [
        error(
            404,
            json!({"code": "model_not_found", "message": "No such thing."}),
        ),
        error(
            404,
            json!({"type": "not_found_error", "message": "model: old"}),
        ),
        error(
            404,
            json!({"message": "model \"old\" not found, try pulling it first"}),
        ),
        error(400, json!({"message": "a/old is not a valid model ID"})),
    ] {
        let ran = Project::new("agents: {A: {model: old}}")
            .replies([reply])
            .run()
            .exits(1)
            .tells("`model: openai/NAME`");
        assert_lacks(ran.stderr, "api: chat");
    }
}

#[test]
fn an_interrupted_reply_is_asked_for_again_and_a_filtered_one_fails() {
    let chat = |reason| (Wire::Chat, ended(reason, 10));
    let anthropic = events([
        json!({"type": "message_delta", "delta": {"stop_reason": "new"}}),
        json!({"type": "message_stop"}),
    ]);
    let responses =
        events([json!({"type": "response.completed", "response": {"status": "cancelled"}})]);

    for (wire, reply) in [
        chat("insufficient_system_resource"),
        chat("function_call_filter: MALFORMED_FUNCTION_CALL"),
        (Wire::Anthropic, anthropic),
        (Wire::Responses, responses),
    ] {
        let ran = Project::on(wire, "agents: {A: {}}")
            .replies([reply, say("Whole.")])
            .run()
            .ok();
        assert_eq!(
            ran.tells("did not finish its reply").text("/final_output"),
            "Whole."
        );
    }

    let filtered = Project::on(Wire::Chat, "agents: {A: {}}")
        .replies([ended("content_filter: PROHIBITED_CONTENT", 10)]);
    filtered.run().exits(1).tells("content filter");
}

#[test]
fn spent_credit_is_final_and_a_lack_of_capacity_is_not() {
    for code in [
        "billing_hard_limit_reached",
        "credit_balance_exhausted",
        "project_spend_limit_exceeded",
    ] {
        let project = Project::new("agents: {A: {}}")
            .replies([error(429, json!({"code": code, "message": "No."}))]);
        project.run().exits(1);
    }

    let no_capacity = events([
        json!({"type": "error", "error": {"type": "too_many_requests", "code": "no_capacity"}}),
    ]);
    let wait_in_body =
        raw(r#"[{"error": {"message": "Slow.", "details": [{}, {"retryDelay": "0.025s"}]}}]"#)
            .with_status(429);
    Project::new("agents: {A: {}}")
        .replies([no_capacity, wait_in_body, say("Hi.")])
        .run()
        .ok()
        .tells("again in 25 ms");
}

#[test]
fn every_wording_of_an_overflow_leads_to_a_summary() {
    for wording in [
        "Please reduce the length of the messages.",
        "Input is too long for requested model.",
        "Input tokens exceed the configured limit of 9 tokens.",
        "too_many_prompt_tokens",
    ] {
        let overflow = status(400, wording).header("x-should-retry", "false");
        let project = Project::new("agents: {A: {}}").replies([
            say("A first answer."),
            overflow,
            say("Short."),
            say("Hi."),
        ]);

        project.run_with(SESSION).ok();
        assert_eq!(project.run_with(SESSION).ok().steps("summary").len(), 1);
    }
}

#[test]
fn a_session_outlives_a_message_that_is_refused() {
    let refusal = events([json!({"choices": [{"delta": {}, "finish_reason": "content_filter"}]})]);
    let bad = "BAD ".repeat(500);

    for refused in [
        status(400, "context_length_exceeded"),
        status(413, "image too large"),
        refusal,
    ] {
        let project = Project::on(Wire::Chat, "agents: {A: {}}").answering(move |request| {
            if request.body.to_string().contains("BAD") {
                refused.clone()
            } else {
                say("Fine.")
            }
        });

        let exits =
            ["one", &bad, "three", "four"].map(|message| project.say(message, SESSION).code);
        assert_eq!(exits, [0, 1, 0, 0]);
        assert_eq!(
            project.requests().last().unwrap().user_messages(),
            ["one", "three", "four"]
        );
    }
}

#[test]
fn a_session_outlives_a_tool_result_that_is_refused() {
    let project = Project::new("agents: {A: {tools: {name: t, template: BAD}}}")
        .replies([call("t", json!({}))])
        .answering(|request| {
            if request.results() == ["BAD"] {
                status(400, "Not that.")
            } else {
                say("Fine.")
            }
        });

    project.run_with(SESSION).exits(1);
    project.run_with(SESSION).ok().tells("left out");
}

#[test]
fn nothing_is_left_out_of_a_session_unless_that_cures_the_refusal() {
    let wrong_setting = || status(400, "A wrong setting.");
    let project = Project::new("agents: {A: {}}").replies([
        wrong_setting(),
        wrong_setting(),
        wrong_setting(),
        say("Hi."),
    ]);

    assert_eq!(
        ["one", "two", "three"].map(|message| project.say(message, SESSION).code),
        [1, 1, 0]
    );
    assert_eq!(
        project.requests().last().unwrap().user_messages(),
        ["one", "two", "three"]
    );
}

#[test]
fn a_message_that_is_refused_after_its_tool_ran_goes_and_the_result_stays() {
    let project = Project::new("agents: {A: {tools: {name: pay, template: Paid.}}}")
        .replies([call("pay", json!({}))])
        .answering(|request| {
            if request.body.to_string().contains("BAD") {
                status(400, "No.")
            } else {
                say("Fine.")
            }
        });

    assert_eq!(
        ["BAD", "next"].map(|message| project.say(message, SESSION).code),
        [1, 0]
    );
    assert_eq!(project.results(), ["Paid."]);
}

#[test]
fn a_validation_error_that_repeats_the_request_drops_only_the_setting_that_it_blames() {
    let project = Project::on(Wire::Chat, "agents: {A: {model_settings: {temperature: 0.5}}}").answering(|request| {
        let error =
            json!({"msg": "Extra inputs are not permitted", "loc": ["body", "stream_options"], "input": request.body});
        match request.body.get("stream_options") {
            Some(_) => raw(&json!({"detail": [error]}).to_string()).with_status(422),
            None => say("Fine."),
        }
    });

    assert_lacks(
        project.say("private words", &[]).ok().stderr,
        "private words",
    );
    assert_eq!(project.requests()[1].body["temperature"], 0.5);
}

#[test]
fn after_a_failed_turn_its_message_stays_and_roles_alternate() {
    for wire in WIRES {
        let project = Project::on(wire, "agents: {A: {}}")
            .replies([status(400, "A passing mistake."), say("Hi.")]);

        project.say("one", SESSION).exits(1);
        project.say("two", SESSION).ok();
        let request = &project.requests()[1];
        assert_eq!(request.user_messages(), ["one", "two"]);
        assert_eq!(
            request
                .history()
                .iter()
                .map(|it| &it["role"])
                .collect::<Vec<_>>(),
            ["user", "assistant", "user"]
        );
    }
}

fn local(provider: &str) -> Project {
    Project::new(&format!(
        "providers: {{{provider}: {{base_url: '${{MODEL_URL}}'}}}}\nagents: {{A: {{model: {provider}/m}}}}"
    ))
}

#[test]
fn a_prompt_that_the_server_cut_is_no_success() {
    let long = "word ".repeat(9000);
    for provider in ["ollama", "other"] {
        local(provider)
            .replies([ended("stop", 4096)])
            .say(&long, &[])
            .exits(1)
            .tells("OLLAMA_CONTEXT_LENGTH");
        local(provider)
            .replies([ended("stop", 9020)])
            .say(&long, &[])
            .ok();
    }
    local("other")
        .replies([ended("stop", 12)])
        .say(&long, &[])
        .ok();
}

#[test]
fn a_conversation_whose_count_stops_growing_is_summarised() {
    let project = local("ollama").replies([
        ended("stop", 4000),
        ended("stop", 3900),
        say("Short."),
        ended("stop", 300),
    ]);

    project.say(&"word ".repeat(500), SESSION).ok();
    let ran = project.say(&"more ".repeat(200), SESSION).ok();
    assert_eq!(
        (ran.steps("fault").len(), ran.steps("summary").len()),
        (1, 1)
    );
}

/// A project whose model server is `serve`, which gets each connection as it is.
fn with_socket(serve: impl Fn(TcpStream) + Send + 'static) -> Project {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let team = format!(
        "providers: {{m: {{base_url: 'http://{}', timeout: 500ms, retries: 0}}}}\nagents: {{A: {{model: m/m}}}}",
        listener.local_addr().unwrap()
    );
    std::thread::spawn(move || listener.incoming().flatten().for_each(serve));
    Project::new(&team)
}

fn read_request(socket: &TcpStream) {
    let mut reader = BufReader::new(socket);
    let head: Vec<_> = (&mut reader)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: "))
        .map_or(0, |n| n.parse().unwrap());
    reader.read_exact(&mut vec![0; length]).unwrap();
}

#[test]
fn keep_alives_alone_do_not_hold_a_request() {
    for keep_alive in [
        ": waiting\n\n",
        "data: {\"choices\": [{\"delta\": {\"content\": \"\"}}]}\n\n",
    ] {
        let project = with_socket(move |mut socket| {
            read_request(&socket);
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for _ in 0..400 {
                let _ = socket.write_all(keep_alive.as_bytes());
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        project.run().exits(1).tells("timed out");
    }
}

#[test]
fn a_pooled_connection_that_was_closed_is_retried_silently() {
    let project = with_socket(|mut socket| {
        let body = "data: {\"choices\": [{\"delta\": {\"content\": \"Hi.\"}}]}\n\ndata: [DONE]\n\n";
        read_request(&socket);
        write!(
            socket,
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        // The connection is closed just as the next request arrives on it.
        read_request(&socket);
    });

    let ran = project
        .piped(&["chat", "team.yaml"], "one\ntwo\nthree\n")
        .ok();
    assert_eq!(ran.stdout.matches("Hi.").count(), 3);
    assert_lacks(ran.stderr, "cannot be reached");
}

fn with_key_command(command: &str) -> Project {
    Project::new(&format!(
        "providers: {{openai: {{api_key_command: {command}}}}}\nagents: {{A: {{}}}}"
    ))
}

#[test]
fn a_key_command_runs_once_and_again_after_a_401() {
    let project = with_key_command("'echo x >> runs; echo token-number-$(wc -l < runs)'");
    let project = project.replies([
        say("One."),
        status(401, "expired"),
        say("Two."),
        say("Three."),
    ]);

    project
        .piped(&["chat", "team.yaml"], "one\ntwo\nthree\n")
        .ok();
    let keys: Vec<_> = project
        .requests()
        .iter()
        .map(|it| it.header("authorization").unwrap().to_owned())
        .collect();
    assert_eq!(
        keys,
        [1, 1, 2, 2].map(|number| format!("Bearer token-number-{number}"))
    );
}

#[test]
fn a_printed_key_that_stays_refused_is_an_error_that_does_not_show_it() {
    let project = with_key_command("[cat, key]").file("key", "token-canary");
    let project = project.answering(|_| status(401, "token-canary is not valid"));

    let ran = project.run().exits(1).tells("Check the key");
    assert_eq!(project.requests().len(), 2);
    assert_lacks(
        ran.stdout + &ran.stderr + &project.stored_text(),
        "token-canary",
    );
}

#[test]
fn a_key_command_that_fails_says_why() {
    with_key_command("'echo please log in >&2; exit 3'")
        .run()
        .exits(1)
        .tells("api_key_command")
        .tells("please log in");
    with_key_command("'true'")
        .run()
        .exits(1)
        .tells("printed nothing");
}

#[test]
fn an_anthropic_reply_may_come_whole_in_its_first_event_and_count_a_compaction() {
    let usage = json!({
        "input_tokens": 10,
        "output_tokens": 2,
        "iterations": [{"type": "compaction", "input_tokens": 500, "output_tokens": 30}, {"type": "message", "input_tokens": 10, "output_tokens": 2}],
    });
    let message = json!({"content": [{"type": "text", "text": "Whole."}], "stop_reason": "end_turn", "usage": usage});
    let reply = events([
        json!({"type": "message_start", "message": message}),
        json!({"type": "message_stop"}),
    ]);

    let result = Project::on(Wire::Anthropic, "agents: {A: {}}")
        .replies([reply])
        .run()
        .ok()
        .json();
    assert_eq!(result["final_output"], "Whole.");
    assert_eq!(
        (
            &result["usage"]["input_tokens"],
            &result["usage"]["output_tokens"]
        ),
        (&json!(510), &json!(32))
    );
}

#[test]
fn an_attempt_that_failed_is_paid_for_and_a_spent_budget_stops_its_retry() {
    let interrupted = || {
        events([
            json!({"choices": [{"delta": {"content": "It is"}, "finish_reason": "new"}]}),
            json!({"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 5}}),
        ])
    };
    let team = "model: openai/m\nprices: {openai/m: {input: 1000, output: 0}}\nagents: {A: {}}";
    let project =
        Project::on(Wire::Chat, team).replies([interrupted(), ended("stop", 2000), interrupted()]);

    let usage = project.run().ok().json()["usage"].clone();
    assert_eq!(usage["input_tokens"], 3000);
    assert_eq!(usage["cost_usd"], 3.0);

    project
        .run_with(&["--max-cost", "0.5"])
        .exits(6)
        .tells("max_cost");
    assert_eq!(project.requests().len(), 3);
}

#[test]
fn an_error_line_in_a_stream_keeps_its_message() {
    Project::on(Wire::Chat, "agents: {A: {}}")
        .replies([raw(
            "error: {\"code\": 400, \"message\": \"no slot is free\"}\n\n",
        )])
        .run()
        .exits(1)
        .tells("no slot is free");
}
