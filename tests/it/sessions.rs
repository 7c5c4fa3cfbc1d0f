use crate::support::*;

const TEAM: &str = "
    vars: {customer: string}
    agents:
      A: {tools: {name: t, template: private}, handoffs: {to: B, input_filter: last_user_message}}
      B: {instructions: 'B for {{ vars.customer }}.'}";

#[test]
fn a_session_keeps_its_history_agent_vars_and_view() {
    for wire in WIRES {
        let project = Project::on(wire, TEAM).replies([
            call("t", json!({})),
            transfer("b"),
            say("One."),
            say("Two."),
        ]);
        project
            .say("first", &["--session", "s", "--var", "customer=C7"])
            .ok();
        assert_eq!(
            project.say("second", &["--session", "s"]).ok().json()["path"],
            json!(["B"])
        );
        let last = project.requests().pop().unwrap();
        assert_eq!(last.instructions(), "B for C7.");
        assert_eq!(
            last.items(),
            [
                Item::User("first".into()),
                Item::Assistant("One.".into()),
                Item::User("second".into())
            ]
        );
        project
            .say("third", &["--session", "s", "--var", "customer=C8"])
            .exits(2)
            .tells("`customer`");
        project
            .cli(&["sessions", "show", "s"])
            .ok()
            .prints("assistant: Two.");
    }
}

#[test]
fn teams_do_not_share_a_session() {
    let project = Project::new("agents: {A: {}}")
        .file("other.yaml", "agents: {A: {}}")
        .answering(|_| say("Hi."));
    project.run_with(&["--session", "s"]).ok();
    project
        .cli(&["run", "other.yaml", "new", "--session", "s"])
        .ok();
    assert_eq!(project.requests()[1].user_messages(), ["new"]);
    project
        .cli(&["sessions", "delete", "s"])
        .exits(2)
        .tells("--team");
}

#[test]
fn a_second_writer_gets_a_clear_answer() {
    let project = Project::new("agents: {A: {}}").replies([say("Slow.").after(60_000)]);
    let mut first = project.spawn(&["run", "team.yaml", "hi", "--session", "s"]);
    wait_until("the first is asking", || project.requests().len() == 1);
    project
        .run_with(&["--session", "s"])
        .exits(1)
        .tells("in use by another run");
    assert_eq!(project.latest_run()["status"], "running");
    first.kill().unwrap();
    first.wait().unwrap();
    assert_eq!(project.latest_run()["status"], "interrupted");
}

#[test]
fn deleting_removes_the_text() {
    let project = Project::new("agents: {A: {}}").answering(|_| say("Hi."));
    project.say("my-first-secret", &["--session", "gone"]).ok();
    project.say("my-second-secret", &["--session", "kept"]).ok();
    project.say("my-third-secret", &[]).ok();
    project.cli(&["sessions", "delete", "gone"]).ok();
    assert_lacks(project.stored_text(), "my-first-secret");
    project
        .cli(&["sessions", "prune", "--older-than", "1h"])
        .ok();
    assert_has(project.stored_text(), "my-second-secret");
    project
        .cli(&["runs", "prune", "--older-than", "0s"])
        .ok()
        .tells("Deleted 2 runs");
    assert_lacks(project.stored_text(), "-secret");
}
