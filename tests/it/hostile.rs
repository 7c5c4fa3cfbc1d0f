//! Input past each limit, and seeded random input to all that we parse ourselves.

use fastrand::Rng;

use crate::support::*;

/// Runs with 1 GB of memory and 20 s of processor time at most.
fn capped(project: &Project) -> Ran {
    let plain = project.command(&[]);
    let mut command = std::process::Command::new("sh");
    command.args([
        "-c",
        "ulimit -d 1000000; ulimit -t 20; exec \"$0\" run team.yaml hi",
        BINARY,
    ]);
    command.env_clear().envs(
        plain
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let piped = std::process::Stdio::piped;
    project.finish(
        command
            .current_dir(project.path(""))
            .stdout(piped())
            .stderr(piped())
            .spawn()
            .unwrap(),
    )
}

fn with_tool(tool: Value) -> String {
    json!({"agents": {"A": {"tools": ["t"]}}, "tools": {"t": tool}}).to_string()
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let aliases: String = (1..40)
        .map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1))
        .collect();
    let mistakes: String = (0..3000)
        .map(|n| format!("  B{n}: {{handoffs: [Gone{n}]}}\n"))
        .collect();
    for (team, cause) in [
        (format!("# {}", "x".repeat(17 << 20)), "limit of 16 MB"),
        (
            format!("agents: {}{}", "[".repeat(100), "]".repeat(100)),
            "64 levels",
        ),
        (format!("x-0: &a0 [1]\n{aliases}"), "aliases are expanded"),
        (format!("agents:\n{mistakes}"), "Gone0"),
        (
            with_tool(json!({"template": format!("{{{{ 1{} }}}}", " + 1".repeat(200_000))})),
            "2000 characters",
        ),
        (
            with_tool(json!({"template": "x", "needs_approval": "1 or ".repeat(100_000) + "1"})),
            "2000 characters",
        ),
        (
            with_tool(json!({"template": "x", "retries": u64::MAX})),
            "whole number",
        ),
        (
            with_tool(json!({"template": "x", "data": {"file": "orders.csv"}})),
            "CSV",
        ),
        ("```yaml\nagents: {A: {}}\n```".into(), "backticks"),
    ] {
        capped(&Project::new(&team).file("orders.csv", "id,total"))
            .exits(2)
            .tells(cause);
    }
}

#[test]
fn a_tool_past_a_limit_fails_alone() {
    let doubling = "{% set n = namespace(s='a') %}{% for i in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}";
    for (tool, cause) in [
        (json!({"template": doubling}), "ran out of fuel"),
        (
            json!({"template": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"}),
            "recursion limit",
        ),
        (
            json!({"template": format!("{{{{ 1{} }}}}", "+1".repeat(990))}),
            "991",
        ),
        (json!({"sh": "yes", "timeout": "1s"}), "timed out"),
        (
            json!({"sh": "echo fine", "timeout": "500000000000y"}),
            "fine",
        ),
    ] {
        let project = Project::new(&with_tool(tool)).replies([call("t", json!({})), say("Done.")]);
        capped(&project).ok();
        assert_has(&project.results()[0], cause);
    }
}

#[rustfmt::skip]
const SIGNS: [&str; 26] = [
    "{{", "}}", "{%", "%}", "${", "}", "$HOME", "${HOME}", "`", "$(", "'", "\"", "\\", "\n", " ", ": ", "#", "[", "&a", "*a",
    "é", "世", "%", "|", "null", "-1",
];

fn noise(random: &mut Rng, most: usize) -> String {
    (0..random.usize(..=most))
        .filter_map(|_| random.choice(SIGNS))
        .collect()
}

/// Replaces a short stretch with noise.
fn mutated(random: &mut Rng, text: &str) -> String {
    let start = text.floor_char_boundary(random.usize(..text.len()));
    let end = text.floor_char_boundary(start + random.usize(..12));
    [&text[..start], &noise(random, 2), &text[end..]].concat()
}

#[test]
fn any_text_passes_through_every_substitution_unchanged() {
    let (mut random, parameters) = (Rng::with_seed(11), json!({"x": "string"}));
    for mut tool in [
        json!({"template": "{{ args.x }}"}),
        json!({"command": ["printf", "%s", "{{ args.x }}"]}),
        json!({"sh": "printf %s \"$ARG_X\""}),
        json!({"sh": "printf %s \"$X\"", "env": {"X": "${UNSET:-}{{ args.x }}"}}),
    ] {
        tool["parameters"] = parameters.clone();
        let texts: Vec<_> = (0..40)
            .map(|n| format!("a{}z{n}", noise(&mut random, 8)))
            .collect();
        let calls = texts[1..]
            .iter()
            .fold(call("t", json!({"x": texts[0]})), |all, x| {
                all.and("t", json!({"x": x}))
            });
        let project = Project::new(&with_tool(tool)).replies([calls, say("Done.")]);
        project.run().ok();
        assert_eq!(project.results(), texts);
    }
}

#[test]
fn a_damaged_team_file_is_read_or_refused() {
    let (mut random, project) = (
        Rng::with_seed(12),
        Project::new("").copy_in(repository("agents").as_ref()),
    );
    let (team, mut codes) = (
        project.read("triage.yaml"),
        std::collections::BTreeSet::new(),
    );
    for _ in 0..200 {
        project.write("triage.yaml", mutated(&mut random, &team));
        codes.insert(project.cli(&["check", "triage.yaml"]).code);
    }
    assert_eq!(codes, [0, 2].into());
}

#[test]
fn a_stream_is_the_same_in_any_chunks_and_a_damaged_one_ends_cleanly() {
    let mut random = Rng::with_seed(13);
    for wire in WIRES {
        let text = format!("a{}z", noise(&mut random, 30));
        let project = Project::on(wire, "agents: {A: {}}")
            .replies([say(&text).in_chunks_of(random.usize(2..9))]);
        assert_eq!(project.run().ok().text("/final_output"), text);

        let whole =
            String::from_utf8(say(&text).thinking().bytes(&project.requests()[0], 0)).unwrap();
        let damaged: Vec<_> = (0..150).map(|_| mutated(&mut random, &whole)).collect();
        project.write(
            "rows.jsonl",
            (0..damaged.len())
                .map(|n| format!("{{\"message\": \"{n}\"}}\n"))
                .collect::<String>(),
        );
        let project = project.answering(move |request| {
            raw(&damaged[request.user_messages()[0].parse::<usize>().unwrap()])
        });
        let results = project
            .cli(&[
                "batch",
                "team.yaml",
                "rows.jsonl",
                "-j150",
                "--timeout",
                "2s",
            ])
            .lines();
        assert_eq!(results.len(), 150);
        for result in results {
            let is_answer = result["final_output"]
                .as_str()
                .is_some_and(|answer| !answer.is_empty());
            let blames_the_model = ["provider", "model_behavior", "budget", "max_turns"]
                .iter()
                .any(|kind| result["error"]["kind"] == *kind);
            assert!(is_answer || blames_the_model, "{result}");
        }
    }
}
