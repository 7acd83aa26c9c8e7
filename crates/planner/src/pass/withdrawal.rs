//! Taking a suspect canary's traffic away, and trying it again after a rest.

use std::time::Duration;

use laneway_api::{
    evidence::Evidence,
    share::Share,
    span::Span,
    status::{Member, Phase, Release, Stage, Withdrawal},
};

use super::{Abort, Clock, Pass, Report};
use crate::judge::{
    self, Standard,
    withdrawal::{FORGIVEN_AFTER, LONGEST_RETEST, MOST_WITHDRAWALS, restore, retest_weight, withdraw},
};

/// The countdown moves in steps of so many seconds, since each is a write.
const COUNTDOWN: u64 = 10;

/// What was seen, and the member that is most likely its cause.
pub struct Blame {
    pub member: String,
    pub reason: String,
}

pub fn evidence(members: &mut [Member]) -> impl Iterator<Item = &mut Evidence> {
    members.iter_mut().filter_map(|member| member.evidence.as_mut())
}

/// Withdraws the canary after an alarm, unless that alarm is final.
pub fn begin(Blame { member, reason }: Blame, pass: &mut Pass, release: &mut Release) -> Result<(), Abort> {
    let now = pass.clock.now;
    let Pass { intent, status, .. } = pass;
    if release.restored_at.is_some_and(|restored| FORGIVEN_AFTER.after(restored) <= now) {
        release.withdrawals = 0;
    }
    if release.withdrawal.is_some() {
        return Err(Abort(format!("{reason}, in the retest after a withdrawal")));
    }
    if release.withdrawals >= MOST_WITHDRAWALS {
        let guess = "it passed each retest, so it may fail only under load";
        return Err(Abort(format!("{reason}, after {MOST_WITHDRAWALS} withdrawals; {guess}")));
    }
    if release.stage != Stage::Steps && status.traffic.weight == Share::ALL {
        return Err(Abort(reason));
    }
    // The routes may be closed for want of a ready pod.
    let step_weight = intent.weight_after(release.routed_steps as usize).max(status.traffic.weight);
    let mut rate = evidence(&mut status.members).map(|evidence| evidence.rate).fold(0.0, f64::max);
    if status.traffic.reaches_baseline() {
        // The judge has seen only the requests of the canary and the baseline.
        rate *= 100.0 / status.traffic.weight.doubled().percent();
    }
    evidence(&mut status.members).for_each(withdraw);
    release.withdrawals += 1;
    release.held = None;
    release.doubt = None;
    let retest_at = intent.rest(intent.analysed_step(release)).after(now);
    let retest_weight = retest_weight(rate, step_weight, intent.finest_weight);
    release.withdrawal = Some(Withdrawal { reason, member, at: now, retest_at, retest_weight, retesting: false });
    Ok(())
}

/// Begins the retest when it is due, and ends the withdrawal when the retest is passed.
pub fn advance(pass: &mut Pass, release: &mut Release) {
    let routers_lag = pass.view().routers_lag();
    let Pass { intent, observed, clock, status, .. } = pass;
    let rest = intent.rest(intent.analysed_step(release));
    let may_move = !release.is_halted() && release.doubt.is_none() && observed.blocker.is_none() && !routers_lag;
    let Some(withdrawal) = &mut release.withdrawal else { return };
    if !withdrawal.retesting {
        // An edit of `rest` takes effect at once.
        withdrawal.retest_at = rest.after(withdrawal.at);
        // A router that still has the old weight would make the retest one at full load.
        let is_closed = status.traffic.confirmed_at.is_some() && !status.traffic.reaches_canary();
        if may_move && clock.is_due(withdrawal.retest_at) && is_closed {
            withdrawal.retesting = true;
            withdrawal.retest_at = clock.now;
        }
    } else if may_move && (passes_retest(&status.members) || clock.is_due(LONGEST_RETEST.after(withdrawal.retest_at))) {
        evidence(&mut status.members).for_each(restore);
        // A pause or a gate gets back the time that it lost.
        let lost = Span::between(withdrawal.at, clock.now);
        release.reached_at = release.reached_at.map(|reached| lost.after(reached));
        release.restored_at = Some(clock.now);
        release.most_ready = 0;
        release.withdrawal = None;
    }
}

fn passes_retest(members: &[Member]) -> bool {
    // A member deep in a lane may get none of so few requests.
    let tried =
        Vec::from_iter(members.iter().flat_map(|member| &member.evidence).filter(|seen| seen.canary_requests > 0));
    !tried.is_empty() && tried.iter().all(|seen| judge::passes(seen, Standard::Fair))
}

/// `waiting` is what the routes or the pods still lack.
pub fn report(withdrawal: &Withdrawal, release: &Release, waiting: Option<String>, clock: &Clock) -> Report {
    let state = if withdrawal.retesting {
        format!("retesting at {}", withdrawal.retest_weight)
    } else if release.paused {
        "withdrawn until `laneway resume`".to_owned()
    } else if release.frozen.is_some() {
        "withdrawn".to_owned()
    } else {
        let left = withdrawal.retest_at.duration_since(clock.now).as_secs_f64().ceil().max(0.0) as u64;
        let shown = left.div_ceil(COUNTDOWN) * COUNTDOWN;
        let next = Duration::from_secs(shown.saturating_sub(COUNTDOWN));
        clock.wake_at(withdrawal.retest_at.checked_sub(next).unwrap_or(withdrawal.retest_at));
        format!("withdrawn, retest in {shown} s")
    };
    let waiting = String::from_iter(waiting.iter().chain(&release.frozen).map(|waiting| format!("; {waiting}")));
    let phase = if release.is_halted() { Phase::Paused } else { Phase::Progressing };
    Report::new(phase, format!("{state}: {}{waiting}", withdrawal.reason))
}
