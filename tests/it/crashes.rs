use std::time::Duration;

use crate::support::*;

/// A run that is killed while its tool waits for the file `go`.
fn killed_mid_tool(options: &str) -> (Project, String) {
    let script =
        "echo begin >> log; until test -e go; do sleep 0.01; done; sleep 0.2; echo end >> log";
    let project = Project::new(&format!(
        "agents: {{A: {{tools: {{name: pay, sh: '{script}', {options}}}}}}}"
    ))
    .replies([call("pay", json!({}))]);
    let mut child = project.spawn(&["run", "team.yaml", "hi", "--session", "s"]);
    wait_until("the tool begins", || {
        project.read_if_any("log") == "begin\n"
    });
    child.kill().unwrap();
    child.wait().unwrap();
    project.write("go", "");
    let run = project.latest_run()["run"].as_str().unwrap().to_owned();
    (project, run)
}

#[test]
fn an_interrupted_tool_runs_again_only_if_approved_and_never_beside_itself() {
    let (project, run) = killed_mid_tool("");
    let paused = project
        .cli(&["resume", &run, "--json"])
        .exits(4)
        .tells("outcome is unknown");
    project.server.queue([say("Paid.")]);
    project
        .cli(&["approve", &paused.text("/pending/0/id")])
        .ok();
    assert_eq!(
        (project.read("log").as_str(), project.requests().len()),
        ("begin\nend\nbegin\nend\n", 2)
    );
}

#[test]
fn an_idempotent_tool_simply_runs_again() {
    let (project, run) = killed_mid_tool("idempotent: true");
    project.server.queue([say("Paid.")]);
    project.cli(&["resume", &run]).ok();
    assert_eq!(project.read("log"), "begin\nend\nbegin\nend\n");
}

#[test]
fn a_new_message_closes_open_calls_and_a_repeat_needs_approval() {
    let (project, run) = killed_mid_tool("");
    project.server.queue([call("pay", json!({}))]);
    project
        .run_with(&["--session", "s"])
        .exits(4)
        .tells("the same call was made earlier");
    assert_has(&project.results()[0], "may or may not have taken effect");
    project.cli(&["resume", &run]).exits(2).tells("has gone on");
}

#[test]
fn a_timeout_is_not_retried_and_a_repeat_needs_approval() {
    let team = "agents: {A: {tools: {name: pay, sh: echo x >> log; sleep 60, timeout: 300ms, retries: 3}}}";
    let project = Project::new(team).replies([call("pay", json!({})), call("pay", json!({}))]);
    project.run().exits(4);
    assert_eq!(project.read("log"), "x\n");
}

/// `CRUMB_KILLS=200` gives the long form.
#[test]
fn random_kills_never_double_an_entry_or_lose_a_session() {
    let kills: u32 = std::env::var("CRUMB_KILLS").map_or(15, |kills| kills.parse().unwrap());
    let team = "agents: {A: {tools: {name: pay, parameters: {entry: string}, sh: sleep 0.003; echo $ARG_ENTRY >> ledger}}}";
    let project = Project::new(team).answering(|request| match request.results_this_turn() {
        4 => say("Paid."),
        n => call(
            "pay",
            json!({"entry": format!("{}/{n}", request.user_messages().last().unwrap())}),
        )
        .after(2),
    });
    // The first run may be killed before it has paid anything.
    project.write("ledger", "");

    let (mut random, mut killed, mut heard) = (fastrand::Rng::with_seed(3), 0, Vec::new());
    for round in (0..).map(|round: u32| format!("m{round}")) {
        let session = format!("s{}", heard.len() / 10);
        let mut child = project.spawn(&["run", "team.yaml", &round, "--session", &session]);
        // On a slow machine, the delay grows until a run has had time to begin.
        let longest = 90_000 * u64::from(1 + killed / kills);
        std::thread::sleep(Duration::from_micros(random.u64(..longest)));
        child.kill().unwrap();
        killed += u32::from(child.wait().unwrap().code().is_none());

        let run = project.latest_run();
        if run["message"] == round {
            let mut ran = project.cli(&["resume", run["run"].as_str().unwrap(), "--json"]);
            while ran.code == 4 {
                ran = project.cli(&["reject", &ran.text("/pending/0/id"), "--json"]);
            }
            assert_eq!(ran.ok().text("/final_output"), "Paid.");
            heard.push(round);
            let shown = project
                .cli(&["sessions", "show", &session, "--json"])
                .json();
            let users = each(&shown["messages"])
                .iter()
                .filter(|message| message["role"] == "user");
            assert!(
                users
                    .map(|message| &message["content"])
                    .eq(&heard[(heard.len() - 1) / 10 * 10..])
            );
        } else {
            assert_lacks(project.read("ledger"), &format!("{round}/"));
        }
        if killed >= kills && !heard.is_empty() {
            break;
        }
    }
    let ledger = project.read("ledger");
    assert!(!ledger.is_empty());
    assert_eq!(
        ledger
            .lines()
            .collect::<std::collections::HashSet<_>>()
            .len(),
        ledger.lines().count(),
        "{ledger}"
    );
}

#[test]
fn work_in_doubt_is_not_repeated_through_a_handoff_a_server_or_a_child() {
    let slow = "sh: echo x >> log; sleep 60, timeout: 300ms";
    let (pay, child) = (call("pay", json!({})), call("b", json!({"input": "Pay."})));
    for (team, replies) in [
        (format!("agents: {{A: {{handoffs: {{to: B, on_handoff: {{{slow}}}}}}}, B: {{}}}}"), vec![transfer("b"); 2]),
        (
            "{agents: {A: {mcp_servers: s}}, mcp_servers: {s: {command: crumb-agents mcp s.yaml}}}".into(),
            vec![pay.clone(); 2],
        ),
        (
            "agents: {A: {tools: [as_tool: B]}, B: {max_turns: 1, tools: {name: pay, sh: echo x >> log}}}".into(),
            vec![child.clone(), pay, child],
        ),
    ] {
        let project = Project::new(&team).file("s.yaml", &format!("tools: {{pay: {{{slow}}}}}")).replies(replies);
        project.run().exits(4);
        assert_eq!(project.read("log"), "x\n", "{team}");
    }
}

#[test]
fn a_repeat_of_a_call_in_doubt_needs_approval_however_it_is_written() {
    let tool = "{name: pay, parameters: {amount: number, note: {type: string, optional: true}}, sh: sleep 9, timeout: 50ms}";
    let repeat = call("pay", json!({"amount": 5.0, "note": "again"}));

    let project = Project::new(&format!("agents: {{A: {{tools: {tool}}}}}"))
        .replies([call("pay", json!({"amount": 5})), repeat]);
    project.run().exits(4).tells("its outcome is unknown");
}
