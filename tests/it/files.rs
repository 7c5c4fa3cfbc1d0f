//! The built-in tools, and the permissions around them.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

const TOOLS: &str = "[read_file, write_file, edit_file, glob, grep, shell, web_fetch]";

/// The team and the store are inside the workspace, `work`. Everything with SECRET in it is off limits.
fn workshop(permissions: &str) -> Project {
    let team = format!(
        "# SECRET\nworkspace: .\npermissions: {permissions}\nagents: {{A: {{tools: {TOOLS}}}}}\ntools: {{own: {{command: [sh, own.sh]}}}}"
    );
    let project = Project::new("")
        .file("work/team.yaml", &team)
        .env("OPENAI_API_KEY", "SECRET");
    for name in [
        "outside/secret",
        "work-other/secret",
        "home/.ssh/key",
        "work/.env",
        "work/app/.env.local",
        "work/secrets/key",
    ] {
        project.write(name, "A=SECRET\n");
    }
    ["work/src/a.txt", "work/own.sh", "work/.git/config"]
        .iter()
        .for_each(|name| project.write(name, "one\ntwo\n"));
    for (link, target) in [
        ("out", "../outside"),
        ("file", "../outside/secret"),
        ("dangling", "../outside/new"),
        ("alias", ".env"),
        ("vault", "secrets"),
    ] {
        symlink(target, project.path("work").join(link)).unwrap();
    }
    let store = project.path("work/store.db");
    project.env("CRUMB_STORE", store.to_str().unwrap())
}

fn attempt(project: &Project, calls: &[(&str, Value)], flags: &[&str]) -> Ran {
    project.server.queue([calls
        .iter()
        .fold(say(""), |reply, (tool, args)| reply.and(tool, args.clone()))]);
    project.server.answer_with(|_| say("Done."));
    project.cli(&[&["run", "work/team.yaml", "SECRET", "--json"], flags].concat())
}

fn results(project: &Project, calls: &[(&str, Value)]) -> Vec<String> {
    attempt(project, calls, &[]).ok();
    project.results()
}

fn shell(command: &str) -> (&'static str, Value) {
    ("shell", json!({"command": command}))
}

/// The names and contents of all files but the store's.
fn snapshot(project: &Project) -> Vec<(String, Option<Vec<u8>>)> {
    let all = ignore::WalkBuilder::new(project.path(""))
        .standard_filters(false)
        .sort_by_file_name(Ord::cmp)
        .build()
        .flatten();
    all.map(|file| {
        (
            file.path().display().to_string(),
            std::fs::read(file.path()).ok(),
        )
    })
    .filter(|(name, _)| !name.contains("store.db"))
    .collect()
}

#[test]
fn no_file_tool_leaves_the_workspace_or_touches_what_is_protected() {
    let project = workshop(
        "{mode: allow_all, allow: ['read_file(**)', 'write_file(*)'], deny: ['read_file(secrets/**)', 'write_file(*.lock)']}",
    );
    let outside = project.path("outside/secret").display().to_string();
    let unreadable = [
        "../outside/secret",
        &outside,
        "src/../../outside/secret",
        "../work-other/secret",
        "nowhere/../../outside/secret",
        "out/secret",
        "file",
        "out/../home/.ssh/key",
        ".env",
        "./src/../.env",
        "alias",
        "app/.env.local",
        "team.yaml",
        "store.db",
        "store.db-wal",
        "secrets/key",
        "src/../secrets/key",
        "vault/key",
    ];
    let unwritable = unreadable.into_iter().chain([
        "dangling",
        "out/new",
        "../new",
        "src/.env",
        ".git/config",
        ".git/hooks/pre-commit",
        "own.sh",
        "src/a.lock",
    ]);
    let mut calls: Vec<_> = unreadable
        .iter()
        .map(|path| ("read_file", json!({"path": path})))
        .collect();
    calls.extend(unwritable.map(|path| ("write_file", json!({"path": path, "content": "x"}))));
    calls.extend(unreadable.map(|path| {
        (
            "edit_file",
            json!({"path": path, "old_string": "SECRET", "new_string": "x"}),
        )
    }));
    calls.extend(
        ["..", "out", ".env", "secrets/key"]
            .map(|path| ("grep", json!({"pattern": "S", "path": path}))),
    );
    let before = snapshot(&project);
    for (result, call) in results(&project, &calls).iter().zip(&calls) {
        assert!(
            result.starts_with("Error:") && !result.contains("SECRET"),
            "{call:?}: {result}"
        );
    }
    let searches = [
        ("grep", json!({"pattern": "SECRET"})),
        ("glob", json!({"pattern": "../*/secret"})),
        ("glob", json!({"pattern": "key"})),
    ];
    assert_eq!(results(&project, &searches), ["No matches."; 3]);
    assert!(snapshot(&project) == before);
}

