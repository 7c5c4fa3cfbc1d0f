//! What is particular to one provider, and the tools that providers host.

use crate::support::*;

fn at(model: &str, agent: &str) -> Project {
    let project = Project::new(&format!(
        "agents: {{A: {{model: {model}, tools: {{name: t, template: x}}, {agent}}}}}"
    ));
    let url = project.server.url.clone();
    let names = [
        "ANTHROPIC",
        "GEMINI",
        "OLLAMA",
        "LLAMACPP",
        "OPENROUTER",
        "GROQ",
        "DEEPSEEK",
        "MISTRAL",
        "XAI",
        "AZURE_OPENAI",
        "OPENAI",
    ];
    let project = project.env("AZURE_OPENAI_ENDPOINT", &url.replace("v1", ""));
    names.iter().fold(project, |project, name| {
        project
            .env(&format!("{name}_BASE_URL"), &url)
            .env(&format!("{name}_API_KEY"), &format!("key-of-{name}"))
    })
}

fn chat_call(delta: Value, call: Value) -> Reply {
    let mut call = call;
    call["function"] = json!({"name": "t", "arguments": "{}"});
    events([
        json!({"choices": [{"delta": delta}]}),
        json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}),
    ])
}

#[test]
fn each_provider_gets_its_own_key_and_no_other() {
    for (provider, path, header, key) in [
        (
            "anthropic",
            "/v1/messages",
            "x-api-key",
            Some("key-of-ANTHROPIC"),
        ),
        (
            "azure",
            "/openai/v1/responses",
            "api-key",
            Some("key-of-AZURE_OPENAI"),
        ),
        (
            "gemini",
            "/v1/chat/completions",
            "authorization",
            Some("Bearer key-of-GEMINI"),
        ),
        (
            "xai",
            "/v1/chat/completions",
            "authorization",
            Some("Bearer key-of-XAI"),
        ),
        ("ollama", "/v1/chat/completions", "authorization", None),
    ] {
        let project = at(&format!("{provider}/m"), "").replies([say("Hi.")]);
        project.run().ok();
        let request = &project.requests()[0];
        assert_eq!((request.uri.path(), request.header(header)), (path, key));
        assert_eq!(
            format!("{:?}", request.headers).matches("key-of").count(),
            usize::from(key.is_some())
        );
    }
}

