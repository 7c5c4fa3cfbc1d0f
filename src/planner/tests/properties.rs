//! What holds for any model, any finishing order and any crash.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::simulation::*;
use crate::journal::*;
use crate::planner::*;

const SEEDS: u64 = 40;
const TEAM: &str = "
limits: {max_requests: 1000}
agents:
  Flow:
    steps:
      - parallel: [Desk, {name: log, sh: log}]
      - {for_each: [a, b, c], agent: Clerk}
      - {repeat: [Clerk], max: 2}
  Desk: {tools: [look, pay, {as_tool: Clerk}], handoffs: [Clerk]}
  Clerk: {tools: [look, pay], hooks: {before_tool: {template: ''}}}
tools:
  look: {parameters: {input: string}, sh: look, idempotent: true}
  pay: {parameters: {input: string}, sh: pay, needs_approval: args.input | length is even}";

/// A model whose reply depends on the seed and on the request's place in the run, and not on when it is asked.
fn random_model(seed: u64) -> impl Fn(&ModelRequest) -> Reply {
    move |request| {
        let place = request
            .id
            .as_str()
            .bytes()
            .fold(seed, |hash, byte| hash.wrapping_mul(31) ^ u64::from(byte));
        let mut random = fastrand::Rng::with_seed(place);
        if request.view.len() > 3 || random.u8(..4) == 0 {
            return say(&format!("answer {place}"));
        }

        let calls = (0..random.usize(1..4)).map(|_| {
            let tool = random.choice(&request.prompt.tool_specs).unwrap();
            (
                &*tool.name,
                json!({"input": "x".repeat(random.usize(1..100))}),
            )
        });
        call(&calls.collect::<Vec<_>>())
    }
}

fn finish(run: &mut Simulation, approved: bool) -> Report {
    let mut report = run.run();
    while report.status == Status::Paused {
        report = run.decide(approved);
    }
    report
}

/// The answer, and each call with its result.
fn summary(report: &Report) -> (Value, HashSet<String>) {
    let calls = report
        .steps
        .iter()
        .filter(|step| matches!(step.detail, Detail::Tool { .. }));
    (
        report.final_output.clone(),
        calls
            .map(|step| format!("{} {:?}", step.id, step.detail))
            .collect(),
    )
}

/// Advances the run as far as it goes, and restarts it at random points.
fn advance_with_crashes(run: &mut Simulation, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    while run.advance() {
        if random.u8(..15) == 0 {
            run.restart();
        }
    }
}

#[test]
fn the_order_in_which_work_finishes_changes_nothing() {
    let team = team(TEAM);
    for seed in 0..SEEDS {
        let model = random_model(seed);
        let [first, second] =
            [0, 1].map(|order| finish(&mut Simulation::new(&team, &model, order), true));

        assert_eq!(first.status, Status::Completed, "seed {seed}");
        assert_eq!(summary(&first), summary(&second), "seed {seed}");
    }
}

#[test]
fn a_run_that_crashes_and_is_approved_ends_like_one_that_does_not() {
    let team = team(TEAM);
    for seed in 0..SEEDS {
        let model = random_model(seed);
        let expected = finish(&mut Simulation::new(&team, &model, seed), true);

        let mut run = Simulation::new(&team, &model, seed);
        for _ in 0..fastrand::Rng::with_seed(seed).usize(..60) {
            run.advance();
        }
        run.restart();
        assert_eq!(
            summary(&finish(&mut run, true)),
            summary(&expected),
            "seed {seed}"
        );
    }
}

#[test]
fn no_order_of_finishing_and_no_crash_loses_or_repeats_a_write() {
    let counting = TEAM
        .replace(
            "limits:",
            "state: {count: {type: integer, default: 0}}\nlimits:",
        )
        .replace("sh: ", "set: {count: '{{ state.count + 1 }}'}, sh: ");
    let team = team(&counting);

    for seed in 0..SEEDS {
        let model = random_model(seed);
        let mut run = Simulation::new(&team, &model, seed);
        advance_with_crashes(&mut run, seed);
        let report = finish(&mut run, true);

        let writers = ["look", "pay", "log"];
        let successes = report.steps.iter().filter(|step| {
            matches!(&step.detail, Detail::Tool { name, error: None, .. } if writers.contains(&name.as_str()))
        });
        assert_eq!(report.state["count"], successes.count(), "seed {seed}");
    }
}

#[test]
fn with_no_approval_a_crash_repeats_only_idempotent_calls() {
    let team = team(&TEAM.replace("idempotent: true", "idempotent: false"));
    for seed in 0..SEEDS {
        let model = random_model(seed);
        let mut run = Simulation::new(&team, &model, seed);
        advance_with_crashes(&mut run, seed);
        finish(&mut run, false);

        let keys: HashSet<_> = run.performed.iter().map(|(key, _)| key).collect();
        assert_eq!(keys.len(), run.performed.len(), "seed {seed}");
    }
}

#[test]
fn no_request_holds_a_call_without_its_result() {
    let team = team(&TEAM.replace("limits:", "start: Desk\nlimits:"));
    for seed in 0..SEEDS {
        let model = |request: &ModelRequest| {
            for message in request.view.iter() {
                if let Message::Agent(said) = message {
                    assert_eq!(said.results().count(), said.calls.len(), "seed {seed}");
                }
            }
            random_model(seed)(request)
        };

        let mut session = Simulation::new(&team, &model, seed);
        for _ in 0..seed % 12 {
            session.advance();
        }
        session.start("another message, before the first run has ended");
        assert_eq!(
            finish(&mut session, true).status,
            Status::Completed,
            "seed {seed}"
        );
    }
}
