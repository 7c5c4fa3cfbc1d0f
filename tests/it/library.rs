//! The Rust API, against a model server on loopback and a real store.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crumb_agents::{
    CallInfo, Decision, ErrorKind, Event, FunctionError, Message, OutcomeUnknown, Status, Team,
    TeamBuilder,
};
use serde::Deserialize;
use tokio::sync::Notify;

use crate::support::*;

#[derive(Deserialize)]
struct Payment {
    amount: u32,
}

/// The amount and the idempotency key of each payment.
type Ledger = Arc<Mutex<Vec<(u32, String)>>>;

/// A team whose agent has the tool `pay`, with these further keys.
fn desk(tool: &str) -> Project {
    let project = Project::new("");
    let url = &project.server.url;
    project.set_team(&format!(
        "id: desk
model: local/m
providers: {{local: {{base_url: '{url}', api: responses}}}}
agents: {{Desk: {{tools: [pay, ask_user]}}}}
tools: {{pay: {{parameters: {{amount: integer}}, function: pay, {tool}}}}}"
    ));
    project
}

fn stored(project: &Project) -> TeamBuilder {
    Team::from_file(project.path("team.yaml")).store(project.path("store.db").display().to_string())
}

async fn paying(project: &Project, ledger: &Ledger) -> Team {
    let ledger = ledger.clone();
    let pay = move |payment: Payment, call: CallInfo| {
        ledger
            .lock()
            .unwrap()
            .push((payment.amount, call.idempotency_key));
        async move { Ok(json!({"paid": payment.amount})) }
    };
    stored(project).function("pay", pay).load().await.unwrap()
}

fn pay(amount: i64) -> Reply {
    call("pay", json!({"amount": amount}))
}