#[test]
fn a_key_never_follows_a_redirect() {
    let elsewhere = Server::start();
    let moved = raw("")
        .with_status(307)
        .header("location", &format!("{}/responses", elsewhere.url));
    at("m", "")
        .replies([moved])
        .run()
        .exits(1)
        .tells("never follows a redirect");
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn each_chat_provider_gets_back_the_opaque_fields_that_it_needs() {
    let (signature, details) = (
        json!({"google": {"thought_signature": "abc"}}),
        json!([{"type": "reasoning.encrypted", "data": "xyz"}]),
    );
    let thought = || {
        chat_call(
            json!({"reasoning_content": "Hm.", "reasoning_details": details}),
            json!({"id": "abcDEF123", "extra_content": signature}),
        )
    };
    let sent_back = |models: &str, replies: Vec<Reply>| {
        let project = at(models, "").replies(replies).replies([say("Done.")]);
        project.run().ok();
        project.requests().pop().unwrap().history()[1].clone()
    };
    assert_eq!(
        sent_back("gemini/m", vec![thought()])["tool_calls"][0]["extra_content"],
        signature
    );
    assert_eq!(
        sent_back("openrouter/a/m", vec![thought()])["reasoning_details"],
        details
    );
    assert_eq!(
        sent_back("deepseek/m", vec![thought()])["reasoning_content"],
        "Hm."
    );
    assert_eq!(
        sent_back("groq/m", vec![thought()]).get("reasoning_content"),
        None
    );

    let foreign = |provider: &str| {
        sent_back(
            &format!("[m, {provider}/m]"),
            vec![call("t", json!({})).thinking(), status(401, "no")],
        )
    };
    assert_eq!(
        foreign("gemini")["tool_calls"][0]["extra_content"]["google"]["thought_signature"],
        "skip_thought_signature_validator"
    );
    assert_eq!(foreign("deepseek")["reasoning_content"], "");
    let id = foreign("mistral")["tool_calls"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(
        id.len() == 9 && id.chars().all(char::is_alphanumeric),
        "{id}"
    );
}

#[test]
fn a_user_never_speaks_straight_after_a_result_on_chat() {
    let project = at("mistral/m", "tool_use_behavior: stop_on_first_tool")
        .answering(|_| call("t", json!({})));
    (0..2).for_each(|_| drop(project.run_with(&["--session", "s"]).ok()));
    let request = &project.requests()[1];
    assert_eq!(
        request
            .history()
            .iter()
            .map(|it| it["role"].clone())
            .collect::<Vec<_>>(),
        ["user", "assistant", "tool", "assistant", "user"]
    );
    assert!(request.body.get("stream_options").is_none());
}

#[test]
fn a_schema_is_asked_for_without_tools_where_it_would_suppress_them() {
    for (provider, format) in [
        ("ollama", json!("json_schema")),
        ("deepseek", json!("json_object")),
        ("groq", Value::Null),
    ] {
        let project = at(&format!("{provider}/m"), "output_schema: {n: integer}").replies([
            call("t", json!({})),
            say("One."),
            say(r#"{"n": 1}"#),
        ]);
        assert_eq!(project.run().ok().json()["final_output"], json!({"n": 1}));
        let sent = |request: &Request| {
            json!([
                request.tools().len(),
                request.body["response_format"]["type"]
            ])
        };
        assert_eq!(
            project.requests().iter().map(sent).collect::<Value>(),
            json!([[1, null], [1, null], [0, format]])
        );
    }
}

#[test]
fn usage_is_read_wherever_a_provider_puts_it() {
    let counts = json!({"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 15, "prompt_cache_hit_tokens": 4, "cost": 0.5});
    for last in [
        json!({"usage": counts}),
        json!({"x_groq": {"usage": counts}}),
    ] {
        let reply = events([
            json!({"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]}),
            last,
        ]);
        let expected = json!({"requests": 1, "input_tokens": 10, "output_tokens": 5, "cached_tokens": 4, "reasoning_tokens": 3, "cost_usd": 0.5});
        assert_eq!(
            at("groq/m", "").replies([reply]).run().ok().json()["usage"],
            expected
        );
    }
}

fn anthropic(blocks: Vec<Value>, end: Value) -> Reply {
    let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 5, "cache_creation_input_tokens": 100, "output_tokens": 1}}});
    let blocks = blocks
        .into_iter()
        .enumerate()
        .map(|(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block}));
    let end = [
        json!({"type": "message_delta", "delta": end, "usage": {"output_tokens": 7, "input_tokens": null}}),
        json!({"type": "message_stop"}),
    ];
    events([start].into_iter().chain(blocks).chain(end))
}

#[test]
fn anthropic_pauses_searches_and_cites() {
    let search = json!({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "millet"}});
    let found = json!({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{"url": "https://example.com/a", "encrypted_content": "e"}]});
    let cited = json!({"type": "text", "text": "Millet is up.", "citations": [{"url": "https://example.com/a", "title": "Grains"}]});
    let paused = anthropic(
        vec![search.clone(), found.clone()],
        json!({"stop_reason": "pause_turn", "container": {"id": "box"}}),
    );
    let team = "agents: {A: {instructions: Find., tools: [hosted: {type: web_search, filters: {allowed_domains: [example.com]}}]}}";
    let project = Project::on(Wire::Anthropic, team).replies([
        paused.clone(),
        anthropic(vec![cited], json!({"stop_reason": "end_turn"})),
    ]);
    let ran = project
        .cli(&["run", "team.yaml", "hi"])
        .ok()
        .tells("hosted web_search")
        .tells("105 in, 7 out");
    assert_eq!(
        ran.stdout,
        "Millet is up.\n\nSources:\n- Grains https://example.com/a\n"
    );
    let request = &project.requests()[1];
    assert_eq!(
        request.history().last().unwrap(),
        &json!({"role": "assistant", "content": [search, found]})
    );
    assert_eq!(
        request.body["tools"],
        json!([{"type": "web_search_20250305", "name": "web_search", "allowed_domains": ["example.com"]}])
    );
    assert_eq!(
        (
            &request.body["container"],
            &request.body["cache_control"]["type"]
        ),
        (&json!("box"), &json!("ephemeral"))
    );
    project.answering(move |_| paused.clone()).run().exits(6);
}

#[test]
fn anthropic_refusals_and_failed_schemas_run_no_call() {
    let call = || vec![json!({"type": "tool_use", "id": "a", "name": "t", "input": {}})];
    let refusal = anthropic(
        call(),
        json!({"stop_reason": "refusal", "stop_details": {"explanation": "Not that."}}),
    );
    let project = at("anthropic/m", "").replies([
        anthropic(call(), json!({"stop_reason": "schema_enforcement_failed"})),
        refusal,
    ]);
    assert!(
        project
            .run()
            .exits(1)
            .tells("refused to answer: Not that.")
            .steps("tool")
            .is_empty()
    );
}

