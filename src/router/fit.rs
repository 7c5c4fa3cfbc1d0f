//! Fits a classifier, and calibrates it on texts that it has not seen.
//!
//! With the inverse of the kernel matrix, the scores that a text would get had it been left out of
//! the training follow exactly, with no second fit. Leaving out one example imitates a new message.
//! Leaving out its whole class imitates a message on a nearby subject that fits no agent.

use faer::linalg::solvers::Solve;
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{ColMut, Mat, Side};
use rayon::prelude::*;

use super::calibration::{Calibration, Trial};
use super::classifier::{Best, Classifier, Texts, centred, kernel};
use super::training_set::TrainingSet;
use super::words::WordIndex;
use crate::encoder::{Vector, dot};

/// The regularisation, which is added to the kernel matrix's diagonal.
const RIDGE: f32 = 0.02;
/// The cosine from which an off-topic text is so like an agent's example that it is on topic here.
const ON_TOPIC_COSINE: f32 = 0.45;
/// For each message that fits an agent, how many are expected on a nearby subject that fits none.
const NEARBY_WEIGHT: f64 = 0.14;
/// Likewise, how many are expected to be off topic.
const OFF_TOPIC_WEIGHT: f64 = 0.1;
/// A text with more than this share of known words is never taken for another language.
const MAX_FOREIGN_SHARE: f32 = 0.4;

/// Fits a classifier to `set`, whose texts have these vectors.
pub(super) fn fit(set: &TrainingSet, vectors: &[Vector]) -> Result<Classifier, String> {
    if vectors
        .iter()
        .any(|vector| vector.len() != vectors[0].len())
    {
        return Err("the embeddings model gave vectors of different sizes".into());
    }

    let (strings, texts) = select_texts(set, vectors);
    let regression = Regression::solve(&strings, &texts, set.classes.len())?;
    let held_out: Vec<Best> = (0..strings.len())
        .map(|position| regression.without_text(position))
        .collect();
    let calibration = Calibration::new(trials(set, &texts, &regression, &held_out)?, set.precision);

    let weights = regression
        .weights
        .col_iter()
        .flat_map(|column| column.iter().copied());
    Ok(Classifier {
        weights: weights.collect(),
        calibration,
        held_out: held_out[..set.example_count].to_vec(),
        foreign_share: foreign_share(&strings[..set.example_count], &texts.words),
        texts,
    })
}

/// Returns the texts to train on: the team's own, and the off-topic ones that are unlike those.
fn select_texts(set: &TrainingSet, vectors: &[Vector]) -> (Vec<String>, Texts) {
    let centre = mean(&vectors[set.team_text_count..]);
    let vectors: Vec<Vector> = vectors
        .iter()
        .map(|vector| centred(vector, &centre))
        .collect();
    let team_words = centre
        .is_empty()
        .then(|| WordIndex::new(&set.texts[..set.team_text_count]));

    let is_on_topic = |position: usize| {
        let by_words = team_words
            .as_ref()
            .map(|words| words.similarities(&set.texts[position]));
        let cosine = |own: usize| match &by_words {
            Some(similarities) => similarities[own],
            None => dot(&vectors[own], &vectors[position]),
        };
        (0..set.team_text_count)
            .any(|own| set.is_agent(set.labels[own]) && cosine(own) >= ON_TOPIC_COSINE)
    };
    let mut kept: Vec<usize> = (0..set.team_text_count).collect();
    if set.precision > 0.0 {
        kept.extend(
            (set.team_text_count..set.texts.len()).filter(|&position| !is_on_topic(position)),
        );
    }

    let strings: Vec<String> = kept
        .iter()
        .map(|&position| set.texts[position].clone())
        .collect();
    let texts = Texts {
        classes: kept.iter().map(|&position| set.labels[position]).collect(),
        vectors: kept
            .iter()
            .flat_map(|&position| &vectors[position])
            .copied()
            .collect(),
        words: WordIndex::new(&strings),
        centre,
    };
    (strings, texts)
}

