//! `crumb-agents check` and `schema`.

use crate::support::*;

#[test]
fn each_warning_has_a_place_and_can_be_allowed() {
    let many: Vec<_> = (0..13)
        .map(|n| format!("{{name: t{n}, template: x}}"))
        .collect();
    for (rule, team) in [
        (
            "handoff_cycle",
            "agents: {A: {handoffs: B}, B: {description: bills, handoffs: C}, C: {description: cakes, handoffs: B}}",
        ),
        ("unreachable_agent", "agents: {A: {}, B: {}}"),
        ("unused_tool", "agents: {A: {}}\ntools: {t: {template: x}}"),
        ("missing_description", "agents: {A: {handoffs: B}, B: {}}"),
        (
            "similar_descriptions",
            "agents: {A: {handoffs: [B, C]}, B: {description: Helps with orders.}, C: {description: Helps with an order.}}",
        ),
        (
            "too_many_tools",
            &format!("agents: {{A: {{tools: [{}]}}}}", many.join(", ")),
        ),
        (
            "unknown_tool_in_instructions",
            "agents: {A: {instructions: Use look_up., tools: {name: look_up_2, template: x}}}",
        ),
        (
            "guardrail_never_runs",
            "agents: {A: {handoffs: B}, B: {description: b, input_guardrails: {pattern: x}}}",
        ),
        (
            "key_in_file",
            "agents: {A: {}}\nproviders: {openai: {api_key: sk-proj-0123456789abcdef}}",
        ),
        (
            "near_miss_bind",
            "agents: {A: {tools: {name: t, template: x, parameters: {customer: string}, bind: {custmer: C7}}}}",
        ),
    ] {
        let project = Project::new(team);
        project.cli(&["check", "team.yaml"]).ok();
        let ran = project
            .cli(&["check", "team.yaml", "--strict"])
            .exits(2)
            .tells(rule)
            .tells("--> team.yaml:")
            .tells(": 1 warning");
        assert_lacks(ran.stderr, "0123456789");
        project.set_team(&format!("{team}\ncheck: {{allow: {rule}}}"));
        project.cli(&["check", "team.yaml", "--strict"]).ok();
    }
}

#[test]
fn connect_checks_a_servers_tools_and_what_bind_leaves_open() {
    let team = |more: &str| {
        format!(
            "{{agents: {{A: {{mcp_servers: s}}}}, mcp_servers: {{s: {{command: crumb-agents mcp s.yaml, {more}}}}}}}"
        )
    };
    let project = Project::new(&team("bind: {who: C7}")).file(
        "s.yaml",
        "tools: {mine: {parameters: {who: string}, template: x}, all: {template: x}}",
    );
    let ran = project
        .cli(&["check", "team.yaml", "--connect", "--tools"])
        .ok()
        .tells("does not cover `all`.");
    assert_eq!(ran.text("/A/0/name"), "mine");
    project.set_team(&team("needs_approval: [mnie]"));
    project.cli(&["check", "team.yaml"]).ok();
    project
        .cli(&["check", "team.yaml", "--connect"])
        .exits(2)
        .tells("has no tool `mnie`");
}

#[test]
fn the_schemas_accept_what_ships_and_refuse_a_typo() {
    for file in std::fs::read_dir(repository("agents"))
        .unwrap()
        .flatten()
        .filter(|file| file.path().extension().is_some_and(|it| it == "yaml"))
    {
        let kind = ["test", "script"]
            .into_iter()
            .find(|kind| {
                file.path()
                    .to_str()
                    .unwrap()
                    .ends_with(&format!(".{kind}.yaml"))
            })
            .unwrap_or("team");
        let validator =
            jsonschema::validator_for(&Project::new("").cli(&["schema", kind]).json()).unwrap();
        let json: Value =
            serde_saphyr::from_str(&std::fs::read_to_string(file.path()).unwrap()).unwrap();
        validator
            .validate(&json)
            .unwrap_or_else(|error| panic!("{file:?}: {error}"));
        assert!(!validator.is_valid(&json!({"agents": {"A": {"instrctions": ""}}})));
    }
}

#[test]
fn handing_back_to_the_front_desk_is_no_warning() {
    let team = "agents: {A: {description: a, handoffs: B}, B: {description: b, handoffs: A}}";
    Project::new(team)
        .cli(&["check", "team.yaml", "--strict"])
        .ok();
}
