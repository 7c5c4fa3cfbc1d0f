use crate::support::*;

fn with_tool(tool: &str) -> Project {
    Project::new(&format!(
        "agents: {{A: {{tools: [t]}}}}\nvars: {{customer: {{type: string, default: C7}}}}\ntools:\n  t: {tool}"
    ))
}

/// What the model is told when it calls `tool` with `args`.
fn result(tool: &str, args: Value) -> String {
    let project = with_tool(tool)
        .env("OPENAI_API_KEY", "sk-test")
        .replies([call("t", args), say("Done.")]);
    project.run().ok();
    project.results().remove(0)
}

#[test]
fn arguments_are_converted_defaulted_and_trimmed() {
    let tool = "{command: cat, parameters: {n: integer, unit: {type: string, default: kg}, note: {type: string, optional: true}}}";
    assert_eq!(
        result(tool, json!({"n": "3", "note": null, "extra": 1})),
        r#"{"n":3,"unit":"kg"}"#
    );
}

#[test]
fn mistakes_go_back_to_the_model_with_their_cause() {
    let tool = "{template: ok, parameters: {n: {type: integer, minimum: 1}}}";
    assert_has(
        result(tool, json!({"n": 0})),
        "n: the value is less than the minimum of 1",
    );
    assert_has(result(tool, json!({})), "\"n\" is a required property");
    assert_has(result(tool, json!("{\"n\": ")), "not a valid JSON object");
    assert_eq!(
        result("{sh: echo no such order >&2; exit 3}", json!({})),
        "Error: no such order (exit code 3)"
    );
    assert_has(
        result("{command: '${PROGRAM:-no-such-program}'}", json!({})),
        "cannot start `no-such-program`",
    );
    assert_eq!(
        result(
            "{template: \"{{ fail('why') }}\", on_error: 'Oops: {{ error }}'}",
            json!({})
        ),
        "Oops: why"
    );
    let project = with_tool(tool).replies([call("made up!", json!({})), say("Done.")]);
    project.run().ok();
    assert_has(&project.results()[0], "Your tools: `t`");
}

#[test]
fn bound_arguments_are_hidden_and_cannot_be_set() {
    let project = with_tool(
        "{command: cat, parameters: {who: string}, bind: {who: '{{ vars.customer }}', n: '{{ 1 + 1 }}'}}",
    );
    let project = project.replies([call("t", json!({"who": "someone else"})), say("Done.")]);
    project.run_with(&["--var", "customer=C9"]).ok();
    assert_eq!(
        project.requests()[0].tools()[0]["parameters"]["properties"],
        json!({})
    );
    assert_eq!(project.results(), [r#"{"who":"C9","n":2}"#]);
}

#[test]
fn a_models_text_stays_text() {
    let nasty = "$(touch x); `id` \"q\" {{ 7*7 }} ${HOME}";
    for action in [
        "command: [printf, '%s', '{{ args.a }}']",
        "command: 'printf %s {{ args.a }}'",
        "sh: 'printf %s \"$ARG_A\"'",
        "template: '{{ args.a }}'",
    ] {
        assert_eq!(
            result(
                &format!("{{parameters: {{a: string}}, {action}}}"),
                json!({"a": nasty})
            ),
            nasty
        );
    }
    let echo = |words: &str| {
        result(
            &format!("{{parameters: {{a: string}}, command: [echo, {words}]}}"),
            json!({"a": "-n"}),
        )
    };
    assert_has(echo("'{{ args.a }}'"), "would take it as an option");
    assert_eq!(echo("--, '{{ args.a }}'"), "-- -n");
    assert_eq!(echo("'--x={{ args.a }}'"), "--x=-n");
}

#[test]
fn children_get_their_own_environment_and_no_keys() {
    let environment = result(
        "{command: env, env: {WHO: '{{ vars.customer }}', MODE: '${UNSET:-plain}'}}",
        json!({}),
    );
    ["WHO=C7", "MODE=plain", "PATH=", "CRUMB_IDEMPOTENCY_KEY="]
        .iter()
        .for_each(|entry| assert_has(&environment, entry));
    assert_lacks(environment, "OPENAI");
}

#[test]
fn long_output_keeps_both_ends() {
    for action in [
        "command: [seq, '100000']",
        "template: \"{{ range(1, 100001) | join('\\n') }}\"",
    ] {
        let cut = result(&format!("{{{action}, max_output: 100}}"), json!({}));
        assert!(
            cut.starts_with("1\n2\n")
                && cut.ends_with("100000")
                && cut.contains("bytes cut")
                && cut.len() < 150,
            "{cut}"
        );
    }
}

#[test]
fn a_timeout_ends_the_whole_process_tree() {
    let project = with_tool(
        "{sh: 'sleep 60 & echo $! > a; setsid sleep 60 & echo $! > b; wait', timeout: 500ms, retries: 2}",
    );
    let project = project.replies([call("t", json!({})), say("Done.")]);
    project.run().ok();
    assert_has(&project.results()[0], "timed out after 500ms");
    wait_until("the children are gone", || {
        !is_alive(&project.read_if_any("a")) && !is_alive(&project.read("b"))
    });
}

#[test]
fn retries_keep_the_idempotency_key() {
    let project = with_tool(
        "{sh: 'echo $CRUMB_IDEMPOTENCY_KEY >> keys; test $(wc -l < keys) -ge 3', retries: 5}",
    );
    let project = project.replies([call("t", json!({})), call("t", json!({})), say("Done.")]);
    project.run().ok();
    let keys = project.read("keys");
    let keys: Vec<_> = keys.lines().collect();
    assert!(
        keys.len() == 4 && keys[0] == keys[2] && keys[2] != keys[3],
        "{keys:?}"
    );
}

#[test]
fn on_error_fail_ends_the_run() {
    let ran = with_tool("{sh: exit 1, on_error: fail}")
        .replies([call("t", json!({}))])
        .run()
        .exits(1);
    assert_eq!(ran.text("/error/kind"), "tool");
}

#[test]
fn calls_run_at_once_and_their_results_keep_their_order() {
    let team = "
        agents: {A: {tools: [first, second]}}
        tools:
          first: {sh: 'until test -e signal; do sleep 0.01; done; echo one', timeout: 20s}
          second: {sh: touch signal; echo two}";
    for wire in WIRES {
        let project = Project::on(wire, team).replies([
            call("first", json!({})).and("second", json!("")),
            say("Done."),
        ]);
        project.run().ok();
        assert_eq!(project.results(), ["one", "two"]);
    }
}

#[test]
fn tool_choice_is_reset_after_a_call() {
    let team = "agents: {A: {tools: [{name: t, template: x}], model_settings: {tool_choice: required, parallel_tool_calls: false}}}";
    let project = Project::new(team).replies([call("t", json!({})), say("Done.")]);
    project.run().ok();
    let sent = |field: &str| {
        project
            .requests()
            .iter()
            .map(|request| request.body[field].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(sent("tool_choice"), [json!("required"), Value::Null]);
    assert_eq!(sent("parallel_tool_calls"), [false, false]);
}

#[test]
fn a_successful_final_tool_is_the_answer() {
    for behavior in ["stop_on_first_tool", "{stop_at_tool_names: t}"] {
        let team = format!(
            "agents: {{A: {{tool_use_behavior: {behavior}, tools: [{{name: t, parameters: {{n: integer}}, template: 'n={{{{ args.n }}}}'}}]}}}}"
        );
        let project =
            Project::new(&team).replies([call("t", json!({})), call("t", json!({"n": 1}))]);
        assert_eq!(project.run().ok().text("/final_output"), "n=1");
    }
}
