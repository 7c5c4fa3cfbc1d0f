//! `crumb-agents test`.

use crate::support::*;

const TEAM: &str = r#"
    vars: {customer: {type: string, default: C1}}
    agents:
      Triage:
        instructions: |
          Route.
          Be brief.
        handoffs: [Refunds, Delivery]
      Refunds: {description: Money., instructions: Refund., tools: [lookup, credit], mcp_servers: menu}
      Delivery: {description: Parcels.}
    tools:
      lookup: {parameters: {id: string}, bind: {who: "{{ vars.customer }}"}, command: [sh, lookup.sh], env: {K: "${SHOP_KEY}"}}
      credit: {sh: echo paid >> ledger, needs_approval: true}
    mcp_servers: {menu: {command: crumb-agents mcp menu.yaml}}"#;

const SCRIPT: &str = "{Triage: [call: transfer_to_refunds], Refunds: [{call: lookup, args: {id: A1}}, {call: credit}, {say: Rs 200 sent.}]}";

fn desk() -> Project {
    let project = Project::new(TEAM)
        .file(
            "lookup.sh",
            "echo ran >> runs; echo \"a jar in $PWD for $K\"",
        )
        .file("menu.yaml", "tools: {price: {template: '5'}}");
    project.env("SHOP_KEY", "shop-key-12345").answering(|request| {
        match (request.instructions().as_str(), request.results_this_turn()) {
            ("Refund.", 1) => call("lookup", json!({"id": "A1"})).and("price", json!({})),
            ("Refund.", 3) => call("credit", json!({})),
            ("Refund.", _) => say("Rs 200 sent."),
            (judge, _) if judge.starts_with("You grade") => {
                say(&json!({"pass": request.user_messages()[0].contains("amount"), "reason": "no apology"}).to_string())
            }
            _ => transfer("refunds"),
        }
    })
}

fn test(project: &Project, case: &str, flags: &[&str]) -> Ran {
    project.write(
        "a.test.yaml",
        format!("team: team.yaml\ncases:\n  - {case}\n"),
    );
    project.cli(&[&["test"], flags].concat())
}

fn scripted(expect: &str) -> String {
    format!(
        "{{user: Broken jar, script: {SCRIPT}, mock: {{credit: Done.}}, approve: credit, expect: {{{expect}}}}}"
    )
}

#[test]
fn each_expectation_can_pass_and_can_fail() {
    let project = desk();
    for (holds, fails) in [
        ("last_agent: refunds", "last_agent: Delivery"),
        ("path: [Triage, Refunds]", "path: [Refunds]"),
        ("status: completed", "status: paused"),
        ("pending: []", "pending: [credit]"),
        (
            "called: [{lookup: {who: C1}}, transfer_to_refunds]",
            "called: [{lookup: {id: A2}}]",
        ),
        ("not_called: [price]", "not_called: [credit]"),
        (
            "called_in_order: [lookup, credit]",
            "called_in_order: [credit, lookup]",
        ),
        ("returned: {lookup: a jar}", "returned: {credit: paid}"),
        (
            "offered: {Refunds: [credit, lookup, price]}",
            "offered: {Refunds: [lookup]}",
        ),
        ("saw: {Refunds: [Broken, a jar]}", "saw: {Triage: a jar}"),
        ("not_saw: {Refunds: Route.}", "not_saw: {Refunds: Refund.}"),
        ("output_contains: 200", "output_contains: 300"),
        ("output_not_contains: 300", "output_not_contains: sent"),
        (r"output_matches: 'Rs \d+'", "output_matches: ^sent"),
        ("output: Rs 200 sent.", "output: Rs 200"),
        ("max_requests: 4", "max_requests: 3"),
        (
            "assert: calls | length == 3 and 'sent' in output",
            "assert: usage.requets < 9",
        ),
    ] {
        test(&project, &scripted(holds), &[])
            .ok()
            .prints("1 passed, 0 failed");
        test(&project, &scripted(fails), &[])
            .exits(3)
            .prints("a.test.yaml:3")
            .prints("expected: ")
            .prints("handoff → Refunds");
    }
    assert!(
        project.requests().is_empty()
            && !project.path("store.db").exists()
            && !project.path("ledger").exists()
    );
}

