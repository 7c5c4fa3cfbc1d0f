//! The fitted classifier: kernel ridge regression over the meaning and the words of a text.
//!
//! A text's score for a class is a weighted sum of its similarities to all the training texts.

use faer::{ColRef, MatRef};
use serde::{Deserialize, Serialize};

use super::calibration::Calibration;
use super::words::WordIndex;
use crate::encoder::{Vector, normalized};

/// The part of a similarity that comes from words, where there are vectors too.
const WORD_SHARE: f32 = 0.15;
/// How fast the kernel falls off as texts differ.
const SHARPNESS: f32 = 2.0;
/// How much the similarity of the nearest text adds to the evidence.
const NEAREST_WEIGHT: f32 = 0.5;

/// The training texts, in the form in which others are compared with them.
#[derive(Serialize, Deserialize)]
pub(super) struct Texts {
    /// The class of each text.
    pub classes: Vec<usize>,
    /// The mean vector of everyday messages. Taking it away makes all models' similarities alike.
    pub centre: Vector,
    /// The centred vectors, one after another.
    pub vectors: Vec<f32>,
    /// The texts' words.
    pub words: WordIndex,
}

impl Texts {
    /// Returns the vectors as a matrix with a row for each text.
    pub fn matrix(&self) -> MatRef<'_, f32> {
        MatRef::from_row_major_slice(&self.vectors, self.classes.len(), self.centre.len())
    }

    /// Returns the similarity of `text` to each training text, given the cosines of their vectors.
    pub fn similarities(&self, text: &str, cosines: ColRef<f32>) -> Vec<f32> {
        let mut similarities = self.words.similarities(text);
        if !self.centre.is_empty() {
            for (similarity, cosine) in similarities.iter_mut().zip(cosines.iter()) {
                *similarity = WORD_SHARE * *similarity + (1.0 - WORD_SHARE) * cosine;
            }
        }
        similarities
    }
}

/// Moves a vector's origin to `centre`.
pub(super) fn centred(vector: &[f32], centre: &[f32]) -> Vector {
    normalized(
        vector
            .iter()
            .zip(centre)
            .map(|(value, mean)| value - mean)
            .collect(),
    )
}

/// Returns the kernel's value for a similarity.
pub(super) fn kernel(similarity: f32) -> f32 {
    (SHARPNESS * (similarity - 1.0)).exp()
}

/// The class that scores best for a text.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Best {
    /// The class.
    pub class: usize,
    /// Its lead over the next class, plus a part of the similarity of its nearest text.
    pub evidence: f32,
}

impl Best {
    /// Picks from the scores of all classes. `nearest_in` gives a class's greatest similarity.
    pub fn of(scores: &[f32], nearest_in: impl Fn(usize) -> f32) -> Self {
        let all = 0..scores.len();
        let class = all
            .clone()
            .max_by(|&a, &b| scores[a].total_cmp(&scores[b]))
            .unwrap_or(0);
        let others = all
            .filter(|&other| other != class)
            .map(|other| scores[other]);
        let runner_up = others.reduce(f32::max).unwrap_or(0.0);

        Self {
            class,
            evidence: scores[class] - runner_up + NEAREST_WEIGHT * nearest_in(class),
        }
    }
}

/// What the classifier makes of a text.
pub(super) struct Prediction {
    /// The best class.
    pub class: usize,
    /// The probability that it is right.
    pub confidence: f64,
    /// The position and the similarity of that class's nearest example, if it has any.
    pub nearest: Option<(usize, f32)>,
}

/// A fitted and calibrated classifier.
#[derive(Serialize, Deserialize)]
pub(super) struct Classifier {
    /// The training texts, of which the team's examples come first.
    pub texts: Texts,
    /// For one class after another, the weight of each text.
    pub weights: Vec<f32>,
    /// What its evidence is worth.
    pub calibration: Calibration,
    /// The best class for each example, when that example is left out of the training.
    pub held_out: Vec<Best>,
    /// The share of known words up to which a text counts as being in another language.
    pub foreign_share: f32,
}

impl Classifier {
    /// Classifies a text, whose vector must come from the model that encoded the training texts.
    pub fn predict(&self, text: &str, vector: &[f32]) -> Prediction {
        let classes = &self.texts.classes;
        let vector = centred(vector, &self.texts.centre);
        let cosines = self.texts.matrix() * ColRef::from_slice(&vector);
        let similarities = self.texts.similarities(text, cosines.as_ref());

        let kernels: Vec<f32> = similarities.iter().copied().map(kernel).collect();
        let class_count = self.weights.len() / classes.len();
        let weights = MatRef::from_row_major_slice(&self.weights, class_count, classes.len());
        let scores: Vec<f32> = (weights * ColRef::from_slice(&kernels))
            .iter()
            .copied()
            .collect();

        // Searches the first `count` texts.
        let nearest_in = |class: usize, count: usize| {
            let candidates = similarities[..count].iter().copied().enumerate();
            candidates
                .filter(|(position, _)| classes[*position] == class)
                .max_by(|a, b| a.1.total_cmp(&b.1))
        };
        let best = Best::of(&scores, |class| {
            nearest_in(class, classes.len()).map_or(0.0, |(_, similarity)| similarity)
        });

        Prediction {
            class: best.class,
            confidence: self.calibration.confidence(best.evidence),
            nearest: nearest_in(best.class, self.held_out.len()),
        }
    }
}
