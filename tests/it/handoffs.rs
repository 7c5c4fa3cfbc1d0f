use crate::support::*;

const DESK: &str = "
    agents:
      Triage: {instructions: Route., tools: [lookup], handoffs: [Billing Agent, Delivery]}
      Billing Agent: {description: Money matters., instructions: Bill., handoffs: [Triage, Delivery]}
      Delivery: {instructions: Deliver.}
    tools:
      lookup: {sh: echo looked >> log; echo found}";

#[test]
fn a_handoff_gives_the_target_its_own_brief_and_the_whole_history() {
    for wire in WIRES {
        let project = Project::on(wire, DESK).replies([
            transfer("billing_agent"),
            transfer("delivery"),
            say("On its way."),
        ]);
        let result = project.run().ok().json();
        assert_eq!(
            result["path"],
            json!(["Triage", "Billing Agent", "Delivery"])
        );
        assert_eq!(
            (&result["last_agent"], &result["final_output"]),
            (&json!("Delivery"), &json!("On its way."))
        );
        assert_eq!(
            result["usage"],
            json!({"requests": 3, "input_tokens": 300, "output_tokens": 60, "cached_tokens": 120, "cost_usd": null})
        );
        let requests = project.requests();
        assert_eq!(
            requests
                .iter()
                .map(Request::instructions)
                .collect::<Vec<_>>(),
            ["Route.", "Bill.", "Deliver."]
        );
        assert_eq!(
            requests[0].tool_names(),
            [
                "lookup",
                "transfer_to_billing_agent",
                "transfer_to_delivery"
            ]
        );
        assert_eq!(
            requests[0].tools()[1]["description"],
            "Handoff to the Billing Agent agent to handle the request. Money matters."
        );
        assert_eq!(
            requests[2].results(),
            [
                r#"{"assistant": "Billing Agent"}"#,
                r#"{"assistant": "Delivery"}"#
            ]
        );
        assert_eq!(requests[2].user_messages(), ["hello"]);
    }
}

#[test]
fn tools_beside_handoffs_run_and_the_first_handoff_wins() {
    for wire in WIRES {
        let reply = transfer("delivery")
            .and("transfer_to_billing_agent", json!({}))
            .and("lookup", json!({}));
        let project = Project::on(wire, DESK).replies([reply, say("Done.")]);
        let ran = project.run().ok();
        assert_eq!(ran.text("/last_agent"), "Delivery");
        assert_eq!(ran.steps("tool")[0]["agent"], "Triage");
        assert_eq!(
            project.results(),
            [
                "found",
                "Multiple handoffs detected, ignoring this one.",
                r#"{"assistant": "Delivery"}"#
            ]
        );
    }
}

#[test]
fn an_unwired_transfer_fails_the_run_before_any_call_runs() {
    let project = Project::new(DESK)
        .replies([call("lookup", json!({})).and("transfer_to_refunds", json!({}))]);
    let ran = project.run().exits(1).tells("transfer_to_refunds");
    assert_eq!(ran.text("/error/kind"), "model_behavior");
    assert!(!project.has("log"));
}

#[test]
fn a_transfer_to_the_agent_in_charge_is_answered() {
    let project = Project::new(DESK).replies([transfer("triage"), say("Here.")]);
    assert_eq!(project.run().ok().json()["path"], json!(["Triage"]));
    assert_has(&project.results()[0], "already in charge");
}

#[test]
fn max_turns_spans_handoffs_and_shows_the_path() {
    let project = Project::new(DESK).answering(|request| {
        transfer(if request.instructions() == "Route." {
            "billing_agent"
        } else {
            "triage"
        })
    });
    let ran = project
        .run_with(&["--max-turns", "3"])
        .exits(6)
        .tells("Triage → Billing Agent → Triage → Billing Agent");
    assert_eq!(
        (ran.text("/error/kind").as_str(), project.requests().len()),
        ("max_turns", 3)
    );
}