#[test]
fn a_case_that_cannot_be_trusted_is_an_error() {
    let project = desk();
    for (case, cause) in [
        (scripted("last_agnet: A"), "did you mean `last_agent`?"),
        (scripted("last_agent: Refund"), "did you mean `Refunds`?"),
        (scripted("not_called: [prize]"), "did you mean `price`?"),
        (scripted("called: []"), "expects nothing"),
        (
            scripted("last_agent: Refunds").replace("credit: Done.", ""),
            "a test does not run it",
        ),
        (
            "{user: hi, expect: {last_agent: Triage}}".into(),
            "--record",
        ),
    ] {
        let ran = test(&project, &case, &[]).exits(2);
        assert_has(ran.stdout + &ran.stderr, cause);
    }
    test(
        &project,
        &scripted("max_requests: 9"),
        &["--filter", "other"],
    )
    .exits(2)
    .tells("no case was found");
    assert!(project.requests().is_empty() && !project.path("ledger").exists());
}

#[test]
fn decisions_must_be_used_and_may_come_a_turn_later() {
    let project = desk();
    test(
        &project,
        &scripted("max_requests: 9").replace("approve: credit", "approve: [credit, lookup]"),
        &[],
    )
    .exits(3)
    .prints("none waited");
    let turns = "[{user: hi, expect: {pending: credit}}, {reject: {credit: too much}, expect: {saw: {Refunds: too much}}}]";
    test(
        &project,
        &format!(
            "{{script: {SCRIPT}, turns: {turns}, expect: {{called: lookup, not_called: credit}}}}"
        ),
        &[],
    )
    .ok();
    test(
        &project,
        "{call: credit, real: true, approve: credit, expect: {called: credit}}",
        &["--junit", "out.xml"],
    )
    .ok()
    .prints("Triage → Delivery");
    assert_eq!(project.read("ledger"), "paid\n");
    assert_has(project.read("out.xml"), "<testcase name=\"credit\"");
}

const RECORDED: &str = "{name: jar, user: Broken jar, mock: {credit: Done.}, approve: credit, expect: {last_agent: Refunds, max_total_tokens: 480, judge: Names the amount.}}";

#[test]
fn a_recording_replays_anywhere_and_touches_nothing() {
    let project = desk();
    test(&project, RECORDED, &["--record"]).ok();
    let recording = project.read("a.recording.yaml");
    test(&project, RECORDED, &["--record"]).ok();
    assert_eq!(project.read("a.recording.yaml"), recording);
    assert_lacks(&recording, "shop-key");

    let elsewhere = Project::new("")
        .copy_in(&project.path(""))
        .env("PATH", "/nowhere")
        .env("OPENAI_MODEL", "other");
    elsewhere.cli(&["test"]).ok();
    assert!(elsewhere.requests().is_empty() && elsewhere.read("runs") == project.read("runs"));
    test(
        &project,
        &RECORDED.replace("Names the amount.", "Says sorry."),
        &["--record"],
    )
    .exits(3)
    .prints("no apology");
}

#[test]
fn any_change_to_what_would_be_asked_is_stale() {
    let project = desk();
    test(&project, RECORDED, &["--record"]).ok();
    for (file, old, new, shown) in [
        (
            "team.yaml",
            "Be brief.",
            "Be kind.",
            "- instructions: Be brief.\n  + instructions: Be kind.",
        ),
        (
            "team.yaml",
            "Parcels.",
            "Parcels and money.",
            "+ tools.transfer_to_delivery.description",
        ),
        (
            "team.yaml",
            "{id: string}",
            "{id: integer}",
            "+ tools.lookup.parameters.properties.id.type: integer",
        ),
        ("team.yaml", "default: C1", "default: C2", "+ input.who: C2"),
        (
            "team.yaml",
            "agents:",
            "model: other\nagents:",
            "+ model.name: other",
        ),
        ("lookup.sh", "a jar", "a tin", "+ sources.lookup.sh"),
        ("menu.yaml", "5", "6", "+ sources.menu.yaml"),
        (
            "a.test.yaml",
            "Broken jar",
            "Broken tin",
            "+ heard.content: Broken tin",
        ),
        (
            "a.test.yaml",
            "credit: Done.",
            "credit: Sent.",
            "+ heard.content: Sent.",
        ),
    ] {
        let before = project.read(file);
        project.write(file, before.replace(old, new));
        project
            .cli(&["test"])
            .exits(3)
            .prints("stale recording")
            .prints(shown);
        project.write(file, before);
    }
    project.cli(&["test"]).ok();
}

