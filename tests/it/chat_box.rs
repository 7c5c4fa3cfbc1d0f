//! The endpoints behind the chat box, and the tokens of customers. The box itself is in `tests/interop`.

use std::io::{BufRead, BufReader};

use crate::support::*;

const TEAM: &str = "
    hooks: {on_pause: {sh: echo $ARG_STATUS >> told}}
    messages: {paused: Checking., failed: Oops., escalated: One moment.}
    vars: {customer: string}
    input_guardrails: [{pattern: '\\d{16}', message: No cards.}]
    agents:
      Desk: {instructions: 'For {{ vars.customer }}.', tools: [pay, ask_user], handoffs: [Staff]}
      Staff: {human: true}
    tools: {pay: {parameters: {amount: integer}, template: secret result, needs_approval: true}}";

fn desk() -> Project {
    Project::new(TEAM).answering(|request| {
        let message = request.user_messages().pop().unwrap();
        match message.as_str() {
            _ if request.results_this_turn() > 0 => say("Done."),
            "pay" => call("pay", json!({"amount": 987})),
            "ask" => call("ask_user", json!({"question": "Which?"})),
            "ask slowly" => call("ask_user", json!({"question": "Sure?"})).after(1500),
            "person" => transfer("staff"),
            "down" => status(401, "secret cause"),
            "slow" => say("Slowly.").after(700),
            _ => say(&format!("Heard {message}")),
        }
    })
}

fn token(served: &Served, session: &str) -> String {
    let (status, body) = served.post(
        "/v1/sessions",
        &[],
        json!({"session": session, "vars": {"customer": "C7"}}),
    );
    assert_eq!((status, &body["session"]), (200, &json!(session)), "{body}");
    body["token"].as_str().unwrap().into()
}

fn write(served: &Served, token: &str, message: &str) -> (u16, Value) {
    served.ask_as(
        token,
        "/v1/sessions/s/messages",
        &[],
        &json!({"message": message}),
    )
}

fn read(served: &Served, token: &str) -> Value {
    served.ask_as(token, "/v1/sessions/s", &[], &Value::Null).1
}

fn texts(conversation: &Value) -> Vec<&str> {
    each(&conversation["entries"])
        .iter()
        .map(|entry| entry["text"].as_str().unwrap())
        .collect()
}

fn as_staff(served: &Served, path: &str, body: Value) -> (u16, Value) {
    served.ask_as("staff", path, &[], &body)
}

