//! How the names that people write become keys and legal tool names.

use crate::text;
pub use crate::text::name_key as key;

/// The longest tool name that every model API accepts, in bytes.
pub const MAX_TOOL_NAME: usize = 64;
/// The prefix of a handoff's default tool name.
pub const TRANSFER: &str = "transfer_to_";
/// The length of the suffix that [`with_hash`] adds, without its underscore.
const HASH_LENGTH: usize = 6;

/// Returns whether every model API accepts `name` for a tool.
pub fn is_legal(name: &str) -> bool {
    name.len() <= MAX_TOOL_NAME
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

/// Returns the tool name for an agent, as the OpenAI Agents SDK makes it.
///
/// A non-ASCII name is transliterated, and gets a hash to keep names that sound alike apart.
pub fn for_agent(prefix: &str, agent: &str) -> String {
    let transliterated = deunicode::deunicode(agent)
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let name = legal(&format!("{prefix}{transliterated}"));

    if agent.is_ascii() {
        name
    } else {
        with_hash(&name, agent)
    }
}

/// Returns the nearest legal tool name. The result is deterministic.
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

/// Appends a hash of `original` to the name `legal`, which is shortened as needed to stay legal.
pub fn with_hash(legal: &str, original: &str) -> String {
    let stem_length = legal.len().min(MAX_TOOL_NAME - HASH_LENGTH - 1);
    let hash = text::digest([original], HASH_LENGTH);
    format!("{}_{hash}", &legal[..stem_length])
}

/// Returns whether `written` looks like `name` with one typo in it.
pub fn is_typo(written: &str, name: &str) -> bool {
    let written = key(written);
    written.len() > 3 && strsim::damerau_levenshtein(&key(name), &written) == 1
}
