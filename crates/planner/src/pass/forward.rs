//! Taking the steps, then moving all traffic to the canary. An abort still wins in both.

use laneway_api::{
    rollout::{Pause, Step},
    status::{Outcome, Phase, Release, Stage},
};

use super::{
    Abort, Pass, Prober, Report, View, analysis, checks, converge, ending, gate, lane, record, report::ROUTERS_LAG,
    sources, state::is_at_step, steps, withdrawal,
};
use crate::{judge, observed::Action, stall::StallReason};

/// Returns nothing once the release has left these stages.
pub fn advance(pass: &mut Pass, release: &mut Release, probes: &mut Vec<Action>) -> Option<Report> {
    let analysed = analyse(pass, release, probes);
    record::note_analysis(pass, release);
    match analysed.and_then(|()| progress(pass, release)) {
        Ok(Some(report)) => return Some(report),
        Ok(None) => {
            release.stage = Stage::HandingOver;
            release.waiting_since = Some(pass.clock.now);
            release.checks.clear();
        }
        Err(Abort(reason)) => ending::end(pass, release, Outcome::Aborted, reason),
    }
    probes.clear();
    None
}

/// Runs the checks and the judge, once their servers have answered.
fn analyse(pass: &mut Pass, release: &mut Release, probes: &mut Vec<Action>) -> Result<(), Abort> {
    let known = std::mem::take(&mut release.checks);
    let mut prober = Prober { results: &pass.observed.measurements, known, probes, clock: pass.clock };
    if sources::are_awaited(pass.intent, release) {
        sources::try_all(pass.view(), release, &mut prober);
    }
    let have_answered = !sources::are_awaited(pass.intent, release);
    let scraped = if have_answered { checks::run(pass.view(), release, &mut prober)? } else { Vec::new() };
    // Where the built-in router counts too, the record has its counts.
    let is_uncounted = |member: &String| !pass.intent.counts_itself || pass.intent.uncounted.contains(member);
    if let Some(record) = &mut release.record {
        scraped
            .iter()
            .filter(|sample| is_uncounted(&sample.member))
            .for_each(|sample| record::series::add(record, sample));
    }
    analysis::judge(pass, release, &scraped)?;
    withdrawal::advance(pass, release);
    Ok(())
}

/// Moves pods, traffic and the step on. Returns no report once the canary has all the traffic and stable has drained.
fn progress(pass: &mut Pass, release: &mut Release) -> Result<Option<Report>, Abort> {
    let before = pass.status.clone();
    let waiting = converge::converge(pass, release);
    if is_overdue(pass.view(), release, waiting.is_some()) {
        // A canary that is late gets no more traffic.
        pass.status = before;
        let late = pass.view().changed().find(|(member, workload)| workload.ready_canaries() < member.canary_pods);
        if let Some((member, _)) = late {
            record::blame(release, &member.name);
        }
        return Err(Abort(format!("no progress in {}: {}", pass.intent.deadline, waiting.unwrap_or_default())));
    }
    if let Some(report) = why_held(pass.view(), release, waiting) {
        return Ok(Some(report));
    }
    if release.stage == Stage::Steps {
        return take_step(pass, release).map(Some);
    }
    let draining = Report::new(Phase::Promoting, "the canary has all the traffic; draining the old version");
    Ok(if pass.view().is_drained() { None } else { Some(draining) })
}

/// Starts or stops the wait that `progressDeadline` bounds, and says whether it has run out.
fn is_overdue(view: View, release: &mut Release, is_waiting: bool) -> bool {
    if is_waiting {
        let since = *release.waiting_since.get_or_insert(view.clock.now);
        return view.clock.is_due(view.deadline_after(since));
    }
    // A canary that flaps must not win a new deadline each time that it comes back.
    let calm = view.traffic.confirmed_at.map(|confirmed| view.intent.deadline.half().after(confirmed));
    if release.waiting_since.is_some() && calm.is_some_and(|calm| view.clock.is_due(calm)) {
        release.waiting_since = None;
    }
    false
}

/// The most important reason for which the release cannot go on. `waiting` is what pods or routes still lack.
fn why_held(view: View, release: &Release, waiting: Option<String>) -> Option<Report> {
    let phase = if release.stage == Stage::Steps { Phase::Progressing } else { Phase::Promoting };
    let report = if let Some(blocker) = &view.observed.blocker {
        Report::blocked(blocker)
    } else if let Some(message) = sources::failure(view.intent, release) {
        Report::stalled(Phase::Blocked, StallReason::SourceUnavailable, message)
    } else if let Some(doubt) = &release.doubt {
        let advice = "With `sticky`, a few users can cause that: `laneway promote` or `laneway abort`";
        Report::new(Phase::Paused, format!("{doubt}. {advice}"))
    } else if let Some(withdrawal) = &release.withdrawal {
        withdrawal::report(withdrawal, release, waiting, view.clock)
    } else if release.paused {
        Report::new(Phase::Paused, "paused by command; run `laneway resume` to continue")
    } else if let Some(frozen) = &release.frozen {
        Report::new(Phase::Paused, frozen)
    } else if !is_at_step(release) && view.routers_lag() {
        Report::new(phase, ROUTERS_LAG)
    } else if let Some(other) = lane::waits_for(view, release) {
        Report::new(phase, format!("waiting for the lane {other}, which has all the entry's requests"))
    } else {
        Report::new(phase, waiting?)
    };
    Some(report)
}

/// The step's pods and routes are in place, so only a pause or a gate can still hold it.
fn take_step(pass: &mut Pass, release: &mut Release) -> Result<Report, Abort> {
    if release.reached_at.is_none() {
        withdrawal::evidence(&mut pass.status.members).for_each(judge::next_step);
    }
    let reached = *release.reached_at.get_or_insert(pass.clock.now);
    let paused = |message| Some(Report::new(Phase::Paused, message));
    let wait = match pass.intent.steps.get(release.passed_steps as usize) {
        Some(Step::Pause(Pause { duration: None })) => paused("waiting for `laneway promote`".to_owned()),
        Some(Step::Pause(Pause { duration: Some(duration) })) => {
            let end = duration.after(reached);
            if pass.clock.is_due(end) { None } else { paused(format!("pausing for {duration}, until {end:.0}")) }
        }
        Some(Step::Analysis(_)) => gate::gate(pass, release, reached)?,
        _ => None,
    };
    Ok(wait.unwrap_or_else(|| steps::complete(&pass.intent.steps, release)))
}
