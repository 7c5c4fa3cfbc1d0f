//! What `serve` does with repeats, with missing history, and with errors that are not for customers.

use crate::support::*;

const CHAT: &str = "/v1/chat/completions";

fn payer(tool: &str) -> Project {
    Project::new(&format!(
        "agents: {{A: {{tools: {{name: pay, parameters: {{amount: integer}}, {tool}}}}}}}"
    ))
    .answering(|request| {
        let last = request.history().last().unwrap().clone();
        if last["role"] == "user" {
            call("pay", json!({"amount": 150}))
        } else {
            say("Paid.")
        }
    })
}

#[test]
fn a_retry_of_the_openai_client_joins_its_run_and_a_new_request_does_not() {
    for metadata in [json!({}), json!({"session": "maya"})] {
        let project = payer("sh: 'echo paid >> ledger; sleep 0.5'");
        let server = project.serve("team.yaml", &[]);
        let body = json!({"messages": [{"role": "user", "content": "Pay."}], "metadata": metadata});

        let given_up = server.send("caller", CHAT, &["x-stainless-retry-count: 0"], &body);
        wait_until("the tool runs", || {
            !project.read_if_any("ledger").is_empty()
        });
        drop(given_up);
        for retry in ["x-stainless-retry-count: 1", "x-stainless-retry-count: 2"] {
            assert_eq!(
                server.post(CHAT, &[retry], body.clone()).1["choices"][0]["message"]["content"],
                "Paid."
            );
        }
        assert_eq!(project.read("ledger"), "paid\n");

        server.post(CHAT, &["x-stainless-retry-count: 0"], body);
        assert_eq!(project.read("ledger"), "paid\npaid\n");
    }
}

#[test]
fn a_retry_whose_first_attempt_did_not_run_is_not_taken_for_an_older_request() {
    let project = payer("sh: echo paid >> ledger");
    let server = project.serve("team.yaml", &["--max-runs", "1"]);
    let body = |user: &str, metadata: Value| json!({"messages": [{"role": "user", "content": "Pay."}], "user": user, "metadata": metadata});
    let send = |count: u8, body: &Value| {
        server.post(
            CHAT,
            &[&format!("x-stainless-retry-count: {count}")],
            body.clone(),
        )
    };
    let run_of = |count, body: &Value| {
        send(count, body).1["crumb"]["run"]
            .as_str()
            .unwrap()
            .to_owned()
    };

    let (alice, bob) = (body("alice", json!({})), body("bob", json!({})));
    assert_ne!(run_of(0, &alice), run_of(1, &bob));

    let in_session = body("", json!({"session": "maya"}));
    run_of(0, &in_session);
    server.run("Thanks.", "maya");
    let ledger = project.read("ledger");
    assert_eq!(send(1, &in_session).0, 409);
    assert_eq!(project.read("ledger"), ledger);

    let first = run_of(0, &alice);
    let asked = project.requests().len();
    project.server.queue([say("Slow.").after(1500)]);
    std::thread::scope(|scope| {
        scope.spawn(|| server.run("hi", "other"));
        wait_until("the only place is taken", || {
            project.requests().len() > asked
        });
        assert_eq!(send(0, &alice).0, 429);
    });
    assert_ne!(first, run_of(1, &alice));
}

#[test]
fn with_no_session_a_cap_over_calls_asks_a_person_and_the_pause_holds_the_next_message_back() {
    let project = payer(
        r#"sh: echo paid >> ledger, needs_approval: "calls | map(attribute='args.amount') | sum > 200""#,
    );
    let server = project.serve("team.yaml", &[]);
    let mut conversation = Vec::new();

    assert_eq!(
        server.chat(&mut conversation, "Pay.").1["crumb"]["status"],
        "completed"
    );
    assert_eq!(
        server.chat(&mut conversation, "More.").1["crumb"]["status"],
        "paused"
    );
    assert_eq!(server.chat(&mut conversation, "Hello?").0, 409);
    assert_eq!(
        server
            .post(
                CHAT,
                &[],
                json!({"messages": conversation[..1], "metadata": {"session_id": "z"}})
            )
            .0,
        400
    );
    assert_eq!(project.read("ledger"), "paid\n");
}

