use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

fn echoing() -> Project {
    Project::new(
        "{vars: {customer_id: {type: string, default: none}}, agents: {A: {instructions: '{{ vars.customer_id }}'}}}",
    )
    .answering(|request| say(&format!("{} for {}", request.user_messages()[0], request.instructions())))
}

fn answers(ran: &Ran) -> Value {
    let mut lines = ran.lines();
    lines.sort_by_key(|line| line["line"].as_u64());
    lines
        .iter()
        .map(|line| json!([line["id"], line["final_output"]]))
        .collect()
}

#[test]
fn rows_are_read_as_people_save_them() {
    let utf16: Vec<u8> = "\u{feff}id\tmessage\tcustomer_id\n007\tcafé, please\tC7\n8\ttwo\t\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for rows in [
        "{\"id\": \"007\", \"message\": \"café, please\", \"vars\": {\"customer_id\": \"C7\"}}\n\n{\"id\": \"8\", \"message\": \"two\"}".as_bytes(),
        "id,message,customer_id\n007,\"café, please\",C7\n8,two,\n".as_bytes(),
        "\u{feff}Tickets of May;;\r\n\r\nID; Message ;Customer ID;Notes\r\n007;café, please;C7;x\r\n;;;\r\n8;two\r\n".as_bytes(),
        &utf16,
    ] {
        let ran = echoing().piped(&["batch", "team.yaml", "-"], rows).ok().tells("LAST AGENT");
        assert_eq!(answers(&ran), json!([["007", "café, please for C7"], ["8", "two for none"]]));
    }
}

#[test]
fn a_bad_row_is_reported_with_its_line_and_the_rest_run() {
    for (rows, line, cause) in [
        (
            "{\"message\": \"a\"}\nnot json\n{\"message\": \"b\"}",
            2,
            "not one JSON object",
        ),
        (
            "{\"message\": \"a\"}\n{\"message\": \"b\"}\n{\"message\": \"c\", \"custmer_id\": \"1\"}",
            3,
            "did you mean `customer_id`?",
        ),
        (
            "message\na\n\nwell, well\nb",
            4,
            "more cells than the header",
        ),
        (
            "message\na\n\"Big\" box\nb",
            3,
            "goes on after its closing quote",
        ),
    ] {
        let project = echoing();
        project.write("rows.txt", rows);
        let ran = project
            .cli(&["batch", "team.yaml", "rows.txt"])
            .exits(2)
            .tells(&format!("rows.txt:{line}:"))
            .tells(cause);
        assert_eq!((ran.lines().len(), project.requests().len()), (3, 2));
    }
}

#[test]
fn duplicate_ids_stop_the_batch_before_it_spends_anything() {
    let project = echoing().file("rows.csv", "id,message\n1,a\n2,b\n1,c");
    project
        .cli(&["batch", "team.yaml", "rows.csv"])
        .exits(2)
        .tells("lines 2 and 4 have the same id");
    assert!(project.requests().is_empty());
}

#[test]
fn an_interrupted_batch_is_resumed_or_run_again_only_when_asked() {
    for how in ["KILL", "INT"] {
        let project = echoing()
            .file("rows.csv", "message\na\nb\nc")
            .replies([say("first"), say("never").after(60_000)]);
        let batch = |flags: &[&str]| {
            project.spawn(&[&["batch", "team.yaml", "rows.csv", "--jobs", "1"], flags].concat())
        };
        let child = batch(&[]);
        wait_until("the second row is asked", || project.requests().len() == 2);
        signal(&child, how);
        project.finish(child);
        project.finish(batch(&[])).exits(2).tells("--resume");
        let resumed = project.finish(batch(&["--resume"])).ok();
        assert_eq!(
            answers(&resumed),
            json!([[null, "first"], [null, "b for none"], [null, "c for none"]])
        );
        assert_eq!(project.requests().len(), 4);
        project.finish(batch(&[])).ok();
        assert_eq!(project.requests().len(), 7);
    }
}

#[test]
fn rate_limits_slow_the_rows_and_fail_none() {
    let seen = AtomicUsize::new(0);
    let project = echoing().answering(move |_| {
        if seen.fetch_add(1, Ordering::Relaxed) < 60 {
            status(429, "slow down")
        } else {
            say("Hi.")
        }
    });
    let ran = project
        .piped(
            &["batch", "team.yaml", "-", "--jobs", "10"],
            format!("message\n{}", "hi\n".repeat(12)),
        )
        .ok();
    assert_eq!(ran.lines().len(), 12);
}

#[test]
fn long_ids_keep_every_digit() {
    let rows = ["3", "4"]
        .map(|last| format!("{{\"id\": 1234567890123456789012{last}, \"message\": \"hi\"}}\n"));
    let project = Project::new("agents: {A: {}}")
        .file("rows.jsonl", &rows.concat())
        .answering(|_| say("Hi."));
    assert_eq!(
        project
            .cli(&["batch", "team.yaml", "rows.jsonl", "-j1"])
            .ok()
            .lines()[1]["id"],
        "12345678901234567890124"
    );
}

