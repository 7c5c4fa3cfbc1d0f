//! Skills, as the Agent Skills specification defines them: instructions that an agent loads when
//! it needs them.

use std::path::PathBuf;

/// The name of the tool that loads a skill.
pub const LOAD_SKILL: &str = "load_skill";
/// The name of the file that makes a folder a skill.
pub const SKILL_FILE: &str = "SKILL.md";

/// One skill. Its texts are never templates.
pub struct Skill {
    /// The name by which the model loads it.
    pub name: String,
    /// What it is for, and when to use it.
    pub description: String,
    /// Its instructions.
    pub body: String,
    /// The folder that has its files.
    pub folder: PathBuf,
}

/// Returns the paragraph of an agent's instructions that lists its skills.
pub fn skill_catalog(skills: &[Skill]) -> String {
    let mut catalog = format!(
        "You have these skills. When a task fits one, first call `{LOAD_SKILL}` with its name, \
         and follow the instructions that you get."
    );
    for skill in skills {
        catalog += &format!("\n- {}: {}", skill.name, skill.description);
    }
    catalog
}