#[test]
fn a_client_that_names_only_its_user_or_its_thread_does_not_get_a_cap_anew() {
    let project = payer(
        r#"sh: echo paid >> ledger, needs_approval: "calls | map(attribute='args.amount') | sum > 200""#,
    );
    let server = project.serve("team.yaml", &[]);

    for mut body in [
        json!({"user": "maya"}),
        json!({"user": "maya", "metadata": {"threadId": 7}}),
    ] {
        body["messages"] = json!([{"role": "user", "content": "Pay."}]);
        for status in ["completed", "paused"] {
            assert_eq!(
                server.post(CHAT, &[], body.clone()).1["crumb"]["status"],
                status
            );
        }
    }

    let messages = json!([{"role": "user", "content": "Pay."}]);
    server.post(
        CHAT,
        &[],
        json!({"messages": messages, "user": "bo", "metadata": {"session": "s"}}),
    );
    server.post(CHAT, &[], json!({"messages": messages, "user": "bo"}));
    assert_eq!(project.read("ledger").lines().count(), 3);
}

#[test]
fn with_no_session_a_tool_that_depends_on_earlier_calls_is_refused() {
    let project = payer("sh: echo paid >> ledger, when: not calls");
    let server = project.serve("team.yaml", &[]);
    let mut conversation = Vec::new();

    assert_eq!(server.chat(&mut conversation, "Pay.").0, 200);
    let (status, refusal) = server.chat(&mut conversation, "More.");
    assert_eq!(status, 400);
    assert_has(refusal.to_string(), "metadata.session");
}

#[test]
fn with_no_session_an_answered_question_stops_waiting() {
    let project = Project::new("agents: {A: {tools: [ask_user]}}");
    let project = project.replies([
        call("ask_user", json!({"question": "Which order?"})),
        say("Thanks."),
    ]);
    let server = project.serve("team.yaml", &[]);
    let mut conversation = Vec::new();

    server.chat(&mut conversation, "It is late.");
    assert_eq!(each(&server.get("/v1/approvals").1).len(), 1);
    server.chat(&mut conversation, "A1001");
    assert_eq!(server.get("/v1/approvals").1, json!([]));
}

#[test]
fn no_endpoint_tells_a_caller_what_a_tool_a_guardrail_or_a_provider_said() {
    let failing = "sh: 'echo cannot reach db-prod >&2; exit 1'";
    let projects = [
        payer(&format!("{failing}, on_error: fail")),
        Project::new("{providers: {openai: {retries: 1}}, agents: {A: {}}}")
            .answering(|_| status(500, "db-prod is down").header("retry-after-ms", "1")),
    ];
    let chat = json!({"messages": [{"role": "user", "content": "Pay."}]});
    let streamed_chat = json!({"messages": chat["messages"], "stream": true});
    let a2a = json!({"message": {"messageId": "1", "parts": [{"text": "Pay."}]}});
    let mcp = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "team", "arguments": {"message": "Pay."}}});
    let mcp_headers = [
        "Accept: application/json, text/event-stream",
        "Content-Type: application/json",
    ];

    for project in projects {
        let server = project.serve("team.yaml", &[]);
        for (path, body) in [
            ("/v1/runs", &json!({"message": "Pay."})),
            ("/v1/runs", &json!({"message": "Pay.", "stream": true})),
            (CHAT, &chat),
            (CHAT, &streamed_chat),
            ("/a2a/message:send", &a2a),
            ("/a2a/message:stream", &a2a),
            ("/mcp", &mcp),
        ] {
            let answer = server.post(path, &mcp_headers, body.clone()).1.to_string();
            assert_has(answer.to_lowercase(), "failed");
            assert_lacks(answer, "db-prod");
        }

        assert_has(
            server
                .ask_as("staff", "/v1/runs", &[], &json!({"message": "Pay."}))
                .1
                .to_string(),
            "db-prod",
        );
        wait_until("the operator is told", || server.log().contains("db-prod"));
    }

    for (guardrail, words) in [
        ("", "The request was blocked by a guardrail."),
        (", message: Not that.", "Not that."),
    ] {
        let project = Project::new(&format!(
            "{{input_guardrails: {{{failing}{guardrail}}}, agents: {{A: {{}}}}}}"
        ));
        let answer = project
            .serve("team.yaml", &[])
            .post(CHAT, &[], chat.clone())
            .1;
        assert_eq!(answer["choices"][0]["message"]["content"], words);
        assert_lacks(answer.to_string(), "db-prod");
    }
}

