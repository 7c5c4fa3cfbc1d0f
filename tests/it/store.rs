use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn helper() -> Project {
    Project::new("agents: {A: {tools: {name: t, sh: echo x >> ledger}}}").answering(|request| {
        if request.results().is_empty() {
            call("t", json!({}))
        } else {
            say("Done.")
        }
    })
}

#[test]
fn the_default_store_is_private_and_no_store_keeps_nothing() {
    let project = helper().env("CRUMB_STORE", "");
    project.run_with(&["--no-store"]).ok();
    assert!(!project.path("home").exists());
    let run = project.run().ok().text("/run");
    project.cli(&["trace", &run]).ok().prints("tool t");
    for file in std::fs::read_dir(project.path("home/.local/state/crumb-agents"))
        .unwrap()
        .flatten()
    {
        assert_eq!(
            file.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{file:?}"
        );
    }
}

#[test]
fn fifty_processes_write_one_new_store_at_once() {
    let project = helper();
    let writers: Vec<_> = (0..50)
        .map(|n| project.spawn(&["run", "team.yaml", "hi", "--session", &n.to_string()]))
        .collect();
    writers
        .into_iter()
        .for_each(|writer| drop(project.finish(writer).ok()));
    let runs = project.cli(&["runs", "--json", "--limit", "99"]).json();
    assert_eq!(
        each(&runs)
            .iter()
            .filter(|run| run["status"] == "completed")
            .count(),
        50
    );
}

#[test]
fn a_newer_damaged_or_foreign_store_is_refused_and_left_untouched() {
    let sql = |project: &Project, sql: &str| {
        rusqlite::Connection::open(project.path("store.db"))
            .unwrap()
            .execute_batch(sql)
            .unwrap()
    };
    let (newer, foreign, damaged) = (helper(), helper(), helper());
    newer.run().ok();
    sql(&newer, "PRAGMA user_version = 99");
    sql(&foreign, "CREATE TABLE mine (x)");
    damaged.run().ok();
    damaged.write(
        "store.db",
        "not a database, but somebody's notes. ".repeat(200),
    );
    for (project, cause) in [
        (newer, "newer crumb-agents"),
        (foreign, "not a crumb-agents store"),
        (damaged, "damaged"),
    ] {
        let before = std::fs::read(project.path("store.db")).unwrap();
        assert_eq!(
            project.run().exits(1).tells(cause).text("/error/kind"),
            "store"
        );
        assert!(before == std::fs::read(project.path("store.db")).unwrap());
    }
}

#[test]
fn when_the_store_cannot_grow_the_side_effect_does_not_run() {
    let project = helper();
    project.run().ok();
    project
        .server
        .queue([say(&"long ".repeat(100_000)).and("t", json!({}))]);
    let limited = format!("trap '' XFSZ; ulimit -f 400; exec {BINARY} run team.yaml hi --json");
    let mut command = std::process::Command::new("sh");
    let inner = project.command(&[]);
    command
        .args(["-c", &limited])
        .current_dir(project.path(""))
        .envs(
            inner
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
    let child = command
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(project.finish(child).exits(1).text("/error/kind"), "store");
    assert_eq!(project.read("ledger"), "x\n");
}

#[test]
fn when_no_process_has_the_store_open_its_one_file_is_whole() {
    let project = Project::new("agents: {A: {}}")
        .env("CRUMB_STORE", "")
        .answering(|_| say("Hi."));
    for round in 1..=5 {
        let runs: Vec<_> = (0..4)
            .map(|_| project.spawn(&["run", "team.yaml", "hi"]))
            .collect();
        runs.into_iter()
            .for_each(|run| drop(project.finish(run).ok()));

        std::fs::copy(
            project.path("home/.local/state/crumb-agents/store.db"),
            project.path("copy.db"),
        )
        .unwrap();
        assert_eq!(
            each(
                &project
                    .cli(&["runs", "--json", "--store", "copy.db"])
                    .json()
            )
            .len(),
            round * 4
        );
    }
}

#[test]
fn a_result_is_stored_once_and_no_longer_than_max_output() {
    let url =
        listen(axum::Router::new().fallback(async || format!("FIRST{}", "a".repeat(1_000_000))));
    let project = Project::new(&format!(
        "agents: {{A: {{tools: {{name: t, max_output: 1000, http: '{url}'}}}}}}"
    ));
    let project = project.replies([call("t", json!({})), say("Done.")]);

    let run = project.run().ok();
    assert_eq!(project.stored_text().matches("FIRST").count(), 1);
    assert!(project.stored_text().len() < 100_000);
    assert_eq!(
        project.cli(&["trace", "--json"]).steps("tool"),
        run.steps("tool")
    );
}
