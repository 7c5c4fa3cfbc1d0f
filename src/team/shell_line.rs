//! What a shell would make of a command line, as far as permission rules must know.

/// Returns a command's words, or None unless a shell would run it as one program with no
/// substitution and no redirection.
pub(super) fn plain_words(command: &str) -> Option<Vec<String>> {
    let mut open_quote = None;
    for c in command.trim_matches([' ', '\t', '\n']).chars() {
        match (open_quote, c) {
            (Some(quote), c) if c == quote => open_quote = None,
            // Nothing is special inside single quotes.
            (Some('\''), _) => {}
            // These are special even inside double quotes.
            (_, '$' | '`' | '\\') => return None,
            (None, ';' | '&' | '|' | '<' | '>' | '(' | ')' | '{' | '}' | '#') => return None,
            (None, '\'' | '"') => open_quote = Some(c),
            (None, c) if c.is_control() && c != '\t' => return None,
            _ => {}
        }
    }

    shlex::split(command)
}

/// Words past this many are not compared with a rule, which keeps the work linear in a line's words.
const MAX_WORDS: usize = 64;

/// Returns everything in a line that could be a command.
///
/// The line is split at shell operators, and a command may start at any word of a part. So
/// `sudo /bin/rm x` yields `rm x`, among others.
pub(super) fn possible_commands(line: &str) -> impl Iterator<Item = String> {
    let unquoted = line.replace("\\\n", "").replace(['\'', '"', '\\'], "");
    let parts: Vec<Vec<String>> = unquoted
        .split(|c| ";&|<>(){}`\n".contains(c))
        .map(|part| part.split_whitespace().map(Into::into).collect())
        .collect();

    parts.into_iter().flat_map(|words| {
        (0..words.len()).flat_map(move |start| command_spellings(&words[start..]))
    })
}

/// Returns the command that `words` form, first without its program's folder and then with it.
fn command_spellings(words: &[String]) -> [String; 2] {
    let command = words[..words.len().min(MAX_WORDS)].join(" ");
    let name_start = words[0].rfind('/').map_or(0, |slash| slash + 1);
    [command[name_start..].to_owned(), command]
}

/// Returns whether no rule can tell what a line runs, because the shell may compute a program's
/// name or a command is too long to compare.
pub(super) fn hides_its_program(line: &str) -> bool {
    let joined = line.replace("\\\n", "");
    let is_too_long = |part: &str| part.split_whitespace().count() > MAX_WORDS;
    if line.contains('`')
        || line.contains("$(")
        || joined.split([';', '&', '|', '\n']).any(is_too_long)
    {
        return true;
    }

    // A part's program is its first word that is not a variable assignment.
    line.split([';', '&', '|', '(', '\n'])
        .filter_map(|part| part.split_whitespace().find(|word| !word.contains('=')))
        .any(|program| program.contains(['$', '*', '?']) || program == "eval")
}
