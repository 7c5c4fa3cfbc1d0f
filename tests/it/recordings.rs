//! Recording only what changed, knowing when a recording is stale, and keeping cases apart.

use crate::support::*;

const DESK: &str = "agents: {Desk: {instructions: Route., handoffs: [Refunds]}, Refunds: {instructions: Pay., tools: [look]}}
tools: {look: {sh: cat data/orders.txt, depends_on: data}}";

fn test(project: &Project, flags: &[&str]) -> Ran {
    project.cli(&[&["test", "a.test.yaml"], flags].concat())
}

/// Three cases, each of three requests: a handoff, a call and an answer.
fn recorded_desk() -> Project {
    let cases =
        ["a", "b", "c"].map(|name| format!("{{user: {name}, expect: {{last_agent: Refunds}}}}"));
    let project = Project::new(DESK)
        .file("data/orders.txt", "A1")
        .file(
            "a.test.yaml",
            &format!("{{team: team.yaml, cases: [{}]}}", cases.join(", ")),
        )
        .answering(|request| match request.results().len() {
            0 => transfer("refunds"),
            1 => call("look", json!({})),
            _ => say("Done."),
        });
    test(&project, &["--record"]).ok();
    project
}

#[test]
fn only_the_requests_that_changed_are_asked_for() {
    let project = recorded_desk();
    let asked_by = |flags: &[&str]| {
        let before = project.requests().len();
        test(&project, flags).ok();
        test(&project, &[]).ok();
        project.requests().len() - before
    };

    assert_eq!(asked_by(&["--record"]), 0);
    project.set_team(&DESK.replace("Route.", "Route well."));
    assert_eq!(asked_by(&["--record"]), 3);
    project.write("data/orders.txt", "A2");
    assert_eq!(asked_by(&["--record"]), 3);
    assert_eq!(asked_by(&["--record", "--again"]), 9);

    // A request that follows another reply is another request, although what is new in it is not.
    project.set_team(DESK);
    project
        .server
        .queue([say("One moment.").and("transfer_to_refunds", json!({}))]);
    assert_eq!(asked_by(&["--record", "-j1"]), 5);
}

#[test]
fn a_difference_is_shown_once_with_its_count() {
    let project = recorded_desk();
    project.set_team(&DESK.replace("Pay.", "Pay twice."));

    let ran = test(&project, &[]).exits(3).prints("In 3 cases");
    assert_eq!(ran.stdout.matches("Pay twice.").count(), 1);
}

#[test]
fn a_change_in_what_a_tool_depends_on_makes_its_recordings_stale() {
    let project = recorded_desk();
    project.write("data/more.txt", "");
    test(&project, &[]).exits(3).prints("depends_on.data");
}

#[test]
fn a_recording_is_stale_once_a_built_in_tool_would_read_something_else() {
    let grep = || call("grep", json!({"pattern": "days"}));
    let project = Project::new(
        "{workspace: help, permissions: {mode: accept_edits}, agents: {A: {tools: [grep, write_file]}}}",
    )
    .file("help/a.md", "30 days")
    .file(
        "a.test.yaml",
        "{team: team.yaml, cases: {user: hi, expect: {called: grep}}}",
    )
    .replies([grep(), say("Done.")]);
    test(&project, &["--record"]).ok();

    project.write("help/a.md", "30 days\r\nMore.");
    test(&project, &[]).ok();
    project.write("help/a.md", "14 days");
    test(&project, &[]).exits(3).prints("14 days");

    // A case that changes the files cannot read them again.
    project.server.queue([
        call("write_file", json!({"path": "b.md", "content": "9 days"})),
        say("Done."),
    ]);
    test(&project, &["--record"]).ok();
    test(&project, &[]).ok();
}

#[test]
fn setup_runs_before_each_case_and_its_failure_is_an_error() {
    let case = |name| format!("{{name: {name}, call: take, expect: {{output_contains: jar}}}}");
    let cases = format!(
        "{{team: team.yaml, setup: echo jar > stock, cases: [{}, {}]}}",
        case("a"),
        case("b")
    );
    let project =
        Project::new("tools: {take: {sh: cat stock && rm stock}}").file("a.test.yaml", &cases);
    test(&project, &[]).ok().prints("2 passed");

    project.write("a.test.yaml", cases.replace("echo jar > stock", "exit 9"));
    test(&project, &[]).exits(2).prints("in `setup`");
}

#[test]
fn a_guardrail_can_be_mocked() {
    let team = "input_guardrails: {agent: Scope, trip_when: not output.fits}\nagents: {A: {}, Scope: {output_schema: {fits: boolean}}}";
    let cases = "
        team: team.yaml
        script: {A: {say: Hi.}}
        mock: {Scope: pass}
        cases:
          - {user: a, expect: {output: Hi.}}
          - {user: b, mock: {Scope: {fits: true}}, expect: {output: Hi.}}
          - {user: c, mock: {Scope: {fits: false}}, expect: {status: blocked}}
          - {user: d, mock: {Scope: {tripwire: true, reason: Rude.}}, expect: {status: blocked, error_contains: Rude.}}";
    test(&Project::new(team).file("a.test.yaml", cases), &[])
        .ok()
        .prints("4 passed");
}

#[test]
fn a_session_can_be_saved_after_one_of_its_runs_was_cancelled() {
    let project = Project::new("agents: {A: {}}").replies([say("Slow.").after(60_000), say("Hi.")]);
    let child = project.spawn(&["run", "team.yaml", "first", "--session", "s"]);
    wait_until("the model is asked", || !project.requests().is_empty());
    signal(&child, "INT");
    project.finish(child);

    let run = project.run_with(&["--session", "s"]).ok().text("/run");
    test(&project, &["--from-run", &run]).ok();
    test(&project, &[]).ok().prints("1 passed");
}

#[test]
fn a_case_that_asks_for_nothing_needs_no_recording() {
    let project = Project::new("{input_guardrails: [{pattern: card}], agents: {A: {}}}").file(
        "a.test.yaml",
        "{team: team.yaml, cases: [{user: my card, expect: {status: blocked}}]}",
    );
    test(&project, &[]).ok();

    project.write(
        "a.test.yaml",
        project.read("a.test.yaml").replace("card", "jar"),
    );
    test(&project, &[]).exits(2).prints("has no recording");
}

#[test]
fn another_setup_makes_a_recording_stale() {
    let project = recorded_desk();
    let tests = project.read("a.test.yaml");

    for setup in ["echo a", "echo b"] {
        project.write(
            "a.test.yaml",
            tests.replace("cases:", &format!("setup: {setup}, cases:")),
        );
        test(&project, &[])
            .exits(3)
            .prints("the `setup` is not what was recorded");
        test(&project, &["--record"]).ok();
        test(&project, &[]).ok();
    }
}
