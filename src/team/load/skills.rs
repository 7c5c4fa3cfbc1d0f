//! Loads an agent's `skills`, and makes the tool with which it reads them.
//!
//! Real collections break the specification's limits, so a skill is loaded whatever its front
//! matter is like.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::WalkBuilder;
use serde_json::{Map, json};

use super::Loader;
use crate::team::{
    Action, ActionKind, DEFAULT_TIMEOUT, LOAD_SKILL, SKILL_FILE, Schema, Signature, Skill, Tool,
    ToolKind,
};
use crate::yaml::{self, Node, Problems, Source, Span};
use crate::{documents, text};

/// How far below a named folder skills are looked for.
const MAX_DEPTH: usize = 5;

impl Loader<'_> {
    /// Loads the skills in the folders that an agent names.
    pub(super) fn skills(&mut self, agent: &Node) -> Arc<[Skill]> {
        let mut skills: Vec<Skill> = Vec::new();

        for entry in agent.items_of("skills") {
            for file in self.skill_files(entry) {
                let Some(source) = self.read_file(&entry.with_text(&file.to_string_lossy())) else {
                    continue;
                };
                let Some(skill) = parse_skill(&source) else {
                    continue;
                };

                match skills.iter().find(|known| known.name == skill.name) {
                    None => skills.push(skill),
                    Some(known) if known.folder == skill.folder || known.body == skill.body => {}
                    Some(known) => {
                        let [first, second] =
                            [known, &skill].map(|it| text::display_path(&it.folder));
                        let message = format!(
                            "the skills in {first} and {second} are both named `{}`",
                            skill.name
                        );
                        self.problems.add(
                            &entry.span,
                            message,
                            "rename one, or list only the folders that you need",
                        );
                    }
                }
            }
        }
        skills.into()
    }

    /// Finds the `SKILL.md` files that one entry names. A stored run keeps those that it began with.
    fn skill_files(&mut self, entry: &Node) -> Vec<PathBuf> {
        if !self.check_path_is_fixed(entry) {
            return Vec::new();
        }

        let root: PathBuf = entry.path().components().collect();
        let mut files: Vec<PathBuf> = if self.definition.is_from_disk {
            files_below(&root)
        } else {
            let stored = self.definition.files().map(|(path, _)| path);
            stored
                .filter(|path| path.starts_with(&root))
                .map(PathBuf::from)
                .collect()
        };
        files.retain(|file| {
            file.file_name()
                .is_some_and(|name| name.eq_ignore_ascii_case(SKILL_FILE))
        });
        files.sort();

        // A `SKILL.md` inside another skill is one of that skill's files.
        let folders: Vec<PathBuf> = files
            .iter()
            .filter_map(|file| file.parent())
            .map(PathBuf::from)
            .collect();
        files.retain(|file| {
            !file
                .ancestors()
                .skip(2)
                .any(|outer| folders.iter().any(|it| it == outer))
        });

        if files.is_empty() {
            let message = format!("there is no {SKILL_FILE} in {}", text::display_path(&root));
            let help = "name a skill's folder, or a folder of them; a path is relative to the file that names it";
            self.problems.add(&entry.span, message, help);
        }
        files
    }
}

/// Lists what is in a folder, apart from what is hidden. Skills are often installed as links.
fn files_below(root: &Path) -> Vec<PathBuf> {
    let mut walk = WalkBuilder::new(root);
    walk.standard_filters(false)
        .hidden(true)
        .follow_links(true)
        .max_depth(Some(MAX_DEPTH))
        .filter_entry(|entry| entry.file_name() != "node_modules");
    walk.build()
        .flatten()
        .map(|entry| entry.into_path())
        .collect()
}

/// Reads a `SKILL.md`. Returns None for a skill that says that no model may load it.
fn parse_skill(source: &Source) -> Option<Skill> {
    let (front_matter, body) = documents::split_front_matter(&source.text);
    let fields = yaml_fields(front_matter).unwrap_or_else(|| loose_fields(front_matter));
    let field = |name: &str| {
        let (_, value) = fields
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(value.trim()).filter(|value| !value.is_empty())
    };

    let flag = field("disable-model-invocation").and_then(|value| value.split(['#', ' ']).next());
    if flag.is_some_and(|flag| ["true", "yes", "on"].contains(&flag.to_lowercase().as_str())) {
        return None;
    }

    let folder = source.path.parent()?;
    let first_line = body
        .lines()
        .find(|line| line.starts_with(char::is_alphanumeric));
    let folder_name = folder.file_name().unwrap_or_default().to_string_lossy();
    let on_one_line = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");

    Some(Skill {
        name: on_one_line(field("name").unwrap_or(&folder_name)),
        description: on_one_line(field("description").or(first_line).unwrap_or_default()),
        body: body.trim().into(),
        folder: folder.into(),
    })
}

/// Returns the keys and the texts of front matter, or None unless it is a YAML mapping.
fn yaml_fields(front_matter: &str) -> Option<Vec<(String, String)>> {
    let source = Arc::new(Source {
        path: SKILL_FILE.into(),
        text: front_matter.into(),
    });
    let root = yaml::parse(&source, &mut Problems::default()).filter(Node::is_map)?;

    let scalars = root
        .entries()
        .iter()
        .filter(|(_, value)| value.is_scalar() && !value.is_null());
    Some(
        scalars
            .map(|(key, value)| (key.text().into(), value.text().into()))
            .collect(),
    )
}

/// Reads front matter that is not YAML, such as `description: Use when: it rains`. A line that is
/// not indented begins a field, and an indented one continues it.
fn loose_fields(front_matter: &str) -> Vec<(String, String)> {
    let mut fields: Vec<(String, String)> = Vec::new();
    for line in front_matter.lines().filter(|line| !line.starts_with('#')) {
        if !line.starts_with(char::is_whitespace)
            && let Some((key, value)) = line.split_once(':')
        {
            let is_block = matches!(value.trim().trim_end_matches(['-', '+']), ">" | "|");
            fields.push((key.trim().into(), if is_block { "" } else { value }.into()));
        } else if let Some((_, value)) = fields.last_mut() {
            *value += &format!(" {line}");
        }
    }

    for (_, value) in &mut fields {
        let inside = |quote| value.trim().strip_prefix(quote)?.strip_suffix(quote);
        if let Some(unquoted) = inside('"').or_else(|| inside('\'')) {
            *value = unquoted.into();
        }
    }
    fields
}

/// Makes the tool that loads one of `skills`, or one of its files.
pub(super) fn skill_tool(skills: &Arc<[Skill]>, span: &Span) -> Arc<Tool> {
    let names: Vec<_> = skills.iter().map(|skill| &skill.name).collect();
    let file = "A file of the skill to read in place of its instructions, as the skill names it.";
    let properties = Map::from_iter([
        ("name".into(), json!({"type": "string", "enum": names})),
        (
            "file".into(),
            json!({"type": "string", "description": file}),
        ),
    ]);
    let signature = Signature {
        name: LOAD_SKILL.into(),
        description: "Load a skill's instructions, or one of its files.".into(),
        parameters: Schema::of_properties(properties, vec!["name".into()]),
    };

    let action = Action {
        kind: ActionKind::LoadSkill(skills.clone()),
        span: span.clone(),
        written: json!({"skills": names}),
        depends_on: Vec::new(),
        data: None,
        timeout: DEFAULT_TIMEOUT,
    };
    Arc::new(Tool {
        idempotent: true,
        ..Tool::new(signature, span.clone(), ToolKind::Action(action.into()))
    })
}
