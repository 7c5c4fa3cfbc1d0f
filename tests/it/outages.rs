//! A served run whose store stops taking writes.

use std::time::Duration;

use crate::support::*;

const TEAM: &str = "
    hooks: {on_end: {sh: echo $ARG_RUN >> ended}}
    agents: {A: {tools: [pay]}}
    tools: {pay: {sh: echo paid >> ledger, needs_approval: APPROVAL}}";

fn payer(needs_approval: bool) -> Project {
    Project::new(&TEAM.replace("APPROVAL", &needs_approval.to_string())).answering(|request| {
        let pays = request.user_messages() == ["pay"] && request.results().is_empty();
        if pays {
            call("pay", json!({}))
        } else {
            say("Done.")
        }
    })
}

fn appends(project: &Project) -> u32 {
    project
        .database()
        .query_row("SELECT count(*) FROM journal", [], |row| row.get(0))
        .unwrap()
}

fn fail_after(project: &Project, appends: u32) {
    let trigger = format!(
        "CREATE TRIGGER outage BEFORE INSERT ON journal WHEN (SELECT count(*) FROM journal) >= {appends}
         BEGIN SELECT RAISE(ABORT, 'the disk is away'); END"
    );
    project.database().execute_batch(&trigger).unwrap();
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Request {
    Plain,
    WithKey,
    Streamed,
    Approval,
}

/// Returns the HTTP status and the result object.
fn send(server: &Served, request: Request) -> (u16, Value) {
    match request {
        Request::Plain => server.post("/v1/runs", &[], json!({"message": "pay"})),
        Request::WithKey => server.post(
            "/v1/runs",
            &["Idempotency-Key: k"],
            json!({"message": "pay"}),
        ),
        Request::Streamed => {
            let (status, body) =
                server.post("/v1/runs", &[], json!({"message": "pay", "stream": true}));
            let last = body
                .as_str()
                .and_then(|events| events.trim().rsplit("data: ").next());
            (
                status,
                last.map_or(body.clone(), |event| serde_json::from_str(event).unwrap()),
            )
        }
        Request::Approval => {
            let call = server.get("/v1/approvals").1[0]["id"]
                .as_str()
                .unwrap()
                .to_owned();
            server.ask_as(
                "staff",
                &format!("/v1/approvals/{call}"),
                &[],
                &json!({"decision": "approve"}),
            )
        }
    }
}

/// A server with one place, and how many appends it has made before the request.
fn prepare(request: Request) -> (Project, Served, u32) {
    let project = payer(request == Request::Approval);
    let server = project.serve("team.yaml", &["--max-runs", "1"]);
    if request == Request::Approval {
        send(&server, Request::Plain);
    }
    let before = appends(&project);
    (project, server, before)
}

fn survives_outage(request: Request, append: u32, is_short: bool) {
    let case = format!("{request:?}, append {append}, short: {is_short}");
    let (project, server, before) = prepare(request);
    fail_after(&project, before + append);
    let end_outage = || {
        project
            .database()
            .execute_batch("DROP TRIGGER IF EXISTS outage")
            .unwrap()
    };

    let (status, told) = std::thread::scope(|scope| {
        let asking = scope.spawn(|| send(&server, request));
        if is_short {
            wait_until("an append fails", || {
                asking.is_finished() || server.log().contains("the disk is away")
            });
            end_outage();
        }
        asking.join().unwrap()
    });
    end_outage();

    let runs = || each(&server.get("/v1/runs").1).to_vec();
    wait_until("the run is taken up", || {
        runs().iter().all(|run| run["status"] != "running")
    });
    let stored = runs().first().map(|run| run["status"].clone());
    let payments = project.read_if_any("ledger").lines().count();

    match (status, told["status"].as_str()) {
        (503, _) => assert_eq!((payments, appends(&project)), (0, before), "{case}"),
        (200, Some("running")) => assert!(stored.is_some(), "{case}"),
        (200, Some("completed")) => assert_eq!(Some(&told["status"]), stored.as_ref(), "{case}"),
        _ => panic!("{case}: {status} {told}"),
    }
    assert!(payments <= 1, "{case}");

    // The server remembers a result that it could not store, so nobody is asked to repeat the payment.
    assert!(
        status == 503 || (stored == Some(json!("completed")) && payments == 1),
        "{case}: {stored:?}"
    );
    if request == Request::WithKey {
        wait_until("its place is free", || send(&server, request).0 == 200);
        assert_eq!(project.read("ledger"), "paid\n", "{case}");
    } else {
        wait_until("its place is free", || {
            server.post("/v1/runs", &[], json!({"message": "hi"})).0 == 200
        });
    }

    let ended = project.read("ended");
    let distinct: std::collections::HashSet<_> = ended.lines().collect();
    assert_eq!(
        distinct.len(),
        ended.lines().count(),
        "{case}: on_end fired twice"
    );
}

#[test]
fn a_store_that_fails_at_any_append_causes_no_repeat_false_status_or_hang() {
    for request in [
        Request::Plain,
        Request::WithKey,
        Request::Streamed,
        Request::Approval,
    ] {
        let (project, server, before) = prepare(request);
        assert_eq!(send(&server, request).1["status"], "completed");
        let count = appends(&project) - before;
        assert!(count >= 3);

        std::thread::scope(|scope| {
            for (append, is_short) in
                (0..count).flat_map(|append| [(append, true), (append, false)])
            {
                scope.spawn(move || survives_outage(request, append, is_short));
            }
        });
    }
}

#[test]
fn a_store_that_takes_no_writes_is_unhealthy() {
    let project = payer(false);
    let server = project.serve("team.yaml", &[]);
    assert_eq!(server.get("/healthz").0, 200);

    let full = "CREATE TRIGGER no_room BEFORE INSERT ON notes BEGIN SELECT RAISE(ABORT, 'the disk is full'); END";
    project.database().execute_batch(full).unwrap();
    wait_until("it is unhealthy", || server.get("/healthz").0 == 503);
}

#[test]
fn however_a_run_fails_its_running_tool_finishes() {
    let pay = "{name: pay, sh: 'echo debit >> ledger; sleep 1; echo credit >> ledger'}";
    let failing_server = format!(
        "{{agents: {{A: {{tools: [{pay}, {{as_tool: B}}]}}, B: {{mcp_servers: [s]}}}}, mcp_servers: {{s: {{command: [sh, -c, 'sleep 0.3']}}}}}}"
    );
    let nested = format!("agents: {{A: {{tools: [{pay}, {{as_tool: B}}]}}, B: {{}}}}");
    let both = || call("pay", json!({})).and("b", json!({"input": "x"}));

    let project = Project::new(&failing_server).replies([both()]);
    project.run().exits(1);
    assert_eq!(project.read("ledger"), "debit\ncredit\n");

    let project = Project::new(&nested).replies([both(), say("Late.").after(60_000)]);
    project.run_with(&["--timeout", "700ms"]).exits(6);
    assert_eq!(project.read("ledger"), "debit\ncredit\n");

    let project = Project::new(&nested).replies([say("Hi."), both(), say("Soon.").after(300)]);
    project.run().ok();
    fail_after(&project, appends(&project) + 2);
    assert_eq!(project.run().exits(1).text("/error/kind"), "store");
    assert_eq!(project.read("ledger"), "debit\ncredit\n");
}

#[test]
fn a_delete_that_a_reader_blocks_says_so_and_holds_no_writer_up() {
    let project = payer(false);
    project.say("my secret recipe", &["--session", "maya"]).ok();
    let reader = project.database();
    reader
        .execute_batch("BEGIN; SELECT count(*) FROM journal")
        .unwrap();

    let mut deleting = project.spawn(&["sessions", "delete", "maya"]);
    std::thread::sleep(Duration::from_millis(200));
    project.run().ok();
    assert!(deleting.try_wait().unwrap().is_none());
    project
        .finish(deleting)
        .exits(1)
        .tells("their text is still in");

    drop(reader);
    project.cli(&["runs"]).ok();
    assert_lacks(project.stored_text(), "recipe");
}
