//! `now`, `today` and `timezone`.

use crate::support::*;

const TEAM: &str = "agents: {A: {instructions: '{{ now }} {{ today }} {{ session }}'}}";

#[test]
fn the_time_is_in_the_teams_zone_or_else_the_systems() {
    for (setting, offset) in [("", "+09:00"), ("timezone: Asia/Kolkata", "+05:30")] {
        let project = Project::new(&format!("{TEAM}\n{setting}"))
            .env("TZ", "Asia/Tokyo")
            .replies([say("Hi.")]);
        project.run_with(&["--session", "s"]).ok();

        let instructions = project.requests()[0].instructions();
        let [now, today, "s"] = instructions.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{instructions}");
        };
        assert!(
            now.starts_with(today) && now.ends_with(offset) && today.len() == 10,
            "{instructions}"
        );
    }

    Project::new(&format!("{TEAM}\ntimezone: IST"))
        .run()
        .exits(2)
        .tells("there is no time zone `IST`");
}

#[test]
fn a_case_fixes_the_time_and_filters_work_on_it() {
    let team = r#"
        timezone: Asia/Kolkata
        tools: {t: {template: "{{ now }} {{ now | strftime('%A %H:%M') }} {{ today | add_days(-1) }}"}}"#;
    let cases = "
        team: team.yaml
        cases:
          - {name: local, now: 2027-03-01 09:30, call: t, expect: {output: '2027-03-01T09:30:00+05:30 Monday 09:30 2027-02-28'}}
          - {name: utc, now: 2027-02-28T20:00:00Z, call: t, expect: {output_contains: '2027-03-01T01:30:00+05:30'}}
          - {name: date, now: 2027-03-01, call: t, expect: {output_contains: 'Monday 00:00'}}";
    let project = Project::new(team).file("a.test.yaml", cases);
    project
        .cli(&["test", "a.test.yaml"])
        .ok()
        .prints("3 passed");

    project.write(
        "a.test.yaml",
        unindent(cases).replace("2027-03-01,", "1/3/2027,"),
    );
    project
        .cli(&["test", "a.test.yaml"])
        .exits(2)
        .tells("not a date or a time");
}

#[test]
fn a_recording_replays_with_the_time_that_it_was_made_at() {
    let project = Project::new(TEAM)
        .env("TZ", "Pacific/Kiritimati")
        .file(
            "a.test.yaml",
            "{team: team.yaml, cases: [{user: Hi, expect: {output: Hello.}}]}",
        )
        .replies([say("Hello."), say("Hello.")]);
    project.cli(&["test", "a.test.yaml", "--record"]).ok();
    let run = project.run().ok().text("/run");
    project
        .cli(&["test", "b.test.yaml", "--from-run", &run])
        .ok();

    // These zones are 25 hours apart, so the date there is always another.
    let project = project.env("TZ", "Pacific/Pago_Pago");
    project
        .cli(&["test", "a.test.yaml", "b.test.yaml"])
        .ok()
        .prints("2 passed");
    assert_has(project.read("b.recording.yaml"), "+14:00");
}
