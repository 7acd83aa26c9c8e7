//! Flagger's `analysis` as steps. Each round of it is a pause for the interval, and then a gate.

use laneway_api::{json::Json, kind::Kind, share::Share, span::Span};
use serde_json::{Value, json};

use super::{canary::Canary, metrics};
use crate::{
    checks::Checks,
    field::{Field, compact},
    files::{Files, object, sibling_metadata},
    matches::{self, Anchoring, Test},
    release::{ImportedRelease, at_most_a_year},
};

/// With four steps each, they stay within a Rollout's 200.
const MOST_WEIGHTS: usize = 48;
/// Flagger asks a confirming webhook until it agrees.
const ENDLESS: u32 = 1_000_000;

/// None where Flagger had nothing to check. The list is empty if all that it had is lost.
type Gate = Option<Vec<Value>>;

/// Turns one Canary's `analysis` into steps and templates.
struct Rounds<'f, 'a> {
    files: &'f mut Files<'a>,
    canary: &'f Canary<'a>,
    analysis: Field<'a>,
    interval: Span,
    failure_limit: u32,
}

pub fn add<'a>(files: &mut Files<'a>, canary: &Canary<'a>, release: &mut ImportedRelease) {
    let analysis = canary.spec.get("analysis").or(canary.spec.get("canaryAnalysis"));
    canary.spec.get("metricsServer").text();
    let is_skipped = canary.spec.get("skipAnalysis").flag();
    if !analysis.exists() {
        return;
    }
    if is_skipped {
        return analysis.lose("it is skipped, so the Rollout promotes at once", "remove `skipAnalysis` to import it");
    }
    let interval = analysis.get("interval").span().map_or(Span::seconds(60), |span| span.max(Span::seconds(10)));
    let failure_limit = analysis.get("threshold").integer().unwrap_or(1).clamp(1, ENDLESS) - 1;
    for field in ["primaryReadyThreshold", "canaryReadyThreshold"] {
        analysis.get(field).is(100);
    }
    let mut rounds = Rounds { files, canary, analysis: analysis.clone(), interval, failure_limit };
    let iterations = analysis.get("iterations").integer().filter(|count| *count > 0);
    let iterations = iterations.or((canary.provider == "kubernetes").then_some(10));
    for hook in rounds.webhooks("event") {
        hook.lose("nothing is called in this form", "give the Rollout `notifications`");
    }
    for hook in rounds.webhooks("rollback") {
        hook.lose("no webhook is asked whether to abort", "let it run `laneway abort`");
    }
    add_gate(release, &rounds.hooks("confirm-rollout", ENDLESS));
    add_gate(release, &rounds.hooks("pre-rollout", failure_limit));
    match iterations {
        Some(iterations) => rounds.iterate(release, iterations),
        None => rounds.shift(release),
    }
    add_gate(release, &rounds.hooks("confirm-promotion", ENDLESS));
    rounds.after_promotion(release);
}

fn add_gate(release: &mut ImportedRelease, gate: &Gate) {
    if let Some(templates) = gate {
        release.gate(templates.clone(), 0);
    }
}

