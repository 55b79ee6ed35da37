//! Means with 95% intervals.

/// Student's t at 97.5%, for 1 to 10 degrees of freedom.
const T: [f64; 10] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23];
/// The normal distribution at 97.5%.
const Z: f64 = 1.959_964;
/// A few windows say little about their own correlation, so the correction is bounded.
const MAX_CORRELATION: f64 = 0.6;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub mean: f64,
    /// Half the interval's width. `None` from a single value.
    pub margin: Option<f64>,
}

impl Estimate {
    /// Total over count, from consecutive (total, count) pairs that need not be independent.
    pub fn of_ratio(pairs: &[(f64, f64)]) -> Option<Estimate> {
        let count: f64 = pairs.iter().map(|pair| pair.1).sum();
        let mean = ratio(pairs.iter().map(|pair| pair.0).sum(), count)?;
        let n = pairs.len() as f64;
        let errors: Vec<f64> = pairs.iter().map(|(total, count)| total - mean * count).collect();
        let squares: f64 = errors.iter().map(|error| error * error).sum();
        let neighbours: f64 = errors.windows(2).map(|pair| pair[0] * pair[1]).sum();
        let correlation = ratio(neighbours, squares).unwrap_or(0.0).clamp(0.0, MAX_CORRELATION);
        let variance = squares * n / (n - 1.0) * (1.0 + correlation) / (1.0 - correlation);
        Some(Estimate { mean, margin: (pairs.len() > 1).then(|| student_t(pairs.len() - 1) * variance.sqrt() / count) })
    }

    /// Of independent estimates of the same thing.
    pub fn mean_of(estimates: impl IntoIterator<Item = Estimate>) -> Option<Estimate> {
        let estimates: Vec<Estimate> = estimates.into_iter().collect();
        let squares: Option<f64> = estimates.iter().map(|estimate| Some(estimate.margin?.powi(2))).sum();
        let margin = squares.map(|squares| squares.sqrt() / estimates.len() as f64);
        Some(Estimate { mean: mean(estimates.iter().map(|estimate| estimate.mean))?, margin })
    }

    /// The interval's low end.
    pub fn low(&self) -> Option<f64> {
        Some(self.mean - self.margin?)
    }

    pub fn relative_margin(&self) -> Option<f64> {
        ratio(self.margin?, self.mean)
    }

    /// This over an independent other.
    pub fn over(&self, other: &Estimate) -> Option<Estimate> {
        let mean = ratio(self.mean, other.mean)?;
        let margins = self.relative_margin().zip(other.relative_margin());
        Some(Estimate { mean, margin: margins.map(|(ours, theirs)| mean * ours.hypot(theirs)) })
    }
}

/// Beyond the table, the Cornish-Fisher expansion of t around the normal quantile, to its second term.
/// From 11 degrees of freedom on, that is within 0.1%.
pub fn student_t(freedom: usize) -> f64 {
    let n = freedom as f64;
    let (first, second) = ((Z.powi(3) + Z) / 4.0, (5.0 * Z.powi(5) + 16.0 * Z.powi(3) + 3.0 * Z) / 96.0);
    T.get(freedom - 1).copied().unwrap_or(Z + first / n + second / (n * n))
}

/// `None` unless the divisor is positive, which keeps NaN and infinity out of reports.
pub fn ratio(dividend: f64, divisor: f64) -> Option<f64> {
    Some(dividend / divisor).filter(|quotient| divisor > 0.0 && quotient.is_finite())
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (total, count) = values.into_iter().fold((0.0, 0.0), |(total, count), value| (total + value, count + 1.0));
    ratio(total, count)
}

/// The lower of the middle two, so that of two ranks the faster is the typical one.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len().checked_sub(1)? / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_windows_give_the_textbook_interval() {
        let estimate = Estimate::of_ratio(&[(9.0, 1.0), (11.0, 1.0), (10.0, 1.0)]).unwrap();
        assert_eq!(estimate.mean, 10.0);
        assert!((estimate.margin.unwrap() - 4.30 / 3f64.sqrt()).abs() < 1e-9);
    }

    #[test]
    fn the_quantile_agrees_with_scipy() {
        // scipy.stats.t.ppf(0.975, freedom)
        for (freedom, expected) in [(1, 12.7062), (10, 2.2281), (11, 2.2010), (30, 2.0423), (1000, 1.9623)] {
            assert!((student_t(freedom) / expected - 1.0).abs() < 0.001, "{freedom}");
        }
    }

    #[test]
    fn drift_widens_the_interval_where_the_same_values_shuffled_do_not() {
        let margin = |values: [f64; 6]| Estimate::of_ratio(&values.map(|value| (value, 1.0))).unwrap().margin.unwrap();
        assert!(margin([1.0, 1.0, 1.0, 2.0, 2.0, 2.0]) > 1.5 * margin([1.0, 2.0, 1.0, 2.0, 1.0, 2.0]));
    }
}