#[test]
fn keys_and_notes_are_deleted_with_their_runs_while_the_server_runs() {
    let project = Project::new("agents: {A: {}}").answering(|_| say("Hi."));
    let server = project.serve("team.yaml", &[]);
    let body = json!({"messages": [{"role": "user", "content": "my secret recipe"}]});
    server.post(CHAT, &["Idempotency-Key: k"], body.clone());
    server.post(CHAT, &["x-stainless-retry-count: 0"], body);

    let notes = || {
        project
            .database()
            .query_row("SELECT count(*) FROM notes WHERE run <> ''", [], |row| {
                row.get::<_, u32>(0)
            })
    };
    assert_eq!(notes().unwrap(), 3);
    project
        .cli(&["runs", "prune", "--older-than", "0s"])
        .ok()
        .tells("Deleted 2 runs.");
    assert_eq!(notes().unwrap(), 0);
    assert_lacks(project.stored_text(), "recipe");
    assert_eq!(server.run("hi", "maya")["status"], "completed");
}

/// An MCP server with one tool, `q`. It logs each call, hangs on `hang`, and dies on `die`.
const SERVER: &str = r#"
    echo started >> starts
    [ -e hang_at_start ] && exec sleep 60
    while read -r line; do
      id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
      case $line in
        *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}';;
        *tools/list*) result='{"tools":[{"name":"q","inputSchema":{"type":"object","properties":{"what":{"type":"string"}}}}]}';;
        *'"hang"'*) exec sleep 60;;
        *'"slow"'*) continue;;
        *'"die"'*) exit 1;;
        *'"ping"'*) result='{}';;
        *) echo "$line" >&2; result='{"content":[{"type":"text","text":"fine"}]}';;
      esac
      [ -z "$id" ] || echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
    done"#;

fn with_mcp_server() -> Project {
    Project::new(
        "{agents: {A: {mcp_servers: [s]}}, mcp_servers: {s: {command: [sh, s.sh], timeout: 2s}}}",
    )
    .file("s.sh", SERVER)
    .answering(|request| match request.results().last() {
        Some(result) => say(result),
        None => call("q", json!({"what": request.user_messages()[0]})),
    })
}

#[test]
fn a_hung_server_is_started_again_and_one_slow_call_does_not_restart_it() {
    let project = with_mcp_server();
    let server = project.serve("team.yaml", &[]);

    for (trouble, starts) in [("slow", 1), ("hang", 2)] {
        assert_has(
            server.run(trouble, trouble)["final_output"].to_string(),
            "timed out",
        );
        assert_eq!(
            server.run("ok", &format!("after {trouble}"))["final_output"],
            "fine"
        );
        assert_eq!(project.read("starts").lines().count(), starts);
    }
}

#[test]
fn runs_that_wait_for_one_start_of_a_server_share_its_failure() {
    let project = with_mcp_server()
        .file("hang_at_start", "")
        .file("rows.csv", "message\na\nb\nc\nd");
    project
        .cli(&["batch", "team.yaml", "rows.csv"])
        .exits(1)
        .tells("did not answer within 2s");
    assert_eq!(project.read("starts"), "started\n");
}

#[test]
fn a_shared_servers_log_goes_to_the_operator_and_not_to_another_customers_session() {
    let project = with_mcp_server();
    let server = project.serve("team.yaml", &[]);
    server.run("asha@example.com", "asha");

    let crashed = server.run("die", "ben");
    assert_has(crashed["final_output"].to_string(), "did not answer");
    assert_lacks(project.requests().last().unwrap().body.to_string(), "asha");
    wait_until("the operator is told", || {
        server.log().contains("asha@example.com")
    });
}

#[test]
fn the_log_has_requests_and_runs_and_nothing_that_a_customer_wrote() {
    let project = payer("template: receipt-7").env("CRUMB_LOG", "debug");
    let server = project.serve("team.yaml", &[]);

    let run = server.run("My card is 4111.", "maya")["run"].to_string();
    server.get("/v1/runs/private-words");
    wait_until("both requests are logged", || {
        server.log().contains("status=404")
    });

    let log = server.log();
    assert_has(
        &log,
        &format!("run stopped run={run} status=\"completed\" agent=\"A\""),
    );
    assert_has(&log, "method=POST route=\"/v1/runs\" status=200");
    assert_has(&log, "tool=\"pay\"");
    for private in ["My card", "maya", "receipt-7", "Paid.", "private-words"] {
        assert_lacks(&log, private);
    }

    let project = project.env("CRUMB_LOG", "loud");
    project
        .cli(&["serve", "team.yaml", "--listen", "0"])
        .exits(2)
        .tells("CRUMB_LOG is `loud`");
}