#[test]
fn openais_hosted_tools_show_cite_and_save() {
    let notes = json!([{"type": "url_citation", "url": "https://example.com/b", "title": "Buns"}, {"type": "file_citation", "filename": "notes.md"}]);
    let output = json!([
        {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "buns"}},
        {"type": "image_generation_call", "id": "ig_1", "status": "completed", "action": "generate", "result": "iVBORw0KGgowMDAw"},
        {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "Buns.", "annotations": notes}]},
    ]);
    let reply = events([json!({"type": "response.completed", "response": {"output": output}})]);
    let project =
        Project::new("agents: {A: {tools: [hosted: web_search, hosted: image_generation, hosted: code_interpreter]}}")
            .replies([reply, say("Yes.")]);
    let ran = project.run_with(&["--session", "s"]).ok();
    assert_eq!(
        ran.json()["citations"],
        json!([{"title": "Buns", "url": "https://example.com/b"}, {"title": "notes.md", "url": null}])
    );
    assert_eq!(
        std::fs::read(ran.text("/files/0")).unwrap(),
        crate::models::PNG
    );
    assert_eq!(ran.steps("tool")[0]["args"]["action"]["query"], "buns");
    project.run_with(&["--session", "s"]).ok();
    let request = &project.requests()[1];
    assert_eq!(
        request.history()[2],
        json!({"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": "iVBORw0KGgowMDAw"})
    );
    assert_eq!(
        request.body["tools"][2],
        json!({"type": "code_interpreter", "container": {"type": "auto"}})
    );
}

#[test]
fn a_hosted_tool_that_cannot_work_is_a_load_error() {
    Project::on(Wire::Chat, "agents: {A: {tools: [hosted: web_search]}}")
        .run()
        .exits(2)
        .tells("has no hosted `web_search`");
    Project::on(
        Wire::Anthropic,
        "agents: {A: {tools: [hosted: image_generation]}}",
    )
    .run()
    .exits(2)
    .tells("(`anthropic`)");
    Project::new("agents: {A: {tools: {hosted: web_search, needs_approval: true}}}")
        .run()
        .exits(2)
        .tells("does not apply");
}

#[test]
fn a_later_null_does_not_erase_the_usage() {
    let chunks = [
        json!({"choices": [{"delta": {"content": "Hi."}}], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}),
        json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "x_groq": {"usage": null}}),
    ];
    let project = Project::on(Wire::Chat, "agents: {A: {}}").replies([events(chunks)]);
    assert_eq!(project.run().ok().json()["usage"]["input_tokens"], 7);
}

#[test]
fn the_variables_of_the_providers_own_clients_are_read() {
    for (model, variable, value, header, sent) in [
        (
            "gemini/m",
            "GOOGLE_API_KEY",
            "k1",
            "authorization",
            "Bearer k1",
        ),
        (
            "anthropic/m",
            "ANTHROPIC_AUTH_TOKEN",
            "k2",
            "authorization",
            "Bearer k2",
        ),
        (
            "azure/m",
            "AZURE_OPENAI_AD_TOKEN",
            "k3",
            "authorization",
            "Bearer k3",
        ),
        (
            "openai/m",
            "OPENAI_ORG_ID",
            "org",
            "openai-organization",
            "org",
        ),
        (
            "openai/m",
            "OPENAI_PROJECT_ID",
            "project",
            "openai-project",
            "project",
        ),
    ] {
        let project = at(model, "")
            .env("GEMINI_API_KEY", "")
            .env("ANTHROPIC_API_KEY", "");
        let project = project
            .env("AZURE_OPENAI_API_KEY", "")
            .env(variable, value)
            .replies([say("Hi.")]);

        project.run().ok();
        assert_eq!(project.requests()[0].header(header), Some(sent));
    }

    let project = at("ollama/m", "")
        .env("OLLAMA_BASE_URL", "")
        .replies([say("Hi.")]);
    let host = project.server.url.replace("http://", "").replace("/v1", "");
    project.env("OLLAMA_HOST", &host).run().ok();
}

#[test]
fn a_tool_with_no_parameters_has_no_empty_required_list() {
    let project = at("groq/m", "").replies([say("Hi.")]);

    project.run().ok();
    let schema = json!({"type": "object", "properties": {}, "additionalProperties": false});
    assert_eq!(project.requests()[0].tools()[0]["parameters"], schema);
}

