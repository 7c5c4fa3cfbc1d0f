//! Splits text into words for a full-text index, also in scripts that have no spaces.

use indexmap::IndexSet;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Returns the distinct words of `text` in order, in lower case and with no punctuation.
pub fn distinct(text: &str) -> IndexSet<String> {
    let text = with_word_breaks(text).to_lowercase();
    text.split(|c: char| !c.is_alphanumeric() && !is_combining_mark(c))
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

/// Returns `text`, followed by each of its hyphenated words without the hyphens. So `wifi` finds
/// "Wi-Fi", and `A1001` finds "A-1001".
pub fn with_joined_forms(text: &str) -> String {
    let mut extended = text.to_owned();
    for word in text.split(|c: char| !c.is_alphanumeric() && c != '-') {
        if word.trim_matches('-').contains('-') {
            extended.push(' ');
            extended.extend(word.split('-'));
        }
    }
    extended
}

/// Returns `text` with each run of a script that has no spaces written as its letters and their
/// overlapping pairs. Ligatures and half-width letters become the usual ones.
pub fn with_word_breaks(text: &str) -> String {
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