fn mean(vectors: &[Vector]) -> Vector {
    let sum_at = |dimension: usize| vectors.iter().map(|vector| vector[dimension]).sum::<f32>();
    (0..vectors[0].len())
        .map(|dimension| sum_at(dimension) / vectors.len() as f32)
        .collect()
}

/// Returns the matches with an agent that were made for unseen texts, and whether each was right.
fn trials(
    set: &TrainingSet,
    texts: &Texts,
    regression: &Regression,
    held_out: &[Best],
) -> Result<Vec<Trial>, String> {
    let mut trials = Vec::new();
    let mut add = |best: Best, is_right: bool, weight: f64| {
        if set.is_agent(best.class) {
            trials.push(Trial {
                evidence: best.evidence,
                is_right,
                weight,
            });
        }
    };

    let classes = &texts.classes;
    let agents_examples = classes[..set.example_count]
        .iter()
        .filter(|&&class| set.is_agent(class))
        .count();
    let off_topic_texts = classes
        .iter()
        .filter(|&&class| !set.is_agent(class))
        .count();
    let off_topic_weight =
        OFF_TOPIC_WEIGHT * agents_examples as f64 / off_topic_texts.max(1) as f64;
    for (position, (&best, &class)) in held_out.iter().zip(classes).enumerate() {
        if !set.is_agent(class) {
            add(best, false, off_topic_weight);
        } else if position < set.example_count {
            add(best, best.class == class, 1.0);
        }
    }

    for class in (0..set.classes.len()).filter(|&class| set.is_agent(class)) {
        for (position, best) in regression.without_class(class)? {
            if position < set.example_count && best.class != class {
                add(best, false, NEARBY_WEIGHT);
            }
        }
    }
    Ok(trials)
}

/// Returns half of the share of a typical example's words that other texts have too. That share is
/// low where examples are few, or are in a language whose words have many forms.
fn foreign_share(examples: &[String], words: &WordIndex) -> f32 {
    let mut shares: Vec<f32> = examples
        .iter()
        .map(|example| words.known_share(example, 2))
        .collect();
    shares.sort_by(f32::total_cmp);

    let median = shares.get(shares.len() / 2).copied().unwrap_or(0.0);
    MAX_FOREIGN_SHARE.min(median / 2.0)
}

/// The solved regression. Its matrices have a row for each text.
struct Regression<'a> {
    classes: &'a [usize],
    /// The inverse of the kernel matrix's Cholesky factor. The product of two of its columns is an
    /// entry of that matrix's own inverse, of which few are needed.
    inverse_factor: Mat<f32>,
    /// Each text's weight in each class's score.
    weights: Mat<f32>,
    /// Each text's greatest similarity to another text of each class.
    nearest: Vec<Vec<f32>>,
}

impl<'a> Regression<'a> {
    fn solve(strings: &[String], texts: &'a Texts, class_count: usize) -> Result<Self, String> {
        let classes = &texts.classes;

        // The matrix of cosines becomes the kernel matrix in place, as it may be very large.
        let mut matrix = texts.matrix() * texts.matrix().transpose();
        let fill_column = |(position, mut column): (usize, ColMut<f32>)| {
            let similarities = texts.similarities(&strings[position], column.as_ref());
            let mut nearest_by_class = vec![0.0_f32; class_count];

            for (other, &similarity) in similarities.iter().enumerate() {
                // The factorisation reads only the lower triangle.
                if other > position {
                    column[other] = kernel(similarity);
                }
                if other != position {
                    let nearest = &mut nearest_by_class[classes[other]];
                    *nearest = nearest.max(similarity);
                }
            }
            column[position] = 1.0 + RIDGE;
            nearest_by_class
        };
        let nearest: Vec<_> = matrix
            .par_col_iter_mut()
            .enumerate()
            .map(fill_column)
            .collect();

        let factors = matrix.llt(Side::Lower).map_err(unsolvable)?;
        drop(matrix);

        let mut inverse_factor = Mat::zeros(classes.len(), classes.len());
        invert_lower_triangular(
            inverse_factor.as_mut(),
            factors.L(),
            faer::get_global_parallelism(),
        );
        let targets = Mat::from_fn(classes.len(), class_count, |position, class| {
            f32::from(classes[position] == class)
        });

        Ok(Self {
            classes,
            weights: factors.solve(&targets),
            inverse_factor,
            nearest,
        })
    }

