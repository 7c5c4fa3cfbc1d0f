//! Agents with `steps`, and `must_hand_off`.

use crate::support::*;

/// Each agent but the critic answers `name(message)`.
fn flow(agents: &str) -> Project {
    let team = format!(
        "agents:\n  {agents}\n  A: {{instructions: A}}\n  B: {{instructions: B}}\n  Critic: {{instructions: C, output_schema: {{ok: boolean, parts: {{type: array, items: string}}}}}}"
    );
    Project::new(&team).answering(|request| {
        match (
            request.instructions().as_str(),
            request.user_messages().pop().unwrap(),
        ) {
            ("C", message) => {
                say(&json!({"ok": message.contains("ok"), "parts": ["x", "y"]}).to_string())
            }
            (name, message) => say(&format!("{name}({message})")),
        }
    })
}

#[test]
fn each_form_passes_its_output_on() {
    for (steps, output) in [
        ("[A, B]", json!("B(A(hello))")),
        (
            "[{sh: 'echo \"<$ARG_INPUT>\"'}, parallel: [A, B]]",
            json!({"A": "A(<hello>)", "B": "B(<hello>)"}),
        ),
        (
            "[parallel: [A, {agent: B, input: b}], template: '{{ input }} {{ outputs.B }}']",
            json!("hello B(b)"),
        ),
        ("[{repeat: [A], max: 2}]", json!("A(A(hello))")),
        (
            "[{repeat: [A, Critic], until: output.ok, max: 3}, {for_each: outputs.Critic.parts, agent: B}]",
            json!(["B(x)", "B(y)"]),
        ),
        (
            "[{for_each: [1, 2], template: '{{ item * 2 }}'}]",
            json!(["2", "4"]),
        ),
    ] {
        let result = flow(&format!("Flow: {{steps: {steps}}}")).run().ok().json();
        assert_eq!(
            (&result["final_output"], &result["last_agent"]),
            (&output, &json!("Flow")),
            "{steps}"
        );
    }
}

#[test]
fn a_failed_step_or_an_unmet_until_ends_the_run() {
    flow("Flow: {steps: {repeat: Critic, until: output.parts | length > 5, max: 2}}")
        .run()
        .exits(6)
        .tells("reached its max (2)");
    flow("Flow: {steps: [{name: build, sh: exit 2}, A]}")
        .run()
        .exits(1)
        .tells("the step `build` failed");
    flow("Flow: {steps: [A], tools: shell}")
        .run()
        .exits(2)
        .tells("does not apply to `steps`");
    let project = flow("Flow: {steps: [A, B]}").replies([say("First."), status(401, "no")]);
    project
        .cli(&["resume", &project.run().exits(1).text("/run")])
        .ok()
        .prints("B(First.)");
}

#[test]
fn an_agent_with_steps_takes_a_handoff_or_is_a_tool() {
    let project = flow("Desk: {tools: [as_tool: Flow], handoffs: Flow}\n  Flow: {steps: [A]}");
    project.server.queue([
        call("flow", json!({"input": "x"})),
        say("Inner."),
        transfer("flow"),
    ]);
    let ran = project.run().ok();
    assert_eq!(
        (
            ran.text("/final_output").as_str(),
            project.requests()[2].results()
        ),
        ("A(hello)", vec!["Inner.".into()])
    );
}

#[test]
fn a_run_killed_in_a_parallel_step_keeps_its_finished_branches() {
    let project = flow("Flow: {steps: {parallel: [A, {name: log, sh: echo x >> log}, B]}}");
    project.server.answer_with(|request| {
        say("Early.").after(if request.instructions() == "B" {
            60_000
        } else {
            0
        })
    });
    let mut child = project.spawn(&["run", "team.yaml", "hi"]);
    wait_until("two branches are in the journal", || {
        ["\"closed\"", "\"returned_unchanged\""]
            .iter()
            .all(|event| project.stored_text().contains(event))
    });
    wait_until("they are committed", || {
        project.cli(&["trace"]).stdout.contains("A  model")
            && project.cli(&["trace", "--json"]).steps("tool")[0]["result"] == ""
    });
    child.kill().unwrap();
    child.wait().unwrap();
    project.server.answer_with(|_| say("Late."));
    let resumed = project
        .cli(&[
            "resume",
            project.latest_run()["run"].as_str().unwrap(),
            "--json",
        ])
        .ok();
    assert_eq!(
        (
            &resumed.json()["final_output"],
            project.read("log").as_str()
        ),
        (&json!({"A": "Early.", "log": "", "B": "Late."}), "x\n")
    );
}

