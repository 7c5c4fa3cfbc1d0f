//! What a session remembers: `state`, `set` and `once`, and instructions that an action computes.

use crate::support::*;

const SHOP: &str = r#"
    state:
      customer: {type: string, once: true}
      tier: string
      total: {type: integer, default: 0}
    agents:
      Desk:
        instructions: "Customer: {{ state.customer or 'unknown' }}."
        tools: [verify, orders, pay, add]
        handoffs: [{to: Refunds, when: state.customer, set: {tier: "refunds for {{ state.customer }}"}}]
      Refunds: {instructions: "{{ state.tier }}"}
    tools:
      verify:
        parameters: {id: string, code: string}
        template: {verified: "{{ args.code == 'right' }}", id: "{{ args.id }}"}
        set:
          customer: "{{ result.id if result.verified else none }}"
          tier: "tier of {{ args.id }}"
      orders:
        bind: {customer: "{{ state.customer }}"}
        template: "orders of {{ args.customer }}"
      pay:
        parameters: {amount: integer}
        needs_approval: state.total + args.amount > 200
        template: paid
        set: {total: "{{ state.total + args.amount }}"}
      add:
        parameters: {amount: integer, wait: {type: number, default: 0}}
        sh: sleep $ARG_WAIT; test $ARG_AMOUNT -gt 0
        set: {total: "{{ state.total * 10 + args.amount }}"}
"#;

fn verify(id: &str, code: &str) -> Reply {
    call("verify", json!({"id": id, "code": code}))
}

fn orders() -> Reply {
    call("orders", json!({"customer": "C9"}))
}

#[test]
fn a_session_keeps_the_verified_customer_and_another_session_does_not() {
    let project = Project::new(SHOP).replies([
        verify("C1", "right"),
        say("Hello."),
        orders(),
        say("Here."),
        orders(),
        say("Who?"),
    ]);

    let first = project.run_with(&["--session", "a"]).ok();
    assert_eq!(
        first.json()["state"],
        json!({"customer": "C1", "tier": "tier of C1", "total": 0})
    );
    assert_eq!(first.steps("state")[0]["changes"]["customer"], "C1");
    assert!(first.stderr.find("tool verify") < first.stderr.find("customer = \"C1\""));

    project.run_with(&["--session", "a"]).ok();
    assert_eq!(project.results().last().unwrap(), "orders of C1");
    assert_eq!(project.requests()[3].instructions(), "Customer: C1.");

    project.run_with(&["--session", "b"]).ok();
    assert_has(
        &project.results()[0],
        "the bound argument `customer` has no value",
    );
}

#[test]
fn a_wrong_code_opens_no_handoff_and_does_not_end_the_run() {
    let project =
        Project::new(SHOP).replies([verify("C1", "wrong"), transfer("refunds"), say("No.")]);

    let ran = project.run().ok();
    assert_eq!(ran.json()["path"], json!(["Desk"]));
    assert_has(&project.results()[1], "not available now");
}

#[test]
fn a_second_sign_in_changes_no_field_at_all() {
    let project = Project::new(SHOP).replies([
        verify("C1", "right"),
        verify("C2", "right"),
        verify("C1", "wrong"),
        verify("C1", "right"),
        say("Done."),
    ]);

    let ran = project.run().ok();
    assert_eq!(
        (ran.text("/state/customer"), ran.text("/state/tier")),
        ("C1".into(), "tier of C1".into())
    );
    let is_told = |result: &String| result.contains("`customer` is already set");
    assert_eq!(
        project.results().iter().map(is_told).collect::<Vec<_>>(),
        [false, true, true, false]
    );
}

#[test]
fn the_calls_of_a_reply_see_the_old_state_and_write_in_their_order() {
    let add = |amount, wait| json!({"amount": amount, "wait": wait});
    let reply = verify("C1", "right")
        .and("orders", json!({}))
        .and("add", add(1, 0.3))
        .and("add", add(0, 0.0))
        .and("add", add(2, 0.0));
    let project = Project::new(SHOP).replies([reply, say("Done.")]);

    let ran = project.run().ok();
    assert_has(&project.results()[1], "has no value");
    assert_eq!(ran.json()["state"]["total"], 12);
}

