//! What can be said against a `Rollout` or `RolloutLane` without looking at any other object.

use std::collections::BTreeSet;

use super::{Analysis, DEPLOYMENT, LANE, Promotion, ROUTE_KINDS, RolloutSpec, Step, TrafficRouting};
use crate::{
    GROUP,
    decode::{at_most, repeated_names},
    kind::Kind,
    matching::RequestMatch,
    meta::{Ref, group_of},
    problem::{Problem, suggest, under},
    route,
    share::Share,
    span::Span,
    text::Name,
    workload,
};

impl RolloutSpec {
    /// The fields that the other of the two kinds alone has.
    pub const OF_ROLLOUTS: [&str; 3] = ["workloadRef", "patchCanaryMetadata", "previewServiceRef"];
    pub const OF_LANES: [&str; 3] = ["workloadList", "start", "trafficRouting.requestHeaderModifier"];

    fn kind_problems(&self, kind: &str) -> Vec<Problem> {
        let tagged = self.traffic_routing.as_ref().is_some_and(|routing| routing.request_header_modifier.is_some());
        let rollouts =
            [self.workload_ref.is_some(), self.patch_canary_metadata.is_some(), self.preview_service_ref.is_some()];
        let rollouts = (Self::OF_ROLLOUTS, rollouts, "use a Rollout, or the member's own field in `workloadList`");
        let lanes = (Self::OF_LANES, [self.is_lane(), self.start.is_some(), tagged], "use a RolloutLane");
        let (own, (fields, given, remedy)) = if kind == LANE { (lanes, rollouts) } else { (rollouts, lanes) };
        let foreign = fields.into_iter().zip(given).filter(|(_, given)| *given);
        let foreign = foreign
            .map(|(field, _)| Problem::new(format!("spec.{field}"), format!("a {kind} has no such field"), remedy));
        let missing = (!own.1[0]).then(|| Problem::new("spec", format!("missing field `{}`", own.0[0]), "add it"));
        foreign.chain(missing).collect()
    }

    pub fn problems(&self, kind: &str, namespace: &str) -> Vec<Problem> {
        let mut problems = self.kind_problems(kind);
        if !problems.is_empty() {
            return problems;
        } else if self.is_lane() {
            problems = self.lane_problems(namespace);
        }
        problems.extend(self.pod_problems(namespace));
        if let Some(routing) = &self.traffic_routing {
            problems.extend(under("spec.trafficRouting", routing.problems(namespace)));
        }
        if let Some(analysis) = &self.analysis {
            problems.extend(analysis.problems("spec.analysis", None, namespace));
        }
        if let Some(post) = &self.post_promotion {
            problems.extend(at_most(4, "spec.postPromotion.templateRefs", &post.template_refs));
            if self.traffic_routing.is_none() {
                let message = "without a router, the old pods have traffic for as long as they run";
                problems.push(Problem::new("spec.postPromotion", message, "add `trafficRouting`, or remove it"));
            }
        }
        if self.progress_deadline == Some(Span::ZERO) {
            let message = "no step can meet a deadline of zero";
            problems.push(Problem::new("spec.progressDeadline", message, "give a longer time"));
        }
        problems.extend(at_most(8, "spec.notifications", &self.notifications));
        for (index, notification) in self.notifications.iter().enumerate() {
            problems.extend(under(&format!("spec.notifications[{index}]"), notification.problems(namespace)));
        }
        problems.extend(at_most(200, "spec.steps", &self.steps));
        problems.extend(at_most(100, "spec.stepWeights", &self.step_weights));
        match (self.steps.is_empty(), self.step_weights.is_empty()) {
            (true, true) => problems.push(Problem::new(
                "spec",
                "the release has no steps",
                "give `steps` or `stepWeights`, or `stepWeights: [100]` to switch at once",
            )),
            (false, false) => {
                problems.push(Problem::new("spec.stepWeights", "`steps` is given too", "keep one of the two"));
            }
            (true, false) => problems.extend(self.weight_problems()),
            (false, true) => problems.extend(self.step_problems(namespace)),
        }
        problems
    }

