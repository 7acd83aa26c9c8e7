//! Releases as text.

use console::{Alignment, Style, measure_text_width, pad_str, style};
use laneway_api::{
    evidence::{CheckState, Evidence},
    listing::{Listed, Listing},
    rollout::{Rollout, Step},
    share::Share,
    status::{Member, Phase, ReleaseStatus, Revision, Stage},
};
use laneway_planner::{
    intent::Intent,
    judge::{self, Standard},
};

const BAR: usize = 40;

fn status(rollout: &Rollout) -> ReleaseStatus {
    rollout.status.clone().unwrap_or_default()
}

fn phase(phase: Phase) -> String {
    let colour = match phase {
        Phase::Healthy => Style::new().green(),
        Phase::Progressing | Phase::Promoting => Style::new().cyan(),
        Phase::Paused => Style::new().yellow(),
        Phase::Aborting | Phase::Aborted | Phase::Blocked => Style::new().red(),
    };
    colour.apply_to(phase).to_string()
}

pub fn step(rollout: &Rollout, status: &ReleaseStatus) -> Option<String> {
    status.step.map(|step| format!("{step}/{}", rollout.spec.all_steps().len()))
}

pub fn weight(status: &ReleaseStatus) -> String {
    match status.achieved_weight {
        Some(achieved) => format!("{} ({:.1}% by pods)", status.weight, achieved.percent()),
        None => status.weight.to_string(),
    }
}

pub fn columns(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| measure_text_width(cell)).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None));
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    Vec::from_iter(rows.iter().map(line)).join("\n")
}

fn heading(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| style(name).dim().to_string()).collect()
}

pub fn table(rollouts: &[&Rollout]) -> String {
    let mut rows = vec![heading(&["NAME", "PHASE", "STEP", "WEIGHT", "STABLE", "CANARY", "MESSAGE"])];
    for rollout in rollouts {
        let status = status(rollout);
        let given = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        rows.push(vec![
            rollout.key().to_string(),
            phase(status.phase),
            given(step(rollout, &status)),
            weight(&status),
            given(status.stable_revision),
            given(status.canary_revision),
            status.message,
        ]);
    }
    columns(&rows)
}

/// One line, for a log.
pub fn summary(rollout: &Rollout) -> String {
    let status = status(rollout);
    let at = step(rollout, &status).map(|step| format!(" at step {step}, weight {}", weight(&status)));
    format!("{}: {}{}: {}", rollout.key(), status.phase, at.unwrap_or_default(), status.message)
}

pub fn headline(rollout: &Rollout) -> String {
    let status = status(rollout);
    format!("{}  {}\n{}", style(rollout.key()).bold(), phase(status.phase), status.message)
}