#[test]
fn a_file_that_hides_or_garbles_rows_is_refused_before_any_runs() {
    for (rows, cause) in [
        (
            &b"message\r\na\r\n\r\n\"open\r\nc"[..],
            "a quote on line 4 never closes",
        ),
        (
            b"id,message\n1,a\n2,\"Best cake\n3,the 6\" one\n4,d",
            "a quote on line 3 closes in the middle",
        ),
        (
            b"id,message\nT1,a\nT2,\"Best cake\nT3,make it 6\"\nT4,d",
            "a quote on line 3 takes in the next row",
        ),
        (
            b"id,message\na,\"Best cake\nb,make it 6\"",
            "a quote on line 2 takes in the next row",
        ),
        (
            b"message,amount\n\"Best cake,5\nmake it 6\",12.5",
            "a quote on line 2 takes in the next row",
        ),
        (b"message\na\ncaf\xe9", "line 3 is not UTF-8"),
        (
            b"{\"message\": \"a\"}\n{\"message\": \"caf\xe9\"}",
            "line 2 is not UTF-8",
        ),
    ] {
        let project = echoing();
        project
            .piped(&["batch", "team.yaml", "-"], rows)
            .exits(2)
            .tells(cause);
        assert!(project.requests().is_empty());
    }

    let letter = "id,message\n1,\"Hello\nThanks, \"\"M\"\"\"\n2,a 6\" cake";
    let ran = echoing().piped(&["batch", "team.yaml", "-"], letter).ok();
    assert_eq!(
        answers(&ran),
        json!([
            ["1", "Hello\nThanks, \"M\" for none"],
            ["2", "a 6\" cake for none"]
        ])
    );
}

#[test]
fn a_number_that_can_be_read_in_two_ways_is_refused() {
    let project = Project::new(
        "{vars: {amount: number}, agents: {A: {steps: {name: s, template: '{{ vars.amount }}'}}}}",
    );
    let rows = "message;amount\na;1.200\nb;1,200\nc;12,5\nd;1.200,5\ne;0.125\nf;1200";

    let ran = project
        .piped(&["batch", "team.yaml", "-"], rows)
        .exits(2)
        .tells("`1.200` under `amount`");
    let amounts: Vec<_> = each(&answers(&ran))
        .iter()
        .map(|answer| answer[1].as_str().map(|it| it.parse().unwrap()))
        .collect();
    assert_eq!(
        amounts,
        [
            None,
            None,
            Some(12.5),
            Some(1200.5),
            Some(0.125),
            Some(1200.0)
        ]
    );
}

fn payer() -> Project {
    Project::new("agents: {A: {tools: {name: pay, parameters: {who: string}, sh: 'echo $ARG_WHO >> ledger'}}}")
        .answering(|request| match request.results().is_empty() {
            true => call("pay", json!({"who": request.user_messages()[0]})),
            false => say("Paid."),
        })
}

fn batch(project: &Project, flags: &[&str]) -> Ran {
    project.cli(&[&["batch", "team.yaml", "rows.csv", "-j1"], flags].concat())
}

#[test]
fn resume_runs_only_the_failed_mended_and_new_rows_in_any_order() {
    let project = payer().file("rows.csv", "message\na\nb\nc\nwell, d");
    let failed = || status(400, "No quota.");
    let project = project.replies([call("pay", json!({"who": "a"})), failed(), failed()]);
    batch(&project, &[])
        .exits(1)
        .tells("--resume runs only the rows that did not finish");

    project.write("rows.csv", "message\nA\nb\nc\nd");
    batch(&project, &["--resume"])
        .exits(2)
        .tells("line 2 may repeat it");
    project.write("rows.csv", "message\nc\nB\na\nd\ne");
    batch(&project, &[])
        .exits(2)
        .tells("2 rows of this file ran before");

    for _ in 0..2 {
        assert_eq!(batch(&project, &["--resume"]).ok().lines().len(), 5);
        assert_eq!(project.read("ledger"), "a\nc\nB\nd\ne\n");
    }
}

#[test]
fn rows_that_had_effects_run_again_only_when_asked_wherever_their_file_is() {
    let project = payer().file("rows.csv", "message\na\nb");
    project.write(
        "team.yaml",
        format!("id: desk\n{}", project.read("team.yaml")),
    );
    let first_row = batch(&project, &[]).ok().lines()[0]["run"].clone();

    project.write("moved/team.yaml", project.read("team.yaml"));
    project.write("moved/rows.csv", "message\nc\nb");
    project
        .cli(&["runs", "delete", first_row.as_str().unwrap()])
        .ok();
    project
        .cli(&["batch", "moved/team.yaml", "moved/rows.csv"])
        .exits(2)
        .tells("--again");
    project
        .piped(&["batch", "team.yaml", "-"], project.read("rows.csv"))
        .exits(2)
        .tells("--again");

    project.write("rows.csv", "message\nx");
    batch(&project, &[]).ok();
    batch(&project, &["--again"]).ok();
    assert_eq!(project.read("ledger"), "a\nb\nx\nx\n");
}