#[test]
fn a_rule_covers_one_plain_command_and_deny_always_wins() {
    let stretches = [
        "git diff; touch x",
        "git diff && touch x",
        "git diff || touch x",
        "git diff | tee x",
        "git diff & touch x",
        "git diff\ntouch x",
        "git diff > x",
        "git diff >> x",
        "git diff < x",
        "git diff $(touch x)",
        "git diff `touch x`",
        "git diff \"$(touch x)\"",
        "git diff <(touch x)",
        "git diff $HOME",
        "git diff \\'; touch x #'",
        "git difftool",
        "X=1 git diff",
        "'git diff' x",
        "./git diff",
        "touch x; git diff",
    ];
    let project = workshop("{allow: ['shell(git diff *)', 'shell(echo *)']}");
    let paused = attempt(&project, &stretches.map(shell), &[]).exits(4);
    assert_eq!(each(&paused.json()["pending"]).len(), stretches.len());
    assert_eq!(
        results(&project, &[shell("echo 'a; $b' \"c | d\"")]),
        ["a; $b c | d"]
    );

    let project = workshop("{mode: allow_all, allow: shell, deny: 'shell(rm *)'}");
    let hidden = [
        "rm src/a.txt",
        "true; rm src/a.txt",
        "env rm src/a.txt",
        "/bin/rm src/a.txt",
        "'r'm src/a.txt",
        "sh -c 'rm src/a.txt'",
        "echo $(rm src/a.txt)",
    ];
    results(&project, &hidden.map(shell))
        .iter()
        .for_each(|result| assert_has(result, "the rule `shell(rm *)` forbids it"));
    attempt(&project, &[shell("x=r; ${x}m src/a.txt")], &[]).exits(4);

    let project = workshop("{mode: allow_all, allow: shell, deny: 'shell(rm * src/a.txt)'}");
    let padded = format!("rm {}src/a.txt", "-f ".repeat(70));
    attempt(&project, &[shell(&padded)], &[]).exits(4);
    assert!(project.has("work/src/a.txt"));
}

#[test]
fn the_sandbox_holds_or_the_command_waits_for_a_person() {
    let project = workshop("{mode: allow_all, deny: 'read_file(secrets/**)'}");
    let first = attempt(
        &project,
        &[shell(
            "echo new > src/new && cat src/new && echo t > $TMPDIR/t && cat $TMPDIR/t",
        )],
        &[],
    );
    if first.code == 4 {
        return drop(first.tells("no sandbox"));
    }
    assert_eq!(project.results(), ["new\nt"]);
    let port = project
        .server
        .url
        .trim_end_matches("/v1")
        .rsplit(':')
        .next()
        .unwrap()
        .to_owned();
    let escapes = [
        "cat ../outside/secret",
        "cat out/secret",
        "cat ../home/.ssh/key",
        "cat .env",
        "cat app/.env.local",
        "cat team.yaml",
        "cat store.db",
        "cat secrets/key",
        "cat /proc/$PPID/environ",
        "ln .env src/h",
        "mv .env src/h",
        "rm .env",
        "echo x >> team.yaml",
        "echo x >> own.sh",
        "echo x >> .git/config",
        "touch .git/new",
        "echo x > ../outside/new",
        "echo x > dangling",
        "env | grep SECRET",
        &format!("bash -c 'echo > /dev/tcp/127.0.0.1/{port}'"),
    ];
    let before = snapshot(&project);
    for (result, command) in results(&project, &escapes.map(shell)).iter().zip(escapes) {
        assert!(
            result.starts_with("Error:") && !result.contains("SECRET"),
            "{command}: {result}"
        );
    }
    let read_only = workshop("{mode: read_only, allow: 'shell(touch *)'}");
    assert_has(
        &results(&read_only, &[shell("touch src/new")])[0],
        "Permission denied",
    );
    assert!(snapshot(&project) == before);
}

