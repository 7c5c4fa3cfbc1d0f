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
    lines.iter().map(|line| json!([line["id"], line["final_output"]])).collect()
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
        ("{\"message\": \"a\"}\nnot json\n{\"message\": \"b\"}", 2, "not one JSON object"),
        (
            "{\"message\": \"a\"}\n{\"message\": \"b\"}\n{\"message\": \"c\", \"custmer_id\": \"1\"}",
            3,
            "did you mean `customer_id`?",
        ),
        ("message\na\n\nwell, well\nb", 4, "more cells than the header"),
        ("message\r\na\r\nb\r\n\"open\r\nc", 4, "never closes"),
    ] {
        let project = echoing();
        project.write("rows.txt", rows);
        let ran =
            project.cli(&["batch", "team.yaml", "rows.txt"]).exits(2).tells(&format!("rows.txt:{line}:")).tells(cause);
        assert_eq!((ran.lines().len(), project.requests().len()), (3, 2));
    }
}

#[test]
fn duplicate_ids_stop_the_batch_before_it_spends_anything() {
    let project = echoing().file("rows.csv", "id,message\n1,a\n2,b\n1,c");
    project.cli(&["batch", "team.yaml", "rows.csv"]).exits(2).tells("lines 2 and 4 have the same id");
    assert!(project.requests().is_empty());
}

#[test]
fn an_interrupted_batch_is_resumed_or_run_again_only_when_asked() {
    for how in ["KILL", "INT"] {
        let project =
            echoing().file("rows.csv", "message\na\nb\nc").replies([say("first"), say("never").after(60_000)]);
        let batch =
            |flags: &[&str]| project.spawn(&[&["batch", "team.yaml", "rows.csv", "--jobs", "1"], flags].concat());
        let child = batch(&[]);
        wait_until("the second row is asked", || project.requests().len() == 2);
        signal(&child, how);
        project.finish(child);
        project.finish(batch(&[])).exits(2).tells("--resume");
        let resumed = project.finish(batch(&["--resume"])).ok();
        assert_eq!(answers(&resumed), json!([[null, "first"], [null, "b for none"], [null, "c for none"]]));
        assert_eq!(project.requests().len(), 4);
        project.finish(batch(&[])).ok();
        assert_eq!(project.requests().len(), 7);
    }
}

#[test]
fn rate_limits_slow_the_rows_and_fail_none() {
    let seen = AtomicUsize::new(0);
    let project = echoing().answering(move |_| {
        if seen.fetch_add(1, Ordering::Relaxed) < 60 { status(429, "slow down") } else { say("Hi.") }
    });
    let ran =
        project.piped(&["batch", "team.yaml", "-", "--jobs", "10"], format!("message\n{}", "hi\n".repeat(12))).ok();
    assert_eq!(ran.lines().len(), 12);
}

#[test]
fn long_ids_keep_every_digit() {
    let rows = ["3", "4"].map(|last| format!("{{\"id\": 1234567890123456789012{last}, \"message\": \"hi\"}}\n"));
    let project = Project::new("agents: {A: {}}").file("rows.jsonl", &rows.concat()).answering(|_| say("Hi."));
    assert_eq!(
        project.cli(&["batch", "team.yaml", "rows.jsonl", "-j1"]).ok().lines()[1]["id"],
        "12345678901234567890124"
    );
}
