use crate::support::*;

fn hooked(hooks: &str, approval: bool) -> Project {
    let tool = format!(
        "{{name: pay, parameters: {{n: {{type: integer, maximum: 9}}}}, bind: {{who: C7}}, sh: tee ledger, needs_approval: {approval}}}"
    );
    Project::new(&format!("agents: {{A: {{tools: {tool}}}}}\nhooks: {hooks}"))
        .replies([call("pay", json!({"n": 5}))])
        .answering(|_| say("Done."))
}

#[test]
fn before_tool_denies_unless_it_clearly_allows() {
    for (hook, told) in [
        ("template: {decision: deny, reason: not today}", "not today"),
        ("sh: exit 1", "exit code 1"),
        ("sh: echo yes", "did not answer with a decision"),
        (
            "template: {desicion: deny}",
            "did not answer with a decision",
        ),
        ("sh: sleep 60, timeout: 100ms", "timed out"),
        ("template: {args: {n: 99}}", "maximum"),
    ] {
        let project = hooked(&format!("{{before_tool: {{tools: 'p*', {hook}}}}}"), true);
        project.run().ok();
        assert_has(&project.results()[0], told);
        assert!(!project.has("ledger"));
    }
}

#[test]
fn before_tool_changes_arguments_but_lifts_no_approval_and_no_binding() {
    let project = hooked(
        "{before_tool: {template: {decision: allow, args: {n: '{{ args.n - 1 }}', who: C1}}}}",
        true,
    );
    let paused = project.run().exits(4);
    assert_eq!(
        paused.json()["pending"][0]["args"],
        json!({"n": 4, "who": "C7"})
    );
    project
        .cli(&["approve", &paused.text("/pending/0/id")])
        .ok();
    assert_eq!(project.read("ledger"), "{\"n\":4,\"who\":\"C7\"}\n");
}

#[test]
fn before_tool_can_ask_and_staff_are_told() {
    let project = hooked(
        "{before_tool: {template: {decision: ask, reason: large}}, on_pause: {sh: cat > paused}, on_end: {sh: cat > ended}}",
        false,
    );
    let id = project.run().exits(4).tells("large").text("/pending/0/id");
    assert_has(project.read("paused"), &id);
    assert!(!project.has("ended"));
    project.cli(&["approve", &id]).ok();
    assert_has(project.read("ended"), "\"status\":\"completed\"");
}

#[test]
fn after_tool_replaces_or_withholds_the_result() {
    for (hook, told) in [
        (
            "template: {result: \"{{ result | replace('C7', '***') }}\"}",
            "\"who\":\"***\"",
        ),
        ("sh: exit 1", "the tool ran, but its result was withheld"),
    ] {
        let project = hooked(&format!("{{after_tool: {{{hook}}}}}"), false);
        project.run().ok();
        assert_has(&project.results()[0], told);
    }
}

#[test]
fn before_finish_sends_the_agent_back_within_its_turns() {
    let team = "agents: {A: {max_turns: 2, hooks: {before_finish: {template: \"{{ '' if 'please' in final_output else fail('Be polite.') }}\"}}}}";
    let project = Project::new(team)
        .replies([say("No."), say("No, please.")])
        .answering(|_| say("No."));
    assert_eq!(
        project.cli(&["run", "team.yaml", "hi"]).ok().stdout,
        "No, please.\n"
    );
    assert_eq!(project.requests()[1].user_messages(), ["hi", "Be polite."]);
    project.run().exits(6);
}