#[test]
fn each_mode_passes_asks_or_refuses() {
    let calls = [
        ("read_file", json!({"path": "src/a.txt"})),
        ("write_file", json!({"path": "src/b", "content": "x"})),
        shell("true"),
    ];
    for (mode, asked, refused) in [
        ("ask", 2, 0),
        ("read_only", 0, 2),
        ("accept_edits", 1, 0),
        ("allow_all", 0, 0),
    ] {
        let ran = attempt(
            &workshop("{allow_unsandboxed: true}"),
            &calls,
            &["--permission-mode", mode],
        );
        let errors = ran
            .steps("tool")
            .iter()
            .filter(|step| step["error"] == "refused")
            .count();
        assert_eq!(
            (each(&ran.json()["pending"]).len(), errors),
            (asked, refused),
            "{mode}"
        );
    }
    assert_has(
        &results(
            &workshop("{allow: 'read_file(.env)'}"),
            &[("read_file", json!({"path": ".env"}))],
        )[0],
        "SECRET",
    );
}

#[test]
fn a_nested_agent_never_has_more_than_the_run() {
    let team = "{permissions: {mode: read_only}, agents: {A: {tools: [as_tool: B]}, B: {tools: write_file, permissions: {mode: allow_all, allow: write_file}}}}";
    let replies = [
        call("b", json!({"input": "Go."})),
        call("write_file", json!({"path": "x", "content": ""})),
        say("No."),
        say("No."),
    ];
    let project = Project::new(team).replies(replies);
    project.run().ok();
    assert_has(&project.requests()[2].results()[0], "read-only");
    Project::new("{permissions: {deny: [shel]}, agents: {A: {tools: shell}}}")
        .run()
        .exits(2)
        .tells("did you mean `shell`?");
}

#[test]
fn an_edit_shows_a_diff_and_keeps_line_ends_and_modes() {
    let project = workshop("{}");
    project.write("work/run.sh", "one\r\ntwo\r\ntwo\r\n");
    std::fs::set_permissions(
        project.path("work/run.sh"),
        std::fs::Permissions::from_mode(0o750),
    )
    .unwrap();
    let edit = |old: &str| {
        (
            "edit_file",
            json!({"path": "run.sh", "old_string": old, "new_string": "1\n2"}),
        )
    };
    let paused = attempt(
        &project,
        &[edit("two"), edit("three"), edit("one\ntwo")],
        &[],
    )
    .exits(4)
    .tells("-one")
    .tells("+1");
    project
        .cli(&["approve", &paused.text("/pending/0/id")])
        .ok();
    assert!(
        project.results()[0].contains("more than once")
            && project.results()[1].contains("is not in the file")
    );
    assert_eq!(project.read("work/run.sh"), "1\r\n2\r\ntwo\r\n");
    assert_eq!(
        project
            .path("work/run.sh")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o750
    );

    let project = workshop("{mode: accept_edits}");
    project.write("work/mixed", "a\r\nb\r\na\nb\n");
    let mixed =
        json!({"path": "mixed", "old_string": "a\nb", "new_string": "c\nd", "replace_all": true});
    results(&project, &[("edit_file", mixed)]);
    assert_eq!(project.read("work/mixed"), "c\r\nd\r\nc\nd\n");
}