/// Shares, steps, evidence and history.
pub fn release(rollout: &Rollout) -> String {
    let status = status(rollout);
    let members = rollout.spec.is_lane().then(|| members(&status));
    let parts = [
        Some(shares(&status)),
        members,
        Some(steps(rollout, &status)),
        evidence(&status, standard(rollout)),
        checks(&status),
        history(&status),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
}

fn bar(part: f64, width: usize, colour: &Style) -> String {
    // The bar is empty only at 0, and full only at 1.
    let filled = if part >= 1.0 { width } else { ((part * width as f64).ceil() as usize).min(width - 1) };
    format!("{}{}", colour.apply_to("█".repeat(filled)), style("·".repeat(width - filled)).dim())
}

fn shares(status: &ReleaseStatus) -> String {
    let canary = status.achieved_weight.unwrap_or(status.weight);
    let row = |version: &str, revision: &Option<String>, share: Share, colour: Style, more: String| {
        let revision = revision.clone().unwrap_or_default();
        vec![format!("  {version}"), revision, bar(share.percent() / 100.0, BAR, &colour), share.to_string(), more]
    };
    let mut rows = vec![row("stable", &status.stable_revision, canary.rest(), Style::new().blue(), String::new())];
    if status.release.is_some() {
        let ready: u32 = status.members.iter().map(|member| member.ready_canary_pods).sum();
        let needed: u32 = status.members.iter().map(|member| member.canary_pods).sum();
        let pods = format!("{ready} ready, {needed} needed");
        rows.push(row("canary", &status.canary_revision, canary, Style::new().magenta(), pods));
    }
    columns(&rows)
}

fn members(status: &ReleaseStatus) -> String {
    let row = |member: &Member| {
        let name =
            |revision: &Option<Revision>| revision.as_ref().map_or("-".to_owned(), |revision| revision.name.clone());
        let pods = member.canary.as_ref().map(|_| format!("{}/{}", member.ready_canary_pods, member.canary_pods));
        let requests = member.evidence.as_ref().map(|evidence| evidence.canary_requests.to_string());
        let [pods, requests] = [pods, requests].map(|cell| cell.unwrap_or_else(|| "-".to_owned()));
        vec![format!("  {}", member.name), name(&member.stable), name(&member.canary), pods, requests]
    };
    let head = heading(&["  MEMBER", "STABLE", "CANARY", "READY", "JUDGED"]);
    columns(&Vec::from_iter([head].into_iter().chain(status.members.iter().map(row))))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Unproven,
    Passed,
    Current,
    Failed,
    Ahead,
}

/// How the release has fared at the step of this number.
pub fn progress(status: &ReleaseStatus, number: u32) -> Progress {
    match &status.release {
        Some(release) if release.unproven_steps.contains(&number) => Progress::Unproven,
        Some(release) if number <= release.passed_steps => Progress::Passed,
        Some(release) if release.stage == Stage::Steps && status.step == Some(number) => Progress::Current,
        Some(release) if release.ending.as_ref().is_some_and(|ending| ending.step == Some(number)) => Progress::Failed,
        _ => Progress::Ahead,
    }
}

fn steps(rollout: &Rollout, status: &ReleaseStatus) -> String {
    let line = |(number, step): (u32, Step)| {
        let text = format!("{number:>2}  {step}");
        match progress(status, number) {
            Progress::Unproven => format!("  {} {text} (unproven)", style("?").yellow()),
            Progress::Passed => format!("  {} {text}", style("✓").green()),
            Progress::Current => format!("  {} {}", style("▶").cyan(), style(text).bold()),
            Progress::Failed => format!("  {} {text}", style("✗").red()),
            Progress::Ahead => format!("    {}", style(text).dim()),
        }
    };
    Vec::from_iter((1..).zip(rollout.spec.all_steps()).map(line)).join("\n")
}

/// What a pass has to show at the current step.
pub fn standard(rollout: &Rollout) -> Standard {
    let release = rollout.status.as_ref().and_then(|status| status.release.as_ref());
    Intent::of(rollout).standard(release.map_or(0, |release| release.passed_steps as usize))
}

/// What the judge holds against single operations, and what it has seen of the pods.
pub fn findings(member: &Member) -> Vec<String> {
    let operations = member.evidence.iter().flat_map(|evidence| &evidence.operations);
    let suspects = operations.filter(|operation| operation.excess.canary.bad >= 3.0);
    let pods = member.pod_evidence.as_ref().and_then(judge::pods::describe);
    suspects.map(judge::describe_operation).chain(pods).collect()
}

/// The members whose canary has had requests in this step.
pub fn judged(status: &ReleaseStatus) -> Vec<(&Member, &Evidence)> {
    let all = status.members.iter().filter_map(|member| Some((member, member.evidence.as_ref()?)));
    all.filter(|(_, evidence)| evidence.canary_requests > 0).collect()
}

fn evidence(status: &ReleaseStatus, standard: Standard) -> Option<String> {
    let mut rows = Vec::new();
    for (member, evidence) in judged(status) {
        let whose = if member.service.is_some() { format!("{}: ", member.name) } else { String::new() };
        let title = format!("  {whose}{} canary requests", evidence.canary_requests);
        rows.push(heading(&[&title, "canary", "stable", "to pass", "to take back"]));
        for reading in judge::readings(evidence) {
            let (fine, worse) = reading.progress(standard);
            let percentages = reading.percentages();
            let canary = percentages.map(|(canary, _)| format!("{canary:.1}%")).unwrap_or_default();
            let stable = percentages.map(|(_, stable)| format!("{stable:.1}%")).unwrap_or_default();
            let to_pass = bar(fine, 12, &Style::new().green());
            let to_abort = bar(worse, 12, &Style::new().red());
            rows.push(vec![format!("  {}", reading.name), canary, stable, to_pass, to_abort]);
        }
    }
    let mut lines = Vec::from_iter((!rows.is_empty()).then(|| columns(&rows)));
    lines.extend(status.members.iter().flat_map(findings).map(|finding| format!("  {finding}")));
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn checks(status: &ReleaseStatus) -> Option<String> {
    let row = |state: &CheckState| {
        let latest = state.latest.map_or("waiting".to_owned(), |latest| format!("{latest:?}"));
        let counts = format!("{} taken, {} passed, {} breached", state.taken, state.passes, state.breaches);
        let name = format!("  {}{}", state.name, if state.dry_run { " (dry run)" } else { "" });
        vec![name, counts, latest, state.message.clone()]
    };
    let rows = Vec::from_iter(status.release.iter().flat_map(|release| &release.checks).map(row));
    (!rows.is_empty()).then(|| columns(&rows))
}

fn history(status: &ReleaseStatus) -> Option<String> {
    let rows = status.history.iter().rev().take(5).map(|past| {
        let result = format!("{:?}", past.ending.result);
        vec![format!("  {:.0}", past.finished_at), past.revision.clone(), result, past.ending.reason.clone()]
    });
    (!status.history.is_empty()).then(|| columns(&Vec::from_iter(rows)))
}

/// What a listing has to say besides its releases.
pub fn remarks(listing: &Listing) -> Vec<String> {
    let errors = listing.problems.iter().filter(|problem| problem.is_error());
    let refused = errors.map(|problem| format!("the last edit is not in force: {problem}"));
    let warned = listing.releases.iter().flat_map(|Listed { rollout, .. }| {
        rollout.status.iter().flat_map(|status| &status.warnings).map(|warning| format!("{}: {warning}", rollout.id()))
    });
    refused.chain(listing.notices.iter().cloned()).chain(warned).map(|remark| format!("warning: {remark}")).collect()
}
