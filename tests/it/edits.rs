//! Approvals that change a call, carry a note, or expire.

use crate::support::*;

const TEAM: &str = r#"
    state: {total: {type: integer, default: 0}}
    hooks:
      on_pause: {sh: echo paused >> told}
      before_tool:
        template: >-
          {% if args.amount == 13 %}{"decision": "deny", "reason": "Unlucky."}
          {%- elif args.amount == 14 %}{"args": {"amount": 15}}{% endif %}
    agents: {Desk: {tools: [pay]}}
    tools:
      pay:
        parameters: {amount: {type: integer, maximum: 1000}}
        bind: {customer: C1}
        sh: echo $ARG_CUSTOMER $ARG_AMOUNT >> ledger; echo paid
        needs_approval: calls | map(attribute='args.amount') | sum > 200
        set: {total: "{{ state.total + args.amount }}"}"#;

fn pay(amount: u64) -> Reply {
    call("pay", json!({"amount": amount}))
}

fn pause(project: &Project) -> String {
    project
        .run_with(&["--session", "s"])
        .exits(4)
        .text("/pending/0/id")
}

#[test]
fn the_changed_call_runs_and_counts_and_the_model_is_told() {
    let project = Project::new(TEAM).replies([pay(900), pay(100), say("Done.")]);
    let call = pause(&project);

    let flags = [
        "--set",
        "amount=50",
        "--reason",
        "One jar only.",
        "--by",
        "Asha",
        "--json",
    ];
    let ran = project
        .cli(&[&["approve", &call], &flags[..]].concat())
        .ok();
    assert_eq!(project.read("ledger"), "C1 50\nC1 100\n");
    assert_eq!(ran.json()["state"]["total"], 150);
    assert_eq!(ran.steps("approval")[0]["changes"], json!({"amount": 50}));
    assert_eq!(
        (
            &ran.steps("tool")[0]["args"]["amount"],
            &ran.steps("tool")[0]["result"]
        ),
        (&json!(50), &json!("paid"))
    );
    assert_eq!(
        project.results()[0],
        "paid\n[Asha changed the arguments before approving. The call really ran with {\"amount\":50}. \
         Asha approved it with this note: One jar only.]"
    );

    project
        .cli(&["test", "a.test.yaml", "--from-run", &ran.text("/run")])
        .ok();
    project.cli(&["test", "a.test.yaml"]).ok();
    assert_has(project.read("a.test.yaml"), "amount: 50");
}

#[test]
fn a_change_that_is_refused_spends_nothing() {
    let project = Project::new(TEAM).replies([pay(900), say("Done.")]);
    let call = pause(&project);

    for (change, cause) in [
        ("amount=5000", "maximum"),
        ("amount=lots", "integer"),
        ("amount=1.5", "integer"),
        ("customer=C2", "`customer` is bound"),
        ("amont=5", "did you mean `amount`"),
        ("amount=13", "Unlucky."),
        ("amount=14", "a hook would change"),
    ] {
        project
            .cli(&["approve", &call, "--set", change])
            .exits(2)
            .tells(cause)
            .tells("still waits");
    }
    assert!(!project.has("ledger"));
    assert_eq!(project.read("told"), "paused\n");

    project.cli(&["approve", &call]).ok();
    assert_eq!(
        (project.read("ledger").as_str(), project.results()),
        ("C1 900\n", vec!["paid".into()])
    );
}

#[test]
fn a_note_stays_out_of_an_answer_that_is_a_tools_result() {
    let team = TEAM.replace(
        "tools: [pay]",
        "tools: [pay], tool_use_behavior: stop_on_first_tool",
    );
    let project = Project::new(&team).replies([pay(900), say("Bye.")]);

    let ran = project
        .cli(&["approve", &pause(&project), "--set", "amount=5", "--json"])
        .ok();
    assert_eq!(ran.text("/final_output"), "paid");
    project.run_with(&["--session", "s"]).ok();
    assert_has(&project.results()[0], "really ran with {\"amount\":5}");
}

#[test]
fn an_expired_call_never_runs() {
    let team = TEAM.replace("bind:", "approval_timeout: 1ms\n        bind:");

    let project = Project::new(&team).replies([pay(900), say("Sorry.")]);
    project
        .cli(&["approve", &pause(&project)])
        .ok()
        .tells("so it is rejected");
    assert_has(&project.results()[0], "Nobody decided in time.");
    assert!(!project.has("ledger"));

    let project = Project::new(&team).replies([pay(900), say("Hi.")]);
    pause(&project);
    project.run_with(&["--session", "s"]).ok();
    project.cli(&["approvals"]).tells("Nothing is waiting");

    let project = Project::new(&team).replies([pay(900), say("Sorry.")]);
    let served = project.serve("team.yaml", &[]);
    let run = format!(
        "/v1/runs/{}",
        served.run("hi", "s")["run"].as_str().unwrap()
    );
    wait_until("the server rejects it", || {
        served.get(&run).1["status"] == "completed"
    });
    assert!(!project.has("ledger"));
}