fn waiting_call(served: &Served) -> String {
    served.get("/v1/approvals").1[0]["id"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn a_customer_sees_only_what_was_said_to_and_by_them() {
    let project = desk();
    let served = project.serve("team.yaml", &[]);
    let token = token(&served, "s");

    for message in ["ask", "Blue", "down", "4111111111111111", "pay"] {
        assert_eq!(write(&served, &token, message).0, 200);
    }
    let call = format!("/v1/approvals/{}", waiting_call(&served));
    assert_eq!(
        as_staff(
            &served,
            &call,
            json!({"decision": "approve", "args": {"amount": "x"}})
        )
        .0,
        400
    );
    as_staff(
        &served,
        &call,
        json!({"decision": "approve", "args": {"amount": 654}, "reason": "secret note"}),
    );

    let seen = read(&served, &token);
    let expected = [
        "ask",
        "Which?",
        "Blue",
        "Done.",
        "down",
        "Oops.",
        "[This message was not delivered.]",
        "No cards.",
        "pay",
        "Checking.",
        "Done.",
    ];
    assert_eq!(texts(&seen), expected);
    for hidden in ["secret", "987", "654", "C7"] {
        assert_lacks(seen.to_string(), hidden);
        assert_has(read(&served, "staff").to_string(), hidden);
    }
    assert_eq!(project.requests()[0].instructions(), "For C7.");
    assert_eq!(served.get(&call).1["result"], "secret result");
}

#[test]
fn a_customer_token_opens_one_session_and_nothing_else() {
    let project = desk();
    let served = project.serve(
        "team.yaml",
        &["--allow-origin", "https://Shop.example/page"],
    );
    let other = token(&served, "other");
    let token = token(&served, "s");
    write(&served, &token, "pay");
    let call = waiting_call(&served);
    let run = call.split('-').next().unwrap();

    let gets = format!(
        "/v1/runs /v1/runs/{run} /v1/runs/{run}/trace /v1/runs/{run}/conversation /v1/approvals /v1/approvals/{call} \
         /v1/escalations /v1/stats /v1/team /v1/models /a2a/tasks /a2a/tasks/{run} /v1/sessions/other /v1/sessions/other/events"
    );
    let posts = format!(
        "/v1/runs /v1/sessions /v1/chat/completions /mcp /a2a/message:send /a2a/message:stream /v1/approvals/{call} \
         /v1/sessions/other/messages /v1/sessions/s/take /v1/sessions/s/reply /v1/sessions/s/release"
    );
    for (paths, body) in [(gets, Value::Null), (posts, json!({}))] {
        for path in paths.split(' ') {
            assert_eq!(served.ask_as(&token, path, &[], &body).0, 401, "{path}");
        }
    }

    let status = |token: &str, path: &str, origin: &str| {
        served
            .ask_as(token, path, &[&format!("Origin: {origin}")], &Value::Null)
            .0
    };
    let forged = format!(
        "{}.{}",
        token.split('.').next().unwrap(),
        other.split('.').nth(1).unwrap()
    );
    assert_eq!(
        status(&token, "/v1/sessions/s", "https://shop.example"),
        200
    );
    assert_eq!(
        status(&forged, "/v1/sessions/s", "https://shop.example"),
        401
    );
    assert_eq!(
        status(&token, "/v1/sessions/s", "https://other.example"),
        403
    );
    assert_eq!(
        status("caller", "/v1/sessions/s", "https://shop.example"),
        403
    );
    assert_eq!(
        status("staff", "/v1/approvals", "https://shop.example"),
        403
    );
    assert_eq!(served.post("/v1/sessions/s/take", &[], json!({})).0, 403);
    assert_lacks(project.stored_text(), &token);

    for session in ["s", "other"] {
        let changed = json!({"session": session, "vars": {"customer": "C8"}});
        assert_eq!(served.post("/v1/sessions", &[], changed).0, 400);
    }
}

#[test]
fn a_token_expires_and_has_limits() {
    let project = desk();
    let served = project.serve("team.yaml", &[]);
    let lasting = token(&served, "s");
    assert_eq!(write(&served, &lasting, &"é".repeat(4001)).0, 413);
    assert!((0..60).any(|_| write(&served, &lasting, "hi").0 == 429));
    assert!(project.requests().len() >= 20);
    assert_eq!(write(&served, "caller", "hi").0, 200);

    let served = project.serve("team.yaml", &["--token-lifetime", "1s"]);
    let brief = token(&served, "s");
    served.ask_as(&brief, "/v1/sessions/s/events", &[], &Value::Null);
    assert_eq!(
        (
            write(&served, &brief, "hi").0,
            write(&served, &lasting, "hi").0
        ),
        (401, 200)
    );
}

#[test]
fn a_message_during_a_pause_is_kept_and_delivered_once_whoever_decides() {
    for decides_over_http in [true, false] {
        let project = desk();
        let mut served = project.serve("team.yaml", &[]);
        let token = token(&served, "s");
        write(&served, &token, "pay");

        for message in ["one", "one", "two"] {
            let key = format!("Idempotency-Key: {message}");
            let (_, held) = served.ask_as(
                &token,
                "/v1/sessions/s/messages",
                &[&key],
                &json!({"message": message}),
            );
            assert_eq!(held["status"], "paused");
        }
        assert_eq!(
            write(&served, &token, "4111111111111111").1["error"]["message"],
            "No cards."
        );
        assert_eq!(project.requests().len(), 1);

        let call = waiting_call(&served);
        if decides_over_http {
            as_staff(
                &served,
                &format!("/v1/approvals/{call}"),
                json!({"decision": "approve"}),
            );
        } else {
            drop(served);
            project.cli(&["approve", &call]).ok();
            served = project.serve("team.yaml", &[]);
        }

        wait_until("they are answered", || {
            texts(&read(&served, "caller")).len() == 6
        });
        write(&served, &token, "three");
        let expected = [
            "pay",
            "Checking.",
            "one",
            "two",
            "Done.",
            "Heard one\n\ntwo",
            "three",
            "Heard three",
        ];
        assert_eq!(texts(&read(&served, &token)), expected);
    }
}

#[test]
fn a_message_waits_for_the_answer_before_it() {
    let project = desk();
    let served = project.serve("team.yaml", &[]);
    let token = token(&served, "s");

    let _slow = served.send(
        &token,
        "/v1/sessions/s/messages",
        &[],
        &json!({"message": "slow"}),
    );
    wait_until("the model is asked", || project.requests().len() == 1);
    assert_eq!(
        texts(&write(&served, &token, "next").1),
        ["slow", "Slowly.", "next", "Heard next"]
    );
}

#[test]
fn a_message_does_not_answer_a_question_that_was_asked_after_it() {
    let project = desk();
    let served = project.serve("team.yaml", &[]);
    let token = token(&served, "s");

    let message = json!({"message": "ask slowly"});
    let _asking = served.send(&token, "/v1/sessions/s/messages", &[], &message);
    wait_until("the model is asked", || project.requests().len() == 1);
    assert_eq!(write(&served, &token, "yes").1["status"], "paused");

    write(&served, &token, "no");
    assert_eq!(
        texts(&write(&served, &token, "bye").1),
        [
            "ask slowly",
            "Sure?",
            "yes",
            "no",
            "Done.",
            "Heard yes",
            "bye",
            "Heard bye"
        ]
    );
}

#[test]
fn messages_of_a_pause_go_to_staff_who_take_over_and_keep_their_order() {
    for releases_first in [false, true] {
        let project = desk();
        let served = project.serve("team.yaml", &[]);
        let token = token(&served, "s");

        write(&served, &token, "pay");
        write(&served, &token, "before");
        as_staff(&served, "/v1/sessions/s/take", json!({}));
        write(&served, &token, "during");
        for _ in 0..2 {
            let reply = json!({"message": "Paid by hand."});
            served.ask_as(
                "staff",
                "/v1/sessions/s/reply",
                &["Idempotency-Key: k"],
                &reply,
            );
        }
        assert_eq!(project.read("told"), "paused\nescalated\n");

        let call = format!("/v1/approvals/{}", waiting_call(&served));
        let mut actions = [
            (call.as_str(), json!({"decision": "reject"})),
            ("/v1/sessions/s/release", json!({})),
        ];
        if releases_first {
            actions.reverse();
        }
        for (path, body) in actions {
            assert_eq!(as_staff(&served, path, body).0, 200);
        }
        write(&served, &token, "after");

        let requests = project.requests();
        assert_eq!(requests.len(), 2 + usize::from(releases_first));
        let sent = requests.last().unwrap().body.to_string();
        let places = ["\"before", "\"during", "Paid by hand", "\"after"].map(|part| {
            assert_eq!(sent.matches(part).count(), 1, "{part} in {sent}");
            sent.find(part)
        });
        assert!(places.is_sorted(), "{sent}");
    }
}

#[test]
fn a_held_message_outlives_a_crash_during_its_guardrail() {
    let guardrail = "{sh: 'if [ -e slow ]; then rm slow; sleep 5; fi'}";
    let team = TEAM.replace("{pattern: '\\d{16}', message: No cards.}", guardrail);
    let project = desk().file("team.yaml", &team);
    let served = project.serve("team.yaml", &[]);
    let token = token(&served, "s");
    write(&served, &token, "pay");
    write(&served, &token, "held");

    let project = project.file("slow", "");
    project.cli(&["approve", &waiting_call(&served)]).ok();
    wait_until("its guardrail runs", || !project.has("slow"));
    signal(&served.child, "KILL");
    drop(served);
    project.say("later", &["--session", "s"]).ok();

    let served = project.serve("team.yaml", &[]);
    wait_until("it is answered", || {
        texts(&read(&served, &token)).contains(&"Heard held")
    });
}

#[test]
fn deleting_a_session_ends_its_tokens_and_forgets_their_vars() {
    let project = desk();
    let served = project.serve("team.yaml", &[]);
    let (token, other) = (token(&served, "s"), token(&served, "t"));
    write(&served, &token, "hi");

    project.cli(&["sessions", "delete", "s"]).ok();
    assert_eq!(write(&served, &token, "hi").0, 401);
    assert_eq!(
        served.ask_as(&other, "/v1/sessions/t", &[], &Value::Null).0,
        200
    );

    let anew = json!({"session": "s", "vars": {"customer": "C8"}});
    assert_eq!(served.post("/v1/sessions", &[], anew).0, 200);
}

#[test]
fn the_stream_has_the_reply_as_it_is_written_and_what_staff_do_on_another_replica() {
    let project = desk();
    let served = project.serve("team.yaml", &[]);
    let replica = project.serve("team.yaml", &[]);
    let token = token(&served, "s");
    write(&replica, &token, "first");

    let stream = served.send(
        &token,
        "/v1/sessions/s/events",
        &["Last-Event-ID: 1"],
        &Value::Null,
    );
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    let mut events =
        lines.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    let mut next = |kind: &str| events.find(|event| event["type"] == kind).unwrap();
    assert_eq!(next("entry")["text"], "Heard first");

    write(&replica, &token, "person");
    assert_eq!(
        [next("entry")["text"].take(), next("entry")["text"].take()],
        ["person", "One moment."]
    );
    write(&served, &token, "hello?");
    assert_eq!(next("entry")["text"], "hello?");
    assert_eq!(each(&served.get("/v1/escalations").1).len(), 1);

    as_staff(
        &replica,
        "/v1/sessions/s/reply",
        json!({"message": "Here.", "by": "Asha"}),
    );
    let reply = next("entry");
    assert_eq!(
        [&reply["role"], &reply["name"], &reply["text"]],
        ["staff", "Asha", "Here."]
    );

    project.cli(&["sessions", "release", "s"]).ok();
    while next("status")["status"] != "completed" {}
    assert_eq!(served.get("/v1/escalations").1, json!([]));

    project
        .server
        .queue([say("A reply that never ends").broken_at(700).then_hang()]);
    let _writing = served.send(
        &token,
        "/v1/sessions/s/messages",
        &[],
        &json!({"message": "go"}),
    );
    assert!(next("text")["text"].as_str().unwrap().starts_with('A'));
}

#[test]
fn another_teams_runs_do_not_push_ours_off_the_list() {
    let rows = "x\n".repeat(250);
    let project = desk()
        .file(
            "other.yaml",
            "{id: other, agents: {A: {steps: {template: ok}}}}",
        )
        .file("rows.csv", &format!("message\n{rows}"));
    let served = project.serve("team.yaml", &[]);
    write(&served, &token(&served, "s"), "jar");
    project.cli(&["batch", "other.yaml", "rows.csv"]).ok();

    assert_eq!(each(&served.get("/v1/runs").1).len(), 1);
    assert_eq!(
        served.get("/v1/runs?search=jars&since=1d&limit=5").1,
        json!([])
    );
    assert_eq!(served.get("/v1/stats?by=day").1[0]["runs"], 1);
    assert_eq!(served.get("/v1/runs?since=never").0, 400);
}
