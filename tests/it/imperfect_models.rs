//! Models that think aloud, slip, repeat themselves or say nothing.

use crate::support::*;

const DESK: &str = "
    agents:
      Desk: {tools: [credit], handoffs: [Refunds]}
      Refunds: {description: Refunds.}
      Legal: {description: Nobody hands off to this one.}
    tools:
      credit:
        parameters: {order: string, amount: integer}
        sh: echo \"$ARG_ORDER $ARG_AMOUNT\" >> ran; echo done";

fn credit() -> Reply {
    call("credit", json!({"order": "A7", "amount": 5}))
}

/// The text that a terminal or an event stream was shown while the run went on.
fn streamed(project: &Project) -> String {
    let events = project
        .cli(&["run", "team.yaml", "hi", "--events"])
        .ok()
        .lines();
    events
        .iter()
        .filter(|event| event["type"] == "text")
        .filter_map(|event| event["text"].as_str())
        .collect()
}

#[test]
fn thinking_is_neither_shown_nor_the_answer() {
    for wire in WIRES {
        let project = Project::on(wire, DESK)
            .answering(|_| say("<think>They sound cross.</think>\n\nSorry."));

        assert_eq!(streamed(&project), "Sorry.");
        assert_eq!(project.run().ok().text("/final_output"), "Sorry.");
    }
}

#[test]
fn thinking_with_no_opening_tag_is_not_streamed_once_the_model_has_shown_that_habit() {
    let project = Project::new(DESK).replies([
        say("</think>").and("credit", json!({"order": "A7", "amount": 5})),
        say("They sound cross.</think>Sorry."),
    ]);
    assert_eq!(streamed(&project).replace("</think>", ""), "Sorry.");
}

