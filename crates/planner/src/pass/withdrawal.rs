//! Taking a suspect canary's traffic away, and trying it again after a rest.

use std::time::Duration;

use laneway_api::{
    evidence::Evidence,
    share::Share,
    span::Span,
    status::{Phase, Release, Stage, Withdrawal},
};

use super::{Pass, Report, analysis::Blame, traffic::Goal};
use crate::{
    judge::{
        self, Standard,
        withdrawal::{FORGIVEN_AFTER, LONGEST_RETEST, MOST_WITHDRAWALS, restore, retest_weight, withdraw},
    },
    layout::Layout,
};

/// The countdown moves in steps of so many seconds, since each is a write.
const COUNTDOWN: u64 = 10;

impl Pass<'_> {
    fn evidence(&mut self) -> impl Iterator<Item = &mut Evidence> {
        self.status.members.iter_mut().filter_map(|member| member.evidence.as_mut())
    }

    /// Withdraws the canary, or returns why it is aborted instead.
    pub(super) fn on_alarm(&mut self, release: &mut Release, blame: Blame) -> Option<String> {
        let Blame { member, reason: saw } = blame;
        if release.restored_at.is_some_and(|restored| FORGIVEN_AFTER.after(restored) <= self.now) {
            release.withdrawals = 0;
        }
        if release.withdrawal.is_some() {
            return Some(format!("{saw}, in the retest after a withdrawal"));
        }
        if release.withdrawals >= MOST_WITHDRAWALS {
            return Some(format!("{saw}, for the third time; it passed each retest, so it may fail only under load"));
        }
        let weight = self.status.traffic.weight;
        if release.stage != Stage::Steps && weight == Share::ALL {
            return Some(saw);
        }
        // The routes may be closed for want of a ready pod.
        let step = Layout::after(&self.intent.steps, release.routed_steps as usize).weight.max(weight);
        let rate = self.evidence().map(|evidence| evidence.rate).fold(0.0, f64::max);
        self.evidence().for_each(withdraw);
        release.withdrawals += 1;
        (release.held, release.doubt) = (None, None);
        release.withdrawal = Some(Withdrawal {
            reason: saw,
            member,
            at: self.now,
            retest_at: self.intent.rest(self.analysed_step(release)).after(self.now),
            retest_weight: retest_weight(rate, step, self.intent.finest_weight),
            retesting: false,
        });
        None
    }

    /// Begins the retest when it is due, and ends the withdrawal when that is passed.
    pub(super) fn advance_withdrawal(&mut self, release: &mut Release) {
        let Some(mut withdrawal) = release.withdrawal.take() else { return };
        if !withdrawal.retesting {
            // An edit of `rest` takes effect at once.
            withdrawal.retest_at = self.intent.rest(self.analysed_step(release)).after(withdrawal.at);
        }
        let may_move = !release.paused && release.doubt.is_none() && self.observed.blocker.is_none();
        // A router that still has the old weight would make the retest one at full load.
        let is_closed = self.status.traffic.confirmed_at.is_some() && !self.status.traffic.reaches_canary();
        if may_move && !withdrawal.retesting && self.is_due(withdrawal.retest_at) && is_closed {
            (withdrawal.retesting, withdrawal.retest_at) = (true, self.now);
        } else if may_move && withdrawal.retesting && self.has_passed_retest(&withdrawal) {
            self.evidence().for_each(restore);
            // A pause or a gate gets back the time that it lost.
            let lost = Span::between(withdrawal.at, self.now);
            release.reached_at = release.reached_at.map(|reached| lost.after(reached));
            release.restored_at = Some(self.now);
            return;
        }
        release.withdrawal = Some(withdrawal);
    }

    fn has_passed_retest(&mut self, withdrawal: &Withdrawal) -> bool {
        // A member deep in a lane may get none of so few requests.
        let tried = Vec::from_iter(self.evidence().filter(|seen| seen.canary_requests > 0).map(|seen| &*seen));
        let passes = !tried.is_empty() && tried.iter().all(|seen| judge::passes(seen, Standard::Fair));
        passes || self.is_due(LONGEST_RETEST.after(withdrawal.retest_at))
    }

    /// The routes of a canary that is withdrawn. A retest has no header or mirror route, which would spoil its counts.
    pub(super) fn withdrawn_goal(&self, release: &Release) -> Option<Goal> {
        let withdrawal = release.withdrawal.as_ref()?;
        let weight = if withdrawal.retesting { withdrawal.retest_weight } else { Share::NONE };
        Some(self.goal(&Layout::weight_alone(weight), &release.revision))
    }

    /// `waiting` is what the routes or the pods still lack.
    pub(super) fn withdrawal_report(&mut self, release: &Release, waiting: Option<&String>) -> Option<Report> {
        let withdrawal = release.withdrawal.as_ref()?;
        let state = if withdrawal.retesting {
            format!("retesting at {}", withdrawal.retest_weight)
        } else if release.paused {
            "withdrawn until `laneway resume`".to_owned()
        } else {
            let left = withdrawal.retest_at.duration_since(self.now).as_secs_f64().ceil().max(0.0) as u64;
            let shown = left.div_ceil(COUNTDOWN) * COUNTDOWN;
            let next = Duration::from_secs(shown.saturating_sub(COUNTDOWN));
            self.is_due(withdrawal.retest_at.checked_sub(next).unwrap_or(withdrawal.retest_at));
            format!("withdrawn, retest in {shown} s")
        };
        let waiting = waiting.map(|waiting| format!("; {waiting}")).unwrap_or_default();
        let phase = if release.paused { Phase::Paused } else { Phase::Progressing };
        Some(Report::new(phase, format!("{state}: {}{waiting}", withdrawal.reason)))
    }
}
