//! Files that would load and then do something else than their author meant.

use crate::support::*;

fn check(team: &str) -> Ran {
    Project::new(team)
        .file("prompts/desk.md", "Be brief.")
        .cli(&["check", "team.yaml", "--strict"])
}

#[test]
fn what_is_always_a_mistake_does_not_load() {
    for (team, cause) in [
        (
            "agents:\n  A:\n    instructions: Orders look like #W123. Never refund.",
            "start of a comment",
        ),
        (
            "agents:\n  A:\n    instructions:\n      - Post it in #support at once.",
            "start of a comment",
        ),
        (
            "agents:\n  A:\n    instructions: Ask for the order # and the date.",
            "start of a comment",
        ),
        (
            "agents:\n  A:\n    instructions: #1 rule: never refund",
            "as a comment",
        ),
        (
            "agents:\n  A:\n    steps:\n      - template: a\n        input: Order #{{ input }} only",
            "start of a comment",
        ),
        (
            "agents: {A: {instructions: prompts/desk.md}}",
            "{file: prompts/desk.md}",
        ),
        (
            "agents: {A: {instructions: [Be brief., missing.txt]}}",
            "{file: missing.txt}",
        ),
        (
            "{vars: {who: string}, agents: {A: {instructions: {file: '{{ vars.who }}.md', optional: true}}}}",
            "a path cannot hold",
        ),
        (
            "agents: {A: {instructions: {file: '${WHO}.md', optional: true}}}",
            "a path cannot hold",
        ),
        (
            "{input_guardrails: {agent: B}, agents: {A: {}, B: {output_schema: {is_relevant: boolean}}}}",
            "no boolean `tripwire`",
        ),
        (
            "agents: {A: {output_guardrails: {agent: B}}, B: {output_schema: {tripwire: string}}}",
            "no boolean `tripwire`",
        ),
    ] {
        check(team).exits(2).tells(cause);
        Project::new(team).run().exits(2).tells(cause);
    }
}

#[test]
fn what_is_likely_a_mistake_fails_a_strict_check() {
    for (agent, rule) in [
        (
            "tools: {name: t, description: T., command: [no-such-program]}",
            "missing_program(no-such-program)",
        ),
        (
            "tools: {name: t, description: T., command: [./credit]}",
            "missing_program(./credit)",
        ),
        (
            "tools: {name: t, description: T., sh: ./credit \"$ARG_X\"}",
            "missing_program(./credit)",
        ),
        (
            "hooks: {on_end: {command: [sh, notify.sh]}}",
            "missing_program(notify.sh)",
        ),
        ("model: claude-sonnet-4-5", "model_without_provider"),
    ] {
        check(&format!("agents:\n  A:\n    {agent}"))
            .exits(2)
            .tells(rule);
    }
}

#[test]
fn a_run_that_can_reach_a_missing_program_is_refused_unless_the_team_allows_it() {
    let team = "agents: {A: {tools: [t]}, B: {}}\ntools: {t: {command: [./made-later]}}";
    Project::new(team)
        .run()
        .exits(2)
        .tells("there is no program `./made-later`");

    for setting in [
        "start: B",
        "check: {allow: [missing_program(./made-later)]}",
    ] {
        let project = Project::new(&format!("{team}\n{setting}"));
        project.replies([say("Hi.")]).run().ok();
    }
}

#[test]
fn what_only_looks_like_them_passes() {
    for agent in [
        "instructions: Be brief. # for now",
        "instructions: Be brief  # for now",
        "instructions: 'Orders look like #W123.'",
        "instructions: Read README.md",
        "max_turns: 3 #few",
        "tools: {name: t, description: T., sh: 'cd /tmp && ./made-later'}",
        "tools: {name: t, description: T., command: ['${BIN:-.}/credit']}",
        "model: openai/claude-sonnet-4-5",
    ] {
        check(&format!("agents:\n  A:\n    {agent}")).ok();
    }
}

#[test]
fn another_providers_model_is_not_sent_to_openai_but_may_go_to_a_gateway() {
    let team = "agents: {A: {model: claude-sonnet-4-5}}";
    Project::new(team).replies([say("Hi.")]).run().ok();
    // With no key, no request can be made if this check should fail.
    Project::new(team)
        .env("OPENAI_BASE_URL", "")
        .run()
        .exits(2)
        .tells("write `anthropic/claude-sonnet-4-5`");
}

#[test]
fn a_hosted_tool_that_a_rule_names_is_not_offered() {
    for (permissions, offered) in [
        ("{}", 1),
        ("{deny: [web_search]}", 0),
        ("{ask: ['web_*']}", 0),
    ] {
        let team = format!(
            "{{permissions: {permissions}, agents: {{A: {{tools: [{{hosted: web_search}}]}}}}}}"
        );
        let project = Project::new(&team).replies([say("Hi.")]);

        project.run().ok();
        assert_eq!(
            project.requests()[0].body["tools"]
                .as_array()
                .map_or(0, Vec::len),
            offered
        );
    }
}
