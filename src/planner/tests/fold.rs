use serde_json::{Value, json};

use super::simulation::*;
use crate::journal::*;
use crate::planner::*;

const TEAM: &str = "agents: {A: {tools: {name: pay, sh: pay}}}";

fn conversation(state: &State) -> Vec<Value> {
    view::to_json(&state.root().unwrap().view)
        .iter()
        .map(|message| message["content"].clone())
        .collect()
}

#[test]
fn the_next_run_keeps_the_conversation_and_begins_with_no_steps() {
    let team = team(TEAM);
    let model = |_: &ModelRequest| say("Hi.");
    let mut session = Simulation::new(&team, &model, 0);
    session.run();

    session.start("again");
    assert_eq!(session.state.status(), Status::Running);
    assert!(session.state.steps.is_empty());

    session.run();
    assert_eq!(
        conversation(&session.state),
        ["hello", "Hi.", "again", "Hi."]
    );
}

#[test]
fn a_blocked_answer_does_not_join_the_conversation() {
    let team = team("{output_guardrails: {pattern: secret}, agents: {A: {}}}");
    let model = |_: &ModelRequest| say("a secret");
    let mut session = Simulation::new(&team, &model, 0);

    assert_eq!(session.run().status, Status::Blocked);
    session.start("again");
    assert_eq!(conversation(&session.state), ["hello"]);
}

#[test]
fn a_call_that_was_running_when_the_next_message_came_has_an_unknown_result() {
    let team = team(TEAM);
    let model = calling(vec![("pay", json!({}))]);
    let mut session = Simulation::new(&team, &model, 0);
    while session.performed.is_empty() {
        session.advance();
    }

    session.start("again");
    assert!(
        conversation(&session.state)[2]
            .to_string()
            .contains("may or may not have taken effect")
    );
    assert_eq!(session.run().status, Status::Paused);
}

#[test]
fn calls_without_ids_get_distinct_ones() {
    let team = team(TEAM);
    let model = calling(vec![("pay", json!({})), ("pay", json!({}))]);
    let mut session = Simulation::new(&team, &model, 0);
    session.run();

    let messages = view::to_json(&session.state.root().unwrap().view);
    assert_ne!(messages[2]["tool_call_id"], messages[3]["tool_call_id"]);
}
