//! Finding, totalling and exporting stored runs.

use crate::support::*;

const TEAM: &str = "
    prices: {openai/m: {input: 1000, output: 0}}
    input_guardrails: [{pattern: forbidden}]
    agents: {Desk: {handoffs: [Refunds]}, Refunds: {tools: [pay]}}
    tools: {pay: {template: Paid., needs_approval: true}}";

fn desk() -> Project {
    Project::new(TEAM).answering(|request| {
        let message = request.user_messages().pop().unwrap();
        match request.results_this_turn() {
            _ if message.contains("down") => status(401, "no"),
            0 if message.contains("jar") => transfer("refunds"),
            1 if message.contains("pay") => call("pay", json!({})),
            2 => say("Transferred."),
            _ => say("Hello."),
        }
    })
}

fn messages(project: &Project, flags: &[&str]) -> Vec<String> {
    let runs = project
        .cli(&[&["runs", "--json"], flags].concat())
        .ok()
        .json();
    each(&runs)
        .iter()
        .map(|run| run["message"].as_str().unwrap().into())
        .collect()
}

#[test]
fn each_filter_narrows_the_list() {
    let project = desk().file("other.yaml", "{id: other, agents: {A: {}}}");
    project
        .say("My jar is cracked", &["--session", "maya"])
        .ok();
    project.say("the site is down", &[]).exits(1);
    project.say("forbidden words", &[]).exits(5);
    project
        .cli(&["run", "other.yaml", "Café で返品したい"])
        .ok();

    for (flags, expected) in [
        (&["--search", "CRACK jar"][..], &["My jar is cracked"][..]),
        (&["--search", "cracked site"], &[]),
        (&["--search", "forbidden"], &[]),
        (&["--search", "cafe 返品"], &["Café で返品したい"]),
        (&["--search", "hello' OR \"x\"*"], &[]),
        (
            &["--search", "hello", "--agent", "refunds"],
            &["My jar is cracked"],
        ),
        (
            &["--status", "failed", "--since", "1h"],
            &["the site is down"],
        ),
        (&["--session", "maya"], &["My jar is cracked"]),
        (&["--team", "other.yaml"], &["Café で返品したい"]),
        (
            &["--team", "team.yaml", "--status", "completed"],
            &["My jar is cracked"],
        ),
        (&["--until", "2020-01-01"], &[]),
        (&["--since", "2999-01-01T00:00+05:30"], &[]),
    ] {
        assert_eq!(messages(&project, flags), expected, "{flags:?}");
    }

    project
        .cli(&["runs", "--session", "maya"])
        .prints("$0.2000");
    project
        .cli(&["runs", "--search", "?"])
        .exits(2)
        .tells("needs a word");
    project
        .cli(&["runs", "prune", "--older-than", "0s", "--status", "failed"])
        .exits(2);
    assert_eq!(messages(&project, &[]).len(), 4);
}

#[test]
fn pages_hold_each_run_once() {
    let rows: String = (0..90).map(|n| format!("\nrow {n}")).collect();
    let project = Project::new("agents: {A: {steps: {template: ok}}}")
        .file("rows.csv", &format!("message{rows}"));
    project
        .cli(&["batch", "team.yaml", "rows.csv", "-j", "50"])
        .ok();

    for filter in [["--since", "1h"], ["--search", "row"]] {
        let page = |flags: &[&str]| {
            project
                .cli(&[&["runs", "--json"], &filter[..], flags].concat())
                .ok()
                .json()
        };
        let mut paged = each(&page(&[])).to_vec();
        while paged.len() < 90 {
            let last = paged.last().unwrap()["run"].as_str().unwrap().to_owned();
            let next = page(&["--before", &last]);
            assert!(!each(&next).is_empty());
            paged.extend_from_slice(each(&next));
        }
        assert_eq!(json!(paged), page(&["-n", "1000"]));
    }
}

