//! Cuts a finished run's journal after every event, and resumes it.

use std::collections::HashSet;

use crate::support::*;

/// Approves whatever waits, until the run ends.
fn to_the_end(project: &Project, mut ran: Ran) -> Value {
    while ran.code == 4 {
        ran = project.cli(&["approve", &ran.text("/pending/0/id"), "--json"]);
    }
    let result = ran.json();
    let mut tools: Vec<_> = ran
        .steps("tool")
        .iter()
        .map(|step| json!([step["id"], step["name"], step["result"]]).to_string())
        .collect();
    tools.sort();
    json!([
        result["status"],
        result["path"],
        result["final_output"],
        result["usage"],
        result["state"],
        tools
    ])
}

/// The tools must append their idempotency key to `ledger`. Returns how the run ended.
fn resumes_the_same_from_every_cut(project: &Project) -> Value {
    let expected = to_the_end(project, project.run());
    assert_eq!(expected[0], "completed");
    let (run, requests) = (
        project.latest_run()["run"].as_str().unwrap().to_owned(),
        project.requests().len(),
    );
    let keys: HashSet<_> = project.read("ledger").lines().map(String::from).collect();
    let store = || rusqlite::Connection::open(project.path("store.db")).unwrap();
    let journal: String = store()
        .query_row(
            "SELECT group_concat(lines, '' ORDER BY after) FROM journal",
            [],
            |row| row.get(0),
        )
        .unwrap();
    let lines: Vec<_> = journal.split_inclusive('\n').collect();
    for cut in 1..lines.len() {
        store().execute("DELETE FROM journal", []).unwrap();
        store()
            .execute(
                "INSERT INTO journal VALUES (?, 0, ?)",
                [&run, &lines[..cut].concat()],
            )
            .unwrap();
        project.write("ledger", "");
        let before = project.requests().len();
        assert_eq!(
            to_the_end(project, project.cli(&["resume", &run, "--json"])),
            expected,
            "cut after {}",
            lines[cut - 1]
        );

        let events = || {
            lines[..cut]
                .iter()
                .map(|line| serde_json::from_str::<Value>(line).unwrap()[1].clone())
        };
        let finished: Vec<_> = events()
            .filter_map(|event| event.get("finished").map(|it| it["id"].clone()))
            .collect();
        let finished = events().filter(|event| finished.contains(&event["began"]["id"]));
        let finished: HashSet<_> = finished
            .map(|event| {
                event["began"]["mark"]
                    .as_str()
                    .unwrap()
                    .split_once('=')
                    .unwrap()
                    .1
                    .to_owned()
            })
            .collect();
        let mut ran_again: Vec<_> = project.read("ledger").lines().map(String::from).collect();
        let mut unfinished: Vec<_> = keys.difference(&finished).cloned().collect();
        ran_again.sort();
        unfinished.sort();
        assert_eq!(ran_again, unfinished, "cut after {}", lines[cut - 1]);
        let replied = events()
            .filter(|event| event.get("replied").is_some())
            .count();
        assert_eq!(project.requests().len() - before, requests - replied);
    }
    expected
}

const LEDGER: &str = "sh: echo $CRUMB_IDEMPOTENCY_KEY >> ledger";

#[test]
fn a_nested_run_with_approvals() {
    let project = Project::new(&format!(
        "
        input_guardrails: {{{LEDGER}}}
        agents:
          Triage: {{instructions: Triage, handoffs: {{to: Desk, on_handoff: {{{LEDGER}}}, input_filter: last_user_message}}}}
          Desk: {{instructions: Desk, tools: [note, {{as_tool: Clerk, needs_approval: true}}]}}
          Clerk: {{instructions: Clerk, tools: [pay], hooks: {{before_tool: {{{LEDGER}}}}}}}
        tools: {{note: {{{LEDGER}}}, pay: {{{LEDGER}, needs_approval: true}}}}"
    ));
    resumes_the_same_from_every_cut(&project.answering(|request| {
        match (request.instructions().as_str(), request.results().len()) {
            ("Triage", _) => transfer("desk"),
            ("Desk", 0) => call("note", json!({})).and("clerk", json!({"input": "Pay."})),
            ("Clerk", 0) => call("pay", json!({})).and("pay", json!({})),
            _ => say("Done."),
        }
    }));
}

#[test]
fn a_run_whose_tools_handoffs_and_steps_write_the_state() {
    let team = r#"
        state: {id: {type: string, once: true}, log: {type: string, default: ""}}
        agents:
          Desk:
            instructions: [Desk, {LEDGER}]
            tools: [verify, pay]
            handoffs: {to: Flow, when: state.id, on_handoff: {LEDGER}, set: {log: "{{ state.log }} handoff"}}
          Flow:
            steps:
              - {name: before, template: "{{ state.log }}", set: {log: "{{ state.log }} step"}}
              - {when: "'step' not in state.log", LEDGER}
              - {name: broken, template: "{{ fail('no') }}", on_error: skip}
              - {repeat: [{LEDGER, set: {log: "{{ state.log }} round"}}], until: "state.log.count('round') == 2", max: 5}
              - template: "{{ outputs.before }} / {{ state.log }}"
        tools:
          verify: {parameters: {id: string}, LEDGER, set: {id: "{{ args.id }}", log: "{{ state.log }} {{ args.id }}"}}
          pay: {LEDGER, needs_approval: true, bind: {id: "{{ state.id }}"}, set: {log: "{{ state.log }} paid"}}"#;
    let verify = |id| json!({"id": id});
    let project = Project::new(&team.replace("LEDGER", LEDGER)).answering(move |request| {
        match request.results().len() {
            0 => call("verify", verify("C1"))
                .and("verify", verify("C2"))
                .and("pay", json!({})),
            3 => call("pay", json!({})).and("verify", verify("C1")),
            _ => transfer("flow"),
        }
    });

    let result = resumes_the_same_from_every_cut(&project);
    assert_eq!(
        result[2],
        " C1 paid C1 handoff /  C1 paid C1 handoff step round round"
    );
}

#[test]
fn random_teams() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut team = String::from("agents:\n");
        for agent in 0..3 {
            let mut tools = vec![format!(
                "{{name: t, {LEDGER}, needs_approval: {}, idempotent: {}}}",
                random.bool(),
                random.bool()
            )];
            let mut handoffs = Vec::new();
            for later in agent + 1..3 {
                match random.u8(..3) {
                    0 => handoffs.push(format!("A{later}")),
                    kind => tools.push(format!(
                        "{{as_tool: A{later}, needs_approval: {}, propagate_session: {}}}",
                        random.bool(),
                        kind == 1
                    )),
                }
            }
            team += &format!(
                "  A{agent}: {{instructions: '{agent}', tools: [{}], handoffs: [{}]}}\n",
                tools.join(", "),
                handoffs.join(", ")
            );
        }
        resumes_the_same_from_every_cut(
            &Project::on(WIRES[seed as usize % WIRES.len()], &team).answering(move |request| {
                let mut random =
                    fastrand::Rng::with_seed(seed * 100 + request.items().len() as u64);
                let pick = |reply: Reply, _| {
                    reply.and(
                        &random.choice(request.tool_names()).unwrap(),
                        json!({"input": "Go."}),
                    )
                };
                if request.results_this_turn() < 2 {
                    (0..2).fold(say(""), pick)
                } else {
                    say("Done.")
                }
            }),
        );
    }
}
