//! Measuring routing on labelled messages.

use crate::support::*;

const TEAM: &str = "
    prices: {openai/m: {input: 100, output: 100}}
    input_guardrails: [{sh: echo guard >> ledger}]
    hooks: {on_end: {sh: echo end >> ledger}}
    agents:
      Triage:
        instructions: Route.
        tools: [look]
        handoffs: [{to: Refunds, on_handoff: {sh: echo handoff >> ledger}}, Billing]
      Refunds: {tools: [look], handoffs: [Triage, Billing]}
      Billing: {instructions: Bill., handoffs: [Invoices]}
      Invoices: {steps: {sh: echo step >> ledger}}
    tools: {look: {sh: echo look >> ledger, env: {KEY: '${UNSET_KEY}'}}}";

/// The model hands off to the agent that the message begins with. A careless one chooses Refunds.
fn desk(rows: &str) -> Project {
    Project::new(TEAM)
        .file("rows.csv", rows)
        .answering(|request| {
            let message = &request.user_messages()[0];
            let first_word = message.split(' ').next().unwrap();
            match (request.instructions().as_str(), first_word) {
                ("Careless.", _) => transfer("refunds"),
                (_, "stay") => say("Hello."),
                (_, "down") => status(401, "no"),
                (_, "look") if request.results().is_empty() => call("look", json!({})),
                (_, "look") if request.results() == ["vip"] => transfer("billing"),
                (_, "look") => transfer("refunds"),
                ("Route.", "invoices") => transfer("billing"),
                (_, agent) => transfer(agent),
            }
        })
}

fn eval(project: &Project, flags: &[&str]) -> Ran {
    project.cli(&[&["eval", "team.yaml", "rows.csv"], flags].concat())
}

fn first_variant(project: &Project, flags: &[&str]) -> Value {
    eval(project, &[flags, &["--json"]].concat()).ok().json()["variants"][0].take()
}

#[test]
fn each_row_costs_one_request_and_nothing_acts() {
    let project = desk(
        "message,agent\nrefunds a,refunds\nbilling b,Refunds\nstay c,Triage\nbilling d,Billing",
    );

    let variant = first_variant(&project, &[]);
    assert_eq!(
        (&variant["rows"], &variant["correct"], &variant["accuracy"]),
        (&json!(4), &json!(3), &json!(0.75))
    );
    assert_eq!(
        variant["confusion"]["Refunds"],
        json!({"Billing": 1, "Refunds": 1})
    );
    assert_eq!(
        variant["misses"],
        json!([{"line": 3, "message": "billing b", "expected": "Refunds", "actual": "Billing", "routed": false}])
    );
    assert_eq!(
        (project.requests().len(), &variant["usage"]["requests"]),
        (4, &json!(4))
    );
    assert!(!project.has("ledger") && !project.has("store.db"));

    eval(&project, &["--min-accuracy", "0.75"])
        .ok()
        .prints("75.0% (3 of 4; 95% interval 30.1% to 95.4%)");
    eval(&project, &["--min-accuracy", "0.76"])
        .exits(3)
        .tells("got 3 of 4 right");
}

#[test]
fn an_agent_with_a_labelled_one_behind_it_is_asked_too() {
    let project = desk("message,agent\ninvoices a,Invoices\nrefunds b,Refunds");
    assert_eq!(first_variant(&project, &[])["correct"], 2);
    assert_eq!(project.requests().len(), 3);
    assert!(!project.has("ledger"));
}

#[test]
fn a_tool_that_could_act_is_not_run_and_can_be_mocked() {
    let project = desk("message,agent\nlook a,Billing");

    eval(&project, &[])
        .ok()
        .prints("no result from `look`")
        .prints("0 of 1");
    assert_eq!(
        first_variant(&project, &["--mock", "look=vip"])["correct"],
        1
    );
    eval(&project, &["--mock", "lok=vip"])
        .exits(2)
        .tells("did you mean `look`");
    assert!(!project.has("ledger"));
}

#[test]
fn a_hosted_tool_that_could_act_is_not_offered() {
    let project = Project::new(
        "agents: {A: {tools: [{name: m, hosted: {type: mcp, server_label: m, require_approval: never, server_url: 'http://127.0.0.1:1'}}]}}",
    );
    let project = project
        .file("rows.csv", "message,agent\nhi,A")
        .replies([say("Hi.")]);
    eval(&project, &[]).ok();
    assert_lacks(project.requests()[0].body.to_string(), "server_url");
}

#[test]
fn variants_are_compared_row_by_row() {
    let rows = "billing a,Billing\n".repeat(8) + "billing b,Refunds";
    let project = desk(&format!("message,agent\n{rows}"))
        .file("other.yaml", &TEAM.replace("Route.", "Careless."));

    let result = eval(&project, &["--against", "other.yaml", "--json"])
        .ok()
        .json();
    let comparison = &result["comparisons"][0];
    assert_eq!(
        (
            each(&comparison["better"]).len(),
            each(&comparison["worse"]).len()
        ),
        (1, 8)
    );
    assert_eq!(comparison["significant"], true);
    eval(&project, &["--against", "other.yaml"]).prints("The loss is more than noise (p = 0.039)");

    let ran = eval(&project, &["--model", "openai/a", "--model", "openai/b"]).ok();
    ran.prints("openai/b against openai/a")
        .prints("Both get the same rows right");
    let models: Vec<_> = project
        .requests()
        .iter()
        .map(|it| it.body["model"].clone())
        .collect();
    assert_eq!(models.iter().filter(|model| *model == "b").count(), 9);
}

