//! The routes that TrafficSplits and releases derive from a user's rule.

use std::{borrow::Cow, collections::BTreeSet};

use laneway_api::{
    matching::SERVICE,
    meta::{Key, ObjectId},
    problem::{Problem, under},
    rollout::Template,
    route::HeaderEdits,
    share::Share,
    status::Version,
    table::Entry,
};
use serde_json::Value;

use super::{
    Caller, Mirror, Origin, Overlay, Purpose, Route, Target, Upstream,
    grants::Grants,
    overlay::Overlays,
    policy::MatchResolver,
    routes::Rule,
    services::{BackendResolver, Service},
    splits::Splits,
};

/// A rule's weights are multiplied by a million, and Envoy sums them in 32 bits.
const LARGEST_TOTAL: u32 = u32::MAX / Share::ALL.millionths();

/// Lays the splits and the releases' tables over rules, for one caller.
pub(super) struct RouteBuilder<'a> {
    pub resolver: MatchResolver<'a>,
    pub grants: &'a Grants,
    pub splits: &'a Splits,
    pub overlays: &'a Overlays<'a>,
    pub caller: Caller,
}

/// A route on its way from the user's rule through each release that shares that rule.
#[derive(Clone)]
struct Draft<'a> {
    route: Route,
    rule: Cow<'a, Rule>,
    /// Whether the weights have been multiplied by a million.
    is_scaled: bool,
}

