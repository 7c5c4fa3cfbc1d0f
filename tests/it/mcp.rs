use crate::support::*;

const MENU: &str = "
    tools:
      price: {description: What it costs., parameters: {item: string, customer: string}, template: '{{ args.item }} for {{ args.customer }}'}
      broken: {template: \"{{ fail('out of stock') }}\"}
      key: {sh: echo $CRUMB_IDEMPOTENCY_KEY >> keys}";

/// The server notes its process id, then becomes the real one.
fn team(agents: &str, settings: &str) -> Project {
    let server = format!(
        "{{command: [sh, -c, 'echo $$ >> pids; exec \"$0\" mcp menu.yaml', '{BINARY}'], {settings}}}"
    );
    Project::new(&format!(
        "agents: {agents}\nmcp_servers: {{menu: {server}, other: {{command: [crumb-agents, mcp, menu.yaml]}}}}"
    ))
    .file("menu.yaml", MENU)
}

#[test]
fn a_servers_tools_are_offered_bound_and_called() {
    let project = team("{A: {mcp_servers: menu}}", "bind: {customer: C7}");
    let project = project.replies([
        call("price", json!({"item": "tea", "customer": "C1"})).and("broken", json!({})),
        say("Done."),
    ]);
    project.run().ok();
    assert_eq!(
        project.requests()[0].tools()[0]["parameters"]["required"],
        json!(["item"])
    );
    assert_eq!(project.results(), ["tea for C7", "Error: out of stock"]);
    assert!(!is_alive(&project.read("pids")));
}

#[test]
fn a_server_starts_only_if_the_run_can_reach_it_and_before_it_is_needed() {
    let project = team("{A: {}, B: {mcp_servers: menu}, C: {handoffs: B}}", "")
        .replies([say("Hi."), say("Never.").after(60_000)]);
    project.run().ok();
    assert!(!project.has("pids"));
    let child = project.spawn(&["run", "team.yaml", "hi", "--agent", "C", "--json"]);
    wait_until("the server starts during the first request", || {
        project.read_if_any("pids").ends_with('\n') && project.requests().len() == 2
    });
    signal(&child, "INT");
    assert_eq!(
        project.finish(child).exits(130).text("/status"),
        "cancelled"
    );
    wait_until("the server is gone", || {
        !is_alive(&project.read_if_any("pids"))
    });
}

#[test]
fn allow_lists_narrow_and_clashes_are_renamed() {
    let project = team(
        "{A: {mcp_servers: [menu, {name: other, tools: [price]}]}}",
        "tools: [price, key]",
    )
    .replies([say("Hi.")]);
    project.run().ok();
    assert_eq!(
        project.requests()[0].tool_names(),
        ["menu__price", "key", "other__price"]
    );
}

#[test]
fn a_setting_that_matches_nothing_is_an_error() {
    for (setting, cause) in [
        ("needs_approval: [prize]", "did you mean `price`?"),
        ("bind: {custmer: x}", "did you mean `customer`?"),
        ("tools: [nope]", "has no tool `nope`"),
    ] {
        team("{A: {mcp_servers: menu}}", setting)
            .run()
            .exits(2)
            .tells(cause);
    }
}

#[test]
fn a_servers_tool_can_need_approval_and_gets_the_idempotency_key() {
    let project = team("{A: {mcp_servers: menu}}", "needs_approval: [key]")
        .replies([call("key", json!({})), say("Done.")]);
    let call = project.run().exits(4).text("/pending/0/id");
    assert!(!project.has("keys"));
    project.cli(&["approve", &call]).ok();
    assert_eq!(project.read("keys").trim().len(), 32);
}

#[test]
fn a_server_that_cannot_start_shows_its_stderr() {
    let project = Project::new(
        "{agents: {A: {mcp_servers: s}}, mcp_servers: {s: {command: [sh, -c, 'echo no licence >&2; exit 7']}}}",
    );
    project
        .run()
        .exits(1)
        .tells("the MCP server `s` could not start")
        .tells("no licence");
}