    fn pod_problems(&self, namespace: &str) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Some(preview) = &self.preview_service_ref {
            let field = "spec.previewServiceRef";
            problems.extend(preview.problems(field, namespace, &[("Service", "")], false));
            if Some(&preview.name) == self.service() {
                problems.push(Problem::new(field, "this is the Service that serves everyone", "name another"));
            }
            if preview.name.len() > 63 || preview.name.contains('.') {
                let message = format!("no Service can be named `{}`", preview.name);
                problems.push(Problem::new(field, message, "use at most 63 characters, and no dot"));
            }
        }
        for (index, member) in self.members().iter().enumerate() {
            let field = |name: &str| self.member_field(index, name);
            // Without a `kind`, it is whichever the platform has.
            let mut kinds = [(DEPLOYMENT, "apps"), (workload::KIND, GROUP)];
            let group =
                member.workload_ref.api_version.as_deref().map(group_of).or(member.workload_ref.group.as_deref());
            kinds.rotate_left(usize::from(group == Some(GROUP)));
            problems.extend(member.workload_ref.problems(&field("workloadRef"), namespace, &kinds, false));
            let Some(patch) = member.canary_metadata() else { continue };
            if self.promotion == Some(Promotion::Swap) {
                let message = "pods with `patchCanaryMetadata` cannot become the Deployment's own";
                problems.push(Problem::new("spec.promotion", message, "use `Rolling`, or leave it out"));
            }
            if patch.labels.keys().any(|key| key.as_str() == "pod-template-hash") {
                let message = "`pod-template-hash` is what tells the versions apart";
                problems.push(Problem::new(field("patchCanaryMetadata.labels"), message, "remove it"));
            }
        }
        problems
    }

    fn weight_problems(&self) -> impl Iterator<Item = Problem> {
        self.step_weights.iter().enumerate().filter_map(|(index, &weight)| {
            let (message, remedy) = match weight {
                Share::NONE => ("at weight 0 the analysis has nothing to measure", "remove the entry"),
                Share::ALL if index + 1 < self.step_weights.len() => {
                    ("100 leaves nothing to compare with", "put it last")
                }
                _ => return None,
            };
            Some(Problem::new(format!("spec.stepWeights[{index}]"), message, remedy))
        })
    }

    fn step_problems(&self, namespace: &str) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut weight = Share::NONE;
        let mut set: BTreeSet<&Name> = BTreeSet::new();
        for (index, step) in self.steps.iter().enumerate() {
            let field = |action: &str| format!("spec.steps[{index}].{action}");
            match step {
                Step::SetWeight(next) => weight = *next,
                Step::SetHeaderRoute(route) => {
                    let field = field("setHeaderRoute");
                    problems.extend(self.route_problems(&field, &route.name, &route.matches));
                    if route.matches.is_empty() || route.matches.contains(&RequestMatch::default()) {
                        let message = "a match without conditions would send every request to the canary";
                        problems
                            .push(Problem::new("match", message, "add a condition, or use `setWeight`").under(&field));
                    }
                    set.insert(&route.name);
                }
                Step::SetMirrorRoute(route) => {
                    problems.extend(self.route_problems(&field("setMirrorRoute"), &route.name, &route.matches));
                    set.insert(&route.name);
                }
                Step::RemoveRoute(route) if !set.remove(&route.name) => {
                    let remedy = suggest(&route.name, set.iter().map(|name| name.as_str()), "remove the step");
                    let message = format!("no route named `{}` is set at this step", route.name);
                    problems.push(Problem::new(field("removeRoute.name"), message, remedy));
                }
                Step::SetCanaryScale(_) if self.traffic_routing.is_none() => problems.push(Problem::new(
                    field("setCanaryScale"),
                    "without a router, every canary pod takes traffic",
                    "use `setWeight`, or add `trafficRouting`",
                )),
                Step::Analysis(analysis) => {
                    problems.extend(analysis.problems(&field("analysis"), self.analysis.as_ref(), namespace));
                    let applying = || [&**analysis].into_iter().chain(&self.analysis);
                    let is_weighted = weight.is_partial();
                    let has_source = applying().any(|analysis| analysis.source().is_some());
                    if is_weighted
                        && has_source
                        && let Some(route) = set.first()
                    {
                        let message = format!(
                            "Prometheus cannot tell the requests of `{route}` from the weighted ones that the judge compares"
                        );
                        problems.push(Problem::new(field("analysis"), message, "put a `removeRoute` before it"));
                    }
                    if !is_weighted && applying().all(|analysis| analysis.template_refs.is_empty()) {
                        problems.push(Problem::new(
                            field("analysis"),
                            format!("there is nothing to measure: the judge compares weighted traffic, and the weight is {weight}"),
                            "put a `setWeight` above 0 and below 100 before it, or give `templateRefs`",
                        ));
                    }
                }
                Step::RemoveRoute(_) | Step::SetCanaryScale(_) | Step::Pause(_) => {}
            }
        }
        problems
    }

    fn route_problems(&self, field: &str, name: &Name, matches: &[RequestMatch]) -> Vec<Problem> {
        let managed = self.traffic_routing.as_ref().map_or(&[][..], |routing| &routing.managed_routes);
        let mut problems = Vec::from_iter(at_most(16, "match", matches));
        match managed.iter().find(|route| route.name == *name) {
            Some(route) if route.canary_route => problems.push(Problem::new(
                "name",
                format!("`{name}` is the canary route, which carries the weights"),
                "add another entry to `managedRoutes` for this step",
            )),
            Some(_) => {}
            None => {
                let known = managed.iter().filter(|route| !route.canary_route).map(|route| route.name.as_str());
                let remedy = suggest(name, known, "add it to `spec.trafficRouting.managedRoutes`");
                problems.push(Problem::new("name", format!("`{name}` is not in `managedRoutes`"), remedy));
            }
        }
        for (index, written) in matches.iter().enumerate() {
            problems.extend(written.problems(&format!("match[{index}]")));
        }
        under(field, problems)
    }
}

