//! Ranks passages by words and by meaning together.
//!
//! The two scores have different scales, so each is standardised over all passages before they are
//! added. Unlike a fusion of ranks, this lets one exact match of a rare word stand out.

use serde::{Deserialize, Serialize};

/// A passage's row in the index.
pub(super) type PassageId = i64;

/// Every passage with the vectors of its pieces, in the order of their ids.
pub(super) type PassageVectors = Vec<(PassageId, Vec<Quantized>)>;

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
    word_scores: &[(PassageId, f32)],
    query: &[f32],
    meaning_weight: f32,
    count: usize,
) -> Vec<PassageId> {
    let mut by_words = vec![0.0; passages.len()];
    for (id, score) in word_scores {
        if let Ok(position) = passages.binary_search_by_key(id, |(id, _)| *id) {
            by_words[position] = *score;
        }
    }

    let query_vector = Quantized::new(query);
    let best_piece = |pieces: &[Quantized]| {
        let similarities = pieces.iter().map(|piece| piece.dot(&query_vector));
        similarities.reduce(f32::max).unwrap_or(0.0)
    };
    let by_meaning: Vec<f32> = passages
        .iter()
        .map(|(_, pieces)| best_piece(pieces))
        .collect();

    let word_scale = 1.0 / deviation(&by_words);
    let meaning_scale = meaning_weight / deviation(&by_meaning).max(MIN_MEANING_DEVIATION);
    let mut scored = Vec::with_capacity(passages.len());
    for (position, (id, _)) in passages.iter().enumerate() {
        if !query.is_empty() || by_words[position] > 0.0 {
            scored.push((
                by_words[position] * word_scale + by_meaning[position] * meaning_scale,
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

/// Keeps slight differences in meaning from counting as large ones, where passages are few.
const MIN_MEANING_DEVIATION: f32 = 0.02;

/// Returns the standard deviation, which is never zero. Taking the mean away would change no order.
fn deviation(scores: &[f32]) -> f32 {
    let count = scores.len().max(1) as f32;
    let mean = scores.iter().sum::<f32>() / count;
    let variance = scores
        .iter()
        .map(|score| (score - mean).powi(2))
        .sum::<f32>()
        / count;
    variance.sqrt().max(f32::EPSILON * f32::EPSILON)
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
        let word_scores = [(2, 5.0), (4, 4.0), (9, 1.0)];

        assert_eq!(best(&passages, &word_scores, &[1.0, 0.0], 1.0, 9)[0], 4);
        assert_eq!(best(&passages, &word_scores, &[1.0, 0.0], 1.0, 9)[3], 1);
        assert_eq!(best(&passages, &word_scores, &[], 1.0, 9), [2, 4]);
    }
}
