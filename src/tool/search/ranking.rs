//! Ranks passages by words and by meaning together.
//!
//! Meaning is measured in standard deviations over all passages, which makes all models alike.
//! Words are measured as the share of the query that a passage has, so that one match of a common
//! word counts for little, and an exact code or name for much.

use serde::{Deserialize, Serialize};

/// How many standard deviations of meaning it is worth to have all of a query's words.
const WORD_WEIGHT: f32 = 3.0;
/// Keeps slight differences in meaning from counting as large ones, where passages are few.
const MIN_MEANING_DEVIATION: f32 = 0.02;

/// A passage's row in the index.
pub(super) type PassageId = i64;

/// The passages that have one word, each with the score that FTS5's `bm25` gives it.
pub(super) type WordMatches = Vec<(PassageId, f32)>;

/// Every passage with the vectors of its pieces, in the order of their ids.
pub(super) type PassageVectors = Vec<(PassageId, Vec<Quantized>)>;

/// A passage that a query found.
#[derive(Serialize)]
pub(super) struct Hit {
    pub path: String,
    pub heading: String,
    pub text: String,
}

/// A vector with one byte for each dimension, which is a quarter of the memory and ranks the same.
#[derive(Serialize, Deserialize)]
pub(super) struct Quantized {
    scale: f32,
    values: Vec<i8>,
}

impl Quantized {
    pub fn new(vector: &[f32]) -> Self {
        let largest = vector
            .iter()
            .fold(f32::EPSILON, |largest, value| largest.max(value.abs()));
        let scale = largest / f32::from(i8::MAX);
        Self {
            scale,
            values: vector
                .iter()
                .map(|value| (value / scale).round() as i8)
                .collect(),
        }
    }

    fn dot(&self, other: &Self) -> f32 {
        let pairs = self.values.iter().zip(&other.values);
        let sum: i32 = pairs.map(|(&a, &b)| i32::from(a) * i32::from(b)).sum();
        sum as f32 * self.scale * other.scale
    }
}

/// Returns the ids of the `count` best passages, best first. If `query` is empty, as it is with no
/// model, only passages that share a word with it are returned.
pub(super) fn best(
    passages: &PassageVectors,
    matches: &[WordMatches],
    query: &[f32],
    meaning_weight: f32,
    count: usize,
) -> Vec<PassageId> {
    let by_words = word_shares(passages, matches);

    let query_vector = Quantized::new(query);
    let best_piece = |pieces: &[Quantized]| {
        let similarities = pieces.iter().map(|piece| piece.dot(&query_vector));
        similarities.reduce(f32::max).unwrap_or(0.0)
    };
    let by_meaning: Vec<f32> = passages
        .iter()
        .map(|(_, pieces)| best_piece(pieces))
        .collect();

    let meaning_scale = meaning_weight / deviation(&by_meaning).max(MIN_MEANING_DEVIATION);
    let mut scored = Vec::with_capacity(passages.len());
    for (position, (id, _)) in passages.iter().enumerate() {
        if !query.is_empty() || by_words[position] > 0.0 {
            scored.push((
                by_words[position] * WORD_WEIGHT + by_meaning[position] * meaning_scale,
                *id,
            ));
        }
    }

    let best_first =
        |a: &(f32, PassageId), b: &(f32, PassageId)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if scored.len() > count {
        scored.select_nth_unstable_by(count, best_first);
        scored.truncate(count);
    }
    scored.sort_by(best_first);
    scored.into_iter().map(|(_, id)| id).collect()
}

/// Returns `count` of the ranked `hits`. One that repeats a better one's text, or is another part of
/// its section, gives way to the others.
pub(super) fn varied(hits: Vec<Hit>, count: usize) -> Vec<Hit> {
    let mut distinct: Vec<Hit> = Vec::new();
    let mut repeats = Vec::new();

    for hit in hits {
        let is_repeated_by = |better: &Hit| {
            better.text == hit.text || (better.path == hit.path && better.heading == hit.heading)
        };
        if distinct.iter().any(is_repeated_by) {
            repeats.push(hit);
        } else {
            distinct.push(hit);
        }
    }
    distinct.into_iter().chain(repeats).take(count).collect()
}

/// Returns each passage's BM25 score, over that of a typical passage with each word once.
fn word_shares(passages: &PassageVectors, matches: &[WordMatches]) -> Vec<f32> {
    /// The weight that FTS5 gives a word which half of the passages have, or more.
    const FTS5_MIN_WEIGHT: f32 = 1e-6;
    /// What BM25 tends to as a word is repeated.
    const MAX_TERM_SCORE: f32 = 2.2;

    let mut scores = vec![0.0; passages.len()];
    let mut total_weight = f32::EPSILON;

    for found in matches {
        // FTS5's weight for a word is replaced by Lucene's, which still works with few passages.
        let without = passages.len().saturating_sub(found.len());
        let rarity = (without as f32 + 0.5) / (found.len() as f32 + 0.5);
        let fts5_weight = rarity.ln().max(FTS5_MIN_WEIGHT);
        let weight = rarity.ln_1p();
        total_weight += weight;

        for (id, score) in found {
            if let Ok(position) = passages.binary_search_by_key(id, |(id, _)| *id) {
                // Another process may have changed FTS5's counts meanwhile, so keep to BM25's bound.
                scores[position] += (score / fts5_weight).min(MAX_TERM_SCORE) * weight;
            }
        }
    }
    scores
        .into_iter()
        .map(|score| score / total_weight)
        .collect()
}

/// Returns the standard deviation. Taking the mean away too would change no order.
fn deviation(scores: &[f32]) -> f32 {
    let count = scores.len().max(1) as f32;
    let mean = scores.iter().sum::<f32>() / count;
    let variance = scores
        .iter()
        .map(|score| (score - mean).powi(2))
        .sum::<f32>()
        / count;
    variance.sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoder::{dot, normalized};

    #[test]
    fn a_quantized_product_is_close_to_the_exact_one() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut vector = || normalized((0..384).map(|_| random.f32() - 0.4).collect());

        for _ in 0..100 {
            let (a, b) = (vector(), vector());
            assert!((Quantized::new(&a).dot(&Quantized::new(&b)) - dot(&a, &b)).abs() < 0.002);
        }
    }

    #[test]
    fn words_and_meaning_each_bring_a_passage_up() {
        let passage = |id, vector: [f32; 2]| (id, vec![Quantized::new(&vector)]);
        let passages = vec![
            passage(1, [0.0, 1.0]),
            passage(2, [0.0, 1.0]),
            passage(3, [1.0, 0.0]),
            passage(4, [0.8, 0.6]),
        ];
        let word_scores = [vec![(2, 1.2e-6), (4, 1e-6)]];

        assert_eq!(best(&passages, &word_scores, &[1.0, 0.0], 1.0, 9)[0], 4);
        assert_eq!(best(&passages, &word_scores, &[1.0, 0.0], 1.0, 9)[3], 1);
        assert_eq!(best(&passages, &word_scores, &[], 1.0, 9), [2, 4]);
    }
}
