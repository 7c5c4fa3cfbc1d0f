//! Prepares texts and queries for FTS5, which splits words at spaces and punctuation.

use indexmap::IndexSet;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// The English words that say nothing of a query's subject. They match most passages, which is slow.
const STOP_WORDS: &str = "a about am an and any are as at be been but by can could did do does for from \
    had has have how i if in into is it its me my of on or our s should so t than that the their them \
    then there these they this those to us was we were what when where which who why will with would you your";

/// The most words of a query that are looked for.
const MAX_TERMS: usize = 64;

/// Returns `text` with each run of a script that has no spaces written as its letters and their
/// overlapping pairs. Ligatures and half-width letters become the usual ones.
pub(super) fn with_word_breaks(text: &str) -> String {
    if text.is_ascii() {
        return text.into();
    }

    let mut spaced = String::with_capacity(text.len());
    let mut previous = None;
    for letter in text.nfkc() {
        if !is_unspaced(letter) {
            spaced.push(letter);
            previous = None;
            continue;
        }

        spaced.push(' ');
        if let Some(previous) = previous {
            spaced.extend([previous, letter, ' ']);
        }
        // Only a Chinese character means something by itself.
        if is_ideograph(letter) {
            spaced.extend([letter, ' ']);
        }
        previous = Some(letter);
    }
    spaced
}

/// Returns the FTS5 expression that matches any word of `query`. Each word is quoted, so nothing in
/// a query is FTS5's own syntax.
pub(super) fn match_expression(query: &str) -> String {
    let query = with_word_breaks(query).to_lowercase();
    let words = query.split(|c: char| !c.is_alphanumeric() && !is_combining_mark(c));
    let mut words: IndexSet<&str> = words.filter(|word| !word.is_empty()).collect();

    let is_stop_word = |word: &&str| STOP_WORDS.split(' ').any(|stop_word| stop_word == *word);
    if !words.iter().all(is_stop_word) {
        words.retain(|word| !is_stop_word(word));
    }

    let quoted: Vec<_> = words
        .iter()
        .take(MAX_TERMS)
        .map(|word| format!("\"{word}\""))
        .collect();
    quoted.join(" OR ")
}

/// Returns whether at least half of a text's letters are Latin.
pub(super) fn is_mostly_latin(text: &str) -> bool {
    let letters = || text.chars().filter(|c| c.is_alphabetic());
    letters().filter(|&letter| letter < '\u{250}').count() * 2 >= letters().count()
}

/// Returns whether a letter is Chinese, Japanese, Thai, Lao, Burmese or Khmer. Korean counts too, as
/// it joins its particles to their words.
fn is_unspaced(letter: char) -> bool {
    is_ideograph(letter)
        || matches!(letter,
            '\u{e00}'..='\u{eff}'
            | '\u{1000}'..='\u{109f}'
            | '\u{1780}'..='\u{17ff}'
            | '\u{3041}'..='\u{30fa}'
            | '\u{30fc}'
            | '\u{ac00}'..='\u{d7af}')
}

fn is_ideograph(letter: char) -> bool {
    matches!(letter, '\u{3005}' | '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{323af}')
}

#[cfg(test)]
mod tests {
    use super::match_expression;

    #[test]
    fn a_query_becomes_quoted_words() {
        assert_eq!(
            match_expression("How do I \"ﬁx\" NEAR(it*)?"),
            r#""fix" OR "near""#
        );
        assert_eq!(
            match_expression("Who are you"),
            r#""who" OR "are" OR "you""#
        );
        assert_eq!(
            match_expression("返品は"),
            r#""返" OR "返品" OR "品" OR "品は""#
        );
        assert_eq!(match_expression("?!"), "");
    }
}
