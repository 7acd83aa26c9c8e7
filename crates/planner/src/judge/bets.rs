//! Sequential bets on which version the bad events fall to. `docs/guides/analysis.md` has the formula.

use laneway_api::evidence::{Excess, Signal, Tally, Wealth};

use super::Sample;

const SIZES: [f64; 6] = [0.05, 0.1, 0.2, 0.4, 0.8, 1.6];
/// Revives lost bets, so that a late regression is still caught.
const TOP_UP: f64 = 1.0 / 3600.0;
const CEILING: f64 = 10_000.0;
/// However long a sample is, it counts for no more seconds' worth of the cap than this. Otherwise one scrape with a
/// short burst in it could decide alone.
const MOST_CAPS: f64 = 3.0;

/// By how much the canary's part of bad requests may be above stable's, for each set of bets.
#[derive(Clone, Copy)]
pub struct Margins {
    pub worse: f64,
    pub fine: f64,
    pub fair: f64,
    pub gross: f64,
    /// Whether one sample can raise the alarm. A version that is only slow gets the time that the cap gives it.
    pub is_urgent: bool,
}

pub const FAILURES: Margins = Margins { worse: 0.001, fine: 0.005, fair: 0.05, gross: 0.05, is_urgent: true };
pub const LATENCY: Margins = Margins { is_urgent: false, ..FAILURES };
/// Wide, since a scanner or an application's own rate limit can single out a few pods.
pub const CLIENT_ERRORS: Margins = Margins { worse: 0.02, fine: 0.1, fair: 0.1, gross: 0.2, is_urgent: true };

/// What one sample may win, and what is added to each bet before it.
#[derive(Clone, Copy)]
pub struct Stake {
    pub cap: f64,
    /// The same for the bets that raise the alarm.
    pub urgent_cap: f64,
    pub top_up: f64,
    pub began: jiff::Timestamp,
}

impl Stake {
    /// The top-up goes by time, so the guarantee is the same at any sampling.
    pub fn of(sample: &Sample, cap: f64) -> Self {
        let seconds = sample.seconds.max(1.0);
        let length = jiff::SignedDuration::try_from_secs_f64(seconds).unwrap_or_default();
        let began = sample.at.checked_sub(length).unwrap_or(sample.at);
        Self { cap: most_gain(seconds, cap), urgent_cap: f64::INFINITY, top_up: TOP_UP * seconds, began }
    }
}

/// For a sample of so many seconds.
pub fn most_gain(seconds: f64, cap: f64) -> f64 {
    cap * seconds.clamp(1.0, MOST_CAPS)
}

/// The logarithm of what a bet of this `size` wins, where the canary has that `share` of the requests.
pub fn gain(size: f64, margin: f64, share: f64, canary: Tally, stable: Tally) -> f64 {
    let d = 1.0 + share * size.exp_m1();
    canary.bad * size - (canary.bad + stable.bad) * d.ln() - margin * canary.requests * (size.exp() / d - 1.0)
}

pub fn bet(signal: &mut Signal, margins: Margins, canary: Tally, stable: Tally, stake: Stake) {
    if canary.requests == 0.0 || stable.requests == 0.0 {
        return;
    }
    let share = canary.requests / (canary.requests + stable.requests);
    let place = |wealth: &mut Wealth, sign: f64, margin: f64, cap: f64| {
        for (held, size) in wealth.0.iter_mut().zip(SIZES) {
            let won = gain(sign * size, margin, share, canary, stable).min(cap);
            *held = ((*held + stake.top_up) * won.exp()).min(CEILING);
        }
    };
    place(&mut signal.worse, 1.0, margins.worse, stake.cap);
    place(&mut signal.gross, 1.0, margins.gross, if margins.is_urgent { stake.urgent_cap } else { stake.cap });
    place(&mut signal.fine, -1.0, margins.fine, stake.cap);
    place(&mut signal.fair, -1.0, margins.fair, stake.cap);
    signal.canary.add(canary);
    signal.stable.add(stable);

    let mut excess = signal.excess.unwrap_or(Excess { since: stake.began, ..Excess::default() });
    excess.canary.add(canary);
    excess.stable.add(stable);
    signal.excess = (excess.canary.part() > excess.stable.part() + margins.worse).then_some(excess);
}

/// Giving wealth away keeps every bound.
pub fn limit(wealth: &mut Wealth, most: f64) {
    let factor = (most / wealth.mean()).min(1.0);
    for held in &mut wealth.0 {
        *held *= factor;
    }
}
