//! The teams, examples and docs that ship.

use crate::support::*;

fn scripted(team: &str, message: &str) -> Ran {
    let [team, script] =
        ["yaml", "script.yaml"].map(|ending| repository(&format!("agents/{team}.{ending}")));
    Project::new("")
        .cli(&["run", &team, message, "--script", &script, "--json"])
        .ok()
}

fn results(ran: &Ran) -> Vec<String> {
    ran.steps("tool")
        .iter()
        .map(|step| step["result"].as_str().unwrap().into())
        .collect()
}

#[test]
fn triage_handles_the_cracked_jar() {
    let ran = scripted(
        "triage",
        "My hamper (order A1001) arrived with a cracked pickle jar. Any nuts?",
    )
    .tells("(scripted)")
    .tells("Answered by: Refunds");
    let tools: Vec<_> = ran
        .steps("tool")
        .iter()
        .map(|step| step["name"].clone())
        .collect();
    assert_eq!(
        tools,
        [
            "lookup_order",
            "allergy_expert",
            "check_allergens",
            "check_allergens"
        ]
    );
    assert_eq!(
        results(&ran)[3],
        "Contains cashews and milk. May contain peanuts."
    );
}

#[test]
fn the_other_teams_do_what_they_show() {
    let shop = results(&scripted("shop", "Headphones?"));
    assert_eq!(
        shop[1..],
        [
            "Wireless Headphones: $149.99, Electronics, 42 in stock.",
            "$119.99"
        ]
    );
    assert_eq!(results(&scripted("summon", "Help.")), ["Falling Lantern"]);
    let escalation = scripted("escalation", "Order 1042 never came.");
    assert_eq!(
        results(&escalation)[0],
        r#"{"status": "error", "message": "order ids begin with ORD-"}"#
    );
    assert_eq!(
        escalation.json()["path"],
        json!(["Router", "Tier 1", "Tier 2"])
    );
}

#[test]
fn the_ci_example_routes_all_four_messages() {
    let path = format!(
        "{}:{}",
        std::path::Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut script = std::process::Command::new("sh");
    script.args([
        &repository("examples/assert-routing.sh"),
        "--script",
        &repository("agents/triage.script.yaml"),
    ]);
    let output = script.env("PATH", path).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(
        String::from_utf8_lossy(&output.stdout)
            .matches("ok: ")
            .count(),
        4
    );
}

#[test]
fn every_team_has_tests_that_pass_and_is_free_of_warnings() {
    let project = Project::new("");
    project.cli(&["test", &repository("agents")]).ok();
    for file in std::fs::read_dir(repository("agents")).unwrap().flatten() {
        let path = file.path().display().to_string();
        if let Some(stem) = path
            .strip_suffix(".yaml")
            .filter(|stem| !stem.ends_with(".test") && !stem.ends_with(".script"))
        {
            project.cli(&["check", &path, "--strict", "--connect"]).ok();
            assert!(
                stem.ends_with("menu")
                    || std::path::Path::new(&format!("{stem}.test.yaml")).exists(),
                "{path}"
            );
        }
    }
}

/// A block is a team, unless it is marked as a script or a test of the shipped triage team.
#[test]
fn every_yaml_block_in_the_docs_loads() {
    let pages = std::fs::read_dir(repository("docs"))
        .unwrap()
        .flatten()
        .map(|page| page.path())
        .chain([repository("README.md").into()]);
    for page in pages.filter(|page| page.extension().is_some_and(|it| it == "md")) {
        for block in std::fs::read_to_string(page)
            .unwrap()
            .split("```yaml")
            .skip(1)
        {
            let (kind, yaml) = block.split("```").next().unwrap().split_once('\n').unwrap();
            let project = Project::new("")
                .copy_in(repository("agents").as_ref())
                .file("shop.py", "def lookup_order(): ...")
                .file("database.py", "")
                .file("skills/a/SKILL.md", "Bake.");
            project.write("block.yaml", yaml);
            match kind.trim() {
                "script" => project
                    .cli(&[
                        "run",
                        "triage.yaml",
                        "It is cracked. When do you close?",
                        "--script",
                        "block.yaml",
                    ])
                    .ok(),
                "test" => project
                    .cli(&["test", "block.yaml", "--filter", "none of them"])
                    .exits(2)
                    .tells("no case was found"),
                _ => project.cli(&["check", "block.yaml"]).ok(),
            };
        }
    }
}
