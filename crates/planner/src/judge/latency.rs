//! Histograms, read as if requests were spread evenly within each bucket.

use laneway_api::evidence::{Bucket, Tally};

/// Keeps the stored histogram bounded, should a source keep changing its edges.
const MOST_BUCKETS: usize = 128;

pub fn total(buckets: &[Bucket]) -> u64 {
    buckets.iter().fold(0, |sum, bucket| sum.saturating_add(bucket.count))
}

/// The latency below which `quantile` of the requests lie; the last edge if that is in the overflow.
pub fn quantile(buckets: &[Bucket], quantile: f64) -> f64 {
    let mut rank = quantile * total(buckets) as f64;
    for bucket in buckets {
        let Some(to) = bucket.to else { return bucket.from };
        let count = bucket.count as f64;
        if rank <= count && count > 0.0 {
            return bucket.from + (to - bucket.from) * rank / count;
        }
        rank -= count;
    }
    buckets.last().and_then(|bucket| bucket.to).unwrap_or(0.0)
}

/// The requests slower than `cut`. The overflow always counts.
pub fn above(buckets: &[Bucket], cut: f64) -> Tally {
    let slow = |bucket: &Bucket| match bucket.to {
        Some(to) if to > bucket.from => ((to - cut) / (to - bucket.from)).clamp(0.0, 1.0),
        Some(to) => f64::from(to > cut),
        None => 1.0,
    };
    Tally {
        requests: total(buckets) as f64,
        bad: buckets.iter().map(|bucket| bucket.count as f64 * slow(bucket)).sum(),
    }
}

/// How slow a request of the canary may be, where `cut` is the limit for stable.
pub fn tolerated(cut: f64) -> f64 {
    1.2 * cut + 5.0
}

pub fn merge(into: &mut Vec<Bucket>, other: &[Bucket]) {
    for bucket in other.iter().filter(|bucket| bucket.count > 0) {
        match into.binary_search_by(|known| known.from.total_cmp(&bucket.from)) {
            Ok(at) => into[at].count = into[at].count.saturating_add(bucket.count),
            Err(at) if into.len() < MOST_BUCKETS => into.insert(at, *bucket),
            Err(_) => {}
        }
    }
}
