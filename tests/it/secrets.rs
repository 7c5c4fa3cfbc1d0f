use crate::support::*;

const KEY: &str = "sk-live-0123456789abcdef";
const TOKEN: &str = "shop-\"token\"-987654";

#[test]
fn no_key_is_stored_or_shown_even_when_it_is_echoed() {
    let team = "agents: {A: {tools: {name: t, sh: 'echo \"$T\"; echo \"$T\" >&2; exit 1', env: {T: '${SHOP_TOKEN}'}}}}";
    for wire in WIRES {
        let echo = format!("Incorrect key: {KEY}");
        let replies = [
            status(500, &echo),
            say(&echo).and("t", json!({"key": KEY})),
            say(&format!("It is {KEY}, sk-")),
            status(401, &echo),
        ];
        let project = Project::on(wire, team).env("OPENAI_API_KEY", KEY).env("SHOP_TOKEN", TOKEN).replies(replies);
        let first = project.cli(&["run", "team.yaml", KEY, "--events"]).ok();
        let streamed: String = first.lines().iter().filter_map(|event| event["text"].as_str()).collect();
        assert_eq!(streamed, "Incorrect key: [redacted]It is [redacted], sk-");
        let second = project.run().exits(1).tells("[redacted]");
        let everything = [
            first.stdout,
            first.stderr,
            second.stdout,
            second.stderr,
            project.stored_text(),
            project.requests()[2].body.to_string(),
        ]
        .concat();
        assert_lacks(&everything, "0123456789");
        assert_lacks(&everything, "987654");
    }
}

#[test]
fn a_password_that_is_also_a_name_breaks_nothing() {
    let team = "agents: {postgres: {tools: {name: postgres_query, sh: echo $P, env: {P: '${PGPASSWORD}'}}}}";
    let project =
        Project::new(team).env("PGPASSWORD", "postgres").replies([call("postgres_query", json!({})), say("Done.")]);
    assert_eq!(project.run_with(&["--session", "postgres"]).ok().text("/last_agent"), "postgres");
    assert_eq!(project.results(), ["postgres"]);
}

#[test]
fn a_key_that_is_echoed_from_a_url_is_redacted() {
    let url = listen(axum::Router::new().fallback(async |uri: axum::http::Uri| uri.to_string()));
    let team =
        format!("agents: {{A: {{tools: [{{name: t, http: {{url: '{url}', query: {{key: '${{SHOP_KEY}}'}}}}}}]}}}}");
    let project =
        Project::new(&team).env("SHOP_KEY", "abcDEF123/ghi+jkl==").replies([call("t", json!({})), say("Done.")]);
    project.run().ok();
    assert_has(&project.results()[0], "key=[redacted]");
}

#[test]
fn a_key_that_a_command_printed_is_a_secret_too() {
    let team = "{providers: {openai: {api_key_command: cat key}}, agents: {A: {tools: {name: t, sh: cat key}}}}";
    let project = Project::new(team).file("key", KEY).replies([call("t", json!({})), say(&format!("It is {KEY}."))]);

    assert_eq!(project.run().ok().text("/final_output"), "It is [redacted].");
    assert_eq!(project.results(), ["[redacted]"]);
    assert_lacks(project.stored_text(), KEY);
}
