use crate::support::*;

pub const BANK: &str = "
    agents:
      Desk: {instructions: Desk., tools: [credit, note, as_tool: Clerk]}
      Clerk: {instructions: Clerk., tools: [credit]}
    tools:
      credit:
        parameters: {amount: integer}
        sh: echo $ARG_AMOUNT >> ledger; echo credited
        needs_approval: calls | selectattr('tool', 'eq', 'credit') | map(attribute='args.amount') | sum > 200
      note: {sh: echo noted >> notes}";

pub fn credit(amount: u64) -> Reply {
    call("credit", json!({"amount": amount}))
}

#[test]
fn a_pause_is_approved_from_anywhere_and_used_once() {
    for wire in WIRES {
        let project =
            Project::on(wire, BANK).replies([credit(500).and("note", json!({})), say("Credited.")]);
        let paused = project.run().exits(4).tells("crumb-agents approve ");
        let id = paused.text("/pending/0/id");
        assert_eq!(
            project.cli(&["approvals", "--json"]).json()[0]["args"],
            json!({"amount": 500})
        );
        assert!(!project.has("ledger"));
        assert_eq!(project.read("notes"), "noted\n");

        std::fs::remove_file(project.path("team.yaml")).unwrap();
        let done = project
            .finish(
                project
                    .command(&["approve", &id, "--by", "Asha", "--json"])
                    .current_dir("/")
                    .spawn()
                    .unwrap(),
            )
            .ok();
        assert_eq!(
            (
                done.text("/final_output").as_str(),
                &done.steps("approval")[0]["by"]
            ),
            ("Credited.", &json!("Asha"))
        );
        project
            .cli(&["approve", &id])
            .exits(2)
            .tells("already approved by Asha");
        assert_eq!(
            (
                project.read("ledger").as_str(),
                project.read("notes").as_str()
            ),
            ("500\n", "noted\n")
        );
        assert_eq!(project.cli(&["approvals", "--json"]).json(), json!([]));
    }
}

#[test]
fn a_rejection_tells_the_model_why() {
    let project = Project::new(BANK).replies([credit(500), say("Sorry.")]);
    project
        .cli(&[
            "reject",
            &project.run().text("/pending/0/id"),
            "--reason",
            "too much",
        ])
        .ok()
        .prints("Sorry.");
    assert_eq!(
        (project.results(), project.read_if_any("ledger")),
        (
            vec!["Tool execution was not approved. Reason: too much".into()],
            "".into()
        )
    );
}

#[test]
fn a_nested_call_pauses_the_whole_run_and_resumes_in_place() {
    let project = Project::new(BANK).replies([
        call("clerk", json!({"input": "Pay."})),
        credit(500),
        say("Paid."),
        say("Done."),
    ]);
    let paused = project.run().exits(4);
    assert_eq!(paused.text("/pending/0/agent"), "Clerk");
    project
        .cli(&["approve", &paused.text("/pending/0/id")])
        .ok();
    assert_eq!(
        (project.requests().len(), project.results()),
        (4, vec!["Paid.".into()])
    );
}

#[test]
fn a_limit_covers_siblings_and_the_session() {
    let project = Project::new(BANK).replies([credit(150).and("credit", json!({"amount": "150"}))]);
    let pending = project.run().exits(4).json()["pending"].clone();
    project
        .cli(&["approve", pending[1]["id"].as_str().unwrap()])
        .exits(4);
    assert_eq!(
        (project.read("ledger").as_str(), project.requests().len()),
        ("150\n", 1)
    );

    let project = Project::new(BANK).replies([credit(150), say("One."), credit(150)]);
    project.run_with(&["--session", "s"]).ok();
    let id = project
        .run_with(&["--session", "s"])
        .exits(4)
        .text("/pending/0/id");
    project
        .run_with(&["--session", "s"])
        .exits(2)
        .tells("this session is paused")
        .tells(&id);
}

#[test]
fn a_condition_that_cannot_be_evaluated_asks() {
    let team = "agents: {A: {tools: {name: t, template: x, parameters: {n: {type: integer, optional: true}}, needs_approval: args.n > 5}}}";
    Project::new(team)
        .replies([call("t", json!({}))])
        .run()
        .exits(4)
        .tells("cannot be evaluated");
}

#[test]
fn an_approvers_environment_cannot_redirect_the_call() {
    let team = "agents: {A: {tools: {name: t, command: [touch, '${PLACE}'], env: {T: '${SHOP_TOKEN}'}, needs_approval: true}}}";
    let project = Project::new(team)
        .env("PLACE", "here")
        .env("SHOP_TOKEN", "first")
        .replies([call("t", json!({})), say("Done.")]);
    let id = project.run().text("/pending/0/id");
    let approve = |name: &str, value: &str| {
        project.finish(
            project
                .command(&["approve", &id])
                .env(name, value)
                .env("PATH", "/nowhere")
                .spawn()
                .unwrap(),
        )
    };
    approve("PLACE", "elsewhere").exits(2).tells("PLACE");
    approve("SHOP_TOKEN", "")
        .exits(2)
        .tells("SHOP_TOKEN is not set");
    approve("SHOP_TOKEN", "rotated").ok();
    assert!(project.path("here").exists() && !project.path("elsewhere").exists());
}

#[test]
fn twenty_processes_approve_one_call_and_it_runs_once() {
    let project = Project::new(BANK).replies([credit(500), say("Credited.")]);
    let id = project.run().text("/pending/0/id");
    let racers: Vec<_> = (0..20).map(|_| project.spawn(&["approve", &id])).collect();
    let (won, lost): (Vec<_>, Vec<_>) = racers
        .into_iter()
        .map(|racer| project.finish(racer))
        .partition(|ran| ran.code == 0);
    assert_eq!((won.len(), project.read("ledger").as_str()), (1, "500\n"));
    lost.into_iter()
        .for_each(|ran| drop(ran.tells("already approved")));
}

#[test]
fn a_slip_in_a_condition_never_removes_the_gate() {
    for (condition, exit) in [
        ("args.amount > vars.limit", 4),
        ("args.amount > '200'", 4),
        ("calls | map(attribute='args.ammount') | sum > 200", 4),
        ("calls | map(attribute='amount') | sum > 200", 2),
        ("calls | selectattr('tool', 'eq', 'credt') | list", 2),
        ("args.amount > vars.limit | int * 100", 0),
    ] {
        let tool = format!(
            "{{name: credit, parameters: {{amount: integer}}, template: x, needs_approval: \"{condition}\"}}"
        );
        let project = Project::new(&format!(
            "{{vars: {{limit: string}}, agents: {{A: {{tools: {tool}}}}}}}"
        ));
        let project = project.answering(|request| {
            if request.results().is_empty() {
                credit(5000)
            } else {
                say("Done.")
            }
        });
        project.run_with(&["--var", "limit=200"]).exits(exit);
    }
}

#[test]
fn a_pause_in_a_chat_keeps_the_conversation() {
    let project = Project::new(BANK).replies([credit(150), say("One."), credit(100), say("Two.")]);
    project
        .piped(&["chat", "team.yaml"], "first\nsecond\n")
        .exits(4);
    project
        .cli(&[
            "approve",
            &project.cli(&["approvals", "--json"]).text("/0/id"),
        ])
        .ok();
    assert_eq!(project.requests()[3].user_messages(), ["first", "second"]);
}
