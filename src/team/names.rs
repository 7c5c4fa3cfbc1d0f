//! How the names that people write become keys and legal tool names.

use crate::text;

pub const MAX_TOOL_NAME: usize = 64;
pub const TRANSFER: &str = "transfer_to_";
const HASH: usize = 6;

/// What two spellings of one agent's name share.
pub fn key(name: &str) -> String {
    let counts = |c: &char| {
        if c.is_ascii() {
            c.is_ascii_alphanumeric()
        } else {
            !is_separator(*c)
        }
    };
    name.chars()
        .filter(counts)
        .flat_map(char::to_lowercase)
        .collect()
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{2010}'..='\u{2027}' | '\u{3001}'..='\u{3003}' | '·')
}

/// A name that every model API accepts for a tool.
pub fn is_legal(name: &str) -> bool {
    name.len() <= MAX_TOOL_NAME
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

/// The tool name for an agent, as the OpenAI Agents SDK makes it.
/// Other scripts are spelled in ASCII, with a hash to keep those that sound alike apart.
pub fn for_agent(prefix: &str, agent: &str) -> String {
    let spelled = deunicode::deunicode(agent)
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let name = legal(&format!("{prefix}{spelled}"));
    if agent.is_ascii() {
        name
    } else {
        with_hash(&name, agent)
    }
}

/// The nearest legal name, the same each time.
pub fn legal(name: &str) -> String {
    let mut legal =
        deunicode::deunicode(name).replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if !legal.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        legal.insert(0, '_');
    }
    if legal.len() > MAX_TOOL_NAME {
        with_hash(&legal, name)
    } else {
        legal
    }
}

pub fn with_hash(legal: &str, original: &str) -> String {
    format!(
        "{}_{}",
        &legal[..legal.len().min(MAX_TOOL_NAME - HASH - 1)],
        text::digest([original], HASH)
    )
}

/// Whether `written` looks like `name` with one slip in it.
pub fn is_slip(written: &str, name: &str) -> bool {
    let written = key(written);
    written.len() > 3 && strsim::damerau_levenshtein(&key(name), &written) == 1
}