    /// Returns the best class for a text, as if it had not been trained on.
    fn without_text(&self, position: usize) -> Best {
        let own_influence = self.inverse_factor.col(position).squared_norm_l2();
        self.best(position, |class| {
            self.weights[(position, class)] / own_influence
        })
    }

    /// Returns the position and the best class of each text of `class`, as if none of them had been
    /// trained on.
    fn without_class(&self, class: usize) -> Result<Vec<(usize, Best)>, String> {
        let members: Vec<usize> = (0..self.classes.len())
            .filter(|&position| self.classes[position] == class)
            .collect();
        let count = members.len();

        let columns = Mat::from_fn(self.classes.len(), count, |row, column| {
            self.inverse_factor[(row, members[column])]
        });
        let block = columns.transpose() * &columns;
        let weights = Mat::from_fn(count, self.weights.ncols(), |row, column| {
            self.weights[(members[row], column)]
        });
        let residuals = block.llt(Side::Lower).map_err(unsolvable)?.solve(&weights);

        let best_of = |(row, &position)| {
            (
                position,
                self.best(position, |class| residuals[(row, class)]),
            )
        };
        Ok(members.iter().enumerate().map(best_of).collect())
    }

    /// Returns the best class for a text whose scores fall short of its targets by `residual`.
    fn best(&self, position: usize, residual: impl Fn(usize) -> f32) -> Best {
        let score = |class| f32::from(self.classes[position] == class) - residual(class);
        let scores: Vec<f32> = (0..self.weights.ncols()).map(score).collect();
        Best::of(&scores, |class| self.nearest[position][class])
    }
}

fn unsolvable(error: impl std::fmt::Display) -> String {
    format!("the embeddings model gave vectors that cannot be fitted ({error})")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts_of(strings: &[String], classes: &[usize]) -> Texts {
        // One-word texts share no terms, so only the vectors matter, whichever texts are left out.
        let vector_of = |text: &String| {
            let mut random = fastrand::Rng::with_seed(text.chars().map(u64::from).sum());
            centred(&[random.f32(), random.f32(), random.f32()], &[0.5; 3])
        };
        Texts {
            classes: classes.to_vec(),
            centre: vec![0.5; 3],
            vectors: strings.iter().flat_map(vector_of).collect(),
            words: WordIndex::new(strings),
        }
    }

    #[test]
    fn held_out_matches_are_those_of_a_fit_that_never_saw_the_texts() {
        let strings: Vec<String> = ('a'..='l').map(String::from).collect();
        let classes: Vec<usize> = (0..12).map(|position| position / 4).collect();
        let all = texts_of(&strings, &classes);
        let regression = Regression::solve(&strings, &all, 3).unwrap();

        // Fits the first `count` texts, and classifies the last one.
        let refitted = |count: usize| {
            let some = texts_of(&strings[..count], &classes[..count]);
            let weights = Regression::solve(&strings[..count], &some, 3)
                .unwrap()
                .weights;
            let cosines = some.matrix() * all.matrix().row(11).transpose();
            let similarities = some.similarities(&strings[11], cosines.as_ref());
            let score = |class| {
                (0..count)
                    .map(|at| kernel(similarities[at]) * weights[(at, class)])
                    .sum()
            };
            Best::of(&[0, 1, 2].map(score), |class| regression.nearest[11][class])
        };

        let without_class = regression.without_class(2).unwrap()[3].1;
        for (actual, expected) in [
            (regression.without_text(11), refitted(11)),
            (without_class, refitted(8)),
        ] {
            assert_eq!(actual.class, expected.class);
            assert!((actual.evidence - expected.evidence).abs() < 1e-3);
        }
    }
}
