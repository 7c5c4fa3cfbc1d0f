//! Reports things that would load, and then quietly do something other than their author meant.

use super::Loader;
use crate::team::{Agent, Checks, Condition, Judge, Schema, Template};
use crate::text;
use crate::yaml::{Node, Span};

/// The keys of texts that a model or a user reads.
const PROSE_KEYS: [&str; 9] = [
    "instructions",
    "description",
    "handoff_description",
    "tool_description",
    "arg_description",
    "template",
    "message",
    "on_error",
    "examples",
];
/// The extensions of files that usually hold a prompt.
const PROMPT_EXTENSIONS: [&str; 7] = ["md", "markdown", "txt", "prompt", "j2", "jinja", "jinja2"];

impl Loader<'_> {
    /// Reports a problem, unless the definition comes from the store. A stored run must be able to
    /// go on under the files that it began with, whatever is wrong with them.
    fn refuse_in_new_files(
        &mut self,
        span: &Span,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        if self.definition.is_from_disk {
            self.problems.add(span, message, help);
        }
    }

    /// Reports prose under `node` that a YAML comment may cut short: in
    /// `Orders look like #W123. Never refund.`, YAML drops all from the `#`.
    pub(super) fn check_not_cut_by_comments(&mut self, node: &Node, is_prose: bool) {
        for (key, value) in node.entries() {
            let is_prose = PROSE_KEYS.contains(&key.text());
            self.check_not_cut_by_comments(value, is_prose);

            let after_key = &key.span.source.text[key.span.range.end..];
            if is_prose && value.is_null() && after_key.starts_with(": #") {
                let message = "YAML reads all of this text as a comment";
                self.refuse_in_new_files(&key.span, message, "quote it, or remove the key");
            }
        }
        if node.is_list() {
            for item in node.items() {
                self.check_not_cut_by_comments(item, is_prose);
            }
        }

        let Some(comment) = node.comment_after() else {
            return;
        };

        // A setting often has a comment, so there only the start of a template or a pattern counts.
        let is_plainly_a_comment = if is_prose {
            node.text().ends_with(['.', '!', '?']) && comment.starts_with(char::is_whitespace)
        } else {
            !comment.starts_with("{{") && !comment.starts_with('\\')
        };
        if !is_plainly_a_comment {
            self.refuse_in_new_files(
                &node.span,
                "YAML reads the `#` after this text as the start of a comment",
                "quote the whole value, or put two spaces before the `#` if it is a comment",
            );
        }
    }

    /// Reports instructions that are only a file's path, where `{file: ...}` was meant.
    pub(super) fn check_is_no_path(&mut self, instructions: &Node) {
        let text = instructions.text().trim();
        let has_extension = text
            .rsplit_once('.')
            .is_some_and(|(_, end)| PROMPT_EXTENSIONS.contains(&end));
        let is_one_word = !text.contains(char::is_whitespace);

        if (is_one_word && has_extension)
            || ((is_one_word || has_extension) && instructions.path().is_file())
        {
            let help = format!("write `{{file: {text}}}` to read the file");
            self.refuse_in_new_files(
                &instructions.span,
                "the model would be sent this path, and not the file",
                help,
            );
        }
    }

    /// Reports a path that holds `{{ }}` or `${ }`. Returns false if the path is refused.
    pub(super) fn check_path_is_fixed(&mut self, path: &Node) -> bool {
        let is_template = Template::has_jinja(path.text()) || path.text().contains("${");
        if !is_template {
            return true;
        }

        let help =
            "files are read before any run; use a tool, or `data`, to choose a text by a var";
        self.refuse_in_new_files(&path.span, "a path cannot hold `{{ }}` or `${ }`", help);
        !self.definition.is_from_disk
    }

    /// Reports a guardrail's agent whose output schema lacks the fields of its verdict, since it
    /// would block every text.
    pub(super) fn check_judges(&mut self, team: &Checks, agents: &[Agent]) {
        let all_checks = agents.iter().map(|agent| &agent.checks).chain([team]);

        for guardrail in all_checks.flat_map(Checks::guardrails) {
            let Judge::Agent(judge) = guardrail.judge else {
                continue;
            };
            let judge = &agents[judge.0];
            // After a handoff, another agent's schema shapes the answer.
            if !judge.handoffs.is_empty() {
                continue;
            }
            let Some(schema) = &judge.output else {
                continue;
            };

            if let Some(condition) = &guardrail.trip_when {
                self.check_verdict_fields(&guardrail.span, condition, schema);
                continue;
            }

            let can_be_boolean = |field: &serde_json::Value| {
                field["type"].as_str().is_none_or(|kind| kind == "boolean")
            };
            if !schema.property("tripwire").is_some_and(can_be_boolean) {
                let message = format!(
                    "the `output_schema` of {} has no boolean `tripwire`",
                    judge.name
                );
                self.refuse_in_new_files(
                    &guardrail.span,
                    message,
                    "add `tripwire: boolean` to it, or give the guardrail a `trip_when`",
                );
            }
        }
    }

    /// Reports each field of `output` that a `trip_when` reads and the judge's schema lacks.
    fn check_verdict_fields(&mut self, span: &Span, trip_when: &Condition, schema: &Schema) {
        for name in trip_when.names() {
            if let ["output", field, ..] = name.split('.').collect::<Vec<_>>()[..]
                && field != "get"
                && schema.is_closed()
                && schema.property(field).is_none()
            {
                let message = format!("the judge's `output_schema` has no `{field}`");
                self.problems
                    .add(span, message, text::suggest(field, schema.names()));
            }
        }
    }
}