impl<'a> Rounds<'_, 'a> {
    /// An A/B test, or a blue-green release with or without a mirror.
    fn iterate(&mut self, release: &mut ImportedRelease, iterations: u32) {
        let list = self.analysis.get("match");
        if list.items().is_empty() {
            release.set_scale(&self.analysis.get("iterations"), json!("100%"));
            self.mirror(release);
        } else {
            let matches = list.items().iter().flat_map(|entry| self.matches(entry, release.anchoring())).collect();
            release.set_header_route(&list, "testers", matches);
        }
        let seconds = self.interval.duration().as_secs().saturating_mul(iterations.into());
        if at_most_a_year(seconds).duration().as_secs() < seconds {
            self.analysis.get("iterations").differs("a step is given a year at most", "use fewer");
        }
        match self.measurements(Some(iterations)) {
            Some(templates) => {
                release.pause(Some(self.interval));
                release.gate(templates, seconds);
            }
            None => release.pause(Some(at_most_a_year(seconds))),
        }
    }

    /// A canary release, by weights.
    fn shift(&mut self, release: &mut ImportedRelease) {
        let gate = self.measurements(None);
        let increase = self.hooks("confirm-traffic-increase", ENDLESS);
        let round = |release: &mut ImportedRelease| {
            release.pause(Some(self.interval));
            add_gate(release, &gate);
        };
        if self.mirror(release) {
            round(release);
            release.remove_route("mirror");
        }
        let (field, weights) = self.weights();
        if weights.is_empty() {
            field.lose("no weight is ever set, so the Rollout waits for a person", "give `stepWeight` or `iterations`");
            release.pause(None);
        }
        // Where there are too many, every second or third is kept, and the last.
        let stride =
            weights.len().div_ceil(if increase.is_some() { MOST_WEIGHTS } else { MOST_WEIGHTS * 4 / 3 }).max(1);
        if stride > 1 {
            field.differs(format!("a Rollout has at most 200 steps, so one weight in {stride} is kept"), "use fewer");
        }
        for weight in weights.iter().rev().step_by(stride).rev() {
            add_gate(release, &increase);
            release.set_weight(&field, Share::ratio((*weight).into(), 100));
            round(release);
        }
    }

    fn weights(&self) -> (Field<'_>, Vec<u32>) {
        let step = self.analysis.get("stepWeight");
        let list = self.analysis.get("stepWeights");
        let listed = Vec::from_iter(list.items().iter().filter_map(Field::integer).map(|weight| weight.min(100)));
        let most = self.analysis.get("maxWeight").integer().filter(|most| *most > 0);
        let most = listed.last().copied().or(most).unwrap_or(100).min(100);
        match step.integer().filter(|step| *step > 0) {
            // The last may lie above `maxWeight`, as it does in Flagger.
            Some(by) => (step, (1..=most.div_ceil(by)).map(|round| round.saturating_mul(by).min(100)).collect()),
            None => (list.or(step), listed),
        }
    }

    fn mirror(&self, release: &mut ImportedRelease) -> bool {
        let mirror = self.analysis.get("mirror");
        let weight = self.analysis.get("mirrorWeight").integer();
        if mirror.flag() {
            release.set_mirror_route(&mirror, "mirror", weight.filter(|weight| *weight > 0), Vec::new());
        }
        mirror.flag()
    }

    fn matches(&self, entry: &Field<'_>, anchoring: Anchoring) -> Vec<Value> {
        if self.canary.provider != "nginx" {
            return matches::of_istio(entry, "uri", anchoring);
        }
        // There a header and a cookie are alternatives, and `cookie` holds the name of one.
        let alternative = |(name, field): (&str, Field<'_>)| match name {
            "cookie" => field.get("exact").text().map(matches::cookie),
            _ => Some(json!({"headers": [Test::of_istio(&field, anchoring)?.named(name)]})),
        };
        matches::checked(entry, entry.get("headers").entries().into_iter().map(alternative).collect())
    }

    /// The metrics, and the webhooks that are called with them.
    fn measurements(&mut self, count: Option<u32>) -> Gate {
        let mut checks = Checks::default();
        self.add_webhooks(&mut checks, "rollout", count, self.failure_limit);
        for metric in self.analysis.get("metrics").items() {
            let check = metrics::check(self.files, self.canary, &metric);
            checks.add(&metric, check.map(|check| self.timed(check, count, self.failure_limit)));
        }
        self.template("metrics", &checks)
    }

    fn hooks(&mut self, kind: &str, failure_limit: u32) -> Gate {
        let mut checks = Checks::default();
        self.add_webhooks(&mut checks, kind, Some(1), failure_limit);
        self.template(kind, &checks)
    }

    fn webhooks(&self, kind: &str) -> Vec<Field<'a>> {
        let all = self.analysis.get("webhooks").items().into_iter();
        all.filter(|hook| hook.value["type"].text_or("rollout") == kind).collect()
    }

    fn add_webhooks(&self, checks: &mut Checks, kind: &str, count: Option<u32>, failure_limit: u32) {
        for hook in &self.webhooks(kind) {
            hook.skip_fields(&["type", "muteAlert"]);
            hook.get("disableTLS").is(false);
            hook.get("retries").is(0);
            let body = json!({
                "name": "{{ rollout.name }}",
                "namespace": "{{ rollout.namespace }}",
                "phase": if kind == "post-rollout" { "Succeeded" } else { "Progressing" },
                "checksum": "{{ canary.revision }}",
                "metadata": hook.get("metadata").copy(),
            });
            if hook.value.to_string().contains(&format!("{}-primary", self.canary.apex)) {
                hook.differs("it names Flagger's primary, which is no more", "name the Service itself");
            }
            let call =
                json!({"url": hook.get("url").text(), "timeout": hook.get("timeout").span(), "body": compact(body)});
            checks.add(hook, Ok(self.timed(json!({"webhook": compact(call)}), count, failure_limit)));
        }
    }

    /// Flagger only logs what these hooks answer, so they are dry runs.
    fn after_promotion(&mut self, release: &mut ImportedRelease) {
        let hooks = self.webhooks("post-rollout");
        if release.routing.is_none() {
            let message = "without a router, nothing is called after a promotion";
            return hooks.iter().for_each(|hook| hook.lose(message, "give the Rollout `notifications`"));
        }
        let mut templates = self.hooks("post-rollout", 0).unwrap_or_default();
        for template in &mut templates {
            template.put(&["dryRun"], true);
        }
        release.check_after_promotion(&templates, Span::ZERO);
        for hook in hooks {
            hook.differs("it is called at 100%, and not after an abort", "give the Rollout `notifications` for those");
        }
    }

    fn timed(&self, mut check: Value, count: Option<u32>, failure_limit: u32) -> Value {
        check.put(&["interval"], self.interval.to_string());
        check.put(&["count"], count.map(|count| count.min(ENDLESS)));
        check.put(&["failureLimit"], Some(failure_limit).filter(|limit| *limit > 0));
        compact(check)
    }

    fn template(&mut self, purpose: &str, checks: &Checks) -> Gate {
        let input = self.canary.spec.input;
        let metadata = sibling_metadata(input, &format!("{}-{purpose}", input.key.name));
        let name = checks.spec().map(|spec| self.files.add_template(input, object(&Kind::TEMPLATE, metadata, spec)));
        checks.wanted.then(|| Vec::from_iter(name.map(|name| json!({"name": name}))))
    }
}
