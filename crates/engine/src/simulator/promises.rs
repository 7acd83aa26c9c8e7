//! Invariants 10 and 11: nothing becomes stable without its gates, and an abort or a hotfix takes effect.

use std::collections::BTreeSet;

use laneway_api::{
    command::Verb,
    share::Share,
    status::{Outcome, Phase, Release, ReleaseStatus, Stage, Traffic},
};
use laneway_planner::intent::joint_revision;
use serde_json::json;

use super::{
    platform::past,
    scenarios::{answer, ended, paused_at, percent, releasing, set_canary_ready_at},
    world::World,
};
use crate::Situation;

/// What people and the judge have decided, kept apart from the status so that no restore loses it.
#[derive(Default)]
pub struct Decided {
    /// What the workloads ask for, if it was aborted and has not been retried.
    pub aborted: Option<String>,
    /// What they ask for, if it was promoted in full and has yet to start.
    pub hotfix: Option<String>,
    /// The revisions for which a full promotion was applied, and has not been used.
    promoted_in_full: BTreeSet<String>,
    /// The revisions that all workloads have run together.
    ran: BTreeSet<String>,
}

impl World {
    /// What the workloads ask for, once no stale read could say otherwise.
    fn asked(&self) -> Option<String> {
        let desired = || self.workloads.iter().map(|workload| workload.desired.as_str());
        let is_seen = self.views.iter().all(|view| view.members.iter().map(|member| member.0.as_str()).eq(desired()));
        if is_seen { joint_revision(desired().map(Some)) } else { None }
    }

    /// Every object comes back from a backup: without status, with the user's own routes, and with no canary.
    ///
    /// Returns false, and does nothing, in the moment between a decision and its being put on the workloads.
    pub fn restore(&mut self) -> bool {
        let status = self.status();
        let is_labelled = self.workloads.iter().all(|workload| workload.past == past(workload, status));
        let hands_over = status.release.as_ref().is_some_and(|release| release.stage == Stage::HandingOver);
        if !is_labelled || hands_over || !self.commands.is_empty() || self.asked().is_none() || self.intent.deleting {
            return false;
        }
        self.note("all is restored from a backup");
        self.workloads.iter_mut().for_each(|workload| workload.canary = None);
        self.workloads.iter_mut().for_each(|workload| workload.baseline.clear());
        for member in 0..self.workloads.len() {
            if self.workloads[member].is_shrunk {
                self.grow_stable_back(member);
            }
        }
        self.statuses.push(ReleaseStatus::default());
        self.written = Traffic::default();
        self.live = Traffic::default();
        self.last_reached = [self.now, i64::MIN / 2];
        self.last_reached_baseline = i64::MIN / 2;
        self.last_entered = [self.now, i64::MIN / 2];
        self.canary_down_since = None;
        self.decided.hotfix = None;
        self.samples.clear();
        self.views = [self.view()].into();
        true
    }

    pub fn check_promises(&mut self, seen: &Situation<usize>, status: &ReleaseStatus) {
        let before = self.status().clone();
        self.check_commands(seen, &before, status);
        self.check_schedules(&before, status);
        self.decided.ran.extend(joint_revision(self.workloads.iter().map(|workload| Some(workload.stable.as_str()))));
        if let Some(release) = &status.release {
            let earlier = before.release.as_ref();
            if earlier.is_none() {
                let revision = Some(&release.revision);
                self.require(self.decided.aborted.as_ref() != revision, "10: an aborted revision started again");
                let is_hotfix = self.decided.hotfix.take().as_ref() == revision;
                self.require(!is_hotfix || release.stage != Stage::Steps, "11: a hotfix was made to take its steps");
            }
            if release.stage == Stage::Promoting && earlier.is_none_or(|earlier| earlier.stage != Stage::Promoting) {
                let in_full = self.decided.promoted_in_full.remove(&release.revision);
                let goes_back = self.goes_back(status) || self.decided.ran.contains(&release.revision);
                let may = in_full || self.has_passed(earlier, release) || goes_back;
                self.require(may, "10: a revision was promoted without passing its steps");
            }
        }
        let aborted = status.aborted.as_ref().map(|aborted| aborted.revision.clone());
        if aborted.is_some() && aborted == self.asked() {
            self.decided.aborted = aborted;
            self.decided.hotfix = None;
        }
    }

    fn check_commands(&mut self, seen: &Situation<usize>, before: &ReleaseStatus, status: &ReleaseStatus) {
        for done in status.commands.iter().filter(|done| before.commands.iter().all(|known| known.id != done.id)) {
            let spec = self.commands.iter().find(|command| command.id == done.id).unwrap().spec.clone();
            let revision = Some(spec.revision.to_string());
            if done.applied && (spec.full || spec.action == Verb::Retry) {
                self.decided.aborted = None;
            }
            let is_forced = |status: &ReleaseStatus| status.release.as_ref().is_some_and(|release| release.forced);
            if done.applied && spec.full && is_forced(status) && !is_forced(before) {
                // With stable down, it is the canary that the command promotes.
                self.decided.promoted_in_full.extend(status.canary_revision.clone());
                continue;
            }
            if done.applied && spec.full {
                self.decided.promoted_in_full.insert(spec.revision.to_string());
            }
            let is_waiting = revision == before.next_revision && revision == self.asked() && self.commands.len() == 1;
            // A revision that waits has had no attempt yet, so a command that names one is for an earlier release.
            let is_hotfix = is_waiting && spec.full && spec.attempt.is_none();
            if is_hotfix && seen.observed.blocker.is_none() && (done.applied || !self.is_closed()) {
                self.require(done.applied, "11: a hotfix was refused");
                self.decided.hotfix = revision;
            } else if is_waiting && spec.action == Verb::Abort {
                self.require(done.applied, "11: the abort of a waiting revision was refused");
                self.decided.aborted = revision;
            }
        }
    }

