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

/// Returns the distinct words of `query` that are worth looking for. They hold no punctuation.
pub(super) fn query_words(query: &str) -> Vec<String> {
    let query = with_word_breaks(query).to_lowercase();
    let words = query.split(|c: char| !c.is_alphanumeric() && !is_combining_mark(c));
    let mut words: IndexSet<&str> = words.filter(|word| !word.is_empty()).collect();

    let is_stop_word = |word: &&str| STOP_WORDS.split(' ').any(|stop_word| stop_word == *word);
    if !words.iter().all(is_stop_word) {
        words.retain(|word| !is_stop_word(word));
    }

    words
        .into_iter()
        .take(MAX_TERMS)
        .map(String::from)
        .collect()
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
    use super::query_words;

    #[test]
    fn a_query_is_split_into_the_words_that_matter() {
        assert_eq!(query_words("How do I \"ﬁx\" NEAR(it*)?"), ["fix", "near"]);
        assert_eq!(query_words("Who are you"), ["who", "are", "you"]);
        assert_eq!(query_words("返品は"), ["返", "返品", "品", "品は"]);
        assert!(query_words("?!").is_empty());
    }
}