#[test]
fn reasoning_goes_back_in_each_providers_own_field() {
    let deepseek =
        at("deepseek/m", "").replies([say("One.").thinking(), say("Two."), say("Three.")]);
    deepseek.piped(&["chat", "team.yaml"], "a\nb\nc\n").ok();
    let history = deepseek.requests()[2].history().to_vec();
    assert_eq!(
        [
            &history[1]["reasoning_content"],
            &history[3]["reasoning_content"]
        ],
        ["Let me think.", ""]
    );

    for (model, sent) in [("ollama/m", json!("Hm.")), ("groq/m", Value::Null)] {
        let project = at(model, "").replies([
            chat_call(json!({"reasoning": "Hm."}), json!({"id": "a"})),
            say("Done."),
        ]);
        project.run().ok();
        assert_eq!(project.requests()[1].history()[1]["reasoning"], sent);
    }
}

#[test]
fn openrouter_gets_whole_reasoning_and_cache_marks_for_claude() {
    let pieces = json!([
        {"type": "reasoning.text", "index": 0, "text": "One ", "signature": ""},
        {"type": "reasoning.text", "index": 0, "text": "two."},
        {"type": "reasoning.text", "index": 0, "signature": "s"},
        {"type": "reasoning.encrypted", "index": 0, "data": "a"},
        {"type": "reasoning.encrypted", "index": 0, "data": "b"},
    ]);
    let whole = json!([{"type": "reasoning.text", "index": 0, "text": "One two.", "signature": "s"}, pieces[3], pieces[4]]);

    for (model, marks) in [
        ("openrouter/anthropic/m", [true, false, false, true]),
        ("openrouter/other/m", [false; 4]),
    ] {
        let thought = chat_call(json!({"reasoning_details": pieces}), json!({"id": "a"}));
        let project = at(model, "instructions: Help.").replies([thought, say("Done.")]);

        project.run().ok();
        let history = project.requests()[1].history().to_vec();
        assert_eq!(history[2]["reasoning_details"], whole);
        assert_eq!(
            history
                .iter()
                .map(|it| it.to_string().contains("cache_control"))
                .collect::<Vec<_>>(),
            marks
        );
    }
}

#[test]
fn mistral_takes_a_pdf_as_a_document() {
    let project = at("mistral/m", "")
        .file("menu.pdf", "%PDF-1.4")
        .replies([say("Seen.")]);

    project.run_with(&["--attach", "menu.pdf"]).ok();
    let part =
        json!({"type": "document_url", "document_url": "data:application/pdf;base64,JVBERi0xLjQK"});
    assert_eq!(project.requests()[0].history()[0]["content"][1], part);
}

fn used(input: u64, written: u64, output: u64) -> Reply {
    let usage = json!({"input_tokens": input, "input_tokens_details": {"cache_write_tokens": written}, "output_tokens": output});
    let message =
        json!({"type": "message", "content": [{"type": "output_text", "text": "A long answer."}]});
    events([
        json!({"type": "response.completed", "response": {"output": [message], "usage": usage}}),
    ])
}

#[test]
fn list_prices_need_no_configuration_and_the_teams_own_come_first() {
    let cost = |team: &str| {
        let ran = Project::new(team)
            .with_default_model()
            .replies([used(2000, 1000, 100)])
            .run_with(&["--max-cost", "1"])
            .ok();
        (ran.json()["usage"]["cost_usd"].as_f64().unwrap() * 1e6).round()
    };

    // The default model's list price is $1 in and $5 out. A cache write costs a quarter more.
    assert_eq!(cost("agents: {A: {}}"), 2750.0);
    assert_eq!(
        cost("{agents: {A: {}}, prices: {gpt-6.1-terra: {input: 2, output: 10}}}"),
        5500.0
    );

    let local = at("ollama/gpt-6.1-terra", "")
        .replies([say("Hi.")])
        .run()
        .ok();
    assert_eq!(local.json()["usage"]["cost_usd"], Value::Null);
}

#[test]
fn a_listed_context_window_needs_no_configuration() {
    for (tokens, summaries) in [(100_000, 0), (900_000, 1)] {
        let project = Project::new("agents: {A: {}}")
            .with_default_model()
            .replies([used(tokens, 0, 5)])
            .answering(|_| say("Short."));

        project.run_with(&["--session", "s"]).ok();
        assert_eq!(
            project
                .run_with(&["--session", "s"])
                .ok()
                .steps("summary")
                .len(),
            summaries
        );
    }
}

#[test]
fn anthropics_thinking_tokens_are_counted() {
    let usage = json!({"input_tokens": 5, "output_tokens": 30, "output_tokens_details": {"thinking_tokens": 20}});
    let reply = events([
        json!({"type": "content_block_start", "content_block": {"type": "text", "text": "Hi."}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]);
    assert_eq!(
        at("anthropic/m", "").replies([reply]).run().ok().json()["usage"]["reasoning_tokens"],
        20
    );
}
