use crate::support::*;

fn asking() -> Project {
    let team = "{input_guardrails: {pattern: '4111'}, agents: {A: {tools: [as_tool: B]}, B: {tools: [ask_user]}}}";
    Project::new(team)
        .replies([
            call("b", json!({"input": "Go."})),
            call("ask_user", json!({"question": "Which order?"})),
        ])
        .answering(|_| say("Done."))
}

#[test]
fn a_question_pauses_at_any_depth_until_it_is_answered() {
    let project = asking();
    let paused = project
        .run()
        .exits(4)
        .tells("B asks: Which order?")
        .tells("--answer");
    project
        .cli(&["approve", &paused.text("/pending/0/id")])
        .exits(2)
        .tells("that is a question");
    project
        .cli(&["resume", &paused.text("/run"), "--answer", "A1001"])
        .ok();
    assert_eq!(project.requests()[2].results(), ["A1001"]);
}

#[test]
fn the_sessions_next_message_is_the_answer() {
    let project = asking();
    let run = project.run_with(&["--session", "s"]).exits(4).text("/run");
    assert_eq!(
        project.say("A1001", &["--session", "s"]).ok().text("/run"),
        run
    );
    assert_eq!(project.requests()[2].results(), ["A1001"]);
}

#[test]
fn an_answer_passes_the_input_guardrails() {
    let project = asking();
    project.run_with(&["--session", "s"]).exits(4);
    assert_lacks(
        project.say("4111", &["--session", "s"]).exits(5).stdout,
        "4111",
    );
    project.run_with(&["--session", "s"]).ok();
    assert_lacks(project.requests()[2].body.to_string(), "4111");
}

#[test]
fn a_question_must_pass_the_output_guardrails_however_deep_it_is_asked() {
    let team = "{output_guardrails: {pattern: db-prod}, agents: {A: {tools: {as_tool: B}}, B: {tools: [ask_user]}}}";
    let project = Project::new(team);
    let project = project.replies([
        call("b", json!({"input": "x"})),
        call("ask_user", json!({"question": "Is db-prod up?"})),
    ]);

    let ran = project.run().exits(5);
    assert_lacks(ran.stdout + &ran.stderr, "Is db-prod");
}