#[test]
fn part_of_a_file_never_passes_the_gate() {
    let project = desk(&format!(
        "message,agent\n{}",
        "refunds a,Refunds\n".repeat(50)
    ));
    let ran = eval(
        &project,
        &["--max-cost", "0.03", "--min-accuracy", "0.5", "--json"],
    )
    .exits(6);
    assert_eq!(
        (ran.text("/status").as_str(), project.requests().len()),
        ("limit", 3)
    );

    let project = desk("message,agent\nrefunds a,Refunds\ndown b,Refunds");
    eval(&project, &["--min-accuracy", "0.5"])
        .exits(1)
        .prints("leave out 1 row with an error (line 3)");

    let project = desk(&format!(
        "message,agent\n{}",
        "down a,Refunds\n".repeat(200)
    ));
    eval(&project, &[]).exits(1);
    assert!(project.requests().len() < 30);
}

#[test]
fn a_fallback_does_not_answer_for_the_model_that_is_measured() {
    let project = Project::new("{model: [openai/a, openai/b], agents: {A: {}}}")
        .file("rows.csv", "message,agent\nhi,A")
        .replies([status(404, "no such model")]);
    eval(&project, &[]).exits(1).prints("no such model");
}

#[test]
fn a_bad_file_is_refused_before_any_request() {
    for (rows, cause) in [
        (
            "message,agent\nrefunds a,Refunds\nrefunds b,Refund",
            "rows.csv:3: for team.yaml, the team has no agent `Refund`",
        ),
        (
            "message,agent\nrefunds a,Refunds\nrefunds b,",
            "rows.csv:3: it has no `agent`",
        ),
        (
            "message,label\nrefunds a,Refunds",
            "choose with --agent-column from `label`",
        ),
        ("text,agent\nrefunds a,Refunds", "`text`"),
        ("message,agent", "no rows"),
    ] {
        let project = desk(rows);
        eval(&project, &[]).exits(2).tells(cause);
        assert!(project.requests().is_empty());
    }

    let project = desk("Text;Label\r\nrefunds a;Refunds\r\n");
    let columns = ["--message-column", "text", "--agent-column", "label"];
    assert_eq!(first_variant(&project, &columns)["correct"], 1);
    eval(&project, &["--html", "team.yaml"])
        .exits(2)
        .tells("name a .html file");
}

#[test]
fn the_page_has_the_matrix_and_keeps_text_as_text() {
    let project = desk("message,agent\nbilling <script>alert(1)</script>,Refunds");
    let page = eval(&project, &["--html"])
        .ok()
        .prints("Refunds → Billing: 1")
        .stdout;
    assert_lacks(&page, "<script");

    eval(&project, &["--html", "page.html", "--json"])
        .ok()
        .json();
    assert_has(project.read("page.html"), "&lt;script&gt;");
}

#[test]
fn with_no_key_the_router_is_measured_alone() {
    let examples = std::fs::read_to_string(repository("agents/switchboard.csv")).unwrap();
    let team = "
        model: anthropic/m
        state: {known: boolean}
        examples: {file: examples.csv}
        agents:
          Desk: {router: true, handoffs: [Delivery, Refunds, {to: Payments, when: state.known}, Menu, Shops]}
          Delivery: {}
          Refunds: {}
          Payments: {}
          Menu: {}
          Shops: {}";
    let rows = "message,agent\nMy card was charged twice,Payments\ni was charged twice!,Menu\nhi,Desk\nzzz,Shops";
    let project = Project::new(team)
        .file("examples.csv", &examples)
        .file("rows.csv", rows);

    let variant = first_variant(&project, &["--state", "known=true"]);
    assert_eq!(
        variant["router"],
        json!({"routed": 2, "share": 0.5, "in_scope_share": 2.0 / 3.0, "precision": 0.5})
    );
    assert_eq!(
        (&variant["correct"], &variant["also_examples"]),
        (&json!(2), &json!([3]))
    );
    eval(&project, &[])
        .ok()
        .tells("ANTHROPIC_API_KEY is not set, so this measures the router alone");
    eval(&project, &["--model", "anthropic/other"])
        .exits(2)
        .tells("needs a key");
    project.write(
        "seen.csv",
        "message,agent\nI was charged twice,Payments\nzzz,Shops",
    );
    let gate = [
        "eval",
        "team.yaml",
        "seen.csv",
        "--state",
        "known=true",
        "--min-accuracy",
        "0.5",
    ];
    project.cli(&gate).exits(3).tells("not among its examples");
    eval(&project, &["--router-only"])
        .ok()
        .tells("`Payments` depends on the state");
}
