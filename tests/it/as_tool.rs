use crate::support::*;

fn team(options: &str) -> String {
    format!(
        "agents:\n  Boss: {{instructions: Lead., tools: [{{as_tool: Sub Agent, {options}}}]}}\n  \
         Sub Agent: {{description: Knows things., instructions: Help., tools: [{{name: t, template: fact}}]}}"
    )
}

#[test]
fn the_child_starts_fresh_and_control_returns() {
    for wire in WIRES {
        let replies = [
            call("sub_agent", json!({"input": "Look it up."})),
            call("t", json!({})),
            say("A fact."),
            say("Done."),
        ];
        let project = Project::on(wire, &team("")).replies(replies);
        let ran = project.run().ok().tells("\n  Sub Agent  tool t");
        let requests = project.requests();
        assert_eq!(requests[0].tools()[0]["description"], "Knows things.");
        assert_eq!(
            (requests[1].instructions().as_str(), requests[1].items()),
            ("Help.", vec![Item::User("Look it up.".into())])
        );
        assert_eq!(project.results(), ["A fact."]);
        assert_eq!(
            (
                ran.json()["path"].clone(),
                ran.json()["usage"]["requests"].clone()
            ),
            (json!(["Boss"]), json!(4))
        );
        assert_eq!(
            ran.steps("tool")
                .iter()
                .map(|step| step["depth"].clone())
                .collect::<Vec<_>>(),
            [0, 1]
        );
    }
}

#[test]
fn the_childs_message_follows_its_options() {
    for (options, args, message) in [
        (
            "arg_name: task, arg_description: What to do",
            json!({"task": "Go."}),
            "Go.",
        ),
        ("parameters: {x: integer}", json!({"x": 1}), r#"{"x":1}"#),
        (
            "parameters: {x: string}, input_builder: 'Find {{ args.x }}.'",
            json!({"x": "{{ 1 }}"}),
            "Find {{ 1 }}.",
        ),
        (
            "input_builder: {sh: 'echo \"<$ARG_INPUT>\"'}",
            json!({"input": "a"}),
            "<a>",
        ),
    ] {
        let project = Project::new(&team(options)).replies([
            call("sub_agent", args),
            say("Yes."),
            say("Done."),
        ]);
        project.run().ok();
        assert_eq!(project.requests()[1].user_messages(), [message]);
    }
}

#[test]
fn an_extractor_sees_the_childs_run() {
    let options = "output_extractor: '{{ last_agent }}/{{ final_output }}/{{ steps[1].result }}/{{ messages | length }}'";
    let project = Project::new(&team(options)).replies([
        call("sub_agent", json!({"input": "x"})),
        call("t", json!({})),
        say("Yes."),
        say("Done."),
    ]);
    project.run().ok();
    assert_eq!(project.results(), ["Sub Agent/Yes./fact/4"]);
}

#[test]
fn propagate_session_shows_the_child_the_conversation() {
    let project = Project::new(&team("propagate_session: true")).replies([
        call("sub_agent", json!({"input": "x"})),
        say("Yes."),
        say("Done."),
    ]);
    project.run().ok();
    assert_eq!(project.requests()[1].user_messages(), ["hello", "x"]);
}

#[test]
fn a_childs_failure_is_an_error_with_its_reason() {
    let project = Project::new(&team("max_turns: 1")).replies([
        call("sub_agent", json!({"input": "x"})),
        call("t", json!({})),
        say("Sorry."),
    ]);
    project.run().ok();
    assert_has(
        &project.results()[0],
        "Sub Agent could not finish: max_turns (1)",
    );
}

#[test]
fn nesting_stops_at_max_depth() {
    let project = Project::new("{limits: {max_depth: 2}, agents: {A: {tools: [as_tool: A]}}}")
        .answering(|request| {
            request
                .results()
                .first()
                .map_or(call("a", json!({"input": "deeper"})), |result| say(result))
        });
    let ran = project.run().ok();
    assert_has(ran.text("/final_output"), "max_depth (2)");
    assert_eq!(project.requests().len(), 6);
}
