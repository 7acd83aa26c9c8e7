//! The counts of global quotas. Each key's period begins with its first request, and admits exactly its limit.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Duration,
};

use laneway_routing::proxy::Limit;
use serde::{Deserialize, Serialize};

/// The most keys of all limits together. With so many, the oldest key of the limit that has the most is forgotten.
pub const MOST_KEYS: usize = 500_000;

/// The count of every key of every global limit.
#[derive(Default)]
pub struct Tally {
    limits: HashMap<String, Counts>,
    keys: usize,
    swept: Duration,
    /// The requests that it has admitted.
    pub admitted: u64,
    /// The keys that were forgotten before their period had ended.
    pub forgotten: u64,
}

#[derive(Default)]
struct Counts {
    /// When each key's period ends, and how many it has admitted.
    by_key: HashMap<u64, (Duration, u32)>,
    /// The keys, in the order in which their periods end.
    order: VecDeque<u64>,
}

/// One key's count as it is stored: the key, the milliseconds left of its period, and how many it has admitted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved(u64, u64, u32);

/// Whether a request is admitted. The figures are those of the limit with the fewest requests left, or of the one
/// that refuses for the longest.
#[derive(Debug, PartialEq)]
pub struct Decision {
    pub is_admitted: bool,
    pub limit: u32,
    pub remaining: u32,
    pub reset: Duration,
}

impl Counts {
    /// Returns how many keys went.
    fn expire(&mut self, now: Duration) -> usize {
        let before = self.order.len();
        while self.order.front().is_some_and(|key| self.by_key.get(key).is_none_or(|(end, _)| *end <= now)) {
            self.forget_oldest();
        }
        before - self.order.len()
    }

    fn forget_oldest(&mut self) {
        self.order.pop_front().and_then(|key| self.by_key.remove(&key));
    }
}

impl Tally {
    pub fn keys(&self) -> usize {
        self.keys
    }

    /// By limit, the `most` keys that have admitted the most, of those whose period has more than `margin` left.
    pub fn saved(&self, now: Duration, margin: Duration, most: usize) -> BTreeMap<String, Vec<Saved>> {
        let mut all = Vec::new();
        for (name, counts) in &self.limits {
            let lasting = counts.by_key.iter().filter(|(_, (end, _))| *end > now + margin);
            all.extend(lasting.map(|(key, (end, used))| (name, Saved(*key, (*end - now).as_millis() as u64, *used))));
        }
        if all.len() > most {
            all.select_nth_unstable_by_key(most, |(_, Saved(.., used))| std::cmp::Reverse(*used));
            all.truncate(most);
        }
        let mut by_limit: BTreeMap<String, Vec<Saved>> = BTreeMap::new();
        for (name, saved) in all {
            by_limit.entry(name.clone()).or_default().push(saved);
        }
        by_limit
    }

    /// The counts that were saved `age` before this tally's time began.
    pub fn restored(saved: BTreeMap<String, Vec<Saved>>, age: Duration) -> Self {
        let mut tally = Self::default();
        for (name, mut keys) in saved {
            keys.sort_by_key(|Saved(_, left, _)| *left);
            let counts = tally.limits.entry(name).or_default();
            for Saved(key, left, used) in keys {
                if let Some(end) = Duration::from_millis(left).checked_sub(age)
                    && counts.by_key.insert(key, (end, used)).is_none()
                {
                    counts.order.push_back(key);
                    tally.keys += 1;
                }
            }
        }
        tally
    }

    /// A request counts against all of its limits, each with its key, or against none. `now` never goes back.
    pub fn admit(&mut self, hits: &[(&Limit, u64)], now: Duration) -> Option<Decision> {
        self.sweep(now);
        let mut standing = Vec::new();
        for (limit, key) in hits {
            let known = self.limits.get_mut(&limit.name).and_then(|counts| {
                self.keys -= counts.expire(now);
                counts.by_key.get(key).copied()
            });
            let (end, used) = known.unwrap_or((now + limit.per.duration(), 0));
            standing.push((limit.requests.saturating_sub(used), std::cmp::Reverse(end - now), limit.requests));
        }
        let (left, reset, limit) = standing.into_iter().min()?;
        if left > 0 {
            for (limit, key) in hits {
                self.count(limit, *key, now);
            }
            self.admitted += 1;
        }
        Some(Decision { is_admitted: left > 0, limit, remaining: left.saturating_sub(1), reset: reset.0 })
    }

    fn count(&mut self, limit: &Limit, key: u64, now: Duration) {
        if let Some((_, used)) = self.limits.get_mut(&limit.name).and_then(|counts| counts.by_key.get_mut(&key)) {
            *used = used.saturating_add(1);
            return;
        }
        if self.keys >= MOST_KEYS
            && let Some(counts) = self.limits.values_mut().max_by_key(|counts| counts.order.len())
        {
            counts.forget_oldest();
            self.keys -= 1;
            self.forgotten += 1;
        }
        let counts = self.limits.entry(limit.name.clone()).or_default();
        counts.by_key.insert(key, (now + limit.per.duration(), 1));
        counts.order.push_back(key);
        self.keys += 1;
    }

    /// Frees what limits that are idle or gone still hold.
    fn sweep(&mut self, now: Duration) {
        if now < self.swept + Duration::from_secs(10) {
            return;
        }
        self.swept = now;
        self.limits.retain(|_, counts| {
            self.keys -= counts.expire(now);
            counts.by_key.shrink_to(2 * counts.order.len());
            counts.order.shrink_to(2 * counts.order.len());
            !counts.order.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use laneway_api::{policy::Scope, span::Span};

    use super::*;

    fn limit(name: &str, requests: u32, seconds: u32) -> Limit {
        Limit { name: name.into(), requests, per: Span::seconds(seconds), by: None, scope: Scope::Global }
    }

    #[test]
    fn a_period_admits_its_limit_and_a_refusal_uses_up_no_other() {
        let (short, long, mut tally) = (limit("short", 2, 10), limit("long", 5, 100), Tally::default());
        let mut at = |second| tally.admit(&[(&short, 1), (&long, 1)], Duration::from_secs(second)).unwrap();
        let admitted = [3, 4, 5, 12, 13, 14, 15, 23, 24].map(|second| at(second).is_admitted);
        assert_eq!(admitted, [true, true, false, false, true, true, false, true, false]);
        assert_eq!(at(25), Decision { is_admitted: false, limit: 5, remaining: 0, reset: Duration::from_secs(78) });
        assert!(at(103).is_admitted);
    }

    #[test]
    fn a_flood_of_keys_is_bounded_and_refills_no_other_limit() {
        let (flooded, quiet, mut tally) = (limit("flooded", 1, 60), limit("quiet", 1, 60), Tally::default());
        assert!(tally.admit(&[(&quiet, 0)], Duration::ZERO).unwrap().is_admitted);
        (0..MOST_KEYS as u64 + 9).for_each(|key| _ = tally.admit(&[(&flooded, key)], Duration::ZERO));
        assert_eq!((tally.keys(), tally.forgotten), (MOST_KEYS, 10));
        assert!(!tally.admit(&[(&quiet, 0)], Duration::ZERO).unwrap().is_admitted);
        tally.admit(&[(&quiet, 0)], Duration::from_secs(60));
        assert_eq!(tally.keys(), 1);
    }
}
