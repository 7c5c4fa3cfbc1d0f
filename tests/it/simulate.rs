//! Test cases in which a model plays the customer.

use crate::support::*;

const TEAM: &str = "
    agents: {Desk: {instructions: Secret policy., tools: [look, pay, ask_user]}}
    tools: {look: {template: private ledger}, pay: {template: Paid., needs_approval: true}}";

fn case(keys: &str) -> String {
    format!(
        "{{team: team.yaml, cases: [{{simulate: {{goal: Get a refund for A1., persona: Terse., max_turns: 3}}, {keys}}}]}}"
    )
}

fn test(project: &Project, flags: &[&str]) -> Ran {
    project.cli(&[&["test", "a.test.yaml"], flags].concat())
}

#[test]
fn both_sides_are_recorded_and_the_whole_conversation_is_judged() {
    let keys = "approve: [pay], real: true, expect: {called: [look, pay], output_contains: Which order, judge: It pays.}";
    let project = Project::new(TEAM)
        .file("a.test.yaml", &case(keys))
        .replies([
            say("I want a refund."),
            call("look", json!({})),
            call("ask_user", json!({"question": "Which order?"})),
            say("A1"),
            call("pay", json!({})),
            say("Refunded."),
            say("[END]"),
            say(r#"{"reason": "It did.", "pass": true}"#),
        ]);
    test(&project, &["--record"]).ok();

    let requests = project.requests();
    assert_eq!(
        requests[6].user_messages()[1..],
        ["Which order?", "Refunded."]
    );
    assert_has(&requests[6].user_messages()[0], "Terse.");
    for hidden in ["Secret policy", "private ledger", "Paid."] {
        assert_lacks(requests[6].body.to_string(), hidden);
    }
    assert_lacks(requests[5].body.to_string(), "Terse.");
    assert_has(&requests[7].user_messages()[0], "I want a refund.");

    test(&project, &[]).ok().prints("1 passed");
    assert_eq!(project.requests().len(), 8);

    project.write("a.test.yaml", case(&keys.replace("called", "not_called")));
    test(&project, &[])
        .exits(3)
        .prints("Customer: A1")
        .prints("Desk: Refunded.");
    project.write("a.test.yaml", case(keys).replace("Terse", "Angry"));
    test(&project, &[]).exits(3).prints("stale recording");
}

#[test]
fn a_conversation_ends_at_max_turns_at_a_pause_or_after_the_last_words() {
    let live = |expect: &str, replies: Vec<Reply>| {
        let project = Project::new(TEAM)
            .file("a.test.yaml", &case(expect))
            .replies(replies);
        test(&project, &["--live"])
    };

    live(
        "expect: {max_requests: 3}",
        (0..6).map(|_| say("Hm.")).collect(),
    )
    .ok();
    live(
        "expect: {pending: [pay]}",
        vec![say("Pay."), call("pay", json!({}))],
    )
    .ok();
    live(
        "expect: {output: Bye.}",
        vec![say("Go ahead. [END]"), say("Bye.")],
    )
    .ok();
    live("expect: {last_agent: Desk}", vec![say("[END]")])
        .exits(2)
        .prints("left without a message");
}

#[test]
fn a_simulation_needs_a_goal_and_no_other_opening() {
    let project = Project::new(TEAM).file("a.test.yaml", &case("user: Hi, expect: {output: x}"));
    test(&project, &[]).exits(2).tells("one of `user`");
    project.write(
        "a.test.yaml",
        "{team: team.yaml, cases: [{simulate: {persona: x}, expect: {output: x}}]}",
    );
    test(&project, &[]).exits(2).tells("needs a goal");
}