#[test]
fn a_run_is_found_by_its_present_status() {
    let project = desk();
    let call = project
        .say("pay for my jar", &[])
        .exits(4)
        .text("/pending/0/id");
    assert_eq!(messages(&project, &["--status", "paused"]).len(), 1);

    project
        .server
        .queue([say("Never").then_hang().broken_at(500)]);
    let mut approving = project.spawn(&["approve", &call]);
    wait_until("the model is asked", || project.requests().len() == 3);
    assert_eq!(
        messages(&project, &["--status", "running", "--search", "jar"]).len(),
        1
    );
    assert_eq!(messages(&project, &["--status", "paused"]).len(), 0);

    approving.kill().unwrap();
    approving.wait().unwrap();
    wait_until("it is interrupted", || {
        messages(&project, &["--status", "interrupted"]).len() == 1
    });
    project
        .cli(&["resume", project.latest_run()["run"].as_str().unwrap()])
        .ok();
    assert_eq!(
        messages(
            &project,
            &["--status", "completed", "--search", "transferred"]
        )
        .len(),
        1
    );
    assert_eq!(messages(&project, &[]).len(), 1);
}

#[test]
fn totals_add_up_by_agent_model_tool_and_day() {
    let project = desk();
    project.say("hi", &[]).ok();
    let call = project
        .say("pay for my jar", &[])
        .exits(4)
        .text("/pending/0/id");
    project.cli(&["approve", &call]).ok();

    let stats = |by: &str, fields: [&str; 3]| -> Value {
        let rows = project
            .cli(&["runs", "stats", "--by", by, "--json", "--since", "1d"])
            .ok()
            .json();
        each(&rows)
            .iter()
            .map(|row| json!(fields.map(|field| &row[field])))
            .collect()
    };
    assert_eq!(
        stats("agent", ["name", "runs", "cost_usd"]),
        json!([["Desk", 1, 0.2], ["Refunds", 1, 0.2]])
    );
    assert_eq!(
        stats("model", ["name", "runs", "requests"]),
        json!([["openai/m", 2, 4]])
    );
    assert_eq!(
        stats("tool", ["name", "calls", "errors"]),
        json!([["pay", 1, 0]])
    );
    project.say("down", &[]).exits(1);
    assert_eq!(
        stats("model", ["runs", "failed", "requests"]),
        json!([[3, 1, 5]])
    );
    project
        .cli(&["runs", "stats", "--by", "day", "--agent", "Refunds"])
        .ok()
        .prints("$0.3000");
}

#[test]
fn the_csv_has_whole_first_messages_that_stay_text_and_feed_eval() {
    let project = desk();
    let long = format!("My \"jar\", {}\nthanks", "so ".repeat(40));
    project.say(&long, &["--session", "s"]).ok();
    project.say("a later message", &["--session", "s"]).ok();
    project.say("=HYPERLINK(1)", &[]).ok();
    project.say("down", &[]).exits(1);
    project.say("forbidden", &[]).exits(5);

    let exported = project.cli(&["runs", "--csv"]).ok().stdout;
    let records = csv::Reader::from_reader(exported.as_bytes()).into_records();
    let rows: Vec<_> = records
        .flatten()
        .map(|row| [row[0].to_owned(), row[1].to_owned()])
        .collect();
    assert_eq!(rows, [["'=HYPERLINK(1)", "Desk"], [&long, "Refunds"]]);

    project
        .piped(
            &["eval", "team.yaml", "-", "-j1", "--min-accuracy", "1"],
            exported,
        )
        .ok();
    assert_eq!(
        project
            .requests()
            .iter()
            .rev()
            .nth(1)
            .unwrap()
            .user_messages(),
        ["=HYPERLINK(1)"]
    );
}

#[test]
fn the_csv_has_the_vars_that_the_routing_saw() {
    let project =
        Project::new("{vars: {code: string}, agents: {A: {instructions: '{{ vars.code }}'}}}")
            .answering(|_| say("Hi."));
    project.run_with(&["--var", "code=007"]).ok();

    let exported = project.cli(&["runs", "--csv"]).ok().prints("'007").stdout;
    project.piped(&["eval", "team.yaml", "-"], exported).ok();
    assert_eq!(project.requests()[1].instructions(), "007");
}

#[test]
fn a_deleted_runs_words_leave_the_index() {
    let project = desk();
    for kept in [0, 30] {
        let run = project.say("Zyxwvu qponml", &[]).ok().text("/run");
        for _ in 0..kept {
            project.say("hi", &[]).ok();
        }
        assert_has(project.stored_text(), "zyxwvu");

        project.cli(&["runs", "delete", &run]).ok();
        assert_lacks(project.stored_text(), "yxwvu");
        assert_eq!(
            messages(&project, &["--search", "hi", "-n", "99"]).len(),
            kept
        );
    }
}