    fn has_passed(&self, earlier: Option<&Release>, release: &Release) -> bool {
        earlier.is_some_and(|earlier| earlier.stage == Stage::Steps)
            && release.passed_steps as usize >= self.intent.steps.len()
    }

    fn goes_back(&self, status: &ReleaseStatus) -> bool {
        status.members.iter().zip(&self.workloads).all(|(member, workload)| {
            member.canary.as_ref().is_none_or(|canary| Some(&canary.name) == workload.ran_before.as_ref())
        })
    }
}

#[test]
fn after_a_restore_a_release_starts_again_an_abort_stands_and_undo_goes_back() {
    let mut run = paused_at(50.0);
    assert!(run.world().restore());
    let status = run.until(|status| status.phase == Phase::Paused);
    assert_eq!((status.stable_revision.as_deref(), status.step), (Some("v1"), Some(3)));

    run.command(Verb::Abort, false);
    ended(&mut run, 1);
    assert!(run.world().restore());
    assert_eq!(ended(&mut run, 0).phase, Phase::Aborted);

    run.command(Verb::Retry, false);
    run.until(|status| status.phase == Phase::Paused);
    run.command(Verb::Promote, false);
    ended(&mut run, 1);
    assert!(run.world().restore());
    ended(&mut run, 0);
    assert_eq!(answer(&mut run, Verb::Undo, false), (true, "going back to shop:v1 (v1) once that is ready".into()));
}

#[test]
fn a_hotfix_that_is_promoted_while_the_last_release_ends_takes_no_step() {
    let mut run = paused_at(10.0);
    run.world().deploy(0, "fix");
    run.until(|status| status.phase == Phase::Aborting);
    assert_eq!(
        answer(&mut run, Verb::Promote, true),
        (true, "shop:fix (fix) starts once shop:v2 (v2) has ended, and its steps are skipped".into())
    );
    let status = ended(&mut run, 2);
    assert_eq!(status.stable_revision.as_deref(), Some("fix"));
    assert_eq!(status.history[1].ending.reason, "promoted in full by command");
}

#[test]
fn a_full_promotion_does_not_pass_on_to_a_later_revision() {
    let mut run = paused_at(10.0);
    run.world().deploy(0, "fix");
    run.until(|status| status.phase == Phase::Aborting);
    assert!(answer(&mut run, Verb::Promote, true).0);
    run.world().deploy(0, "v4");
    assert_eq!(run.until(|status| status.phase == Phase::Paused).canary_revision.as_deref(), Some("v4"));
}

#[test]
fn a_revision_that_is_aborted_while_it_waits_never_starts() {
    let mut run = paused_at(10.0);
    run.world().deploy(0, "v3");
    run.until(|status| status.phase == Phase::Aborting);
    assert_eq!(answer(&mut run, Verb::Abort, false), (true, "shop:v3 (v3) will not start".into()));
    let status = ended(&mut run, 1);
    assert_eq!((status.phase, status.history[0].ending.result), (Phase::Aborted, Outcome::Superseded));
}

#[test]
fn a_version_that_replaces_stable_by_other_means_is_marked_until_it_is_accepted() {
    let mut run = releasing(1, json!([{"pause": {}}]));
    run.world().workloads[0].stable = "v2".into();
    let status = run.until(|status| status.stable_revision.as_deref() == Some("v2"));
    assert!(status.warnings[0].contains("without any step"), "{status:?}");
    assert_eq!(status.members[0].previous.as_ref().unwrap().name, "v1");
    assert_eq!(answer(&mut run, Verb::Promote, true), (true, "shop:v2 (v2) is accepted".into()));
    assert_eq!(run.status().unchecked(), None);
}

#[test]
fn a_weight_that_comes_back_is_not_written_while_the_canary_is_short_of_pods() {
    let mut run = paused_at(50.0);
    run.world().faults.router_lag = 20;
    set_canary_ready_at(&run, 0, 2);
    run.tick();
    assert_eq!(run.world().written.weight, Share::NONE);
    assert_eq!(run.status().weight, percent(50.0));

    // The weight is recorded again while routes cannot be written, and then the canary loses a pod.
    run.world().faults.route_writes_fail = true;
    run.until(|status| status.traffic.weight == percent(50.0));
    let back = run.world().now + 15;
    run.world().workloads[0].canary.as_mut().unwrap().1[0].ready_at = back;
    run.wait(6);
    run.world().faults.route_writes_fail = false;
    run.wait(5);
    assert_eq!(run.world().written.weight, Share::NONE);
    run.wait(5);
    assert_eq!(run.world().written.weight, percent(50.0));
}

#[test]
fn a_retry_does_not_undo_an_abort_that_was_given_after_it() {
    let mut run = paused_at(10.0);
    run.command(Verb::Abort, false);
    ended(&mut run, 1);
    run.command(Verb::Retry, false);
    run.command(Verb::Abort, false);
    run.wait(30);
    let status = run.status();
    assert_eq!((status.phase, status.history.len()), (Phase::Aborted, 1));
    assert_eq!(status.commands.last().unwrap().message, "the release was aborted after this command was given");
}
