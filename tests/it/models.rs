//! What holds for every model: output schemas, attachments, fallback, summaries, cost and history.

use crate::support::*;

pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n0000";

#[test]
fn structured_output_is_validated_and_retried_within_bounds() {
    let team = "agents: {A: {output_schema: {score: {type: integer, maximum: 5}, note: {type: string, optional: true}}}}";
    for wire in WIRES {
        let replies = [
            say(r#"{"score": 9}"#),
            say("```json\n{\"score\": 4, \"note\": null, \"more\": 1}\n```"),
        ];
        let project = Project::on(wire, team)
            .replies(replies)
            .answering(|_| say("Four."));
        assert_eq!(
            project.run().ok().json()["final_output"],
            json!({"score": 4})
        );
        assert_has(
            &project.requests()[1].user_messages()[1],
            "score: the value is greater than the maximum of 5",
        );
        assert_has(project.requests()[0].body.to_string(), "json_schema");
        project.run().exits(1).tells("in 3 tries");
        assert_eq!(project.requests().len(), 5);
    }
}

#[test]
fn attachments_reach_the_model_or_are_refused() {
    for wire in WIRES {
        let project = Project::on(wire, "agents: {A: {}}")
            .file("notes.txt", "two eggs")
            .replies([say("Seen.")]);
        project.write("photo", PNG);
        project.write("menu.pdf", "%PDF-1.4 menu");
        project.write("data.bin", b"\x00\x01\x02");
        project
            .run_with(&[
                "--attach",
                "notes.txt",
                "--attach",
                "photo",
                "--attach",
                "menu.pdf",
            ])
            .ok();
        let body = project.requests()[0].body.to_string();
        [
            "two eggs",
            "image/png",
            "iVBORw0KGgowMDAw",
            "application/pdf",
        ]
        .iter()
        .for_each(|part| assert_has(&body, part));
        project
            .run_with(&["--attach", "data.bin"])
            .exits(2)
            .tells("cannot attach data.bin");
        project
            .run_with(&["--attach", "menu.pdf", "--model", "ollama/x"])
            .exits(2)
            .tells("takes no PDF");
    }
}

#[test]
fn a_failed_model_gives_way_to_the_next_for_the_rest_of_the_conversation() {
    let team = "
        providers: {first: {api: anthropic, base_url: '${MODEL_URL}', retries: 0}}
        agents: {A: {model: [first/a, b], tools: {name: t, template: x}}}";
    let project = Project::new(team).replies([
        call("t", json!({})).thinking(),
        status(529, "Overloaded"),
        call("t", json!({})),
        say("Done."),
    ]);
    let ran = project.run().ok();
    assert_eq!(
        project
            .requests()
            .iter()
            .map(|request| request.body["model"].clone())
            .collect::<Vec<_>>(),
        ["a", "a", "b", "b"]
    );
    assert_has(
        ran.steps("fault")[0]["error"].as_str().unwrap(),
        "Overloaded",
    );
}

#[test]
fn a_silent_server_times_out() {
    let team = "{providers: {openai: {timeout: 200ms, retries: 0}}, agents: {A: {}}}";
    for silence in [
        say("Late.").after(60_000),
        say("Half of it.").broken_at(500).then_hang(),
    ] {
        Project::new(team)
            .replies([silence])
            .run()
            .exits(1)
            .tells("sent nothing for 200ms");
    }
}

#[test]
fn reasoning_that_the_server_rejects_is_dropped_once() {
    for (wire, complaint) in [
        (Wire::Responses, "invalid_encrypted_content"),
        (
            Wire::Anthropic,
            "block is bound to a different conversation",
        ),
    ] {
        let project = Project::on(wire, "agents: {A: {tools: {name: t, template: x}}}");
        let project = project
            .replies([call("t", json!({})).thinking()])
            .answering(move |_| status(400, complaint));
        project.run().exits(1).tells(complaint);
        let has_reasoning = |request: &Request| {
            ["sealed for", "signed-"]
                .iter()
                .any(|it| request.body.to_string().contains(it))
        };
        assert_eq!(
            project
                .requests()
                .iter()
                .map(has_reasoning)
                .collect::<Vec<_>>(),
            [false, true, false]
        );
    }
}

fn is_summary(request: &Request) -> bool {
    request.instructions().starts_with("Summarise")
}

#[test]
fn older_turns_are_summarised_near_the_window_or_on_overflow() {
    for (wire, window, limit) in [
        (Wire::Responses, 300, usize::MAX),
        (Wire::Chat, 99_999, 3000),
        (Wire::Anthropic, 99_999, 3000),
    ] {
        let team = format!(
            "agents: {{A: {{model_settings: {{context_window: {window}}}, tools: {{name: t, template: {}}}}}}}",
            "y".repeat(900)
        );
        let project =
            Project::on(wire, &team).answering(move |request| match request.body.to_string() {
                body if body.len() > limit => {
                    status(400, "prompt is too long: maximum context length exceeded")
                }
                _ if is_summary(request) => say("Looked twice."),
                body if body.contains("Looked twice.") => say("Done."),
                _ => call("t", json!({})).thinking(),
            });
        let ran = project
            .run_with(&["--session", "s"])
            .ok()
            .tells("summarised");
        assert_eq!(
            project.requests().pop().unwrap().user_messages()[0],
            "hello"
        );
        assert!(
            ran.steps("tool")
                .iter()
                .all(|step| step["result"].as_str().unwrap().len() == 900)
        );
        project.run_with(&["--session", "s"]).ok();
        assert_eq!(project.requests().into_iter().filter(is_summary).count(), 1);
    }
    Project::new("agents: {A: {}}")
        .answering(|_| status(400, "context_length_exceeded"))
        .run()
        .exits(1);
}

#[test]
fn cost_is_counted_for_each_step_and_agent_and_is_null_when_unknown() {
    let team = |more: &str| {
        format!("prices: {{a: {{input: 10, cached: 5, output: 100}}}}\nmodel: a\n{more}")
    };
    for wire in WIRES {
        let project = Project::on(wire, &team("agents: {A: {handoffs: B}, B: {model: b}}"))
            .replies([transfer("b"), say("Hi.")]);
        let result = project.run().ok().json();
        assert_eq!(
            json!([
                result["usage_by_agent"]["A"]["cost_usd"],
                result["usage_by_agent"]["B"]["cost_usd"],
                result["usage"]["cost_usd"]
            ]),
            json!([0.0028, null, null])
        );
        project
            .run_with(&["--max-cost", "1"])
            .exits(2)
            .tells("openai/b has no price");
    }
    let project = Project::new(&team(
        "limits: {max_cost: 0.005}\nagents: {A: {tools: {name: t, template: x}}}",
    ))
    .answering(|_| call("t", json!({})));
    assert_eq!(
        project.run().exits(6).tells("max_cost ($0.005)").json()["usage"]["cost_usd"],
        0.0056
    );
}

#[test]
fn each_request_begins_with_the_one_before() {
    for wire in WIRES {
        let project = Project::on(
            wire,
            "agents: {A: {instructions: Hi., tools: {name: t, template: x}}}",
        );
        let project = project.replies([
            call("t", json!({"b": 1, "a": 2})).thinking(),
            say("One.").thinking(),
            say("Two."),
        ]);
        (0..2).for_each(|_| drop(project.run_with(&["--session", "s"]).ok()));
        for pair in project.requests().windows(2) {
            assert!(
                pair[1]
                    .body
                    .to_string()
                    .starts_with(pair[0].body.to_string().trim_end_matches("]}"))
            );
        }
    }
}

/// The server itself judges each request: pairs, ids, names, reasoning and signatures.
#[test]
fn random_histories_are_accepted_from_any_wire_on_any_wire() {
    const FILTERS: [&str; 5] = [
        "",
        "",
        ", input_filter: remove_all_tools",
        ", input_filter: {keep_last: 2}",
        ", input_filter: {template: '{{ messages[1:] or messages }}'}",
    ];
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut team = String::from("limits: {max_turns: 6}\nproviders:\n");
        WIRES.iter().for_each(|wire| {
            team += &format!(
                "  {0}_: {{api: {0}, base_url: '${{MODEL_URL}}', retries: 0}}\n",
                wire.name()
            )
        });
        team += "agents:\n";
        for agent in 0..3 {
            let models = [0, 1]
                .map(|_| {
                    format!(
                        "{}_/m{}",
                        random.choice(WIRES).unwrap().name(),
                        random.u8(..2)
                    )
                })
                .join(", ");
            let handoffs = [1, 2]
                .map(|step| {
                    format!(
                        "{{to: A{}{}}}",
                        (agent + step) % 3,
                        random.choice(FILTERS).unwrap()
                    )
                })
                .join(", ");
            team += &format!(
                "  A{agent}: {{instructions: I am {agent}., model: [{models}], handoffs: [{handoffs}], tools: {{name: t, template: ''}}}}\n"
            );
        }
        let random = std::sync::Mutex::new(random);
        let project = Project::new(&team).answering(move |request| {
            let random = &mut *random.lock().unwrap();
            let mut reply = say(random.choice(["", " ", "Words, wörds."]).unwrap());
            for _ in 0..random.u8(..4) {
                let name = random.choice(
                    request
                        .tool_names()
                        .into_iter()
                        .chain(["t".into(), "no.such tool".into()])
                        .collect::<Vec<_>>(),
                );
                reply = reply.and(
                    &name.unwrap(),
                    json!(random.choice(["{}", "", "{\"a\": 1}", "{\"cut", "[]"])),
                );
            }
            reply = if random.bool() {
                reply.thinking()
            } else {
                reply
            };
            match random.u8(..10) {
                0 => reply.broken_at(random.usize(..1000)),
                1 => reply.at_token_limit(),
                _ => reply.in_chunks_of(random.usize(1..500)),
            }
        });
        for _ in 0..4 {
            assert!([0, 1, 6].contains(&project.run_with(&["--session", "s"]).code));
        }
    }
}