#[test]
fn a_handoff_comes_after_the_writes_of_its_reply() {
    let reply = transfer("refunds").and("verify", json!({"id": "C1", "code": "right"}));
    let project = Project::new(SHOP).replies([verify("C1", "right"), reply, say("Done.")]);
    project.run().ok();
    assert_eq!(project.requests()[2].instructions(), "refunds for C1");

    let team = "
        state: {open: {type: boolean, default: true}}
        agents:
          A: {tools: [{name: close, template: ok, set: {open: null}}], handoffs: [{to: B, when: state.open}]}
          B: {}";
    let project = Project::new(team).replies([transfer("b").and("close", json!({})), say("Done.")]);
    assert_eq!(project.run().ok().json()["path"], json!(["A"]));
}

#[test]
fn two_calls_of_one_reply_cannot_both_pass_a_cap_on_a_running_total() {
    let pay = || json!({"amount": 150});
    let project = Project::new(SHOP).replies([
        call("pay", pay()).and("pay", pay()),
        call("pay", pay()),
        say("Done."),
    ]);

    let paused = project.run().exits(4);
    assert_eq!(paused.json()["state"]["total"], 150);
    assert_has(&project.results()[1], "make it again on its own");

    let approved = project
        .cli(&["approve", &paused.text("/pending/0/id"), "--json"])
        .ok();
    assert_eq!(approved.json()["state"]["total"], 300);
}

#[test]
fn a_running_total_holds_across_nested_agents_however_it_is_read() {
    for total in ["state.total", "state['total']", "state.get('total')"] {
        let team = SHOP
            .replace(
                "needs_approval: state.total",
                &format!("needs_approval: {total}"),
            )
            .replace(
                "tools: [verify, orders, pay, add]",
                "tools: [{as_tool: Refunds}]",
            )
            .replace(
                "Refunds: {instructions",
                "Refunds: {tools: [pay], instructions",
            )
            .replace("handoffs: [{to: Refunds,", "x-unused: [{to: Refunds,");
        let project = Project::new(&team).answering(|request| {
            let input = || json!({"input": "Pay."});
            match (request.tool_names()[0].as_str(), request.results().len()) {
                ("refunds", 0) => call("refunds", input()).and("refunds", input()),
                ("pay", 0) => call("pay", json!({"amount": 150})),
                _ => say("Done."),
            }
        });

        // The second payment is refused if the first is under way, and otherwise needs approval.
        assert_eq!(project.run().json()["state"]["total"], 150, "{total}");
    }
}

#[test]
fn a_payment_that_the_total_missed_makes_the_next_one_wait_for_a_person() {
    for (first, setting) in [
        (150.5, "template: paid"),
        (150.0, "sh: sleep 9, timeout: 50ms"),
    ] {
        let team = format!(
            "
            state: {{total: {{type: integer, default: 0}}}}
            agents: {{A: {{tools: [pay]}}}}
            tools:
              pay: {{parameters: {{amount: number}}, needs_approval: state.total + args.amount > 200, {setting},
                set: {{total: '{{{{ state.total + args.amount }}}}'}}}}"
        );
        let pay = |amount: f64| call("pay", json!({"amount": amount}));
        let project = Project::new(&team).replies([pay(first), say("Paid."), pay(100.0)]);

        project.run_with(&["--session", "s"]).ok();
        let paused = project.run_with(&["--session", "s"]).exits(4);
        assert_has(paused.text("/pending/0/reason"), "may be out of date");
    }
}

#[test]
fn a_default_that_is_added_later_reaches_a_session_that_never_wrote_the_field() {
    let project = Project::new("{state: {n: integer}, agents: {A: {}}}").answering(|_| say("Hi."));
    project.run_with(&["--session", "s"]).ok();

    project.set_team("{state: {n: {type: integer, default: 3}}, agents: {A: {}}}");
    assert_eq!(
        project.run_with(&["--session", "s"]).ok().json()["state"]["n"],
        3
    );
}

#[test]
fn frames_share_an_action_of_the_instructions_and_resume_tries_a_failed_one_again() {
    let team = "
        agents:
          Flow: {steps: [{for_each: [a, b, c], agent: A}]}
          A: {instructions: {sh: echo >> runs; cat profile}}";
    let project = Project::new(team).answering(|_| say("Hi."));
    let run = project.run().exits(1).text("/run");

    project.write("profile", "Gold.");
    project.cli(&["resume", &run]).ok();
    assert_eq!(project.read("runs").lines().count(), 2);
}

