//! Feeding the judge, and what its verdicts mean for the release.

use laneway_api::{
    evidence::{Evidence, PodEvidence},
    share::Share,
    status::{Member, Release, Withdrawal},
};

use super::Pass;
use crate::judge::{self, Sample, Verdict};

/// What was seen, and the member that is most likely its cause.
pub(super) struct Blame {
    pub member: String,
    pub reason: String,
}

impl Pass<'_> {
    /// Weighs what is new. Returns what was seen, if that calls for an abort.
    pub(super) fn judge(&mut self, release: &mut Release, scraped: Vec<Sample>) -> Option<String> {
        let step = self.analysed_step(release);
        if !self.intent.is_analysed(step) {
            return None;
        }
        if let Some(saw) = self.judge_pods(release) {
            return Some(saw);
        }
        if !self.intent.is_judged(step) {
            return None;
        }
        if let Some(withdrawal) = release.withdrawal.as_mut().filter(|withdrawal| !withdrawal.retesting) {
            self.blame_late_member(withdrawal, &scraped);
            return None;
        }
        self.weigh(release, &scraped);
        for index in 0..self.status.members.len() {
            let member = &self.status.members[index];
            let verdict = member.evidence.as_ref().and_then(|seen| judge::verdict(seen, self.intent.judged_routing()));
            match verdict {
                Some(Verdict::Worse(saw)) => return Some(self.blame(member, saw).reason),
                Some(Verdict::Alarm(saw)) => return self.on_alarm(release, self.blame(member, saw)),
                Some(Verdict::Doubt(saw)) if !release.doubt_overruled => {
                    release.doubt = Some(self.blame(member, saw).reason)
                }
                Some(Verdict::Doubt(_)) | None => {}
            }
        }
        None
    }

    /// Whether the canary has all the traffic, and is still to be judged.
    pub(super) fn is_alone(&self, release: &Release) -> bool {
        self.status.traffic.weight == Share::ALL && self.intent.is_post_promotion(self.analysed_step(release))
    }

    fn weigh(&mut self, release: &Release, scraped: &[Sample]) {
        let step = self.analysed_step(release);
        let counted = self.observed.samples.iter().filter(|_| self.intent.source(step).is_none());
        let since = release.withdrawal.as_ref().map_or(release.started_at, |withdrawal| withdrawal.retest_at);
        let cap = self.intent.evidence_cap(step);
        let is_alone = self.is_alone(release);
        let has_all = self.status.traffic.weight == Share::ALL;
        for sample in counted.chain(scraped).filter(|sample| sample.at > since) {
            let is_its = |member: &&mut Member| member.name == sample.member && member.canary.is_some();
            let Some(member) = self.status.members.iter_mut().find(is_its) else { continue };
            if !has_all {
                judge::weigh(member.evidence.get_or_insert_default(), sample, cap);
            } else if is_alone {
                judge::weigh_alone(member.evidence.get_or_insert_default(), sample, cap);
            }
        }
    }

    /// A pod that restarts while it waits for its first request is only starting, so the count begins with the traffic.
    fn judge_pods(&mut self, release: &Release) -> Option<String> {
        let since = self.status.traffic.confirmed_at.filter(|_| release.served);
        for index in 0..self.status.members.len() {
            let member = &self.status.members[index];
            let workload = self.workload(member).filter(|_| member.canary.is_some());
            let Some(faults) = workload.and_then(|workload| workload.faults.as_ref()) else { continue };
            let new = since.map(|since| PodEvidence { since, ..PodEvidence::default() });
            let Some(mut evidence) = member.pod_evidence.clone().or(new) else { continue };
            judge::pods::weigh(&mut evidence, faults);
            let saw = judge::pods::verdict(&evidence).map(|saw| self.named(member, saw));
            self.status.members[index].pod_evidence = Some(evidence);
            if saw.is_some() {
                return saw;
            }
        }
        None
    }

    /// In a lane, a finding begins with its member.
    pub(super) fn named(&self, member: &Member, finding: String) -> String {
        if self.intent.lane.is_some() { format!("{}: {finding}", member.name) } else { finding }
    }

    /// A fault shows in every caller above it at about the same time. So of the members that look bad, the last is named first.
    fn blame(&self, judged: &Member, saw: String) -> Blame {
        let finding = |member: &Member| {
            if member.name == judged.name {
                return Some(saw.clone());
            }
            let evidence = member.evidence.as_ref()?;
            match judge::verdict(evidence, self.intent.judged_routing()) {
                Some(Verdict::Alarm(saw) | Verdict::Worse(saw) | Verdict::Doubt(saw)) => Some(saw),
                None => judge::gross_excess(evidence).or_else(|| judge::suspicion(evidence)),
            }
        };
        let members = self.status.members.iter().rev();
        let suspects: Vec<_> = members.filter_map(|member| Some((member, finding(member)?))).take(3).collect();
        let first = suspects.first().map_or(judged, |(member, _)| member);
        let findings: Vec<_> = suspects.into_iter().map(|(member, saw)| self.named(member, saw)).collect();
        Blame { member: first.name.clone(), reason: findings.join("; ") }
    }

    /// Proxies report at different moments, so a caller's counts can raise the alarm before those of the member at fault
    /// are in. Samples that arrive during the rest are no evidence, but they can still correct the reason.
    fn blame_late_member(&self, withdrawal: &mut Withdrawal, scraped: &[Sample]) {
        let later_members = self.status.members.iter().skip_while(|member| member.name != withdrawal.member).skip(1);
        for member in later_members.collect::<Vec<_>>() {
            let mut late = Evidence::default();
            for sample in self.observed.samples.iter().chain(scraped).filter(|sample| sample.member == member.name) {
                judge::weigh(&mut late, sample, 0.0);
            }
            if let Some(saw) = judge::gross_excess(&late) {
                withdrawal.reason = format!("{}; {}", self.named(member, saw), withdrawal.reason);
                withdrawal.member = member.name.clone();
            }
        }
    }
}
