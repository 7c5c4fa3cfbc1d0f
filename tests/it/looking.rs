//! `trace`, `graph`, `init`, help and completions.

use crate::support::*;

#[test]
fn a_step_shows_exactly_what_the_model_was_sent_and_said() {
    for wire in WIRES {
        let team = "agents: {A: {tools: {name: t, sh: echo fact}, handoffs: {to: B, input_filter: {keep_last: 9}}}, B: {instructions: Be B.}}";
        let project = Project::on(wire, team).replies([
            say("One."),
            call("t", json!({})).thinking(),
            transfer("b"),
            say("Two."),
        ]);
        (0..2).for_each(|_| drop(project.run_with(&["--session", "s"]).ok()));
        std::fs::remove_file(project.path("team.yaml")).unwrap();
        for (step, request) in [("1", 1), ("3", 2), ("5", 3)] {
            assert_eq!(
                project.cli(&["trace", "--step", step, "--json"]).json()["request"],
                project.requests()[request].body
            );
        }
        project
            .cli(&["trace", "--step", "5"])
            .ok()
            .prints("Be B.")
            .prints("tool t: fact")
            .prints("assistant: Two.");
        project.cli(&["trace"]).ok().prints("4  A  handoff → B");
        project.cli(&["trace", "--step", "6"]).exits(2);
    }
}

#[test]
fn no_view_of_a_run_shows_what_a_guardrail_blocked() {
    let team = "agents: {A: {output_guardrails: {agent: J}}, J: {}}";
    let project =
        Project::new(team).replies([say("FORBIDDEN words"), say(r#"{"tripwire": true}"#)]);
    project.run().exits(5);
    for view in [
        &["--html"][..],
        &["--step", "1"],
        &["--step", "2"],
        &["--step", "1", "--json"],
        &["--step", "2", "--json"],
    ] {
        assert_lacks(
            project.cli(&[&["trace"], view].concat()).ok().stdout,
            "FORBIDDEN",
        );
    }
}

#[test]
fn a_graph_tells_the_kinds_apart_and_keeps_names_as_text() {
    let team = r#"
        agents:
          A: {tools: [{name: f, template: x}, hosted: web_search, as_tool: B], mcp_servers: s, handoffs: cx}
          B: {handoffs: A}
          'C"]<x>': {}
        mcp_servers: {s: {command: s}}"#;
    let graph = |format| {
        Project::new(team)
            .cli(&["graph", "team.yaml", "--format", format])
            .ok()
    };
    let tree = "A\n├─ f  function\n├─ web_search  hosted\n├─ B  agent as tool\n│  └─ A  handoff, shown elsewhere\n├─ s  MCP server\n└─ C\"]<x>  handoff\n";
    assert_eq!(graph("tree").stdout, tree);
    graph("mermaid")
        .prints("n2[\"C#34;#93;#60;x#62;\"]")
        .prints("n0 ==>|handoff| n2");
    graph("dot").prints(r#"n2 [label="C\"]<x>", shape=box]"#);
}

#[test]
fn every_template_runs_as_init_says_and_nothing_is_overwritten() {
    let help = Project::new("")
        .cli(&["init", "--help"])
        .stdout
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    for template in help
        .split("possible values: ")
        .nth(1)
        .unwrap()
        .split(']')
        .next()
        .unwrap()
        .split(", ")
    {
        let project = Project::new("").file("my desk/.gitignore", "mine");
        let told = project
            .cli(&["init", "my desk", "--template", template])
            .ok()
            .stdout;
        let commands: Vec<_> = told
            .lines()
            .filter_map(|line| line.strip_prefix("  crumb-agents "))
            .map(|line| shlex::split(line).unwrap())
            .collect();
        for command in commands.iter().filter(|command| command[0] != "chat") {
            project
                .cli(&command.iter().map(String::as_str).collect::<Vec<_>>())
                .ok();
        }
        project
            .cli(&["init", "my desk", "--template", template])
            .exits(2)
            .tells("nothing was written");
        assert_eq!(project.read("my desk/.gitignore"), "mine\n");
    }
}

#[test]
fn every_command_has_an_example_and_a_completion() {
    let project = Project::new("");
    let (help, completions) = (
        project.cli(&["--help"]).stdout,
        project.cli(&["completions", "bash"]).ok().stdout,
    );
    let listed = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .split("\n\n")
        .next()
        .unwrap();
    for command in listed
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|it| !["", "help"].contains(it))
    {
        project
            .cli(&[command, "--help"])
            .ok()
            .prints("Example")
            .prints(&format!("crumb-agents {command}"));
        assert_has(&completions, command);
    }
}

#[test]
fn a_closed_pipe_is_a_quiet_ending() {
    let project = Project::new("agents: {A: {}}").answering(|_| say("Hi."));
    for args in [
        &["run", "team.yaml", "hi", "--quiet"][..],
        &["trace", "--html"],
        &["schema"],
    ] {
        let mut child = project.spawn(args);
        drop(child.stdout.take());
        assert_eq!(project.finish(child).ok().stderr, "");
    }
}

#[test]
fn chat_commands_work_from_a_pipe_and_an_error_does_not_end_the_chat() {
    let project =
        Project::new("agents: {A: {}, B: {description: Bees., tools: {name: t, template: x}}}")
            .file("note.txt", "two eggs")
            .answering(|_| say("Hi."));
    let lines = "/agnt\n/agents\n/agent b\n/tools\n/attach note.txt\nfirst\n/retry\n/model other\nsecond\n/usage\n/trace\n/save-test saved.test.yaml\n/new\n/etc/hosts\n";
    project
        .piped(&["chat", "team.yaml"], lines)
        .exits(2)
        .tells("did you mean `/agent`?")
        .tells("Bees.")
        .tells("Side effects stand")
        .tells("300 in, 60 out");
    let requests = project.requests();
    assert_has(&requests[0].user_messages()[0], "two eggs");
    assert_eq!(
        (requests[1].items(), requests[1].tool_names()),
        (requests[0].items(), vec!["t".into()])
    );
    assert_eq!(
        (&requests[2].body["model"], requests[2].items().len()),
        (&json!("other"), 3)
    );
    assert_eq!(
        (requests[3].user_messages(), requests[3].tool_names()),
        (vec!["/etc/hosts".into()], vec![])
    );
    project.cli(&["test", "saved.test.yaml"]).ok();
}