/// A route may be in any namespace.
pub(super) fn route_ref_problems(routes: &[Ref], namespace: &str) -> Vec<Problem> {
    let mut problems = Vec::new();
    let kinds = ROUTE_KINDS;
    let kinds = Vec::from_iter(kinds.iter().map(|kind| (&*kind.name, &*kind.group)));
    for (index, route) in routes.iter().enumerate() {
        let field = format!("routeRefs[{index}]");
        let kind = route.kind_or(route::HTTP);
        let has_named_rules = [route::HTTP, route::GRPC, &Kind::VIRTUAL_SERVICE.name].contains(&kind);
        problems.extend(route.problems(&field, &route.key_from(namespace).namespace, &kinds, has_named_rules));
        if kind == Kind::SMI_SPLIT.name && route.api_version.is_none() {
            let remedy = "add `apiVersion: split.smi-spec.io/v1alpha4`";
            problems.push(Problem::new(field, "more than one project has a TrafficSplit", remedy));
        }
    }
    problems
}

/// A problem for each of `routes` that is not in `namespace`.
pub(super) fn in_other_namespaces(routes: &[Ref], namespace: &str, message: &str, remedy: &str) -> Vec<Problem> {
    let others = routes.iter().enumerate().filter(|(_, route)| route.key_from(namespace).namespace != namespace);
    others.map(|(index, _)| Problem::new(format!("routeRefs[{index}].namespace"), message, remedy)).collect()
}

impl TrafficRouting {
    fn unsplit_problems(&self, namespace: &str) -> Vec<Problem> {
        let mut problems = Vec::from_iter(at_most(64, "unsplitRefs", &self.unsplit_refs));
        for (index, unsplit) in self.unsplit_refs.iter().enumerate() {
            let field = format!("unsplitRefs[{index}]");
            if unsplit.section_name.is_some() {
                let message = "this reference cannot be narrowed";
                problems.push(Problem::new("sectionName", message, "leave it out").under(&field));
            }
            let is_split_whole = |named: &Ref| {
                named.section_name.is_none()
                    && named.kind_or(route::HTTP) == unsplit.kind_or(route::HTTP)
                    && named.key_from(namespace) == unsplit.key_from(namespace)
            };
            // Only a Gateway API route has no part that a release must leave out.
            let is_gateway_api = [route::HTTP, route::GRPC].contains(&unsplit.kind_or(route::HTTP));
            if is_gateway_api && self.route_refs.iter().any(is_split_whole) {
                problems.push(Problem::new(field, "this route is in `routeRefs` too", "keep one of the two"));
            }
        }
        problems
    }

