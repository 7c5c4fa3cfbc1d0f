use crate::support::*;

fn looping(limits: &str) -> Project {
    Project::new(&format!(
        "{{limits: {limits}, agents: {{A: {{instructions: A, tools: [as_tool: B]}}, B: {{}}}}}}"
    ))
    .answering(|request| {
        if request.instructions() == "A" && request.results().len() < 3 {
            call("b", json!({"input": "x"}))
        } else {
            say("Done.")
        }
    })
}

#[test]
fn a_budget_covers_nested_agents_and_resume_can_raise_it() {
    for (limit, value, more) in [
        ("max_requests", "3", "9"),
        ("max_total_tokens", "300", "9000"),
    ] {
        let project = looping(&format!("{{{limit}: {value}}}"));
        let ran = project.run().exits(6).tells(&format!("{limit} ({value})"));
        assert_eq!(
            (ran.text("/error/kind").as_str(), project.requests().len()),
            ("budget", 3)
        );
        project.cli(&["resume", &ran.text("/run")]).exits(6);
        project
            .cli(&[
                "resume",
                &ran.text("/run"),
                &format!("--{}", limit.replace('_', "-")),
                more,
            ])
            .ok();
        assert_eq!(project.requests().len(), 7);
    }
}

#[test]
fn the_timeout_ends_a_run_that_hangs() {
    let project = looping("{timeout: 300ms}").replies([say("Never.").after(60_000)]);
    let run = project.run().exits(6).tells("timeout (300ms)").text("/run");
    project.cli(&["resume", &run, "--timeout", "1m"]).ok();
}
