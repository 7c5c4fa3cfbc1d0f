//! Skills: what an agent is told of them, and what it can load.

use crate::support::*;

const REFUNDS: &str = "---\nname: refunds\ndescription: >\n  Settle a refund.\n  Use {{ it }} often.\nallowed-tools: pay\n---\nSay {{ sorry }} and ${PAY}.";

fn with_skills(agent: &str) -> Project {
    Project::new(&format!("agents: {{A: {{skills: [skills/], {agent}}}}}"))
        .file("skills/refunds/SKILL.md", REFUNDS)
        .file("skills/refunds/references/rates.md", "Half.")
        .file("skills/refunds/.env", "KEY=1")
}

fn load(args: Value) -> Reply {
    call("load_skill", args)
}

#[test]
fn only_the_description_is_sent_until_the_skill_is_loaded() {
    let project = with_skills("instructions: Be kind.").replies([
        load(json!({"name": "refunds"})),
        load(json!({"name": "refunds", "file": "./references/rates.md"})),
        say("Done."),
    ]);
    project.run().ok();

    let instructions = project.requests()[0].instructions();
    assert!(instructions.starts_with("Be kind."));
    assert_has(
        &instructions,
        "- refunds: Settle a refund. Use {{ it }} often.",
    );
    assert_lacks(instructions, "sorry");

    let results = project.results();
    assert!(results[0].starts_with("Say {{ sorry }} and ${PAY}."));
    assert!(results[0].ends_with(":\nreferences/rates.md"));
    assert_eq!(results[1], "Half.\n");
}

#[test]
fn no_file_outside_the_skill_is_read_and_no_approval_is_lifted() {
    let project = with_skills("tools: {name: pay, template: Paid., needs_approval: true}, permissions: {deny: 'read_file(pay.txt)'}").file("secret.md", "hidden").file("skills/refunds/pay.txt", "hidden");
    std::os::unix::fs::symlink(
        project.path("secret.md"),
        project.path("skills/refunds/link.md"),
    )
    .unwrap();
    let files = [
        "../../secret.md",
        "link.md",
        ".env",
        "pay.txt",
        "/etc/hostname",
    ];
    let project = project
        .replies(files.map(|file| load(json!({"name": "refunds", "file": file}))))
        .replies([load(json!({"name": "refunds"})), call("pay", json!({}))]);

    project.run().exits(4);
    for result in &project.results()[..files.len()] {
        assert_has(result, "has no file");
    }
}

#[test]
fn skills_that_break_the_specification_load() {
    let long = "x".repeat(3000);
    let project = with_skills("")
        .file(
            "skills/a/SKILL.md",
            "\u{feff}---\r\nname: Not The Folder\r\ndescription: Use when: it rains\r\n---\r\nBody",
        )
        .file("skills/group/bare/skill.md", "# Title\n\nFirst line.\n")
        .file(
            "skills/c/SKILL.md",
            &format!("---\ndescription: {long}\nversion: [1, 2]\n---\n"),
        )
        .file("skills/c/examples/SKILL.md", "---\nname: inner\n---")
        .file(
            "skills/manual/SKILL.md",
            "---\ndisable-model-invocation: true\n---",
        )
        .replies([say("Hi.")]);
    project.run().ok();

    let instructions = project.requests()[0].instructions();
    let listed: Vec<_> = instructions.lines().skip(1).collect();
    assert_eq!(
        listed[..3],
        [
            "- Not The Folder: Use when: it rains",
            &format!("- c: {long}"),
            "- bare: First line."
        ]
    );
    assert_eq!(listed.len(), 4);

    Project::new("agents: {A: {skills: nowhere}}")
        .run()
        .exits(2)
        .tells("there is no SKILL.md");
}

#[test]
fn a_loaded_skill_outlives_every_summary() {
    for wire in WIRES {
        let project = Project::on(
            wire,
            "agents: {A: {skills: refunds, model_settings: {context_window: 1}}}",
        )
        .file("refunds/SKILL.md", REFUNDS)
        .replies([load(json!({"name": "refunds"}))])
        .answering(|_| say("Noted."));

        for _ in 0..3 {
            let ran = project.run_with(&["--session", "s"]).ok();
            assert!(!ran.steps("summary").is_empty());
            let results = project.results();
            assert!(
                results.len() == 1 && results[0].starts_with("Say {{ sorry }}"),
                "{results:?}"
            );
        }
    }
}

#[test]
fn a_changed_skill_makes_its_recordings_stale() {
    let project = with_skills("")
        .file(
            "a.test.yaml",
            "{team: team.yaml, cases: {name: a, user: hi, expect: {called: load_skill}}}",
        )
        .replies([load(json!({"name": "refunds"})), say("Done.")]);
    project.cli(&["test", "a.test.yaml", "--record"]).ok();
    project.cli(&["test", "a.test.yaml"]).ok();

    project.write("skills/refunds/SKILL.md", format!("{REFUNDS} Twice."));
    project
        .cli(&["test", "a.test.yaml"])
        .exits(3)
        .prints("SKILL.md has changed");
}

#[test]
fn front_matter_that_is_not_yaml_keeps_its_description_and_its_flag() {
    let project = Project::new("agents: {A: {skills: [skills]}}").replies([say("Hi.")]);
    for (name, front_matter) in [
        ("a", "description: Use when: it\n  rains\nmetadata:\n\tx: 1"),
        ("b", "Description:\"Refund\" means money"),
        (
            "c",
            "description: Hidden when: asked\ndisable-model-invocation: true # manual",
        ),
        (
            "d",
            "description: Hidden too\ndisable-model-invocation: 'Yes'",
        ),
    ] {
        project.write(
            &format!("skills/{name}/SKILL.md"),
            format!("---\n{front_matter}\n---\nBody."),
        );
    }
    project.run().ok();

    let instructions = project.requests()[0].instructions();
    assert_has(&instructions, "Use when: it rains");
    assert_has(&instructions, "Refund");
    assert_lacks(&instructions, "Hidden");
    assert_lacks(&instructions, "Body");
}