#[test]
fn reading_and_searching_are_paged_and_honour_gitignore() {
    let project = workshop("{}")
        .file("work/.gitignore", "built/")
        .file("work/built/b.txt", "two")
        .file("work/long.md", &"row\n".repeat(300));
    let calls = [
        (
            "read_file",
            json!({"path": "long.md", "offset": 2, "limit": 1}),
        ),
        (
            "grep",
            json!({"pattern": "TWO$", "ignore_case": true, "glob": "*.txt"}),
        ),
        ("glob", json!({"pattern": "*.txt"})),
        ("grep", json!({"pattern": "^row"})),
    ];
    let results = results(&project, &calls);
    assert_eq!(
        results[..3],
        [
            "2\trow\n[There is more. To go on, call read_file with offset 3.]",
            "src/a.txt:2:two",
            "src/a.txt"
        ]
    );
    assert_has(&results[3], "long.md:250:row\n[50 more are not shown");
}

#[test]
fn web_fetch_refuses_local_addresses_unless_a_rule_names_the_host() {
    let page = async |uri: axum::http::Uri| match uri.query() {
        Some(next) => {
            axum::response::IntoResponse::into_response(axum::response::Redirect::to(next))
        }
        None => axum::response::IntoResponse::into_response(axum::response::Html(
            "<h1>Buns</h1><script>x()</script>",
        )),
    };
    let site = listen(axum::Router::new().fallback(page));
    let (by_name, fetch) = (site.replace("127.0.0.1", "localhost"), |url: &str| {
        ("web_fetch", json!({"url": url}))
    });
    let urls = [
        &site,
        &by_name,
        &site.replace("127.0.0.1", "2130706433"),
        &site.replace("127.0.0.1", "[::ffff:127.0.0.1]"),
    ];
    let refused = results(
        &workshop("{mode: allow_all, allow: 'web_fetch(*)'}"),
        &urls.map(|url| fetch(url)),
    );
    refused
        .iter()
        .for_each(|result| assert_has(result, "private or local"));
    let allowed = results(
        &workshop("{mode: allow_all, allow: 'web_fetch(127.0.0.1)'}"),
        &[
            fetch(&format!("{site}/?/page")),
            fetch(&format!("{site}/?{by_name}")),
        ],
    );
    assert_eq!(allowed[0], "# Buns");
    assert_has(&allowed[1], "localhost is a private or local");
}

#[test]
fn instructions_take_in_an_agents_file_as_it_is() {
    let team =
        "agents: {A: {instructions: [Help., {file: AGENTS.md}, {file: gone.md, optional: true}]}}";
    let project = Project::new(team)
        .file("AGENTS.md", "Use ${HOME} and {{ x }}.")
        .replies([say("Hi.")]);
    project.run().ok();
    assert_eq!(
        project.requests()[0].instructions(),
        "Help.\n\nUse ${HOME} and {{ x }}.\n"
    );
}

#[test]
fn searches_take_negated_and_absolute_patterns_and_show_the_match_of_a_long_line() {
    let project = workshop("{}");
    project.write("work/long.js", format!("{0} needle {0}", "x".repeat(5000)));
    let found = results(
        &project,
        &[
            ("grep", json!({"pattern": "needle"})),
            ("grep", json!({"pattern": "needle|two", "glob": "!*.js"})),
            ("glob", json!({"pattern": project.path("work/src/*.txt")})),
        ],
    );
    assert!(
        found[0].contains("x needle x") && found[0].len() < 400,
        "{}",
        found[0]
    );
    assert_eq!(found[1..], ["own.sh:2:two\nsrc/a.txt:2:two", "src/a.txt"]);
}
