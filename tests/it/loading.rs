use crate::support::*;

#[test]
fn all_mistakes_are_reported_together_with_their_places() {
    let project = Project::new(
        "
        agents:
          Triage:
            instrctions: Route.
            handoffs: [Refund]
            tools: [lookup]
            tools: [other]
          Refunds: {max_turns: many}",
    );
    let ran = project.run().exits(2);
    assert_eq!(
        (
            ran.text("/status").as_str(),
            ran.text("/error/kind").as_str()
        ),
        ("invalid", "definition")
    );
    for part in [
        "team.yaml:3:5",
        "instrctions: Route.",
        "did you mean `instructions`?",
        "did you mean `Refunds`?",
        "there is no tool `lookup`",
        "`tools` is repeated",
        "a whole number",
    ] {
        assert_has(&ran.stderr, part);
    }
    assert!(project.requests().is_empty());
}

#[test]
fn each_kind_of_mistake_names_its_cause() {
    let tool = |tool: &str| format!("agents: {{A: {{tools: [t]}}}}\ntools:\n  t: {tool}");
    for (team, cause) in [
        ("agents: {a b: {}, A-B: {}}".into(), "are the same name"),
        (
            "agents: {A: {instructions: 'Use ${SHOP}.'}}".into(),
            "is not read in text that a model can see",
        ),
        (
            "agents: {A: {instructions: '{{ vars.nme }}'}}\nvars: {name: string}".into(),
            "did you mean `name`?",
        ),
        (
            "agents: {A: {model: '{{ vars.m }}'}}".into(),
            "write `${NAME}` to read the environment",
        ),
        (
            "agents: {A: {model: opnai/x}}".into(),
            "did you mean `openai`?",
        ),
        (
            "agents: {A: {instructions: {file: gone.md}}}".into(),
            "cannot read gone.md",
        ),
        (
            "agents:\n  A:\n    instructions: {{ vars.x }}".into(),
            "put quotes around",
        ),
        (
            "agents:\n  A:\n    instructions: Rule one: be kind".into(),
            "a colon in a sentence",
        ),
        (
            "agents:\n  A:\n    instructions: Ask about order #12".into(),
            "start of a comment",
        ),
        ("agents:\n\tA: {}".into(), "indent with spaces"),
        (
            "agents: {A: {description: Refunds, returns}}".into(),
            "a comma ends the value",
        ),
        (
            "agents: {A: {tools: [B]}, B: {}}".into(),
            "write `as_tool: B`",
        ),
        (
            "agents: {A: {handoffs: [B, b]}, B: {}}".into(),
            "two tools named `transfer_to_b`",
        ),
        (
            "agents: {A: {hooks: {before_tool: {tools: isue_*, template: ''}}}}".into(),
            "has no tool `isue_*`",
        ),
        ("# nothing".into(), "the file is empty"),
        (
            tool("{sh: 'echo {{ args.x }}'}"),
            "never pasted into a shell script",
        ),
        (
            tool("{parameters: {x: string}, command: [sh, -c, 'echo {{ args.x }}']}"),
            "run a model's text as code",
        ),
        (tool("{command: ls | wc}"), "use `sh:`"),
        (
            tool("{parameters: {x: strng}, template: a}"),
            "did you mean `string`?",
        ),
        (
            tool("{parameters: {x: {type: string, pattern: '('}}, template: a}"),
            "not a valid JSON Schema",
        ),
        (
            tool("{parameters: {amount: integer}, template: a, needs_approval: args.amout > 1}"),
            "did you mean `amount`?",
        ),
        (tool("{template: a, sh: b}"), "cannot be combined"),
        (tool("{template: a, timeout: 5}"), "as `90s`"),
        (tool("{command: [x, '${NEEDED}']}"), "NEEDED is not set"),
    ] {
        Project::new(&team)
            .run()
            .exits(2)
            .tells(cause)
            .tells("team.yaml:");
    }
}

#[test]
fn includes_anchors_and_paths_follow_their_file() {
    let project = Project::new("{include: lib/more.yaml, start: helper, x-base: &base {max_turns: 2}, agents: {No: {<<: *base}}}")
        .file("lib/more.yaml", "{include: ../team.yaml, agents: {Helper: {instructions: {file: brief.md}, tools: t}}, tools: {t: {command: cat brief.md}}}")
        .file("lib/brief.md", "Help $${NOW}.")
        .replies([call("t", json!({})), say("Done."), say("No.")]);
    project.run().ok();
    assert_eq!(project.requests()[0].instructions(), "Help ${NOW}.\n");
    assert_eq!(project.results(), ["Help $${NOW}."]);
    assert_eq!(
        project
            .run_with(&["--agent", "no"])
            .ok()
            .text("/last_agent"),
        "No"
    );
}

#[test]
fn vars_are_typed_checked_and_never_expanded_again() {
    let project = Project::new(
        "{vars: {name: string, n: integer}, agents: {A: {instructions: '{{ vars.name }} {{ vars.n + 1 }}'}}}",
    )
    .replies([say("Hi.")]);
    project
        .run_with(&["--var", "name={{ 1 }}", "--var", "n=2"])
        .ok();
    assert_eq!(project.requests()[0].instructions(), "{{ 1 }} 3");
    project
        .run_with(&["--var", "name=x"])
        .exits(2)
        .tells("\"n\" is a required property");
    project
        .run_with(&["--var", "nme=x"])
        .exits(2)
        .tells("did you mean `name`?");
}

#[test]
fn the_env_file_is_the_teams_and_yields_to_the_real_environment() {
    let project = Project::new("")
        .file(
            "repo/teams/a.yaml",
            "agents: {A: {model: '${FIRST:-none}-${SECOND}'}, Unreached: {tools: {name: t, command: '${UNSET}'}}}",
        )
        .file("repo/.git/HEAD", "")
        .file(".env", "FIRST=outside")
        .env("SECOND", "real")
        .answering(|request| say(request.body["model"].as_str().unwrap()));
    let model = |flags: &[&str]| {
        project
            .cli(&[&["run", "repo/teams/a.yaml", "hi"], flags].concat())
            .ok()
            .stdout
    };
    assert_eq!(model(&[]), "none-real\n");
    project.write("repo/.env", "FIRST=file\nSECOND=file\n");
    assert_eq!(model(&[]), "file-real\n");
    assert_eq!(model(&["--no-env"]), "none-real\n");
}

#[test]
fn with_no_key_the_error_names_the_three_ways_on() {
    // The provider's own address is never reached: the run is refused first.
    let project = Project::new("agents: {A: {}}")
        .env("OPENAI_BASE_URL", "")
        .env("HTTPS_PROXY", "http://127.0.0.1:9");
    project
        .run()
        .exits(2)
        .tells("OPENAI_API_KEY")
        .tells("--model ollama/")
        .tells("--script");
}

#[test]
fn an_unknown_filter_is_found_before_it_is_reached() {
    let team = |template: &str| {
        Project::new(&format!(
            "agents: {{A: {{tools: [{{name: t, template: \"{template}\"}}]}}}}"
        ))
    };
    team("{{ 'a' | uper }}")
        .cli(&["check", "team.yaml"])
        .exits(2)
        .tells("did you mean `upper`");
    team("a | b {{ 'a | b' | capitalize }}")
        .cli(&["check", "team.yaml"])
        .ok();
}