#[test]
fn thinking_breaks_neither_a_schema_nor_a_verdict() {
    let team =
        "input_guardrails: {agent: Scope}\nagents: {A: {output_schema: {n: integer}}, Scope: {}}";
    let project = Project::on(Wire::Chat, team).replies([
        say(r#"<think>{"tripwire": true}?</think>{"tripwire": false}"#),
        say("Hm.\n</think>\n{\"n\": 1}"),
    ]);

    assert_eq!(project.run().ok().json()["final_output"], json!({"n": 1}));
}

#[test]
fn a_call_written_as_text_is_sent_back_unseen_and_never_run() {
    let written = r#"{"name": "credit", "arguments": {"order": "A7", "amount": 9}}"#;
    for text in [
        written.to_owned(),
        format!("<tool_call>\n{written}\n</tool_call>"),
    ] {
        let project = Project::on(Wire::Chat, DESK).replies([say(&text), credit(), say("Done.")]);

        assert_eq!(streamed(&project), "Done.");
        assert_eq!(project.read("ran"), "A7 5\n");
    }
}

#[test]
fn a_model_that_only_writes_calls_as_text_fails_the_run() {
    let project = Project::new(DESK).answering(|_| say("transfer_to_refunds()"));

    let ran = project
        .run()
        .exits(1)
        .tells("kept writing a tool call as text");
    assert_eq!(ran.text("/error/kind"), "model_behavior");
    assert_eq!(project.requests().len(), 3);
}

#[test]
fn an_answer_that_only_begins_like_a_call_is_shown() {
    let project = Project::new(DESK).replies([say(r#"{"opens": 8}"#)]);
    assert_eq!(streamed(&project), r#"{"opens": 8}"#);
}

#[test]
fn slips_with_a_certain_meaning_cost_no_request() {
    let args = json!({"order": "7", "amount": 5});
    for (name, args) in [
        ("Credit", args.clone()),
        (" credit\n", args.clone()),
        ("credit<|channel|>commentary", args.clone()),
        ("functions.credit", args.clone()),
        ("credit", json!(json!(args.to_string()).to_string())),
        ("credit", json!({"order": 7, "amount": "5"})),
    ] {
        for wire in WIRES {
            let project = Project::on(wire, DESK).replies([call(name, args.clone()), say("Done.")]);
            assert_eq!(project.run().ok().steps("tool")[0]["name"], "credit");
            assert_eq!(project.read("ran"), "7 5\n");
        }
    }
}

#[test]
fn a_repaired_name_does_not_get_past_an_approval() {
    let project = Project::new(&format!("{DESK}\n        needs_approval: true"))
        .replies([call("CREDIT", json!({"order": "A7", "amount": 5}))]);

    project.run().exits(4);
    assert!(!project.path("ran").exists());
}

#[test]
fn a_near_miss_of_a_handoff_never_ends_the_run() {
    let project = Project::new(DESK).replies([call("Transfer to Refunds", json!({})), say("Hi.")]);
    assert_eq!(project.run().ok().text("/last_agent"), "Refunds");

    for uncertain in ["refund", "refunds_agent", "refnuds"] {
        let project =
            Project::new(DESK).replies([transfer(uncertain), transfer("refunds"), say("Hi.")]);
        assert_eq!(project.run().ok().text("/last_agent"), "Refunds");
        assert_has(&project.results()[0], "`transfer_to_refunds`");
    }

    for unwired in ["legal", "shipping"] {
        Project::new(DESK)
            .replies([transfer(unwired)])
            .run()
            .exits(1)
            .tells("a handoff that it does not have");
    }
}

#[test]
fn a_number_is_passed_exactly_or_refused() {
    let with = |amount: &str| {
        call(
            "credit",
            json!(format!(r#"{{"order": "A7", "amount": {amount}}}"#)),
        )
    };
    let project = Project::new(DESK).replies([
        with("25000000000000000001"),
        with("\"25000000000000000001\""),
        with("9007199254740993.0"),
        with("9007199254740993"),
        say("Done."),
    ]);

    project.run().ok();
    assert_eq!(project.read("ran"), "A7 9007199254740993\n");
    assert_has(&project.results()[0], "too many digits");
}

#[test]
fn a_repeated_call_is_stopped_and_its_tool_is_left_out_once() {
    let reordered = call("credit", json!(r#"{"amount":5, "order":"A7"}"#));
    let project = Project::new(DESK).replies([
        credit(),
        reordered,
        credit(),
        credit(),
        transfer("desk"),
        say("Done."),
    ]);

    project.run().ok();
    assert_eq!(project.read("ran").lines().count(), 3);
    assert_has(&project.results()[3], "was not run");
    assert_has(
        &project.requests()[4].user_messages()[1],
        "with what you know: hello",
    );
    let is_offered = |request: &Request| request.tool_names().contains(&"credit".into());
    assert_eq!(
        project
            .requests()
            .iter()
            .map(is_offered)
            .collect::<Vec<_>>(),
        [true, true, true, true, false, true]
    );
}

#[test]
fn a_model_that_never_gives_up_cannot_run_the_call_again() {
    let project =
        Project::new(&format!("{DESK}\n    limits: {{max_repeats: 0}}")).answering(|_| credit());

    project
        .run()
        .exits(6)
        .tells("repeating one call of `credit`");
    assert_eq!(project.read("ran"), "A7 5\n");
}

#[test]
fn polling_whose_result_changes_is_no_loop() {
    let project =
        Project::new("agents: {A: {tools: {name: poll, sh: 'echo x >> ran; wc -l < ran'}}}")
            .answering(|request| {
                if request.results().len() < 6 {
                    call("poll", json!({}))
                } else {
                    say("Ready.")
                }
            });

    project.run().ok();
    assert_eq!(project.read("ran").lines().count(), 6);
}

#[test]
fn a_new_message_may_ask_for_the_same_call_again() {
    let project = Project::new(DESK).answering(|request| {
        if request.results_this_turn() == 0 {
            credit()
        } else {
            say("Done.")
        }
    });

    for _ in 0..4 {
        project.run_with(&["--session", "s"]).ok();
    }
    assert_eq!(project.read("ran").lines().count(), 4);
}

#[test]
fn one_empty_reply_is_asked_again_and_resume_asks_anew() {
    for wire in WIRES {
        let project = Project::on(wire, DESK).replies([
            credit(),
            say(""),
            say("Done."),
            say(" "),
            say(""),
            say("Back."),
        ]);

        assert_eq!(project.run().ok().text("/final_output"), "Done.");
        assert_eq!(project.read("ran"), "A7 5\n");

        let failed = project
            .run()
            .exits(1)
            .tells("empty answer")
            .tells("crumb-agents resume");
        assert_eq!(
            project.cli(&["resume", &failed.text("/run")]).ok().stdout,
            "Back.\n"
        );
    }
}

#[test]
fn words_beside_a_call_are_in_the_steps_unless_a_guardrail_has_a_say() {
    let replies = || {
        [
            say("We shut at nine.").and("transfer_to_refunds", json!({})),
            say("Sorry."),
        ]
    };

    let ran = Project::new(DESK)
        .replies(replies())
        .run()
        .ok()
        .tells("We shut at nine.");
    let words: Vec<_> = ran
        .steps("model")
        .iter()
        .map(|step| step["said"].clone())
        .collect();
    assert_eq!(words, [json!("We shut at nine."), Value::Null]);

    let guarded = Project::new(&format!("{DESK}\n    output_guardrails: {{pattern: nine}}"))
        .replies(replies())
        .run()
        .ok();
    assert_lacks(guarded.stdout + &guarded.stderr, "nine");
}

#[test]
fn what_was_repaired_or_stopped_replays() {
    let slip = || call("Credit", json!({"order": 7, "amount": 5}));
    let project = Project::new(DESK)
        .file(
            "a.test.yaml",
            "{team: team.yaml, cases: {name: a, user: hi, expect: {output: Done.}}}",
        )
        .replies([
            say(""),
            say("credit()"),
            slip(),
            slip(),
            slip(),
            slip(),
            say("<think>Hm.</think>Done."),
        ]);

    project.cli(&["test", "a.test.yaml", "--record"]).ok();
    project
        .cli(&["test", "a.test.yaml"])
        .ok()
        .prints("1 passed");
}

#[test]
fn a_model_that_loops_again_is_asked_with_no_call_left_to_imitate() {
    let team = "agents: {A: {tools: [{name: a, template: first}], handoffs: [B]}, B: {tools: [{name: b, template: second}]}}";
    for wire in WIRES {
        let looping = |name: &'static str| (0..4).map(move |_| call(name, json!({})));
        let replies = looping("a").chain([transfer("b")]).chain(looping("b"));
        let project = Project::on(wire, team).replies(replies.chain([say("Nine."), say("Bye.")]));
        assert_eq!(
            project
                .run_with(&["--session", "s"])
                .ok()
                .text("/final_output"),
            "Nine."
        );

        let last = project.requests().pop().unwrap();
        assert!(last.tool_names().is_empty() && last.results().is_empty());
        assert_has(
            last.user_messages().concat(),
            "- a gave: first\n- b gave: second\n",
        );

        project.run_with(&["--session", "s"]).ok();
        assert_eq!(project.results().len(), 9);
    }
}