#[test]
fn parameters_are_checked_exactly_and_on_handoff_runs_once() {
    let project = Project::new(
        r#"
        agents:
          A:
            handoffs:
              - {to: B, tool_name: escalate, tool_description: Go up., parameters: {level: integer}, on_handoff: {sh: cat >> log}}
          B: {}"#,
    );
    let twice = call("escalate", json!({"level": 2})).and("escalate", json!({"level": 3}));
    let project = project.replies([call("escalate", json!({"level": "1"})), twice, say("Up.")]);
    assert_eq!(project.run().ok().text("/last_agent"), "B");
    assert_has(
        &project.results()[0],
        "level: the value is not of type \"integer\"",
    );
    assert_eq!(
        project.read("log"),
        "{\"from\":\"A\",\"to\":\"B\",\"args\":{\"level\":2}}\n"
    );
    assert_eq!(project.requests()[0].tools()[0]["description"], "Go up.");
}

#[test]
fn a_failed_on_handoff_keeps_the_source_in_charge() {
    let team = "agents: {A: {handoffs: [{to: B, on_handoff: {sh: echo queue is full >&2; exit 1}}]}, B: {}}";
    let project =
        Project::new(team).replies([call("transfer_to_b", json!("{broken")), say("Sorry.")]);
    assert_eq!(project.run().ok().text("/last_agent"), "A");
    assert_has(&project.results()[0], "queue is full");
}

#[test]
fn filters_shape_what_the_target_sees() {
    let user = || Item::User("hello".into());
    let action = r#"{template: "{{ messages | rejectattr('role', 'eq', 'tool') | list }}"}"#;
    let words = vec![
        user(),
        Item::Assistant("Looking.".into()),
        Item::User("Continue.".into()),
    ];
    for (filter, seen) in [
        ("last_user_message", vec![user()]),
        ("{keep_last: 0}", vec![user()]),
        ("remove_all_tools", words.clone()),
        (action, words),
    ] {
        for wire in WIRES {
            let team = format!(
                "agents: {{A: {{tools: [{{name: t, template: secret}}], handoffs: [{{to: B, input_filter: {filter}}}]}}, B: {{}}}}"
            );
            let project = Project::on(wire, &team).replies([
                say("Looking.").and("t", json!({})).thinking(),
                transfer("b"),
                say("Hi."),
            ]);
            project.run().ok();
            assert_eq!(project.requests()[2].items(), seen, "{filter}");
        }
    }
}

#[test]
fn a_broken_filter_shows_the_target_nothing() {
    let project = Project::new(
        "agents: {A: {handoffs: [{to: B, input_filter: {sh: echo nonsense}}]}, B: {}}",
    )
    .replies([transfer("b")]);
    project.run().exits(1).tells("input_filter");
}

#[test]
fn when_hides_a_handoff_until_it_holds() {
    let team = r#"
        agents:
          A:
            tools: [{name: verify, template: ok}]
            handoffs: [{to: B, when: "calls | selectattr('tool', 'eq', 'verify') | list"}]
          B: {}"#;
    let project = Project::new(team).replies([
        call("verify", json!({})),
        transfer("b"),
        say("In."),
        transfer("b"),
    ]);
    project.run().ok();
    assert_eq!(project.requests()[0].tool_names(), ["verify"]);
    assert_eq!(
        project.requests()[1].tool_names(),
        ["verify", "transfer_to_b"]
    );
    project
        .run()
        .exits(1)
        .tells("`when` condition does not hold");
}

#[test]
fn names_in_any_script_get_distinct_legal_tool_names() {
    let team = "agents: {A: {handoffs: [退款, 推款, Café, q&a bot 2.0]}, 退款: {}, 推款: {}, Café: {}, Q&A-bot 2.0: {}}";
    let project = Project::new(team).answering(|request| {
        request
            .tool_names()
            .first()
            .map_or(say("好"), |name| call(name, json!({})))
    });
    project.run_with(&["--expect-agent", "退款"]).ok();
    assert_eq!(
        project.requests()[0].tool_names()[3],
        "transfer_to_q_a_bot_2_0"
    );
    assert_eq!(project.results(), [r#"{"assistant": "\u9000\u6b3e"}"#]);
}
