//! What a shell would make of a command line, as far as permission rules must know.

/// The words of a command, if a shell would run it as one program with no substitution and no redirection.
pub(super) fn plain_words(command: &str) -> Option<Vec<String>> {
    let mut quote = None;
    for c in command.trim_matches([' ', '\t', '\n']).chars() {
        match (quote, c) {
            (Some(open), c) if c == open => quote = None,
            (Some('\''), _) => {}
            (_, '$' | '`' | '\\')
            | (None, ';' | '&' | '|' | '<' | '>' | '(' | ')' | '{' | '}' | '#') => return None,
            (None, '\'' | '"') => quote = Some(c),
            (None, c) if c.is_control() && c != '\t' => return None,
            _ => {}
        }
    }
    shlex::split(command)
}

/// Everything in a line that could be a command: each tail of each part, as in `sudo /bin/rm x`.
pub(super) fn possible_commands(line: &str) -> impl Iterator<Item = String> {
    const MAX_WORDS: usize = 64;
    let unquoted = line.replace("\\\n", "").replace(['\'', '"', '\\'], "");
    let parts: Vec<Vec<String>> = unquoted
        .split(|c| ";&|<>(){}`\n".contains(c))
        .map(|part| part.split_whitespace().map(Into::into).collect())
        .collect();
    parts.into_iter().flat_map(|words| {
        (0..words.len()).flat_map(move |first| {
            let tail = words[first..words.len().min(first + MAX_WORDS)].join(" ");
            [
                tail[words[first].rfind('/').map_or(0, |slash| slash + 1)..].to_owned(),
                tail,
            ]
        })
    })
}

/// Whether the shell works out a program's name, so that no rule can know it.
pub(super) fn hides_its_program(line: &str) -> bool {
    let mut programs = line
        .split([';', '&', '|', '(', '\n'])
        .filter_map(|part| part.split_whitespace().find(|word| !word.contains('=')));
    line.contains('`')
        || line.contains("$(")
        || programs.any(|program| program.contains(['$', '*', '?']) || program == "eval")
}