#[tokio::test]
async fn a_function_is_a_tool_and_a_session_continues() {
    let project = desk("").replies([pay(40), say("Paid."), say("Yes.")]);
    let ledger = Ledger::default();
    let team = paying(&project, &ledger).await;

    let report = team.run(Message::new("Pay.").session("s")).await.unwrap();
    assert_eq!(report.final_output, "Paid.");
    assert_eq!(project.results(), [r#"{"paid":40}"#]);

    team.run(Message::new("Done?").session("s")).await.unwrap();
    assert_has(project.requests()[2].body.to_string(), "Paid.");
    assert_eq!(ledger.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_function_that_fails_panics_or_hangs_is_reported_to_the_model() {
    async fn flaky(payment: Payment, _: CallInfo) -> Result<(), FunctionError> {
        match payment.amount {
            1 => Err("the card was declined".into()),
            2 => panic!("a bug"),
            4 => Err(OutcomeUnknown("the bank did not answer".into()).into()),
            _ => std::future::pending().await,
        }
    }

    for (amount, told, status) in [
        (1, "the card was declined", "failed"),
        (-1, "the arguments do not fit", "failed"),
        (2, "panicked", "unknown"),
        (3, "timed out", "unknown"),
        (4, "the bank did not answer", "unknown"),
    ] {
        let project = desk(if amount == 3 { "timeout: 50ms" } else { "" })
            .replies([pay(amount), say("Sorry.")]);
        let team = stored(&project)
            .function("pay", flaky)
            .load()
            .await
            .unwrap();

        let report = team.run("Pay.").await.unwrap();
        assert_eq!(json!(report.steps[1])["error"], status);
        assert_has(&project.results()[0], told);
    }
}

#[tokio::test]
async fn a_call_is_decided_once_even_after_a_restart_with_a_changed_file() {
    let project = desk("needs_approval: true").replies([pay(40), say("Paid.")]);
    let ledger = Ledger::default();
    let team = paying(&project, &ledger).await;
    assert_eq!(team.run("Pay.").await.unwrap().status, Status::Paused);
    team.shut_down().await;

    project.write("team.yaml", project.read("team.yaml") + "\n# Changed.\n");
    let team = paying(&project, &ledger).await;
    let call = team.pending().await.unwrap().remove(0).id;

    // Neither a customer's words nor a program that lacks the function can spend the approval.
    let error = team
        .decide(&call, Decision::answer("No!"))
        .await
        .unwrap_err();
    assert_has(error.message, "not a question");
    project
        .cli(&["approve", &call, "--store", "store.db"])
        .exits(2)
        .tells("no function `pay`");
    assert!(ledger.lock().unwrap().is_empty());

    let approve = || team.decide(&call, Decision::approve().by("Meera"));
    let (first, second) = tokio::join!(approve(), approve());
    let refused = first.and(second).unwrap_err();
    assert_has(refused.message, "already approved by Meera");
    assert_eq!(ledger.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_question_is_answered_and_a_call_is_rejected() {
    let question = call("ask_user", json!({"question": "How much?"}));
    let project = desk("needs_approval: true").replies([question, pay(40), say("Sorry.")]);
    let ledger = Ledger::default();
    let team = paying(&project, &ledger).await;

    let asked = team.run("Pay.").await.unwrap();
    let paused = team
        .decide(&asked.pending[0].id, Decision::answer("Forty"))
        .await
        .unwrap();
    let report = team
        .decide(&paused.pending[0].id, Decision::reject("Too much"))
        .await
        .unwrap();

    assert_eq!(report.status, Status::Completed);
    assert_has(&project.results()[0], "Forty");
    assert_has(&project.results()[1], "Too much");
    assert!(ledger.lock().unwrap().is_empty());
}

#[tokio::test]
async fn another_teams_call_cannot_be_decided() {
    let project = desk("needs_approval: true").replies([pay(40)]);
    let ledger = Ledger::default();
    let paused = paying(&project, &ledger).await.run("Pay.").await.unwrap();

    project.write(
        "team.yaml",
        project.read("team.yaml").replace("id: desk", "id: other"),
    );
    let other = paying(&project, &ledger).await;

    assert!(other.pending().await.unwrap().is_empty());
    let error = other
        .decide(&paused.pending[0].id, Decision::approve())
        .await
        .unwrap_err();
    assert_has(error.message, "another team");
}

/// Loads a team whose `pay` signals that it has begun, and returns only when it is told to.
async fn held(project: &Project, began: &Arc<Notify>, release: &Arc<Notify>) -> Team {
    let (began, release) = (began.clone(), release.clone());
    let pay = move |_: Payment, _| {
        began.notify_one();
        let release = release.clone();
        async move {
            release.notified().await;
            Ok("paid")
        }
    };
    stored(project).function("pay", pay).load().await.unwrap()
}

#[tokio::test]
async fn a_run_outlives_a_caller_who_gives_up() {
    let project = desk("").replies([pay(40), say("Paid.")]);
    let (began, release) = (Arc::default(), Arc::default());
    let team = held(&project, &began, &release).await;

    tokio::select! {
        _ = team.run("Pay.") => panic!("the tool has not returned"),
        () = began.notified() => {}
    }
    release.notify_one();
    team.shut_down().await;

    assert_eq!(project.results(), ["paid"]);
}

#[tokio::test]
async fn a_stream_has_the_steps_and_the_text_and_can_be_cancelled() {
    let project = desk("").replies([pay(40), say("Paid."), pay(40)]);
    let (began, release) = (Arc::default(), Arc::<Notify>::default());
    let team = held(&project, &began, &release).await;

    release.notify_one();
    let mut run = team.stream("Pay.").await.unwrap();
    let (mut tools, mut answer) = (0, String::new());
    while let Some(event) = run.next().await {
        match event {
            Event::ToolStarted(_) => tools += 1,
            Event::Text { text, .. } => answer += &text,
            _ => {}
        }
    }
    assert_eq!((tools, answer.as_str()), (1, "Paid."));
    began.notified().await;

    let run = team.stream("Pay again.").await.unwrap();
    began.notified().await;
    run.cancel();
    assert_eq!(run.report().await.status, Status::Cancelled);
}

#[test]
fn a_call_that_a_crash_cut_short_waits_for_a_decision() {
    let project = desk("").replies([pay(40), say("Paid.")]);
    let runtime = || tokio::runtime::Runtime::new().unwrap();

    // Dropping the runtime ends the run's task where it stands, as a crash would.
    runtime().block_on(async {
        let began = Arc::default();
        let team = held(&project, &began, &Arc::default()).await;
        team.stream("Pay.").await.unwrap();
        tokio::time::timeout(Duration::from_secs(60), began.notified())
            .await
            .unwrap();
        assert!(team.interrupted().await.unwrap().is_empty());
    });

    runtime().block_on(async {
        let ledger = Ledger::default();
        let team = paying(&project, &ledger).await;
        let run = team.interrupted().await.unwrap().remove(0);

        let paused = team.resume(&run).await.unwrap();
        assert_eq!(paused.status, Status::Paused);
        assert!(ledger.lock().unwrap().is_empty());

        let report = team
            .decide(&paused.pending[0].id, Decision::approve())
            .await
            .unwrap();
        assert_eq!(report.final_output, "Paid.");
    });
}

#[tokio::test]
async fn mistakes_are_refused_before_any_request() {
    let project = desk("");
    let misnamed = stored(&project).function("pays", |_: Payment, _| async { Ok(()) });
    let error = misnamed.load().await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Definition);
    assert_has(error.message, "no function `pay`");
    project
        .cli(&["run", "team.yaml", "Pay."])
        .exits(2)
        .tells("only in a Rust program");

    let echo = || Team::from_yaml("agents: {Echo: {steps: [{template: '{{ input }}'}]}}");
    let store = project.path("store.db").display().to_string();
    assert_has(
        echo().store(store).load().await.unwrap_err().message,
        "needs an `id`",
    );

    let team = echo().load().await.unwrap();
    let error = team.run(Message::new("Hi").session("s")).await.unwrap_err();
    assert_has(error.message, "need a store");

    team.clone().shut_down().await;
    assert_has(team.run("Hi").await.unwrap_err().message, "shut down");
    assert!(project.requests().is_empty());
}

#[tokio::test]
async fn a_step_gets_what_a_function_returned_with_its_type() {
    for returned in [
        json!(false),
        json!(5),
        json!("5"),
        json!("{}"),
        json!({"a": [1]}),
    ] {
        let expected = returned.clone();
        let team = Team::from_yaml("agents: {A: {steps: [{function: f}]}}")
            .function("f", move |_: Value, _| {
                std::future::ready(Ok(returned.clone()))
            })
            .load()
            .await
            .unwrap();

        assert_eq!(team.run("Go.").await.unwrap().final_output, expected);
    }
}

#[tokio::test]
async fn a_hook_that_returns_nothing_allows_the_call() {
    let project = desk("").replies([pay(40), say("Paid.")]);
    let hooks = "\nhooks: {before_tool: [{function: audit}], after_tool: [{function: audit}]}";
    project.write("team.yaml", project.read("team.yaml") + hooks);

    let team = stored(&project)
        .function("audit", |_: Value, _| async { Ok(()) })
        .function("pay", |_: Payment, _| async { Ok("paid") })
        .load()
        .await
        .unwrap();

    team.run("Pay.").await.unwrap();
    assert_eq!(project.results(), ["paid"]);
}

#[tokio::test]
async fn shutting_down_waits_for_a_decision_that_has_only_begun() {
    let project = desk("needs_approval: true").replies([pay(40), say("Paid.")]);
    let team = paying(&project, &Ledger::default()).await;
    let paused = team.run("Pay.").await.unwrap();

    let deciding = team.decide(&paused.pending[0].id, Decision::approve());
    let (report, ()) = tokio::join!(biased; deciding, team.clone().shut_down());
    assert_eq!(report.unwrap().final_output, "Paid.");
}

#[tokio::test]
async fn a_run_that_is_cancelled_at_once_starts_nothing() {
    let calls = Arc::new(Mutex::new(0));
    let counted = calls.clone();
    let team = Team::from_yaml("agents: {A: {steps: [{function: f}]}}")
        .function("f", move |_: Value, _| {
            *counted.lock().unwrap() += 1;
            async { Ok(()) }
        })
        .load()
        .await
        .unwrap();

    let run = team.stream("Go.").await.unwrap();
    run.cancel();
    let report = run.report().await;
    assert_eq!((report.status, report.steps.len()), (Status::Cancelled, 0));
    assert_eq!(*calls.lock().unwrap(), 0);
}