impl RouteBuilder<'_> {
    /// The routes of calls to one port of a Service.
    pub fn calls(&self, service: &Key, port: u16, problems: &mut Vec<Problem>) -> Vec<Route> {
        let (rule, route) = Rule::of_calls(service, port);
        self.derive(&rule, route, problems)
    }

    /// The routes that splits and then releases derive from one of a rule's `own` routes, and then that route.
    pub fn derive(&self, rule: &Rule, own: Route, problems: &mut Vec<Problem>) -> Vec<Route> {
        let conditions = own.conditions.clone();
        let divided = self.splits.divide(own, &self.caller, self.resolver, problems).into_iter();
        let mut drafts =
            Vec::from_iter(divided.map(|route| Draft { route, rule: Cow::Borrowed(rule), is_scaled: false }));
        let targets = drafts.iter().flat_map(|draft| &draft.route.targets);
        let services = BTreeSet::from_iter(targets.map(|target| target.upstream.service.clone()));
        for overlay in services.iter().filter_map(|service| self.overlays.get(service)).flatten() {
            drafts = drafts.into_iter().flat_map(|draft| self.apply_table(draft, rule, overlay, problems)).collect();
        }
        // What stands below a route with the same conditions can never match.
        let reachable = drafts.iter().position(|draft| draft.route.conditions == conditions).map_or(0, |last| last + 1);
        drafts.into_iter().take(reachable).map(|draft| draft.route).collect()
    }

    /// The routes that each entry of a table derives from `draft`, and then `draft` itself.
    fn apply_table<'a>(
        &self,
        mut draft: Draft<'a>,
        rule: &Rule,
        overlay: &Overlay,
        problems: &mut Vec<Problem>,
    ) -> Vec<Draft<'a>> {
        let service = overlay.service();
        let table = &overlay.table;
        let id = &draft.route.origin.route;
        // A route must be named, unless it is only a split that leads it to the Service.
        let is_implied = table.entry().is_none() && (id.kind == SERVICE || !rule.leads_to(&service));
        let is_adopted = !is_implied && overlay.adopts(id);
        let leads_there = draft.route.targets.iter().any(|target| target.upstream.service == service);
        if !leads_there || !(is_implied || is_adopted || overlay.covers(id, rule)) {
            return vec![draft];
        }
        if table.is_inner() && table.hop.as_ref().is_some_and(|hop| hop.compared) {
            for target in draft.route.targets.iter_mut().filter(|target| target.upstream.service == service) {
                target.upstream.purpose = Purpose::Judged;
            }
        }
        let mut drafts = Vec::new();
        // Clients' tags are gone before any route is chosen.
        for entry in table.entries.iter().filter(|entry| !entry.strips) {
            match self.apply_entry(&draft, overlay, entry) {
                Ok(derived) => drafts.extend(derived),
                // Another namespace's route must not stop the release. `why_unsplit` reports it.
                Err(_) if is_adopted => {}
                Err(found) => problems.extend(found.into_iter().map(|problem| problem.of(&overlay.release))),
            }
        }
        drafts.push(draft);
        drafts
    }

    fn apply_entry<'a>(
        &self,
        parent: &Draft<'a>,
        overlay: &Overlay,
        entry: &Entry,
    ) -> Result<Vec<Draft<'a>>, Vec<Problem>> {
        let service = overlay.service();
        let Some(matches) = self.caller.narrow(&entry.matches, &service.namespace) else { return Ok(Vec::new()) };
        let Origin { route: id, rule: index, .. } = &parent.route.origin;
        let refusal = |message: &str, remedy: &str| {
            let place = if id.kind == SERVICE { "calls to".to_owned() } else { format!("rule {} of", index + 1) };
            Problem::general(format!("on {place} {id}, {message}"), remedy)
        };
        let alternatives = self.resolver.narrowed(&parent.route, &matches, &service);
        let alternatives = alternatives.map_err(|why| vec![refusal(&why.message, &why.remedy).because(why.reason)])?;
        let Draft { mut route, mut rule, is_scaled } = parent.clone();
        // A template is written for the routes that the release names.
        let is_named = overlay.covers(id, &rule) || overlay.table.route_refs.is_empty() && id.kind == SERVICE;
        if is_named && let Some(template) = &entry.template {
            rule = Cow::Owned(self.patched(id, &rule, template)?);
            route.behaviour = rule.behaviour.clone();
        }
        if !is_scaled {
            if route.targets.iter().map(|target| target.weight).sum::<u32>() > LARGEST_TOTAL {
                let remedy = format!("give the rule weights that sum to at most {LARGEST_TOTAL}");
                return Err(vec![refusal("the backends' weights are too fine to be split further", &remedy)]);
            }
            for target in &mut route.targets {
                target.weight *= Share::ALL.millionths();
            }
        }
        if entry.mirror != Share::NONE {
            let is_shared = route.targets.iter().any(|target| target.upstream.service != service);
            if is_shared && !alternatives.is_empty() {
                let message = "a mirror would copy another backend's requests too";
                return Err(vec![refusal(message, "give the Service a rule of its own")]);
            }
            let mut timeout = None;
            let mut edits = HeaderEdits::default();
            if is_named && let Some(template) = &entry.mirror_template {
                let own = self.patched(id, &rule, template)?.behaviour;
                timeout = own.timeouts.backend_request.or(own.timeouts.request);
                // A copy has the request's edits already.
                if own.edits.request != route.behaviour.edits.request {
                    edits = own.edits.request.clone();
                }
            }
            if let Some(first) = route.targets.first() {
                let upstream =
                    Upstream { version: Version::Canary, purpose: Purpose::Mirrored, ..first.upstream.clone() };
                route.mirrors.push(Mirror { upstream, share: entry.mirror, timeout, edits });
            }
        }
        route.targets = route.targets.iter().flat_map(|target| by_version(target, overlay, entry)).collect();
        if entry.weighted && overlay.table.affinity.is_some() {
            route.affinity.clone_from(&overlay.table.affinity);
        }
        if entry.name.is_some() || route.origin.release.is_none() {
            route.origin.release = Some((overlay.release.clone(), entry.name.clone()));
        }
        let routes = alternatives.into_iter().map(|conditions| Route { conditions, ..route.clone() });
        Ok(routes.map(|route| Draft { route, rule: rule.clone(), is_scaled: true }).collect())
    }

    fn patched(&self, route: &ObjectId, rule: &Rule, template: &Template) -> Result<Rule, Vec<Problem>> {
        let mut written: Value = rule.written.parse().unwrap_or_default();
        json_patch::merge(&mut written, &Value::Object(template.0.clone()));
        let backends = BackendResolver { route, services: self.resolver.services, grants: self.grants };
        let mut found = Vec::new();
        let patched = Rule::read(&written, backends, &mut found);
        found.retain(Problem::is_error);
        match patched {
            Some(rule) if found.is_empty() => Ok(rule),
            _ => Err(under("routeTemplate", found)),
        }
    }

    /// Whether `overlay`, which is the builder's only one, derives any route. Fails if it cannot be applied exactly.
    pub fn dry_run(&self, overlay: &Overlay) -> Result<bool, Vec<Problem>> {
        let service = overlay.service();
        let mut routes = Vec::new();
        let mut problems = Vec::new();
        for reference in &overlay.table.route_refs {
            for (index, rule) in overlay.selected(reference, self.resolver.routes) {
                for (conditions, _) in &rule.matches {
                    let own = rule.route(Origin::new(&overlay.route(reference), index), conditions);
                    routes.extend(self.derive(rule, own, &mut problems));
                }
            }
        }
        let leading_there =
            self.splits.all().filter(|split| split.backends.iter().any(|(backend, ..)| *backend == service));
        for called in leading_there.map(|split| &split.destination).chain([&service]) {
            for port in self.resolver.services.by_key.get(called).map(Service::http_ports).unwrap_or_default() {
                let calls = self.calls(called, port, &mut problems);
                if overlay.table.route_refs.is_empty() {
                    routes.extend(calls);
                }
            }
        }
        problems.retain(|problem| problem.object.as_ref() == Some(&overlay.release));
        let derives = routes.iter().any(|route| route.origin.release.is_some());
        if problems.is_empty() { Ok(derives) } else { Err(problems) }
    }
}

