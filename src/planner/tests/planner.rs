use serde_json::{Value, json};

use super::simulation::*;
use crate::error::ErrorKind;
use crate::journal::*;
use crate::planner::*;
use crate::team::Team;

fn with_pay(settings: &str) -> Team {
    team(&format!(
        "agents: {{A: {{tools: {{name: pay, parameters: {{amount: integer}}, sh: pay, {settings}}}}}}}"
    ))
}

fn pay(amount: impl Into<Value>) -> (&'static str, Value) {
    ("pay", json!({"amount": amount.into()}))
}

#[test]
fn a_call_runs_with_converted_arguments_and_its_result_goes_to_the_model() {
    let team = with_pay("");
    let model = calling(vec![pay("5")]);

    assert_eq!(
        Simulation::new(&team, &model, 0).run().final_output,
        r#"did {"amount":5}"#
    );
}

#[test]
fn a_call_with_bad_arguments_does_not_run() {
    let team = with_pay("");
    let model = calling(vec![pay("five")]);
    let mut run = Simulation::new(&team, &model, 0);

    assert!(
        run.run()
            .final_output
            .to_string()
            .contains("invalid arguments")
    );
    assert!(run.performed.is_empty());
}

#[test]
fn only_the_call_that_needs_approval_waits_for_it() {
    let team = with_pay("needs_approval: args.amount > 100");
    let model = calling(vec![pay(500), pay(5)]);
    let mut run = Simulation::new(&team, &model, 0);

    assert_eq!(run.run().status, Status::Paused);
    assert_eq!(run.inputs(), [pay(5).1]);
    assert_eq!(run.decide(true).status, Status::Completed);
    assert_eq!(run.inputs(), [pay(5).1, pay(500).1]);
}

#[test]
fn a_rejected_call_never_runs() {
    let team = with_pay("needs_approval: true");
    let model = calling(vec![pay(5)]);
    let mut run = Simulation::new(&team, &model, 0);

    run.run();
    assert_eq!(
        run.decide(false).final_output,
        "Tool execution was not approved."
    );
    assert!(run.performed.is_empty());
}

#[test]
fn a_cap_counts_the_calls_of_earlier_runs_in_the_session() {
    let team = with_pay(r#"needs_approval: "calls | map(attribute='args.amount') | sum > 200""#);
    let model = calling(vec![pay(150)]);
    let mut session = Simulation::new(&team, &model, 0);

    assert_eq!(session.run().status, Status::Completed);
    session.start("more");
    assert_eq!(session.run().status, Status::Paused);
}

#[test]
fn a_failure_is_retried_with_the_same_idempotency_key() {
    let team = with_pay("retries: 2");
    let model = calling(vec![pay(5)]);
    let mut run = Simulation::new(&team, &model, 0);
    run.outcome = |_| Outcome::TransientError("busy".into());

    assert_eq!(run.run().final_output, "Error: busy");
    assert_eq!(run.performed, vec![run.performed[0].clone(); 3]);
}

#[test]
fn an_unknown_outcome_is_retried_only_if_the_tool_is_idempotent() {
    for (settings, attempts) in [("retries: 2", 1), ("retries: 2, idempotent: true", 3)] {
        let team = with_pay(settings);
        let model = calling(vec![pay(5)]);
        let mut run = Simulation::new(&team, &model, 0);
        run.outcome = |_| Outcome::Unknown("it timed out".into());

        run.run();
        assert_eq!(run.performed.len(), attempts, "{settings}");
    }
}

#[test]
fn no_model_is_asked_about_a_blocked_message() {
    let team = team("{input_guardrails: {pattern: hello}, agents: {A: {}}}");
    let model = |_: &ModelRequest| panic!("the model was asked");

    assert_eq!(
        Simulation::new(&team, &model, 0).run().status,
        Status::Blocked
    );
}

#[test]
fn tools_run_before_a_handoff_and_the_first_handoff_wins() {
    let team = team("agents: {A: {tools: {name: note, sh: note}, handoffs: [B, C]}, B: {}, C: {}}");
    let model = calling(vec![
        ("transfer_to_c", json!({})),
        ("transfer_to_b", json!({})),
        ("note", json!({})),
    ]);
    let mut run = Simulation::new(&team, &model, 0);

    assert_eq!(run.run().path, ["A", "C"]);
    assert_eq!(run.performed.len(), 1);
}

#[test]
fn max_turns_ends_a_model_that_never_answers() {
    let team = with_pay("");
    let model = |request: &ModelRequest| call(&[pay(request.view.len())]);
    let mut run = Simulation::new(&team, &model, 0);

    assert_eq!(run.run().error.unwrap().kind, ErrorKind::MaxTurns);
    assert_eq!(run.performed.len(), 10);
}

#[test]
fn for_each_keeps_its_items_order_and_finishes_the_others_when_one_fails() {
    let items: Vec<_> = (0..40).collect();
    let team = team(&format!(
        "agents: {{A: {{steps: {{for_each: {items:?}, name: each, sh: each}}}}}}"
    ));
    let model = |_: &ModelRequest| panic!("the model was asked");

    let outputs: Vec<_> = items
        .iter()
        .map(|item| format!(r#"did {{"input":{item}}}"#))
        .collect();
    assert_eq!(
        Simulation::new(&team, &model, 1).run().final_output,
        json!(outputs)
    );

    let mut run = Simulation::new(&team, &model, 2);
    run.outcome = |job| match job.input["input"].as_u64() {
        Some(item @ (3 | 30)) => Outcome::TransientError(format!("no {item}")),
        _ => Outcome::Done(Output::default()),
    };
    assert_eq!(
        run.run().error.unwrap().message,
        "the step `each` failed: no 3"
    );
    assert_eq!(run.performed.len(), 40);
}
