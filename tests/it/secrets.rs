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
        let project = Project::on(wire, team)
            .env("OPENAI_API_KEY", KEY)
            .env("SHOP_TOKEN", TOKEN)
            .replies(replies);
        let first = project.cli(&["run", "team.yaml", KEY, "--events"]).ok();
        let streamed: String = first
            .lines()
            .iter()
            .filter_map(|event| event["text"].as_str())
            .collect();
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
    let project = Project::new(team)
        .env("PGPASSWORD", "postgres")
        .replies([call("postgres_query", json!({})), say("Done.")]);
    assert_eq!(
        project
            .run_with(&["--session", "postgres"])
            .ok()
            .text("/last_agent"),
        "postgres"
    );
    assert_eq!(project.results(), ["postgres"]);
}

#[test]
fn a_key_that_is_echoed_from_a_url_is_redacted() {
    let url = listen(axum::Router::new().fallback(async |uri: axum::http::Uri| uri.to_string()));
    let team = format!(
        "agents: {{A: {{tools: [{{name: t, http: {{url: '{url}', query: {{key: '${{SHOP_KEY}}'}}}}}}]}}}}"
    );
    let project = Project::new(&team)
        .env("SHOP_KEY", "abcDEF123/ghi+jkl==")
        .replies([call("t", json!({})), say("Done.")]);
    project.run().ok();
    assert_has(&project.results()[0], "key=[redacted]");
}

#[test]
fn a_key_that_a_command_printed_is_a_secret_too() {
    let team = "{providers: {openai: {api_key_command: cat key}}, agents: {A: {tools: {name: t, sh: cat key}}}}";
    let project = Project::new(team)
        .file("key", KEY)
        .replies([call("t", json!({})), say(&format!("It is {KEY}."))]);

    assert_eq!(
        project.run().ok().text("/final_output"),
        "It is [redacted]."
    );
    assert_eq!(project.results(), ["[redacted]"]);
    assert_lacks(project.stored_text(), KEY);
}

#[test]
fn ordinary_words_reach_a_tool_as_they_are() {
    let tool = "{name: t, parameters: {text: string}, sh: 'echo \"$ARG_TEXT\" > ran', env: {A: '${JIRA_PROJECT_KEY}', B: '${SORT_KEY}'}}";
    let text = "PLATFORM-123 <input placeholder> created_at thank-you [redacted]";
    let project = Project::new(&format!("agents: {{A: {{tools: {tool}}}}}"))
        .replies([call("t", json!({"text": text})), say("Done.")]);
    let project = project
        .env("JIRA_PROJECT_KEY", "PLATFORM")
        .env("OTHER_API_KEY", "placeholder")
        .env("TEST_PASSWORD", "thank-you")
        .env("SORT_KEY", "created_at");

    project.say(text, &[]).ok();
    assert_eq!(project.read("ran").trim(), text);
}

#[test]
fn credentials_inside_addresses_reach_neither_the_model_nor_the_store() {
    for (name, value, secret) in [
        (
            "DATABASE_URL",
            "postgres://app:S3cr3tPassw0rd@db/shop",
            "S3cr3t",
        ),
        (
            "DATABASE_URL",
            "postgres://app:sunshine@db/shop",
            "sunshine",
        ),
        (
            "SLACK_WEBHOOK",
            "https://chat.example.com/services/T01/B02/q8Zr4LmN0pXw7Yt2",
            "q8Zr4LmN",
        ),
        ("PGPASSWORD", "sunshine", "sunshine"),
    ] {
        // The team does not name the variable: its tool reads the file itself.
        let project = Project::new("agents: {A: {tools: {name: t, sh: cat .env}}}")
            .file(".env", &format!("{name}={value}"));
        let project = project.replies([call("t", json!({})), say("Done.")]);

        let ran = project.run().ok();
        assert_has(&project.results()[0], "[redacted]");
        assert_lacks(
            [ran.stdout, ran.stderr, project.stored_text()].concat(),
            secret,
        );
    }
}

#[test]
fn a_file_that_holds_a_secret_is_not_written_back_without_it() {
    let original = format!("port: 80\nkey: {KEY}\n");
    let project = Project::new(
        "{permissions: {mode: accept_edits}, agents: {A: {tools: [read_file, write_file]}}}",
    );
    let project = project
        .env("SHOP_TOKEN", KEY)
        .file("app.conf", &original)
        .replies([
            call("read_file", json!({"path": "app.conf"})),
            say("I have read it."),
            call(
                "write_file",
                json!({"path": "app.conf", "content": "port: 81\nkey: [redacted]\n"}),
            ),
            say("Sorry."),
        ]);

    project.run_with(&["--session", "s"]).ok();
    project.run_with(&["--session", "s"]).ok();
    assert_has(&project.results()[1], "it was not run");
    assert_eq!(project.read("app.conf"), original);
}

#[test]
fn a_step_or_a_handoffs_action_does_not_run_with_redacted_input() {
    let steps = "agents: {A: {steps: [{name: one, sh: echo $T, env: {T: '${SHOP_TOKEN}'}}, {name: two, template: x},
        {name: three, sh: echo $T > ran, env: {T: '{{ outputs.one }}'}}]}}";
    let project = Project::new(steps).env("SHOP_TOKEN", KEY);
    project.run().exits(1).tells("it was not run");
    assert!(!project.has("ran"));

    let handoff = "agents: {A: {handoffs: {to: B, parameters: {note: string}, on_handoff: {sh: cat > ran}}}, B: {}}";
    let project = Project::new(handoff).env("SHOP_TOKEN", KEY);
    let project = project.replies([call("transfer_to_b", json!({"note": KEY})), say("Sorry.")]);
    project.run().ok();
    assert!(!project.has("ran"));
}

#[test]
fn one_part_of_a_credential_is_a_secret_too() {
    const PART: &str = "q8Zr4LmN0pXw7Yt2";

    for line in [
        format!("API_TOKENS=h3Kd9sLq0aPz, {PART}"),
        format!("API_TOKENS=alice:h3Kd9sLq0aPz|bob:{PART}"),
        format!("API_TOKENS='{{\"bob\": \"{PART}\"}}'"),
        format!("SIGNER=-----BEGIN PRIVATE KEY----- h3Kd9sLq0aPz {PART} -----END PRIVATE KEY-----"),
        format!("DB_PW={PART}"),
        format!(
            "SIGNER=\"-----BEGIN PRIVATE KEY-----\nh3Kd9sLq0aPz\n{PART}\n-----END PRIVATE KEY-----\""
        ),
    ] {
        let project = Project::new("agents: {A: {tools: {name: t, sh: cat part}}}")
            .file(".env", &line)
            .file("part", PART)
            .replies([call("t", json!({})), say("Done.")]);

        project.run().ok();
        assert_eq!(project.results(), ["[redacted]"]);
    }
}