#[test]
fn a_router_that_must_hand_off_cannot_answer() {
    for wire in WIRES {
        let project = Project::on(
            wire,
            "agents: {R: {must_hand_off: true, handoffs: B}, B: {}}",
        );
        let project = project
            .replies([say("I can help."), transfer("b"), say("Hi.")])
            .answering(|_| say("No."));
        assert_eq!(project.run().ok().text("/last_agent"), "B");
        project.run().exits(1).tells("must hand off");
    }
}

#[test]
fn a_step_is_skipped_by_its_condition_or_its_error() {
    let team = "
        agents:
          Flow:
            steps:
              - {template: first}
              - {name: never, sh: touch ran, when: output != 'first'}
              - {name: broken, sh: exit 1, on_error: skip}
              - {agent: Down, on_error: skip}
              - parallel: [{name: a, template: '{{ output }}'}, {name: b, template: b, when: 'false'}]
              - {name: odd, for_each: [1, 2, 3, 5], when: item is odd, on_error: skip, template: \"{{ item if item < 5 else fail('big') }}\"}
              - {name: unused, for_each: outputs.never.rows, when: outputs.never, template: x}
              - template: {last: '{{ output }}', both: '{{ outputs.parallel }}', broken: '{{ outputs.broken }}'}
          Down: {}";
    let project = Project::new(team).replies([status(400, "down")]);

    let ran = project.run().ok();
    assert_eq!(
        ran.json()["final_output"],
        json!({"last": ["1", "3"], "both": {"a": "first", "b": null}, "broken": null})
    );
    assert!(!project.has("ran"));
    let skipped = ran.steps("skipped");
    assert_eq!((skipped.len(), &skipped[2]["agent"]), (7, &json!("Flow")));
    assert_has(skipped[2]["error"].as_str().unwrap(), "down");
}

#[test]
fn no_guardrail_unknown_outcome_or_broken_condition_is_skipped() {
    let behind_another_failure = "agents: {Flow: {steps: [{parallel: [{sh: exit 1}, A], on_error: skip}]}, A: {input_guardrails: {pattern: hello}}}";
    Project::new(behind_another_failure).run().exits(1);

    let unknown = "agents: {Flow: {steps: [{sh: sleep 9, timeout: 50ms, on_error: skip}]}}";
    Project::new(unknown)
        .run()
        .exits(1)
        .tells("may or may not have taken effect");

    let guarded = "agents: {Flow: {steps: [{agent: A, on_error: skip}]}, A: {input_guardrails: {pattern: hello}}}";
    Project::new(guarded).run().exits(5);

    let broken =
        "agents: {Flow: {steps: [{template: a, when: outputs.missing.x, on_error: skip}]}}";
    Project::new(broken)
        .run()
        .exits(1)
        .tells("its `when` cannot be evaluated");
}

#[test]
fn steps_write_and_read_the_state_and_a_repeat_may_go_on_at_its_max() {
    let team = "
        state: {count: {type: integer, default: 0}, id: {type: string, once: true}}
        agents:
          Flow:
            steps:
              - repeat: [{template: round, set: {count: '{{ state.count + 1 }}'}}]
                until: state.count > 9
                max: 3
                on_max: continue
              - {template: '{{ input }}', set: {id: '{{ result }}'}}
              - template: '{{ state.id }} after {{ state.count }}'";
    let project = Project::new(team);

    assert_eq!(
        project
            .say("a", &["--session", "s"])
            .ok()
            .text("/final_output"),
        "a after 3"
    );
    project
        .say("b", &["--session", "s"])
        .exits(1)
        .tells("`id` is already set");
}

#[test]
fn a_step_can_see_the_session() {
    let team = "
        agents:
          Flow:
            steps:
              - {agent: Reader, propagate_session: true}
              - {template: '{{ output }} {{ messages | length }}', propagate_session: true}
          Reader: {}";
    let project = Project::new(team).replies([say("One."), say("Two.")]);

    project.say("first", &["--session", "s"]).ok();
    assert_eq!(
        project
            .say("second", &["--session", "s"])
            .ok()
            .text("/final_output"),
        "Two. 3"
    );
    assert_eq!(project.requests()[1].user_messages(), ["first", "second"]);
}