    fn problems(&self, namespace: &str) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Some(service) = &self.service_ref {
            problems.extend(service.problems("serviceRef", namespace, &[("Service", "")], false));
        }
        problems.extend(at_most(32, "routeRefs", &self.route_refs));
        problems.extend(at_most(16, "managedRoutes", &self.managed_routes));
        problems.extend(route_ref_problems(&self.route_refs, namespace));
        problems.extend(self.unsplit_problems(namespace));
        // A template could take a filter, such as a login, off a route that is not the Rollout's owner's to change.
        if self.managed_routes.iter().any(|route| route.route_template.is_some()) {
            let message = "a `routeTemplate` cannot change a route in another namespace";
            let remedy = "remove the template, or leave this route out, which splits it without the template";
            problems.extend(in_other_namespaces(&self.route_refs, namespace, message, remedy));
        }
        problems.extend(repeated_names("managedRoutes", "route", self.managed_routes.iter().map(|route| &route.name)));
        for (index, route) in self.managed_routes.iter().enumerate() {
            let mut refuse = |field: &str, message: &str, remedy: &str| {
                problems.push(Problem::new(format!("managedRoutes[{index}].{field}"), message, remedy));
            };
            if route.canary_route && index + 1 < self.managed_routes.len() {
                let message = "the canary route takes every request, so no route after it could match";
                refuse("canaryRoute", message, "put it last");
            }
            if route.externally_managed && !route.canary_route {
                let message = "only the canary route can be the user's own rule";
                refuse("externallyManaged", message, "add `canaryRoute: true`, or remove this");
            }
            if route.externally_managed && route.route_template.is_some() {
                refuse("routeTemplate", "an externally managed route is the user's own rule", "edit that rule instead");
            }
            for field in ["matches", "backendRefs", "name"] {
                if route.route_template.as_ref().is_some_and(|template| template.0.contains_key(field)) {
                    let message = "the steps decide this part of a managed route";
                    refuse(&format!("routeTemplate.{field}"), message, "remove it");
                }
            }
        }
        problems
    }
}

impl Analysis {
    pub fn source(&self) -> Option<&crate::prometheus::Source> {
        self.compare.as_ref()?.prometheus.as_ref()
    }

    fn problems(&self, field: &str, defaults: Option<&Self>, namespace: &str) -> Vec<Problem> {
        let mut problems = Vec::from_iter(at_most(4, "templateRefs", &self.template_refs));
        if let Some(source) = self.source() {
            problems.extend(under("compare.prometheus", source.problems(namespace)));
        }
        let min = self.min_duration.or(defaults.and_then(|defaults| defaults.min_duration));
        let max = self.max_duration.or(defaults.and_then(|defaults| defaults.max_duration));
        if let Some((min, max)) = min.zip(max).filter(|(min, max)| min > max) {
            let message = format!("`maxDuration` ({max}) is shorter than `minDuration` ({min})");
            problems.push(Problem::new("", message, "raise the one or lower the other"));
        }
        if self.compare.as_ref().is_some_and(|compare| compare.rest.is_some_and(|rest| rest < Span::seconds(1))) {
            problems.push(Problem::new("compare.rest", "that is no rest", "give at least 1s"));
        }
        let cap = self.compare.as_ref().and_then(|compare| compare.max_evidence_per_second);
        if let Some(cap) = cap.filter(|cap| !(0.05..=2.0).contains(cap)) {
            let message = format!("{cap} is out of range");
            problems.push(Problem::new("compare.maxEvidencePerSecond", message, "use 0.05 to 2"));
        }
        under(field, problems)
    }
}
