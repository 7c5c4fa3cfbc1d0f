use crate::support::*;

#[test]
fn a_blocked_message_reaches_no_model_now_or_later() {
    let team = r"
        input_guardrails:
          - {sh: cat >> seen}
          - {name: cards, pattern: '\b\d{16}\b', message: No card numbers.}
        agents: {A: {}}";
    let project = Project::new(team).replies([say("Hi.")]);
    let blocked = project
        .say("card 4111111111111111", &["--session", "s"])
        .exits(5)
        .tells("No card numbers.");
    assert_eq!(
        (
            blocked.text("/status").as_str(),
            blocked.text("/error/kind").as_str()
        ),
        ("blocked", "guardrail")
    );
    project.say("hello", &["--session", "s"]).ok();
    assert_eq!(project.requests()[0].user_messages(), ["hello"]);
    assert_lacks(
        project.read("seen") + &project.cli(&["runs"]).stdout,
        "4111",
    );
}

#[test]
fn an_agent_can_be_the_guardrail() {
    let team = "agents: {A: {instructions: Help., input_guardrails: {agent: Scope}}, Scope: {instructions: Judge.}}";
    for wire in WIRES {
        let verdicts = [
            say(r#"{"tripwire": true, "reason": "homework"}"#),
            say(r#"{"tripwire": false}"#),
            say("Hi."),
        ];
        let project = Project::on(wire, team)
            .replies(verdicts)
            .answering(|_| say("no idea"));
        project.run().exits(5).tells("homework");
        project.run().ok();
        project.run().exits(5).tells("gave no verdict");
        assert_eq!(
            project
                .requests()
                .iter()
                .filter(|request| request.instructions() == "Help.")
                .count(),
            1
        );
    }
}

#[test]
fn a_guardrail_that_fails_or_hangs_blocks() {
    for guardrail in [
        "{command: '${PROGRAM:-no-such-program}'}",
        "{sh: sleep 60, timeout: 100ms}",
        "{template: \"{{ fail('no') }}\"}",
    ] {
        Project::new(&format!("agents: {{A: {{input_guardrails: {guardrail}}}}}"))
            .run()
            .exits(5);
    }
}

#[test]
fn a_blocked_answer_is_never_shown() {
    let team = "{output_guardrails: {pattern: FORBIDDEN}, agents: {A: {tool_use_behavior: stop_on_first_tool, tools: {name: t, template: 'ab{{ \"forbidden\" | upper }}'}}}}";
    for reply in [say("ab is FORBIDDEN"), say("ab first").and("t", json!({}))] {
        let project = Project::new(team).replies([reply, say("Fine.")]);
        let ran = project
            .cli(&["run", "team.yaml", "hi", "--events", "--session", "s"])
            .exits(5);
        let shown = [
            ran.stdout,
            ran.stderr,
            project.cli(&["trace", "--json"]).stdout,
            project.cli(&["sessions", "show", "s"]).stdout,
        ]
        .concat();
        assert_lacks(&shown, "FORB");
        assert_lacks(&shown, "\"type\":\"text\"");
        project.run_with(&["--session", "s"]).ok();
        assert_lacks(project.requests()[1].body.to_string(), "FORB");
    }
}

#[test]
fn an_answer_is_judged_as_text_and_is_not_quoted_in_the_reason() {
    let structured =
        r"agents: {A: {output_schema: {reply: string}, output_guardrails: {pattern: '\b\d{4}\b'}}}";
    Project::new(structured)
        .replies([say(r#"{"reply": "Code:\n1234"}"#)])
        .run()
        .exits(5);
    let project =
        Project::new("agents: {A: {output_guardrails: {sh: 'echo \"found: $ARG_TEXT\"; exit 1'}}}");
    assert_lacks(
        project
            .replies([say("The recipe is two eggs.")])
            .run()
            .exits(5)
            .tells("found: …")
            .stdout,
        "eggs",
    );
}

#[test]
fn an_action_that_says_no_in_another_spelling_trips() {
    for verdict in ["False", r#"{"tripwire": "true"}"#] {
        Project::new("{input_guardrails: {sh: cat verdict}, agents: {A: {}}}")
            .file("verdict", verdict)
            .run()
            .exits(5);
    }
}

#[test]
fn an_escape_in_a_tools_structured_answer_hides_nothing_from_a_pattern() {
    let team = "{output_guardrails: {pattern: '₹\\d'}, agents: {A: {output_schema: {price: string}, \
                tool_use_behavior: stop_on_first_tool, tools: {name: t, command: [cat, result.json]}}}}";
    let project = Project::new(team)
        .file("result.json", r#"{"price": "\u20b9500"}"#)
        .replies([call("t", json!({}))]);

    let blocked = project.cli(&["run", "team.yaml", "hi", "--json"]).exits(5);
    assert_lacks(blocked.stdout, "b9500");
}

#[test]
fn trip_when_reads_a_verdict_with_its_own_fields() {
    let team = "
        input_guardrails: {agent: Scope, trip_when: not output.is_relevant}
        agents: {A: {}, Scope: {output_schema: {reasoning: string, is_relevant: boolean}}}";
    let verdict = |is_relevant| {
        say(&json!({"reasoning": "It is a poem.", "is_relevant": is_relevant}).to_string())
    };
    let project = Project::new(team).replies([verdict(true), say("Hi."), verdict(false)]);
    project.run().ok();
    project.run().exits(5).tells("It is a poem.");

    project.set_team(&team.replace("output.is_relevant", "output.is_relevnt"));
    project.run().exits(2).tells("did you mean `is_relevant`?");

    for (output, code) in [("{score: 0.1}", 0), ("{score: 0.9}", 5), ("{other: 1}", 5)] {
        let team = format!(
            "agents: {{A: {{input_guardrails: {{template: {output}, trip_when: output.score > 0.5}}}}}}"
        );
        Project::new(&team)
            .answering(|_| say("Hi."))
            .run()
            .exits(code);
    }
}

#[test]
fn a_guardrail_can_see_the_session() {
    let team = "
        input_guardrails: [{agent: Scope, propagate_session: true}, {sh: cat > input, propagate_session: true}]
        agents: {A: {}, Scope: {}}";
    let pass = || say(r#"{"tripwire": false}"#);
    let project = Project::new(team).replies([pass(), say("Which seat?"), pass(), say("Done.")]);

    project.say("Move me.", &["--session", "s"]).ok();
    project.say("4A", &["--session", "s"]).ok();
    assert_eq!(project.requests()[2].user_messages(), ["Move me.", "4A"]);
    assert_has(project.read("input"), r#""content":"Which seat?""#);
}

/// A team whose parallel guardrail ends only once the model has been asked, with this exit code.
fn with_parallel_guardrail(code: u8, reply: fn(&Request) -> Reply) -> Project {
    let team = format!(
        "
        input_guardrails:
          - {{parallel: true, timeout: 20s, sh: 'until test -f asked; do sleep 0.01; done; sleep 0.2; test ! -f ran && exit {code}'}}
          - {{pattern: card}}
        agents: {{A: {{tools: [{{name: t, sh: touch ran}}]}}}}"
    );
    let project = Project::new(&team);
    let asked = project.path("asked");
    project.answering(move |request| {
        std::fs::write(&asked, "").unwrap();
        reply(request)
    })
}

#[test]
fn a_parallel_guardrail_overlaps_the_first_request_and_holds_back_its_tools_and_text() {
    let passing = with_parallel_guardrail(0, |request| match request.results().len() {
        0 => call("t", json!({})),
        _ => say("Done."),
    });
    passing.run().ok();
    assert_eq!((passing.requests().len(), passing.has("ran")), (2, true));

    let talking = with_parallel_guardrail(0, |_| say("EARLY"));
    let events = talking
        .cli(&["run", "team.yaml", "hi", "--events"])
        .ok()
        .stdout;
    assert!(
        events.find("guardrail").unwrap() < events.find("EARLY").unwrap(),
        "{events}"
    );
    assert_eq!(talking.requests().len(), 1);
}

#[test]
fn nothing_is_left_of_a_reply_to_a_message_that_a_parallel_guardrail_blocks() {
    let project = with_parallel_guardrail(1, |_| say("EARLY").and("t", json!({})));

    let ran = project
        .cli(&["run", "team.yaml", "hi", "--events"])
        .exits(5);
    assert_eq!((project.requests().len(), project.has("ran")), (1, false));
    assert!(!(ran.stdout + &ran.stderr + &project.stored_text()).contains("EARLY"));

    project.say("my card", &[]).exits(5);
    assert_eq!(project.requests().len(), 1);
}
