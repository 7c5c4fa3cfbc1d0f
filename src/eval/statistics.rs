//! How much of an accuracy, and of a difference between two, may be chance.

/// The standard normal quantile of a two-sided 95% interval.
const Z: f64 = 1.959_964;

/// Returns `part` as a share of `whole`, which is 0 for an empty whole.
pub(super) fn share(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Returns the 95% Wilson score interval of `correct` out of `rows`.
pub(super) fn wilson_interval(correct: usize, rows: usize) -> [f64; 2] {
    if rows == 0 {
        return [0.0, 1.0];
    }

    let count = rows as f64;
    let observed = share(correct, rows);
    let centre = observed + Z * Z / (2.0 * count);
    let margin = Z * (observed * (1.0 - observed) / count + Z * Z / (4.0 * count * count)).sqrt();

    let scale = 1.0 + Z * Z / count;
    [centre - margin, centre + margin].map(|end| (end / scale).clamp(0.0, 1.0))
}

/// Returns the two-sided p-value of McNemar's exact test: the chance that the rows which changed
/// would split at least this unevenly, if both variants were equally good.
pub(super) fn mcnemar_p_value(better: usize, worse: usize) -> f64 {
    let changed = (better + worse) as f64;

    // The binomial terms are kept as logarithms, because 2 to the power of `changed` overflows.
    let mut log_term = -changed * std::f64::consts::LN_2;
    let mut tail = 0.0;
    for count in 0..=better.min(worse) {
        tail += log_term.exp();
        log_term += ((changed - count as f64) / (count as f64 + 1.0)).ln();
    }
    (2.0 * tail).min(1.0)
}

#[cfg(test)]
mod tests {
    use super::{mcnemar_p_value, wilson_interval};

    #[test]
    fn the_interval_is_wilsons() {
        let rounded = |correct, rows| wilson_interval(correct, rows).map(|end| (end * 1e4).round());
        assert_eq!(rounded(81, 263), [2553.0, 3662.0]);
        assert_eq!(rounded(0, 20), [0.0, 1611.0]);
        assert_eq!(rounded(20, 20), [8389.0, 10000.0]);
    }

    #[test]
    fn the_p_value_is_the_exact_binomial_one() {
        assert_eq!(mcnemar_p_value(0, 0), 1.0);
        assert!((mcnemar_p_value(6, 0) - 2.0 / 64.0).abs() < 1e-12);
        assert!((mcnemar_p_value(2, 8) - 112.0 / 1024.0).abs() < 1e-12);
        assert!((0.04..0.05).contains(&mcnemar_p_value(5100, 4900)));
    }
}