#[test]
fn live_repeats_give_a_pass_rate_and_a_table_of_routes() {
    let project = Project::new("agents: {A: {instructions: A, handoffs: B}, B: {}}");
    let project = project.answering(|request| {
        if request.instructions() == "A" {
            transfer("b")
        } else {
            say("Hi.")
        }
    });
    for (threshold, exit) in [("0.75", 0), ("0.8", 3)] {
        project.server.queue([say("I will do it myself.")]);
        let ran = test(
            &project,
            "{user: hi, expect: {last_agent: B}}",
            &[
                "--live",
                "--repeat",
                "4",
                "--threshold",
                threshold,
                "--json",
            ],
        )
        .exits(exit);
        assert_eq!(
            ran.json()["routes"],
            json!([{"expected": "B", "actual": "A", "times": 1}, {"expected": "B", "actual": "B", "times": 3}])
        );
    }
}

#[test]
fn a_stored_conversation_becomes_a_case() {
    let project = desk();
    let call = project
        .run_with(&["--session", "s", "--var", "customer=C7"])
        .exits(4)
        .text("/pending/0/id");
    project.cli(&["approve", &call]).ok();
    let run = project
        .say("Thanks: order #12\nwas fine", &["--session", "s"])
        .ok()
        .text("/run");
    let spent = (
        project.requests().len(),
        project.read("runs"),
        project.read("ledger"),
    );
    project
        .cli(&["test", "new.test.yaml", "--from-run", &run])
        .ok();
    project.cli(&["test", "new.test.yaml"]).ok();
    test(
        &project,
        &scripted("max_requests: 9").replace("mock: {", "mock: {lookup: x, "),
        &["a.test.yaml", "--from-run", &run],
    )
    .ok();
    project
        .cli(&["test", "a.test.yaml"])
        .ok()
        .prints("2 passed");
    assert_eq!(
        spent,
        (
            project.requests().len(),
            project.read("runs"),
            project.read("ledger")
        )
    );
}

#[test]
fn a_tool_that_fails_does_not_pass_by_accident() {
    let project = desk().file("lookup.sh", "echo there is no A2 >&2; exit 1");
    let case = |expect: &str| {
        test(
            &project,
            &format!("{{call: lookup, args: {{id: A2}}, expect: {{{expect}}}}}"),
            &[],
        )
    };
    case("status: completed").exits(3).prints("error_contains");
    case("error_contains: no A2, returned: {lookup: A2}").exits(3);
    case("error_contains: no A3").exits(3);
    case("error_contains: no A2").ok();
    case("not_called: [{lookup: {idd: A2}}]")
        .exits(2)
        .tells("did you mean `id`");
    case("output_contains: ''").exits(2).tells("tests nothing");
}

#[test]
fn a_recording_is_stale_after_another_default_module_or_model() {
    let team = "{vars: {c: {type: string, default: C1}}, agents: {A: {tools: [{name: t, command: [echo, -m, shop], env: {C: '{{ vars.c }}'}}]}}}";
    let project = Project::new(team)
        .file("shop.py", "from helper import x")
        .file("helper.py", "x = 1");
    let project = project.replies([call("t", json!({})), say("Done.")]);
    let case = |flags| test(&project, "{user: hi, expect: {called: t}}", flags);
    case(&["--record", "--model", "old"]).ok();
    case(&[]).ok();
    case(&["--model", "old"]).ok();
    case(&["--model", "new"]).exits(3).prints("stale");
    project.set_team(&team.replace("C1", "C2"));
    case(&[]).exits(3).prints("stale");
    project.set_team(team);
    project.write("helper.py", "x = 2");
    case(&[]).exits(3).prints("stale");
}

#[test]
fn junit_calls_an_unmet_expectation_a_failure() {
    let cases = "{team: team.yaml, cases: [{name: greets, user: Hi, script: {A: [say: No.]}, expect: {output: Yes.}}]}";
    let project = Project::new("agents: {A: {}}").file("a.test.yaml", cases);

    project
        .cli(&["test", "a.test.yaml", "--junit", "out.xml"])
        .exits(3);
    assert_has(project.read("out.xml"), "<failure");
}
