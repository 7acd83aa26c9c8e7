//! Bets on single operations. One top-up is divided among them, so their number does not raise the chance of an error.

use laneway_api::evidence::{Excess, OperationEvidence, Tally};

use super::{Counts, Sample, Stake, bets};

const SIZE: f64 = 2.0;
/// So that the status stays small. A bet that is dropped only gives its wealth away.
const MOST_KEPT: usize = 8;
/// So many bad requests, if they are most of an operation's on the canary and few on stable, hold a gate until more is known.
const FEWEST_SUSPICIOUS: f64 = 3.0;

pub fn weigh(kept: &mut Vec<OperationEvidence>, sample: &Sample, stake: Stake) {
    if sample.canary.requests == 0 || sample.stable.requests == 0 {
        return;
    }
    // A router draws the version whatever the operation, so the share of all requests holds for each.
    let share = sample.canary.requests as f64 / (sample.canary.requests as f64 + sample.stable.requests as f64);
    let top_up = stake.top_up / (2 * sample.operations.len()) as f64;
    for (name, [canary, stable]) in &sample.operations {
        for (client_errors, margins) in [(false, bets::FAILURES), (true, bets::CLIENT_ERRORS)] {
            let tally: fn(&Counts) -> Tally = if client_errors { Counts::refused } else { Counts::failed };
            let canary = tally(canary);
            let stable = tally(stable);
            let known = kept.iter().position(|bet| bet.name == *name && bet.client_errors == client_errors);
            if known.is_none() && canary.bad == 0.0 {
                continue;
            }
            let excess = Excess { since: stake.began, ..Excess::default() };
            let new = || OperationEvidence { name: name.clone(), client_errors, wealth: 0.0, excess };
            let mut bet = known.map_or_else(new, |at| kept.swap_remove(at));
            let won = bets::gain(SIZE, margins.gross, share, canary, stable);
            bet.wealth = ((bet.wealth + top_up) * won.min(stake.urgent_cap).min(50.0).exp()).min(1e9);
            bet.excess.canary.add(canary);
            bet.excess.stable.add(stable);
            let seen = bet.excess;
            if seen.canary.requests == 0.0 || seen.canary.part() > seen.stable.part() + margins.gross {
                kept.push(bet);
            }
        }
    }
    kept.sort_by(|bet, other| other.wealth.total_cmp(&bet.wealth));
    kept.truncate(MOST_KEPT);
}

pub fn is_suspicious(bet: &OperationEvidence) -> bool {
    let Excess { canary, stable, .. } = bet.excess;
    bet.wealth >= 1.0 || canary.bad >= FEWEST_SUSPICIOUS && canary.part() > 0.5 && stable.part() < 0.1
}

/// The operation that accounts for most of a signal's bad requests, though not for most of its requests.
pub fn behind<'a>(kept: &'a [OperationEvidence], client_errors: bool, all: &Excess) -> Option<&'a OperationEvidence> {
    let surplus = |seen: &Excess| seen.canary.bad - seen.canary.requests * seen.stable.part();
    kept.iter()
        .filter(|bet| bet.client_errors == client_errors)
        .find(|bet| surplus(&bet.excess) > surplus(all) / 2.0 && bet.excess.canary.part() > 1.5 * all.canary.part())
}
