//! Routing by example, by words alone or with a stand-in encoder. The real one is in `tests/interop`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Json;
use axum::http::StatusCode;

use crate::support::*;

const CHARGED: &str = "My card was charged twice";

/// The shipped switchboard's examples, behind a front desk with these settings.
fn desk(settings: &str, top_level: &str) -> Project {
    let team = format!(
        "
        {top_level}
        examples: {{file: examples.csv}}
        agents:
          Desk: {{instructions: Desk., {settings}}}
          Delivery: {{instructions: Delivery.}}
          Refunds: {{instructions: Refunds.}}
          Payments: {{instructions: Payments., handoffs: Desk}}
          Menu: {{instructions: Menu.}}
          Shops: {{instructions: Shops.}}"
    );
    let examples = std::fs::read_to_string(repository("agents/switchboard.csv")).unwrap();
    Project::new(&team)
        .file("examples.csv", &examples)
        .answering(|request| say(&request.instructions()))
}

fn routing_to(payments: &str) -> String {
    format!("router: true, handoffs: [Delivery, Refunds, {payments}, Menu, Shops]")
}

#[test]
fn a_sure_match_is_an_ordinary_handoff_with_no_request_of_its_own() {
    let handoff = "{to: Payments, on_handoff: {sh: echo ran >> ledger}, set: {desk: paid}}";
    let project = desk(&routing_to(handoff), "state: {desk: string}");

    let ran = project
        .say(CHARGED, &[])
        .ok()
        .tells("likely, like \"I was charged twice\"");
    assert_eq!(ran.json()["path"], json!(["Desk", "Payments"]));
    assert_eq!(ran.json()["state"]["desk"], "paid");
    assert_eq!(
        (project.requests().len(), project.read("ledger").as_str()),
        (1, "ran\n")
    );
    assert_eq!(project.results(), [r#"{"assistant": "Payments"}"#]);

    let step = &ran.steps("handoff")[0];
    assert!(step["confidence"].as_f64().unwrap() > 0.5);
    assert_eq!(step["example"], "I was charged twice");
    assert_eq!(
        project.cli(&["trace", "--json"]).ok().steps("handoff")[0],
        *step
    );
}

#[test]
fn the_model_gets_what_the_router_should_not_decide() {
    let project = desk(&routing_to("Payments"), "");
    let long = format!("{CHARGED} ").repeat(50);
    let both = format!("{CHARGED} and my card was declined. Are you open on Sunday?");

    for message in [
        "hi",
        "yes",
        "What is the capital of Peru?",
        "¿Dónde está mi pedido?",
        &both,
        &long,
    ] {
        let ran = project.say(message, &[]).ok();
        assert_eq!(ran.json()["final_output"], "Desk.", "{message}");
        assert_eq!(ran.steps("not_routed").len(), 1, "{message}");
    }
}

#[test]
fn a_match_that_is_not_available_goes_to_the_model_and_never_to_the_next_best() {
    for handoff in [
        "{to: Payments, when: 'false'}",
        "{to: Payments, parameters: {why: string}}",
    ] {
        let ran = desk(&routing_to(handoff), "").say(CHARGED, &[]).ok();
        assert_eq!(ran.json()["path"], json!(["Desk"]));

        let step = &ran.steps("not_routed")[0];
        assert_eq!(
            [&step["reason"], &step["best"]],
            ["unavailable", "Payments"]
        );
    }
}

#[test]
fn a_message_that_is_handed_back_or_whose_handoff_fails_goes_to_the_model() {
    let project = desk(&routing_to("Payments"), "").answering(|request| {
        match request.instructions().as_str() {
            "Payments." => transfer("desk"),
            _ => say("Mine."),
        }
    });
    assert_eq!(
        project.say(CHARGED, &[]).ok().json()["path"],
        json!(["Desk", "Payments", "Desk"])
    );

    let failing = routing_to("{to: Payments, on_handoff: {sh: 'echo closed >&2; exit 1'}}");
    let project = desk(&failing, "");
    assert_eq!(
        project.say(CHARGED, &[]).ok().json()["final_output"],
        "Desk."
    );
    assert_has(&project.results()[0], "closed");

    let project = desk(
        &failing.replace("router: true", "router: {otherwise: Shops}"),
        "",
    );
    project
        .say(CHARGED, &[])
        .exits(1)
        .tells("could not hand off");
    assert!(project.requests().is_empty());
}

#[test]
fn precision_zero_takes_the_best_match_and_own_examples_stay() {
    let settings =
        "router: {precision: 0}, examples: [Are you hiring?], handoffs: [Payments, Shops]";
    let project = desk(settings, "");

    assert_eq!(
        project.say("card, or something", &[]).ok().json()["last_agent"],
        "Payments"
    );
    assert_eq!(
        project.say("are you hiring now", &[]).ok().json()["last_agent"],
        "Desk"
    );
}

#[test]
fn a_team_with_no_model_needs_no_key_and_routes_each_message_of_a_session() {
    let project = Project::new("");
    let team = repository("agents/switchboard.yaml");

    for (message, agent) in [
        (CHARGED, "Payments"),
        ("hello", "Front desk"),
        ("When do you close?", "Shops"),
    ] {
        let ran = project
            .cli(&["run", &team, message, "--session", "s", "--json"])
            .ok();
        assert_eq!(ran.json()["path"], json!(["Switchboard", agent]));
    }
}

#[test]
fn a_router_behind_a_router_lends_it_its_examples() {
    let project = desk("router: true, handoffs: [Orders, Menu, Shops]", "");
    let team = project.read("team.yaml")
        + "\n  Orders: {router: true, handoffs: [Delivery, Refunds, Payments]}";
    project.write("team.yaml", team);

    assert_eq!(
        project.say(CHARGED, &[]).ok().json()["path"],
        json!(["Desk", "Orders", "Payments"])
    );
    assert_eq!(project.requests().len(), 1);
}

#[test]
fn the_routed_agent_is_asked_while_a_parallel_guardrail_runs() {
    for code in [0, 1] {
        let guardrail = format!(
            "input_guardrails: {{parallel: true, timeout: 20s, sh: 'until test -f asked; do sleep 0.01; done; exit {code}'}}"
        );
        let project = desk(&routing_to("Payments"), &guardrail);
        let asked = project.path("asked");
        let project = project.answering(move |request| {
            std::fs::write(&asked, "").unwrap();
            say(&request.instructions())
        });

        let ran = project.say(CHARGED, &[]).exits(5 * code);
        assert_eq!(project.requests().len(), 1);
        assert_eq!(project.requests()[0].instructions(), "Payments.");
        assert_eq!(project.results(), [r#"{"assistant": "Payments"}"#]);
        assert_eq!(ran.steps("handoff").len(), 1 - code as usize);
    }
}

#[test]
fn a_recorded_case_runs_the_real_router() {
    let case = format!(
        "team: team.yaml\ncases: [{{name: a, user: {CHARGED}, expect: {{last_agent: Payments}}}}]"
    );
    let project = desk(&routing_to("Payments"), "").file("a.test.yaml", &case);
    project.cli(&["test", "a.test.yaml", "--record"]).ok();
    project.cli(&["test", "a.test.yaml"]).ok();

    let swapped = project
        .read("examples.csv")
        .replace(",Payments", ",X")
        .replace(",Menu", ",Payments")
        .replace(",X", ",Menu");
    project.write("examples.csv", swapped);
    project.cli(&["test", "a.test.yaml"]).exits(3);
}

#[test]
fn a_paused_handoff_of_the_router_runs_its_action_once() {
    let project = desk(
        &routing_to("{to: Payments, on_handoff: {sh: echo ran >> ledger}}"),
        "",
    );
    project.write(
        "team.yaml",
        project.read("team.yaml").replace(
            "Payments., ",
            "Payments., tools: {name: pay, template: paid, needs_approval: true}, ",
        ),
    );
    let project = project.answering(|request| match request.results().len() {
        1 => call("pay", json!({})),
        _ => say("Done."),
    });

    let paused = project.say(CHARGED, &[]).exits(4);
    project.write("examples.csv", "");
    project
        .cli(&["approve", &paused.text("/pending/0/id")])
        .ok();
    assert_eq!(project.read("ledger"), "ran\n");
}

#[test]
fn an_endpoint_encodes_each_example_once_and_its_outage_leaves_routing_to_the_model() {
    let encoded = Arc::new(AtomicUsize::new(0));
    let counter = encoded.clone();
    let embed = move |Json(body): Json<Value>| async move {
        let texts: Vec<String> = serde_json::from_value(body["input"].clone()).unwrap();
        counter.fetch_add(texts.len(), Ordering::Relaxed);
        if texts[0].contains("outage") {
            return Err(StatusCode::BAD_REQUEST);
        }

        let vector = |text: &str| {
            let mut counts = [0.01; 256];
            for word in text.to_lowercase().split(|c: char| !c.is_alphabetic()) {
                counts[word
                    .bytes()
                    .fold(0_u8, |hash, byte| hash.wrapping_mul(31) ^ byte)
                    as usize] += word.len() as f64;
            }
            counts.to_vec()
        };
        let data = texts
            .iter()
            .enumerate()
            .rev()
            .map(|(index, text)| json!({"index": index, "embedding": vector(text)}));
        Ok(Json(json!({"data": data.collect::<Vec<_>>()})))
    };
    let url = listen(axum::Router::new().route("/v1/embeddings", axum::routing::post(embed)));
    let project = desk(
        &routing_to("Payments"),
        "include: local.yaml\n        embeddings: local/any",
    )
    .file(
        "local.yaml",
        &format!("providers: {{local: {{base_url: '{url}/v1'}}}}"),
    );
    let newly_encoded = || encoded.swap(0, Ordering::Relaxed);

    project
        .cli(&["check", "team.yaml"])
        .ok()
        .tells("add --connect");
    assert_eq!(newly_encoded(), 0);
    assert_eq!(
        project.say("I was charged twice", &[]).ok().json()["last_agent"],
        "Payments"
    );
    assert!(newly_encoded() > 300);

    // The probe of the model, the new example and the message.
    project.write(
        "examples.csv",
        project.read("examples.csv") + "Do you sell scones?,Menu\n",
    );
    project.say("hi", &[]).ok();
    assert_eq!(newly_encoded(), 3);

    let ran = project
        .say("outage", &[])
        .ok()
        .tells("the embeddings model local/any");
    assert_eq!(ran.steps("not_routed")[0]["reason"], "encoder_failed");
}

#[test]
fn a_download_is_checked_and_its_failure_says_how_to_supply_the_model() {
    let hub = listen(axum::Router::new().fallback(async || "not the model"));
    let project = desk(&routing_to("Payments"), "")
        .env("CRUMB_EMBEDDINGS", "")
        .env("HF_ENDPOINT", &hub);

    project
        .run()
        .exits(1)
        .tells("wrong checksum")
        .tells("CRUMB_EMBEDDINGS");
    let files = ignore::WalkBuilder::new(project.path("home/.cache/huggingface"))
        .hidden(false)
        .build();
    assert!(!files.flatten().any(|entry| entry.path().is_file()));

    project
        .env("HF_HUB_OFFLINE", "1")
        .run()
        .exits(1)
        .tells("HF_HUB_OFFLINE is set");
}

#[test]
fn a_damaged_cache_changes_no_decision() {
    let project = desk(&routing_to("Payments"), "");
    let confidence = || project.say(CHARGED, &[]).ok().steps("handoff")[0]["confidence"].clone();

    let fitted = confidence();
    assert_eq!(confidence(), fitted);
    assert!(project.has("home/.cache/crumb-agents/routers.db"));
    project.write("home/.cache/crumb-agents/routers.db", "damaged");
    assert_eq!(confidence(), fitted);
}

#[test]
fn check_estimates_the_router_and_finds_weak_examples() {
    let project = desk("router: true, handoffs: [Payments, Shops, Menu, Jobs]", "");
    project.write(
        "team.yaml",
        project.read("team.yaml") + "\n  Jobs: {examples: [Are you hiring?]}",
    );
    project.write(
        "examples.csv",
        project.read("examples.csv") + "What are your opening hours today?,Payments\n",
    );

    project
        .cli(&["check", "team.yaml"])
        .ok()
        .prints("The router of Desk would route about")
        .tells("Jobs has 1 example, so Desk will route little to it")
        .tells("no router reads the examples of Delivery")
        .tells("this example of Payments looks like one of Shops")
        .tells("What are your opening hours today?");
}

#[test]
fn mistakes_in_routers_and_examples_are_named() {
    let team = |router: &str, b: &str| {
        format!("agents: {{A: {{router: {router}, handoffs: B}}, B: {{{b}}}}}")
    };
    let table = |file: &str| format!("examples: {{file: {file}}}\n{}", team("true", ""));

    for (team, cause) in [
        (team("true", ""), "nothing to route by"),
        (team("{precision: 97}", "examples: Hi"), "0.97 for 97%"),
        (
            team("{otherwise: C}", "examples: Hi"),
            "there is no agent `C`",
        ),
        (team("{otherwise: A}", "examples: Hi"), "leads back to A"),
        (team("true", "examples: b.txt"), "{file: b.txt}"),
        (team("true", "examples: {file: typo.csv}"), "plain lines"),
        (table("typo.csv"), "typo.csv:3"),
        (table("columns.csv"), "columns `message` and `agent`"),
        (
            format!("embeddings: ./gone\n{}", team("true", "examples: Hi")),
            "there is no folder",
        ),
    ] {
        let project = Project::new(&team)
            .file("typo.csv", "Message;Agent\nHi;b\nBye;Bee\n")
            .file("columns.csv", "message,label\nHi,B\n");
        project.cli(&["check", "team.yaml"]).exits(2).tells(cause);
    }
}

#[test]
fn a_later_message_is_not_routed_to_the_agent_that_gave_it_up_and_steps_keep_no_session() {
    let project = desk(&routing_to("Payments"), "").answering(|request| {
        match request.instructions().as_str() {
            "Payments." if request.user_messages().len() > 1 => transfer("desk"),
            other => say(other),
        }
    });
    project.write(
        "team.yaml",
        project
            .read("team.yaml")
            .replace("instructions: Shops.", "steps: {template: Open.}"),
    );
    let path = |message| project.say(message, &["--session", "s"]).ok().json()["path"].clone();

    assert_eq!(path(CHARGED), json!(["Desk", "Payments"]));
    assert_eq!(
        path("When do you close?"),
        json!(["Payments", "Desk", "Shops"])
    );
    assert_eq!(path(CHARGED), json!(["Desk", "Payments", "Desk"]));

    let from_payments = project
        .say(CHARGED, &["--session", "s", "--agent", "Payments"])
        .ok();
    assert_eq!(
        from_payments.steps("not_routed")[0]["reason"],
        "handed_back"
    );
}

#[test]
fn a_letter_in_a_quoted_cell_is_one_example() {
    let project = desk(&routing_to("Payments"), "");
    let letter = "\"Dear Sir,\nMy wallet is short.\nRegards,\nAsha\",Payments\n";
    project.write("examples.csv", project.read("examples.csv") + letter);
    project
        .cli(&["check", "team.yaml"])
        .ok()
        .prints("Payments  26");
}
