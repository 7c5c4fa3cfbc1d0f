use crate::support::*;

const TEAM: &str =
    "agents: {Triage: {handoffs: Refund desk}, Refund desk: {instructions: Refund.}}";

fn desk() -> Project {
    Project::new(TEAM).answering(|request| {
        if request.instructions().is_empty() {
            say("One moment.").and("transfer_to_refund_desk", json!({}))
        } else {
            say("Refunded.")
        }
    })
}

#[test]
fn stdout_holds_the_answer_alone() {
    let ran = desk()
        .cli(&["run", "team.yaml", "hi"])
        .ok()
        .tells("handoff → Refund desk")
        .tells("100 in, 20 out")
        .tells("Answered by: Refund desk");
    assert_eq!(ran.stdout, "Refunded.\n");
    let quiet = desk().cli(&["run", "team.yaml", "hi", "--quiet"]).ok();
    assert_eq!(
        (quiet.stdout.as_str(), quiet.stderr.as_str()),
        ("Refunded.\n", "")
    );
}

#[test]
fn the_message_can_come_from_stdin() {
    let project = desk();
    project.piped(&["run", "team.yaml"], "from a pipe\n").ok();
    assert_eq!(project.requests()[0].user_messages(), ["from a pipe"]);
    project
        .cli(&["run", "team.yaml", "-"])
        .exits(2)
        .tells("the message is empty");
}

#[test]
fn expect_agent_sets_the_exit_code() {
    desk().run_with(&["--expect-agent", "refund_desk"]).ok();
    desk()
        .run_with(&["--expect-agent", "triage"])
        .exits(3)
        .tells("expected Triage to answer, but Refund desk did");
    let project = desk();
    project.run_with(&["--expect-agent", "nobody"]).exits(2);
    assert!(project.requests().is_empty());
}

#[test]
fn json_is_printed_even_for_a_usage_error() {
    assert_eq!(
        desk()
            .run_with(&["--no-such-flag"])
            .exits(2)
            .text("/status"),
        "invalid"
    );
}

#[test]
fn events_end_with_the_result() {
    let events = desk()
        .cli(&["run", "team.yaml", "hi", "--events"])
        .ok()
        .lines();
    let text: String = events
        .iter()
        .filter(|event| event["agent"] == "Refund desk")
        .filter_map(|event| event["text"].as_str())
        .collect();
    assert_eq!(text, "Refunded.");
    assert_eq!(events[0]["type"], "started");
    assert!(
        events
            .iter()
            .any(|event| event["type"] == "step" && event["to"] == "Refund desk")
    );
    assert_eq!(events.last().unwrap()["final_output"], "Refunded.");
}

#[test]
fn in_a_piped_chat_the_agent_that_answered_keeps_listening() {
    for flags in [&[][..], &["--no-store"]] {
        let project = desk();
        let ran = project
            .piped(
                &[&["chat", "team.yaml"], flags].concat(),
                "first\n\nsecond\n",
            )
            .ok();
        assert_eq!(ran.stdout, "Refunded.\nRefunded.\n");
        let last = project.requests().pop().unwrap();
        assert_eq!(
            (last.instructions().as_str(), last.user_messages()),
            ("Refund.", vec!["first".into(), "second".into()])
        );
    }
}

#[test]
fn a_script_that_runs_out_is_an_error() {
    let project = Project::new(TEAM)
        .file("s.yaml", "Triage: [{match: other, say: No.}]")
        .file("typo.yaml", "Triag: [say: x]");
    project
        .run_with(&["--script", "s.yaml"])
        .exits(1)
        .tells("no unused reply for Triage");
    project
        .run_with(&["--script", "typo.yaml"])
        .exits(2)
        .tells("did you mean `Triage`?");
    assert!(project.requests().is_empty());
}

#[test]
fn control_codes_do_not_reach_the_trace() {
    let project = Project::new(r#"agents: {A: {tools: {name: t, template: "\e]0;owned\a"}}}"#)
        .replies([call("t", json!({})), say("Done.")]);
    assert_lacks(
        project.env("CLICOLOR_FORCE", "1").run().ok().stderr,
        "\u{1b}]",
    );
}
