//! The program's own settings in a `.env` file. Its syntax is compared with python-dotenv in the interoperability suite.

use std::sync::mpsc;
use std::time::Duration;

use crate::support::*;

fn with_env_file(contents: &str) -> Project {
    let project = Project::new("")
        .file("desk/team.yaml", "agents: {A: {}}")
        .file("desk/.env", contents);
    project.env("CRUMB_STORE", "").answering(|_| say("Hi."))
}

fn in_desk(project: &Project, args: &[&str]) -> Ran {
    project.finish(
        project
            .command(args)
            .current_dir(project.path("desk"))
            .spawn()
            .unwrap(),
    )
}

#[test]
fn the_store_and_the_teams_id_are_read_from_it() {
    let project = with_env_file("CRUMB_STORE=data/runs.db\nCRUMB_TEAM_ID=bakery\nnot a setting");

    project
        .cli(&["run", "desk/team.yaml", "hi"])
        .ok()
        .tells(".env:3 is not NAME=value");
    assert!(project.path("desk/data/runs.db").exists() && !project.path("home").exists());
    assert_eq!(
        in_desk(&project, &["runs", "--json"]).json()[0]["team"],
        "bakery"
    );

    project
        .cli(&["run", "desk/team.yaml", "hi", "--no-env"])
        .ok();
    assert!(project.path("home").exists());
}

#[test]
fn a_command_with_no_team_does_not_connect_to_the_current_folders_database() {
    let project = with_env_file("CRUMB_STORE=postgres://127.0.0.1:1/runs");

    in_desk(&project, &["approvals"])
        .exits(2)
        .tells("export CRUMB_STORE");
    in_desk(&project, &["run", "team.yaml", "hi"])
        .exits(1)
        .tells("postgres://127.0.0.1/runs");
}

#[test]
fn a_collector_is_read_from_it() {
    let (sender, exports) = mpsc::channel();
    let url = listen(axum::Router::new().fallback(async move || sender.send(()).unwrap()));

    let project = with_env_file(&format!(
        "OTEL_EXPORTER_OTLP_ENDPOINT={url}\nOTEL_EXPORTER_OTLP_TIMEOUT=20000"
    ));
    project.cli(&["run", "desk/team.yaml", "hi"]).ok();
    exports.recv_timeout(Duration::from_secs(20)).unwrap();
}
