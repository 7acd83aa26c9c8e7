//! Whether a count of requests agrees with a share.

/// In standard deviations. A router that draws at random is outside this once in 150,000 batches.
const TOLERANCE: f64 = 4.5;

/// At 0% and at 100%, the count must be exact.
pub fn is_near(seen: u32, sent: u32, percent: f64) -> bool {
    let share = percent / 100.0;
    let expected = f64::from(sent) * share;
    (f64::from(seen) - expected).abs() <= TOLERANCE * (expected * (1.0 - share)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn none_and_all_are_exact() {
        assert!(is_near(0, 100, 0.0) && is_near(100, 100, 100.0));
        assert!(!is_near(1, 100, 0.0) && !is_near(99, 100, 100.0));
    }

    #[test]
    fn a_weight_that_is_ignored_or_rounded_is_told_from_chance() {
        assert!(is_near(95, 400, 30.0) && is_near(145, 400, 30.0));
        assert!(!is_near(0, 400, 30.0) && !is_near(200, 400, 30.0));
        assert!(is_near(35, 10_000, 0.5) && is_near(70, 10_000, 0.5));
        assert!(!is_near(0, 10_000, 0.5) && !is_near(100, 10_000, 0.5));
    }
}
