//! A team whose folder moves, or whose programs change while a call waits.

use crate::support::*;

const TEAM: &str = "agents: {A: {tools: {name: pay, command: [sh, pay.sh], needs_approval: true}}}";

/// The team is in `v1`, and has a call that waits in the session `maya`.
fn paused(id: &str) -> (Project, String) {
    let project = Project::new("")
        .file("v1/team.yaml", &format!("{id}\n{TEAM}"))
        .file("v1/pay.sh", "echo paid >> ../ledger");
    let project = project
        .replies([call("pay", json!({}))])
        .answering(|_| say("Done."));

    let call = say_to(&project, "v1").exits(4).text("/pending/0/id");
    (project, call)
}

fn say_to(project: &Project, folder: &str) -> Ran {
    project.cli(&[
        "run",
        &format!("{folder}/team.yaml"),
        "hi",
        "--session",
        "maya",
        "--json",
    ])
}

fn move_folder(project: &Project) {
    std::fs::rename(project.path("v1"), project.path("v2")).unwrap();
}

#[test]
fn a_team_with_an_id_keeps_its_session_and_its_approvals_when_it_moves() {
    let (project, call) = paused("id: desk");
    move_folder(&project);

    project
        .cli(&["approve", &call])
        .exits(2)
        .tells("Nothing was decided")
        .tells("--team");
    project
        .cli(&["approve", &call, "--team", "v2/team.yaml"])
        .ok();
    assert_eq!(project.read("ledger"), "paid\n");

    say_to(&project, "v2").ok();
    assert_eq!(
        project.requests().last().unwrap().user_messages(),
        ["hi", "hi"]
    );
    project
        .cli(&["sessions", "show", "maya", "--team", "v2/team.yaml"])
        .ok();
}

#[test]
fn a_team_with_no_id_is_refused_once_it_has_moved_and_the_advice_works() {
    let (project, call) = paused("");
    move_folder(&project);

    let refusal = say_to(&project, "v2").exits(2).text("/error/message");
    project.write(
        "v2/team.yaml",
        format!(
            "{}\n{TEAM}",
            refusal
                .split('`')
                .find(|part| part.starts_with("id:"))
                .unwrap()
        ),
    );

    let server = project.serve("v2/team.yaml", &[]);
    let approved = server.ask_as(
        "staff",
        &format!("/v1/approvals/{call}"),
        &[],
        &json!({"decision": "approve"}),
    );
    assert_eq!(approved.1["status"], "completed");
    assert_eq!(project.read("ledger"), "paid\n");
}

#[test]
fn a_new_id_does_not_silently_leave_a_session_behind() {
    let (project, _) = paused("");
    project.write("v1/team.yaml", format!("id: desk\n{TEAM}"));

    say_to(&project, "v1").exits(2).tells("To begin afresh");
    project
        .cli(&[
            "run",
            "v1/team.yaml",
            "hi",
            "--session",
            "maya",
            "--team-id",
            "desk",
        ])
        .ok();
    say_to(&project, "v1").ok();
}

#[test]
fn a_server_with_the_default_store_refuses_a_moved_team_and_not_another_team() {
    let project = Project::new("agents: {Other: {}}")
        .file("v1/team.yaml", "agents: {A: {}}")
        .env("CRUMB_STORE", "");
    let project = project.answering(|_| say("Hi."));
    project.serve("v1/team.yaml", &[]).run("hi", "maya");
    move_folder(&project);

    project
        .cli(&["serve", "v2/team.yaml", "--listen", "0"])
        .exits(2)
        .tells("v1/team.yaml");
    project
        .cli(&["mcp", "v2/team.yaml"])
        .exits(2)
        .tells("v1/team.yaml");
    assert_eq!(
        project.serve("team.yaml", &[]).run("hi", "maya")["status"],
        "completed"
    );
}

#[test]
fn an_approval_is_not_spent_on_a_program_that_has_changed_or_is_gone() {
    let (project, call) = paused("");
    let original = project.read("v1/pay.sh");

    project.write("v1/pay.sh", "echo twice >> ../ledger");
    project
        .cli(&["approve", &call])
        .exits(2)
        .tells("has changed");
    std::fs::remove_file(project.path("v1/pay.sh")).unwrap();
    project
        .cli(&["approve", &call])
        .exits(2)
        .tells("does not exist");

    project.write("v1/pay.sh", original);
    project.cli(&["approve", &call]).ok();
    assert_eq!(project.read("ledger"), "paid\n");
}

#[test]
fn a_call_can_be_rejected_whatever_has_become_of_its_program() {
    let (project, call) = paused("");
    std::fs::remove_file(project.path("v1/pay.sh")).unwrap();
    project.cli(&["reject", &call]).ok();
}

#[test]
fn init_gives_each_team_its_own_id() {
    let project = Project::new("");
    let ids = ["one", "two"].map(|folder| {
        project.cli(&["init", folder]).ok();
        project
            .read(&format!("{folder}/team.yaml"))
            .lines()
            .find(|line| line.starts_with("id: team-"))
            .unwrap()
            .to_owned()
    });
    assert_ne!(ids[0], ids[1]);
}

#[test]
fn a_file_that_a_tool_only_writes_to_is_not_its_program() {
    let project = Project::new(
        "agents: {A: {tools: {name: pay, sh: 'echo paid >> ./ledger', needs_approval: true}}}",
    );
    let project = project
        .file("ledger", "")
        .replies([call("pay", json!({})), say("Done.")]);
    let call = project.run().exits(4).text("/pending/0/id");

    project.write("ledger", "another payment\n");
    project.cli(&["approve", &call]).ok();
}

#[test]
fn an_approval_covers_the_helpers_that_a_script_names() {
    for (code, helper) in [
        ("sh \"$(dirname \"$0\")/lib/send.sh\"", "lib/send.sh"),
        ("cd lib && sh ./send.sh", "lib/send.sh"),
        ("node -e 'require(\"./lib/send\")'", "lib/send.js"),
        ("python3 -c 'import send'", "send.py"),
    ] {
        let project = Project::new(TEAM).file("pay.sh", code).file(helper, "1");
        let project = project.replies([call("pay", json!({}))]);
        let call = project.run().exits(4).text("/pending/0/id");

        project.write(helper, "2");
        project
            .cli(&["approve", &call])
            .exits(2)
            .tells("has changed");
    }
}
