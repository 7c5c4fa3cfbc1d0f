//! Compares texts by the words and the pieces of words that they share (TF-IDF).

use std::collections::BTreeMap;
use std::hash::Hasher;

use fnv::FnvHasher;
use serde::{Deserialize, Serialize};
use unicode_segmentation::UnicodeSegmentation;

/// The hash of a word, of two neighbouring words, or of a few letters of a word.
type Term = u64;

/// An inverted index of some texts.
#[derive(Serialize, Deserialize)]
pub(super) struct WordIndex {
    /// Every term that occurs, in order.
    terms: Vec<Term>,
    /// Where each term's part of `postings` begins, followed by where the last one ends.
    offsets: Vec<u32>,
    /// For one term after another, the texts that have it.
    postings: Vec<u32>,
    /// The length of each text's TF-IDF vector.
    lengths: Vec<f32>,
}

impl WordIndex {
    /// Indexes `texts`.
    pub fn new(texts: &[String]) -> Self {
        let mut texts_by_term = BTreeMap::<Term, Vec<u32>>::new();
        for (position, text) in (0..).zip(texts) {
            for term in terms(text) {
                texts_by_term.entry(term).or_default().push(position);
            }
        }

        let mut index = Self {
            terms: Vec::new(),
            offsets: vec![0],
            postings: Vec::new(),
            lengths: vec![0.0; texts.len()],
        };
        for (term, positions) in texts_by_term {
            let weight = index.squared_weight(positions.len());
            for &position in &positions {
                index.lengths[position as usize] += weight;
            }
            index.terms.push(term);
            index.postings.extend(positions);
            index.offsets.push(index.postings.len() as u32);
        }

        for length in &mut index.lengths {
            *length = length.sqrt();
        }
        index
    }

    /// Returns the cosine similarity of `text` to each indexed text.
    pub fn similarities(&self, text: &str) -> Vec<f32> {
        let mut products = vec![0.0; self.lengths.len()];
        let mut squared_length = 0.0;

        for term in terms(text) {
            let positions = self.texts_with(term);
            let weight = self.squared_weight(positions.len());
            squared_length += weight;
            for &position in positions {
                products[position as usize] += weight;
            }
        }

        let own_length = f32::sqrt(squared_length);
        for (product, length) in products.iter_mut().zip(&self.lengths) {
            *product /= (own_length * length).max(f32::EPSILON);
        }
        products
    }

    /// Returns the share of the words of `text` that at least `min_texts` indexed texts have.
    /// Numbers and codes do not count.
    pub fn known_share(&self, text: &str, min_texts: usize) -> f32 {
        let mut words = words(text);
        words.retain(|word| !word.contains(char::is_numeric));

        let is_known = |word: &&String| self.texts_with(hash([word.as_str()])).len() >= min_texts;
        words.iter().filter(is_known).count() as f32 / words.len().max(1) as f32
    }

    fn texts_with(&self, term: Term) -> &[u32] {
        match self.terms.binary_search(&term) {
            Ok(at) => &self.postings[self.offsets[at] as usize..self.offsets[at + 1] as usize],
            Err(_) => &[],
        }
    }

    /// Returns the square of the inverse document frequency of a term that so many texts have.
    fn squared_weight(&self, text_count: usize) -> f32 {
        let rarity = (self.lengths.len() + 1) as f32 / (text_count + 1) as f32;
        (rarity.ln() + 1.0).powi(2)
    }
}

/// Returns a text's words in lower case. In Chinese or Japanese, most are one character long.
pub(super) fn words(text: &str) -> Vec<String> {
    let plain = |word: &str| word.to_lowercase().replace(['\'', '’'], "");
    text.unicode_words().map(plain).collect()
}

/// Returns the distinct terms of a text. The pieces of words let a misspelt word match.
fn terms(text: &str) -> Vec<Term> {
    let words = words(text);
    let mut terms: Vec<Term> = words.iter().map(|word| hash([word.as_str()])).collect();
    terms.extend(
        words
            .windows(2)
            .map(|pair| hash([pair[0].as_str(), &pair[1]])),
    );

    for word in &words {
        let letters: Vec<char> = format!("<{word}>").chars().collect();
        for piece in letters.windows(3).chain(letters.windows(4)) {
            terms.push(hash(["", &String::from_iter(piece)]));
        }
    }

    terms.sort_unstable();
    terms.dedup();
    terms
}

fn hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> Term {
    let mut hasher = FnvHasher::default();
    for part in parts {
        hasher.write(part.as_bytes());
        hasher.write_u8(0);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_most_like_itself_and_somewhat_like_its_misspelling() {
        let texts = [
            "Where is my parcel?",
            "I want a refund",
            "注文はどこですか",
            "!!!",
        ]
        .map(String::from);
        let index = WordIndex::new(&texts);

        for (position, text) in texts[..3].iter().enumerate() {
            assert!((index.similarities(text)[position] - 1.0).abs() < 1e-4);
        }
        let misspelt = index.similarities("refnd");
        assert!(misspelt[1] > 0.05 && misspelt[0] == 0.0 && misspelt[3] == 0.0);
        assert_eq!(index.known_share("REFUND order A1001", 1), 0.5);
    }
}