/// Divides a target between the versions. The canary comes first and the sum never changes, so a user on the canary
/// stays there as its weight grows.
fn by_version(target: &Target, overlay: &Overlay, entry: &Entry) -> Vec<Target> {
    let table = &overlay.table;
    let own = &target.upstream;
    let lane_entry = table.entry();
    // One header has room for one lane.
    let is_taken = lane_entry.is_some_and(|hop| target.tags.iter().any(|tag| tag.name == hop.tag.name));
    if own.service != overlay.service() || is_taken {
        return vec![target.clone()];
    }
    let purpose = if table.is_inner() {
        own.purpose
    } else if entry.weighted && entry.canary.is_partial() {
        Purpose::Judged
    } else {
        Purpose::Direct
    };
    let has_canary = lane_entry.is_none_or(|hop| !hop.unchanged);
    let mut parts = Vec::new();
    let mut shares = vec![(Version::Canary, entry.canary, purpose)];
    if entry.baseline {
        // The judge counts the baseline's requests in place of stable's.
        shares.push((Version::Baseline, entry.canary, purpose));
        shares.push((Version::Stable, entry.canary.doubled().rest(), Purpose::Direct));
    } else {
        shares.push((Version::Stable, entry.canary.rest(), purpose));
    }
    for (version, share, purpose) in shares {
        if share == Share::NONE {
            continue;
        }
        let mut part = Target { weight: share.of(target.weight), ..target.clone() };
        if has_canary {
            part.upstream = Upstream { version, purpose, ..own.clone() };
        }
        if version == Version::Canary
            && let Some(hop) = lane_entry
        {
            part.tags.push(hop.tag.clone());
            if !has_canary && own.purpose == Purpose::Direct {
                part.upstream.purpose = Purpose::Entering(Purpose::mark_of(&hop.tag));
            }
        }
        parts.push(part);
    }
    parts
}