#[test]
fn a_value_is_converted_to_its_field_or_the_model_is_told() {
    for (field, result, stored) in [
        ("string", "42", json!("42")),
        ("string", "1.50", json!("1.50")),
        (
            "string",
            "123456789012345678901234567890",
            json!("123456789012345678901234567890"),
        ),
        ("number", "1.50", json!(1.5)),
        ("{sku: string}", r#"{"sku": "a"}"#, json!({"sku": "a"})),
        ("integer", "many", Value::Null),
        ("{type: string, enum: [a]}", "b", Value::Null),
    ] {
        let team = format!(
            "{{state: {{x: {field}}}, agents: {{A: {{tools: [{{name: t, command: [echo, '{result}'], set: {{x: '{{{{ result }}}}'}}}}]}}}}}}"
        );
        let project = Project::new(&team).replies([call("t", json!({})), say("Done.")]);

        assert_eq!(project.run().ok().json()["state"]["x"], stored);
        assert_eq!(
            project.results()[0].contains("Nothing was stored"),
            stored.is_null()
        );
    }
}

#[test]
fn a_field_that_is_not_set_reaches_no_url_and_no_bound_text() {
    for tool in [
        "http: '${MODEL_URL}/customers/{{ state.id }}'",
        "http: {url: '${MODEL_URL}/orders', query: {customer: '{{ state.id }}'}}",
        "template: ran, bind: {path: 'customers/{{ state.id }}'}",
        "template: ran, bind: {key: \"{{ 'customer:' ~ state.id }}\"}",
        "template: ran, bind: {key: '{{ state.id | upper }}'}",
        "template: ran, bind: {filter: {customer: '{{ state.id }}'}}",
    ] {
        let team =
            format!("{{state: {{id: string}}, agents: {{A: {{tools: [{{name: t, {tool}}}]}}}}}}");
        let project = Project::new(&team).replies([call("t", json!({})), say("Done.")]);

        project.run().ok();
        assert_has(&project.results()[0], "`state.id` is not set yet");
    }
}

#[test]
fn a_secret_is_not_kept_in_the_state() {
    const KEY: &str = "sk-0a1b2c3d4e5f6g7h8i9j";
    let team = "
        state: {name: string}
        agents: {A: {tools: [{name: t, sh: echo $K, env: {K: '${SHOP_TOKEN}'}, set: {name: '{{ result }}'}}]}}";
    let project = Project::new(team)
        .env("SHOP_TOKEN", KEY)
        .replies([call("t", json!({})), say("Done.")]);

    assert_eq!(project.run().ok().json()["state"]["name"], Value::Null);
    assert_has(&project.results()[0], "held a secret");
    assert!(!project.stored_text().contains(KEY));
}

#[test]
fn nested_agents_and_servers_write_the_same_state() {
    let team = "
        state: {seat: string, meal: string}
        agents:
          A: {instructions: 'A {{ state.seat }} {{ state.meal }}', tools: [{as_tool: B, set: {meal: '{{ result }}'}}]}
          B: {instructions: 'B {{ state.seat }}', mcp_servers: [seats]}
        mcp_servers:
          seats: {command: [crumb-agents, mcp, seats.yaml], set: {book: {seat: '{{ result.seat }}'}}}";
    let project = Project::new(team)
        .file("seats.yaml", "tools: {book: {template: {seat: 4A}}}")
        .replies([
            call("b", json!({"input": "Go."})),
            call("book", json!({})),
            say("veg"),
            say("Done."),
        ]);

    project.run().ok();
    let instructions: Vec<_> = project
        .requests()
        .iter()
        .map(Request::instructions)
        .collect();
    assert_eq!(instructions, ["A null null", "B null", "B 4A", "A 4A veg"]);

    project.set_team(&team.replace("{book:", "{bok:"));
    project
        .cli(&["check", "team.yaml", "--connect"])
        .exits(2)
        .tells("has no tool `bok`");
}

#[test]
fn an_action_in_the_instructions_runs_once_a_run() {
    let team = "
        vars: {shop: string}
        state: {id: {type: string, default: C1}}
        agents:
          A:
            instructions: [Be brief., {sh: tee -a inputs}]
            tools: [{name: t, template: ok}]";
    let project = Project::new(team).replies([call("t", json!({})), say("One."), say("Two.")]);
    let flags = ["--var", "shop=Baner", "--session", "s"];

    project.run_with(&flags).ok();
    let input =
        json!({"agent": "A", "vars": {"shop": "Baner"}, "state": {"id": "C1"}, "session": "s"});
    assert_eq!(
        project.requests()[1].instructions(),
        format!("Be brief.\n\n{input}")
    );
    project.run_with(&flags).ok();
    assert_eq!(project.read("inputs").matches("Baner").count(), 2);

    project.set_team(&team.replace("tee -a inputs", "echo down >&2; exit 1"));
    project.run_with(&flags).exits(1).tells("down");
}

#[test]
fn chat_shows_the_state() {
    let project = Project::new(SHOP).replies([verify("C1", "right"), say("Hello.")]);
    project
        .piped(&["chat", "team.yaml"], "Hi\n/state\n")
        .ok()
        .tells("customer  \"C1\"");
}

#[test]
fn a_client_with_no_session_cannot_begin_the_state_anew() {
    let project = Project::new(SHOP).replies([say("Hello.")]);
    let served = project.serve("team.yaml", &[]);
    let mut conversation = Vec::new();

    assert_eq!(served.chat(&mut conversation, "Hi").0, 200);
    let (status, body) = served.chat(&mut conversation, "Pay.");
    assert_eq!(status, 400);
    assert_has(body.to_string(), "only a session keeps");
}

#[test]
fn a_case_starts_from_a_state_and_expects_one() {
    let cases = "
        team: team.yaml
        state: {customer: C1}
        cases:
          - {name: bound, call: orders, expect: {output: orders of C1}}
          - {name: sum, state: {total: 20}, call: pay, args: {amount: 5}, mock: {pay: ok}, expect: {state: {total: 26}}}";
    let project = Project::new(SHOP).file("a.test.yaml", cases);
    project
        .cli(&["test", "a.test.yaml"])
        .exits(3)
        .prints("1 passed")
        .prints("total = 25");

    project.write(
        "a.test.yaml",
        unindent(cases).replace("total: 26", "totl: 25"),
    );
    project
        .cli(&["test", "a.test.yaml"])
        .exits(2)
        .tells("did you mean `total`?");
}

#[test]
fn mistakes_are_found_before_a_run() {
    for (field, setting, cause) in [
        ("string", "when: state.idd", "did you mean `id`?"),
        ("string", "when: id", "did you mean `state.id`?"),
        ("string", "set: {idd: a}", "did you mean `id`?"),
        ("string", "set: {id: result.id}", "write it as a template"),
        ("integer", "set: {id: many}", "does not fit"),
        (
            "{type: string, once: true, default: a}",
            "set: {id: a}",
            "could never be set",
        ),
        (
            "{type: integer, default: a}",
            "set: {id: 1}",
            "cannot be stored",
        ),
        ("string", "when: state.id", "state_never_set(id)"),
    ] {
        let team = format!(
            "{{state: {{id: {field}}}, agents: {{A: {{tools: [{{name: t, template: a, {setting}}}]}}}}}}"
        );
        Project::new(&team)
            .cli(&["check", "team.yaml", "--strict"])
            .exits(2)
            .tells(cause);
    }
    Project::new(SHOP).cli(&["check", "team.yaml"]).ok();
}

#[test]
fn the_short_form_of_fields_works_at_any_depth() {
    let team = "
        agents: {A: {tools: [t]}}
        tools:
          t:
            template: ok
            parameters:
              lines: {type: array, items: {sku: string, count: {type: integer, default: 1}}}
              address: {city: string, geo: {lat: number}, optional: true, description: Where to}
              ticket: {title: string, description: string}";
    let valid =
        json!({"lines": [{"sku": "a", "stray": 1}], "ticket": {"title": "t", "description": "d"}});
    let invalid =
        json!({"lines": [{}], "address": {"city": "Pune", "geo": {"lat": "north"}}, "ticket": {}});
    let project = Project::new(team).replies([call("t", valid).and("t", invalid), say("Done.")]);

    assert_eq!(
        project
            .run()
            .ok()
            .steps("tool")
            .iter()
            .find(|step| step["result"] == "ok")
            .unwrap()["args"]["lines"],
        json!([{"sku": "a", "count": 1}])
    );
    for cause in [
        "\"sku\" is a required",
        "address/geo/lat",
        "\"title\" is a required",
    ] {
        assert_has(&project.results()[1], cause);
    }

    project.set_team(&team.replace("array, items", "array, itmes"));
    project.run().exits(2).tells("did you mean `items`?");
}

#[test]
fn a_call_with_side_effects_for_another_customer_is_refused() {
    let project = Project::new(
        r#"
        state: {id: {type: string, default: "7"}}
        agents: {A: {tools: {name: move, command: cat, bind: {id: "{{ state.id }}"}}}}"#,
    );
    let project = project.replies([
        call("move", json!({"id": "8"})).and("move", json!({"id": 7})),
        say("Done."),
    ]);

    project.run().ok();
    assert_has(&project.results()[0], "`id` is fixed");
    assert_eq!(project.results()[1], r#"{"id":"7"}"#);
}
