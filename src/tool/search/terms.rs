//! Chooses the words of a query that FTS5 looks for.

use crate::words;

/// The English words that say nothing of a query's subject. They match most passages, which is slow.
const STOP_WORDS: &str = "a about am an and any are as at be been but by can could did do does for from \
    had has have how i if in into is it its me my of on or our s should so t than that the their them \
    then there these they this those to us was we were what when where which who why will with would you your";

/// The most words of a query that are looked for.
const MAX_TERMS: usize = 64;

/// Returns the distinct words of `query` that are worth looking for. They hold no punctuation.
pub(super) fn query_words(query: &str) -> Vec<String> {
    let mut words = words::distinct(query);

    let is_stop_word = |word: &String| STOP_WORDS.split(' ').any(|stop_word| stop_word == word);
    if !words.iter().all(is_stop_word) {
        words.retain(|word| !is_stop_word(word));
    }
    words.into_iter().take(MAX_TERMS).collect()
}

/// Returns whether at least half of a text's letters are Latin.
pub(super) fn is_mostly_latin(text: &str) -> bool {
    let letters = || text.chars().filter(|c| c.is_alphabetic());
    letters().filter(|&letter| letter < '\u{250}').count() * 2 >= letters().count()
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
