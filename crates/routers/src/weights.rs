//! Dividing one backend's relative weight between two versions, exactly, and getting the user's weights back.

use laneway_api::{problem::Invalid, share::Share};
use serde::{Deserialize, Serialize};

/// A backend's weight, and whether it is the Service that is split.
pub struct Weighed {
    pub weight: u64,
    pub split: bool,
}

/// For each backend, the weights that it keeps and that its canary gets, in small whole numbers.
pub fn divide(backends: &[Weighed], canary: Share, largest: u64) -> Result<Vec<(u64, u64)>, Invalid> {
    let parts = |backend: &Weighed| {
        let canary = if backend.split { canary } else { Share::NONE };
        let of = |share: Share| backend.weight.saturating_mul(share.millionths().into());
        (of(canary.rest()), of(canary))
    };
    let fine: Vec<(u64, u64)> = backends.iter().map(parts).collect();
    let all = || fine.iter().flat_map(|(kept, given)| [*kept, *given]);
    let divisor = all().fold(0, num_integer::gcd).max(1);
    if all().any(|weight| weight / divisor > largest) {
        let message = format!("{canary} of one backend among several would need weights above {largest}");
        return Err(Invalid::new(message, "use a coarser share, or give the Service a rule of its own"));
    }
    // People read percentages best.
    let total = all().map(|weight| weight / divisor).fold(0, u64::saturating_add).max(1);
    let factor = if 100 % total == 0 { 100 / total } else { 1 };
    Ok(fine.iter().map(|(kept, given)| (kept / divisor * factor, given / divisor * factor)).collect())
}

/// The weights that the user wrote, for each rule that was weighted in place. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memo(Vec<RuleMemo>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RuleMemo {
    rule: usize,
    backends: Vec<Replaced>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replaced {
    pub backend: String,
    pub written: Option<u64>,
    /// With its canary's.
    pub set: u64,
}

impl Memo {
    pub(crate) fn note(&mut self, rule: usize, backends: Vec<Replaced>) {
        self.0.push(RuleMemo { rule, backends });
    }

    /// What was written for each of a rule's backends. The rule may have been moved or edited meanwhile, and a weight
    /// that is not as it was set is the user's new one.
    pub(crate) fn recall(&self, rule: usize, backends: &[(String, u64)]) -> Vec<Option<u64>> {
        let find = |memo: &RuleMemo, at: usize| {
            let fits = |old: &&Replaced| backends.get(at) == Some(&(old.backend.clone(), old.set));
            memo.backends.get(at).filter(fits).or_else(|| memo.backends.iter().find(fits)).map(|old| old.written)
        };
        let likeness = |memo: &&RuleMemo| {
            let fitting = (0..backends.len()).filter(|at| find(memo, *at).is_some()).count();
            (fitting, memo.backends.len() == backends.len(), memo.rule == rule)
        };
        let memo = self.0.iter().max_by_key(likeness);
        let written =
            |(at, (_, weight)): (usize, &(String, u64))| memo.and_then(|memo| find(memo, at)).unwrap_or(Some(*weight));
        backends.iter().enumerate().map(written).collect()
    }
}