#[test]
fn a_row_that_failed_before_it_did_anything_is_retried_with_the_mended_team() {
    let project = payer()
        .file("rows.csv", "message\na")
        .replies([status(400, "Not this model.")]);
    batch(&project, &["--model", "openai/wrong"]).exits(1);

    for _ in 0..2 {
        batch(&project, &["--resume"]).ok();
        assert_eq!(project.requests().last().unwrap().body["model"], "m");
        assert_eq!(project.read("ledger"), "a\n");
    }
}

#[test]
fn an_interrupted_batch_lets_its_running_tools_finish() {
    let project = Project::new(
        "agents: {A: {steps: {name: pay, sh: 'echo debit >> ledger; sleep 1; echo credit >> ledger'}}}",
    );
    let project = project.file("rows.csv", "message\na");

    let child = project.spawn(&["batch", "team.yaml", "rows.csv"]);
    wait_until("the tool runs", || {
        !project.read_if_any("ledger").is_empty()
    });
    signal(&child, "INT");
    project.finish(child).exits(130);

    batch(&project, &["--resume"]).ok();
    assert_eq!(project.read("ledger"), "debit\ncredit\n");
}

#[test]
fn an_edited_row_is_told_from_the_next_days_rows() {
    let project = payer().file("rows.csv", "message\nRefund order 17");
    batch(&project, &[]).ok();

    project.write("rows.csv", "message\nRefund order 17.00 now");
    batch(&project, &[]).exits(2).tells("reads like an edit");
    project.write("rows.csv", "message\nRefund order 18");
    batch(&project, &[]).ok();
    assert_eq!(project.read("ledger").lines().count(), 2);
}

#[test]
fn a_team_with_no_id_does_not_run_its_batch_again_after_it_has_moved() {
    let project = payer().file("v1/rows.csv", "message\na");
    project.write("v1/team.yaml", project.read("team.yaml"));
    project.cli(&["batch", "v1/team.yaml", "v1/rows.csv"]).ok();
    std::fs::rename(project.path("v1"), project.path("v2")).unwrap();

    project
        .cli(&["batch", "v2/team.yaml", "v2/rows.csv"])
        .exits(2)
        .tells("write `id:");
    assert_eq!(project.read("v2/ledger"), "a\n");
}

#[test]
fn a_row_that_had_effects_is_known_in_any_file_unless_its_id_differs() {
    let project = payer().file("old.csv", "id,message\n1,a");
    project.cli(&["batch", "team.yaml", "old.csv"]).ok();

    project.write("rows.csv", "id,message\n2,b\n1,a");
    batch(&project, &[])
        .exits(2)
        .tells("1 row of this file ran before");
    assert_eq!(batch(&project, &["--resume"]).ok().lines().len(), 2);
    assert_eq!(project.read("ledger"), "a\nb\n");

    project.write("new.csv", "id,message\n3,a");
    project.cli(&["batch", "team.yaml", "new.csv"]).ok();
}

#[test]
fn columns_can_have_other_names_and_the_rest_pass_through() {
    let project = echoing().file("rows.csv", "Ticket No;Complaint;Shop\n7;Cracked;Pune");
    batch(&project, &[])
        .exits(2)
        .tells("`Ticket No`, `Complaint`, `Shop`");

    let ran = batch(
        &project,
        &["--message-column", "complaint", "--id-column", "Ticket No"],
    )
    .ok();
    assert_eq!(answers(&ran), json!([["7", "Cracked for none"]]));
    assert_eq!(ran.lines()[0]["columns"], json!({"Shop": "Pune"}));
}

#[test]
fn max_cost_covers_the_whole_file() {
    let rows: String = (0..20).map(|number| format!("row {number}\n")).collect();
    // Each reply has 100 input tokens, and so costs a dollar.
    let project = Project::new(
        "model: openai/m\nprices: {openai/m: {input: 10000, output: 0}}\nagents: {A: {}}",
    )
    .file("rows.csv", &format!("message\n{rows}"))
    .answering(|_| say("Hi."));
    let within =
        |flags: &[&str]| project.cli(&[&["batch", "team.yaml", "rows.csv"], flags].concat());

    within(&["--max-cost", "5"])
        .exits(6)
        .tells("15 rows did not run");
    assert_eq!(project.requests().len(), 5);
    assert_eq!(
        within(&["--resume", "--max-cost", "16"]).ok().lines().len(),
        20
    );
    assert_eq!(project.requests().len(), 20);
}
