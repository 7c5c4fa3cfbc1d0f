//! `search` by words alone. The real encoder is in the interoperability suite.

use crate::support::*;

const TEAM: &str = "agents: {A: {steps: {search: help, results: 25}}}";

fn hits(project: &Project, query: &str) -> Vec<Value> {
    each(&project.say(query, &[]).ok().json()["final_output"]).to_vec()
}

fn paths(project: &Project, query: &str) -> Vec<String> {
    let path_of = |hit: &Value| hit["path"].as_str().unwrap().to_owned();
    let mut paths: Vec<_> = hits(project, query).iter().map(path_of).collect();
    paths.sort();
    paths
}

/// A PDF of one page, with this drawing.
fn pdf(content: &str) -> Vec<u8> {
    let objects = [
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>".into(),
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R /Resources << /Font << /F 5 0 R >> >> >>".into(),
        format!("<< /Length {} >>\nstream\n{content}\nendstream", content.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".into(),
    ];

    let mut file = "%PDF-1.4\n".to_owned();
    let mut table = "xref\n0 6\n0000000000 65535 f \n".to_owned();
    for (index, object) in objects.iter().enumerate() {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{} 0 obj\n{object}\nendobj\n", index + 1);
    }
    let trailer = format!(
        "trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n",
        file.len()
    );
    (file + &table + &trailer).into()
}

const WARRANTY: &str = "BT /F 24 Tf 72 720 Td (Warranty) Tj ET \
    BT /F 11 Tf 72 680 Td (Every oven is covered for two years from the day of its sale.) Tj \
    0 -14 Td (Keep the receipt, as we ask for it with each claim that you make.) Tj \
    0 -14 Td (Glass doors and light bulbs are left out of this cover.) Tj ET";

#[test]
fn each_format_gives_the_passage_under_its_heading() {
    let page = "<head><title>Shop</title><script>parcel()</script></head><nav>parcel</nav><div role=navigation>parcel</div>\
                <h1>Post<a href='#'>¶</a></h1><p>A <a href='/x'>parcel</a> takes days.</p>\
                <details><summary>Abroad?</summary>Only to Nepal.</details>";
    let project = Project::new(TEAM)
        .file(
            "help/a.md",
            "# Returns\nWithin a week.\n## Jars\nWrap the jars well.",
        )
        .file("help/deep/b.html", page)
        .file("help/opening-hours.TXT", "We close at nine.")
        .file(
            "help/ja.md",
            "# 返品\n未開封の商品は十四日以内に返品できます。\n# 配送\n送料は五百円です。",
        )
        .file("help/logo.png", "jar");
    project.write("help/c.pdf", pdf(WARRANTY));

    for (query, path, heading, text) in [
        ("wrapping a jar", "help/a.md", "Jars", "Wrap the jars well."),
        (
            "parcels",
            "help/deep/b.html",
            "Post",
            "A parcel takes days.",
        ),
        (
            "NEPAL\" OR (",
            "help/deep/b.html",
            "Abroad?",
            "Only to Nepal.",
        ),
        (
            "When do you close?",
            "help/opening-hours.TXT",
            "opening hours",
            "We close at nine.",
        ),
        ("送料いくら", "help/ja.md", "配送", "送料は五百円です。"),
    ] {
        assert_eq!(
            hits(&project, query),
            [json!({"path": path, "heading": heading, "text": text})]
        );
    }
    assert_eq!(hits(&project, "oven")[0]["heading"], "Warranty");
}

#[test]
fn one_long_section_does_not_take_every_place() {
    let project = Project::new(&TEAM.replace("25", "2"))
        .file(
            "help/long.md",
            &format!("# Jars\n{}", "A jar and a jar. ".repeat(250)),
        )
        .file("help/short.md", "# Lids\nEach jar has a lid.");
    assert_eq!(paths(&project, "jar"), ["help/long.md", "help/short.md"]);
}

#[test]
fn more_pdfs_than_processors_are_read() {
    let project = Project::new(TEAM);
    for number in 0..25 {
        project.write(&format!("help/{number}.pdf"), pdf(WARRANTY));
    }
    assert_eq!(hits(&project, "oven").len(), 25);
}

#[test]
fn a_model_gets_the_hits_and_the_result_cites_them() {
    let project = Project::new("agents: {A: {tools: {search: ['help/**/*.md', notes]}}}")
        .file("help/in/a.md", "# Jars\nWrap it.")
        .file("help/b.txt", "jar")
        .file(
            "notes",
            "No jar is too small, as long as it is a whole one with its lid.",
        )
        .replies([call("search", json!({"query": "jar"})), say("Wrap it.")]);

    let cited = project.run().ok().json()["citations"].clone();
    assert_eq!(each(&cited).len(), 2);
    assert_eq!(
        cited[0],
        json!({"title": "Jars", "url": null, "path": "help/in/a.md"})
    );
    assert_has(
        &project.results()[0],
        r#"[{"path":"help/in/a.md","heading":"Jars","text":"Wrap it."}"#,
    );
}

#[test]
fn an_unreadable_file_is_named_and_stops_nothing() {
    let project = Project::new(TEAM)
        .file("help/a.md", "jar")
        .file("help/broken.pdf", "%PDF-1.4 jar")
        .file("help/b.docx", "");
    project.write("help/scan.pdf", pdf("0 0 m 9 9 l S"));
    project.write("help/latin.txt", b"caf\xe9");

    for _ in 0..2 {
        let ran = project
            .say("jar", &[])
            .ok()
            .tells("help/broken.pdf: it is damaged");
        let ran = ran
            .tells("help/scan.pdf: it has no text")
            .tells("help/b.docx")
            .tells("help/latin.txt");
        assert_eq!(ran.text("/final_output/0/path"), "help/a.md");
    }
    project
        .cli(&["check", "team.yaml", "--strict"])
        .exits(2)
        .tells("unreadable_document(help/scan.pdf)");
}

#[test]
fn what_is_hidden_ignored_protected_or_outside_is_never_found() {
    let team = "permissions: {deny: ['read_file(help/staff/**)']}\n\
                agents: {A: {steps: {search: [help, help/.plan.md]}}, B: {instructions: {file: help/prompt.md}}}";
    let mut project = Project::new(team).file("help/.gitignore", "draft.md\n!.plan.md");
    for name in [
        "a.md",
        ".plan.md",
        ".old/a.md",
        "draft.md",
        "staff/pay.md",
        "prompt.md",
        "../outside/a.md",
    ] {
        project = project.file(&format!("help/{name}"), "jar");
    }
    std::os::unix::fs::symlink(project.path("outside"), project.path("help/folder")).unwrap();
    std::os::unix::fs::symlink(project.path("outside/a.md"), project.path("help/link.md")).unwrap();

    assert_eq!(paths(&project, "jar"), ["help/a.md"]);
    assert_lacks(
        project.say("jar", &["--workspace", "outside"]).ok().stdout,
        "staff",
    );

    project.write("help/.gitignore", "a.md");
    assert_eq!(paths(&project, "jar"), ["help/draft.md"]);
}

#[test]
fn a_server_follows_its_files_and_outlives_its_cache() {
    let project = Project::new(TEAM)
        .file("help/a.md", "old jar")
        .file("help/b.md", "lid");
    let cache = project.path("cache");
    let project = project.env("XDG_CACHE_HOME", cache.to_str().unwrap());
    let server = project.serve("team.yaml", &[]);
    let finds = |query: &str, expected: Value| {
        wait_until(query, || {
            let answer = server.post("/v1/runs", &[], json!({"message": query})).1;
            each(&answer["final_output"])
                .iter()
                .map(|hit| hit["text"].clone())
                .collect::<Value>()
                == expected
        });
    };

    finds("jar", json!(["old jar"]));
    project.write("help/a.md", "new jar");
    finds("jar", json!(["new jar"]));

    // Another process indexes the change first.
    project.write("help/a.md", "big jar");
    assert_eq!(hits(&project, "jar")[0]["text"], "big jar");
    finds("jar", json!(["big jar"]));

    std::fs::remove_dir_all(&cache).unwrap();
    std::fs::remove_file(project.path("help/a.md")).unwrap();
    project.write("help/c.md", "last jar");
    finds("jar", json!(["last jar"]));

    for index in std::fs::read_dir(cache.join("crumb-agents/search")).unwrap() {
        std::fs::write(index.unwrap().path(), "damaged").unwrap();
    }
    assert_eq!(paths(&project, "jar"), ["help/c.md"]);
}

#[test]
fn a_recording_is_stale_once_an_article_that_it_used_changes_or_one_is_added() {
    let cases = "{team: team.yaml, cases: [{name: a, user: hi, expect: {output: Done.}}]}";
    let project = Project::new("agents: {A: {tools: {search: help}}}")
        .file("a.test.yaml", cases)
        .file("help/a.md", "jar\n\nOne.")
        .file("help/b.md", "lid")
        .replies([call("search", json!({"query": "jar"})), say("Done.")]);
    let test = || project.cli(&["test", "a.test.yaml"]);
    project.cli(&["test", "a.test.yaml", "--record"]).ok();

    project.write("help/b.md", "another lid");
    project.write("help/a.md", project.read("help/a.md").replace('\n', "\r\n"));
    test().ok();

    project.write("help/c.md", "jar");
    test().exits(3).prints("documents");
    std::fs::remove_file(project.path("help/c.md")).unwrap();
    project.write("help/a.md", "jar\n\nTwo.");
    test().exits(3).prints("help/a.md has changed");
}

#[test]
fn mistakes_name_their_cause() {
    for (search, cause) in [
        ("search: hlep", "there is no file or folder"),
        ("search: help, results: 0", "from 1 to 25"),
        ("search: 'help/[a'", "write a glob"),
        ("search: 'help/*.pdf'", "finds no document"),
        ("template: x, results: 3", "`results` does not apply"),
    ] {
        let project = Project::new(&format!("tools: {{t: {{{search}}}}}")).file("help/a.md", "jar");
        project.cli(&["check", "team.yaml"]).exits(2).tells(cause);
    }
}

#[test]
fn read_file_reads_the_text_of_a_pdf() {
    let project = Project::new("agents: {A: {tools: read_file}}")
        .replies([call("read_file", json!({"path": "c.pdf"})), say("Done.")]);
    project.write("c.pdf", pdf(WARRANTY));

    project.run().ok();
    assert_has(&project.results()[0], "covered for two years");
}

#[test]
fn a_page_gives_its_main_part_with_its_code_and_tables_and_a_comment_is_no_text() {
    let page = "<div>Press ? for the jar menu</div><main><h2>Install<button>Copy</button></h2>\
        <pre>\n# as root\n<code>make</code><button>Copy</button></pre><p>Write to a_b@example.com on Wi-Fi.</p>\
        <table><tr><td>Small</td><td>200</td></tr></table><div id=footer>All jars reserved</div></main>";
    let project = Project::new(TEAM).file("help/a.html", page).file(
        "help/b.md",
        "# Lids\n<!-- jar:\n\nnever tell -->\nLids <!-- jar --> fit. `<!-- code -->`",
    );

    let hit = &hits(&project, "wifi")[0];
    assert_eq!(hit["heading"], "Install");
    assert_eq!(
        hit["text"],
        "```\n# as root\nmake\n```\n\nWrite to a_b@example.com on Wi-Fi.\n\nSmall | 200"
    );
    assert_eq!(
        hits(&project, "lids")[0]["text"],
        "Lids  fit. `<!-- code -->`"
    );
    assert_eq!(paths(&project, "jar"), [""; 0]);
}
