//! Turns a classifier's evidence into a probability, and finds how much evidence a precision needs.

use serde::{Deserialize, Serialize};

/// The curve that holds with no examples at all. It is cautious, and examples pull it away.
const PRIOR: Curve = Curve {
    slope: 8.0,
    intercept: 0.0,
};
/// The evidence at which that curve gives one half.
const PRIOR_MIDPOINT: f64 = 0.35;
/// How far the slope and the intercept are expected to stray from it, as standard deviations.
const PRIOR_SPREAD: Curve = Curve {
    slope: 2.0,
    intercept: 1.5,
};

const NEWTON_STEPS: usize = 40;
/// The share of each step that is taken. A whole one can overshoot.
const DAMPING: f64 = 0.7;

/// A match that the classifier made for a text that it had not seen.
pub(super) struct Trial {
    /// How strong the match looked.
    pub evidence: f32,
    /// Whether it was right.
    pub is_right: bool,
    /// How many real messages the trial stands for.
    pub weight: f64,
}

/// A logistic curve over the evidence.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Curve {
    slope: f64,
    intercept: f64,
}

impl Curve {
    fn at(self, evidence: f32) -> f64 {
        let logit = self.slope * (f64::from(evidence) - PRIOR_MIDPOINT) + self.intercept;
        1.0 / (1.0 + (-logit).exp())
    }

    /// Fits the curve to the trials, by Bayesian logistic regression.
    fn fit(trials: &[Trial]) -> Self {
        let slope_stiffness = PRIOR_SPREAD.slope.powi(-2);
        let intercept_stiffness = PRIOR_SPREAD.intercept.powi(-2);

        let mut curve = PRIOR;
        for _ in 0..NEWTON_STEPS {
            // The gradient and the negated Hessian of the log posterior.
            let mut by_slope = (PRIOR.slope - curve.slope) * slope_stiffness;
            let mut by_intercept = (PRIOR.intercept - curve.intercept) * intercept_stiffness;
            let mut slope_curvature = slope_stiffness;
            let mut intercept_curvature = intercept_stiffness;
            let mut cross_curvature = 0.0;

            for trial in trials {
                let x = f64::from(trial.evidence) - PRIOR_MIDPOINT;
                let probability = curve.at(trial.evidence);
                let error = trial.weight * (f64::from(trial.is_right) - probability);
                let variance = trial.weight * probability * (1.0 - probability);

                by_slope += error * x;
                by_intercept += error;
                slope_curvature += variance * x * x;
                intercept_curvature += variance;
                cross_curvature += variance * x;
            }

            let scale = DAMPING / (slope_curvature * intercept_curvature - cross_curvature.powi(2));
            let slope_step =
                scale * (intercept_curvature * by_slope - cross_curvature * by_intercept);
            let intercept_step =
                scale * (slope_curvature * by_intercept - cross_curvature * by_slope);

            // Far from the optimum the curvature vanishes, and a step would be enormous.
            let limit = slope_step.abs().max(intercept_step.abs()).max(1.0);
            curve.slope += slope_step / limit;
            curve.intercept += intercept_step / limit;
        }
        curve
    }
}

/// What a classifier's evidence is worth.
#[derive(Serialize, Deserialize)]
pub(super) struct Calibration {
    curve: Curve,
    /// The least confidence with which a match is acted on.
    pub threshold: f64,
}

impl Calibration {
    /// Finds the lowest threshold at which the matches that pass it are right `precision` of the
    /// time. A match that is more likely wrong than right never passes.
    pub fn new(mut trials: Vec<Trial>, precision: f64) -> Self {
        let mut curve = Curve::fit(&trials);
        // More evidence is never worse, even where the labels are noise.
        curve.slope = curve.slope.max(0.0);
        trials.sort_by(|a, b| b.evidence.total_cmp(&a.evidence));

        let mut threshold = precision;
        let mut passed = 0.0;
        let mut right = 0.0;
        for trial in &trials {
            let confidence = curve.at(trial.evidence);
            passed += trial.weight;
            right += trial.weight * confidence;
            if right < precision * passed || confidence < 0.5 {
                break;
            }
            threshold = threshold.min(confidence);
        }
        Self { curve, threshold }
    }

    /// Returns the probability that a match with this evidence is right.
    pub fn confidence(&self, evidence: f32) -> f64 {
        self.curve.at(evidence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(truth: Curve, count: usize, random: &mut fastrand::Rng) -> Vec<Trial> {
        let trial = |_| {
            let evidence = random.f32() * 1.5;
            Trial {
                evidence,
                is_right: random.f64() < truth.at(evidence),
                weight: 1.0,
            }
        };
        (0..count).map(trial).collect()
    }

    #[test]
    fn the_threshold_gives_the_precision_on_new_trials() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let truth = Curve {
                slope: 5.0 + random.f64() * 6.0,
                intercept: random.f64() * 3.0 - 3.0,
            };
            let calibration = Calibration::new(sample(truth, 2000, &mut random), 0.95);

            let mut passed = sample(truth, 5000, &mut random);
            passed.retain(|trial| calibration.confidence(trial.evidence) >= calibration.threshold);
            let right = passed.iter().filter(|trial| trial.is_right).count();
            let precision = right as f64 / passed.len() as f64;
            assert!(
                (0.92..0.985).contains(&precision),
                "seed {seed}: {precision}"
            );
        }
    }

    #[test]
    fn with_no_trials_a_match_needs_the_precision_by_itself() {
        assert_eq!(Calibration::new(Vec::new(), 0.97).threshold, 0.97);
    }
}
