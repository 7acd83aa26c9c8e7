//! Laying a route table over the user's rules.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use laneway_api::{
    matching::SERVICE,
    meta::{Key, ObjectId, Ref},
    problem::Problem,
    rollout::Template,
    route,
    share::Share,
    status::Version,
    table::{Entry, RouteTable},
};
use serde_json::Value;

use super::{Caller, Mirror, Origin, Purpose, Route, Target, Topology, Upstream, rule::Rule};
use crate::conditions::Conditions;

/// A rule's weights are multiplied by a million, and Envoy sums them in 32 bits.
const LARGEST_TOTAL: u32 = u32::MAX / Share::ALL.millionths();

/// The table of one release.
#[derive(Clone, Debug, PartialEq)]
pub struct Overlay {
    pub release: ObjectId,
    pub table: RouteTable,
}

pub(super) type Overlays<'a> = BTreeMap<Key, Vec<&'a Overlay>>;

/// Lanes' entries draw first, and before the others one that must tag every request.
pub(super) fn by_service(overlays: &[Overlay]) -> Overlays<'_> {
    let takes_all =
        |table: &RouteTable| table.entries.iter().any(|one| one.matches.is_empty() && one.canary == Share::ALL);
    let mut sorted = Vec::from_iter(overlays);
    let mut all = Overlays::new();
    sorted.sort_by_key(|overlay| (overlay.table.entry().is_none(), !takes_all(&overlay.table)));
    sorted.into_iter().for_each(|overlay| all.entry(overlay.service()).or_default().push(overlay));
    all
}

impl Overlay {
    pub fn service(&self) -> Key {
        self.release.key.sibling(&self.table.service)
    }

    pub fn route(&self, reference: &Ref) -> ObjectId {
        ObjectId::new(reference.kind_or(route::HTTP), &reference.key_from(&self.release.key.namespace))
    }

    fn through(&self, reference: &Ref, route: &ObjectId, rule: &Rule) -> bool {
        let section = reference.section_name.is_none() || reference.section_name == rule.name;
        self.route(reference) == *route && section && rule.leads_to(&self.service())
    }

    fn covers(&self, route: &ObjectId, rule: &Rule) -> bool {
        self.table.route_refs.iter().any(|reference| self.through(reference, route, rule))
    }

    fn adopts(&self, route: &ObjectId) -> bool {
        route.kind != SERVICE && self.table.adopts(&self.release.key.namespace, route)
    }
}

/// A route on its way from the user's rule through each release that shares that rule.
#[derive(Clone)]
struct Draft<'a> {
    route: Route,
    rule: Cow<'a, Rule>,
    /// Whether the weights have been multiplied by a million.
    split: bool,
}

impl Topology {
    /// The routes for one match of a user's rule: those that splits and then releases derive from it, and then its own.
    pub(super) fn derive(
        &self,
        origin: Origin,
        rule: &Rule,
        conditions: &Conditions,
        caller: &Caller,
        overlays: &Overlays<'_>,
        problems: &mut Vec<Problem>,
    ) -> Vec<Route> {
        let own = Route {
            origin,
            conditions: conditions.clone(),
            prefix: conditions.path.text().to_owned(),
            behaviour: rule.behaviour.clone(),
            targets: rule.targets.clone(),
            mirrors: Vec::new(),
            affinity: None,
            route_policy: Default::default(),
        };
        let divided = self.divide(own, caller, problems).into_iter();
        let mut drafts = Vec::from_iter(divided.map(|route| Draft { route, rule: Cow::Borrowed(rule), split: false }));
        let targets = drafts.iter().flat_map(|draft| &draft.route.targets);
        let services = BTreeSet::from_iter(targets.map(|target| target.upstream.service.clone()));
        for overlay in services.iter().filter_map(|service| overlays.get(service)).flatten() {
            let service = overlay.service();
            let table = &overlay.table;
            let mut next = Vec::new();
            for mut draft in drafts {
                let Route { origin, targets, .. } = &draft.route;
                // A route must be named, unless it is only a split that leads it to the Service.
                let is_implied = table.entry().is_none() && (origin.route.kind == SERVICE || !rule.leads_to(&service));
                let is_adopted = !is_implied && overlay.adopts(&origin.route);
                let is_due = (is_implied || is_adopted || overlay.covers(&origin.route, rule))
                    && targets.iter().any(|target| target.upstream.service == service);
                if is_due && table.is_inner() && table.hop.as_ref().is_some_and(|hop| hop.compared) {
                    let own = draft.route.targets.iter_mut().filter(|target| target.upstream.service == service);
                    own.for_each(|target| target.upstream.purpose = Purpose::Judged);
                }
                // Clients' tags are gone before any route is chosen.
                for entry in table.entries.iter().filter(|entry| is_due && !entry.strips) {
                    match self.apply(&draft, overlay, entry, caller) {
                        Ok(derived) => next.extend(derived),
                        // Another namespace's route must not stop the release. `why_unsplit` reports it.
                        Err(_) if is_adopted => {}
                        Err(found) => problems.extend(found.into_iter().map(|problem| problem.of(&overlay.release))),
                    }
                }
                next.push(draft);
            }
            drafts = next;
        }
        // What stands below a route with the same conditions can never match.
        let reachable =
            drafts.iter().position(|draft| draft.route.conditions == *conditions).map_or(0, |last| last + 1);
        drafts.into_iter().take(reachable).map(|draft| draft.route).collect()
    }

    fn apply<'a>(
        &self,
        parent: &Draft<'a>,
        overlay: &Overlay,
        entry: &Entry,
        caller: &Caller,
    ) -> Result<Vec<Draft<'a>>, Vec<Problem>> {
        let service = overlay.service();
        let Some(matches) = caller.narrow(&entry.matches, &service.namespace) else { return Ok(Vec::new()) };
        let Origin { route: id, rule: index, .. } = &parent.route.origin;
        let refuse = |message: String, remedy: &str| {
            let place = if id.kind == SERVICE { "calls to".to_owned() } else { format!("rule {} of", index + 1) };
            vec![Problem::new("", format!("on {place} {id}, {message}"), remedy)]
        };
        let alternatives = self.narrowed(&parent.route, &matches, &service);
        let alternatives = alternatives.map_err(|Problem { message, remedy, reason, .. }| {
            Vec::from_iter(refuse(message, &remedy).into_iter().map(|problem| problem.because(reason)))
        })?;
        let mut draft = parent.clone();
        // A template is written for the routes that the release names.
        let is_named = overlay.covers(id, &parent.rule) || overlay.table.route_refs.is_empty() && id.kind == SERVICE;
        if let Some(template) = entry.template.as_ref().filter(|_| is_named) {
            let patched = self.patched(id, &draft.rule, template)?;
            draft.route.behaviour = patched.behaviour.clone();
            draft.rule = Cow::Owned(patched);
        }
        if !draft.split {
            if draft.route.targets.iter().map(|target| target.weight).sum::<u32>() > LARGEST_TOTAL {
                let message = "the backends' weights are too fine to be split further".to_owned();
                return Err(refuse(message, &format!("give the rule weights that sum to at most {LARGEST_TOTAL}")));
            }
            draft.route.targets.iter_mut().for_each(|target| target.weight *= Share::ALL.millionths());
            draft.split = true;
        }
        let shared = draft.route.targets.iter().any(|target| target.upstream.service != service);
        if entry.mirror != Share::NONE {
            if shared && !alternatives.is_empty() {
                return Err(refuse(
                    "a mirror would copy another backend's requests too".to_owned(),
                    "give the Service a rule of its own",
                ));
            }
            let copy = |target: &Target| Upstream {
                version: Version::Canary,
                purpose: Purpose::Mirrored,
                ..target.upstream.clone()
            };
            let mut timeout = None;
            let mut edits = route::HeaderEdits::default();
            if let Some(template) = entry.mirror_template.as_ref().filter(|_| is_named) {
                let own = self.patched(id, &draft.rule, template)?.behaviour;
                timeout = own.timeouts.backend_request.or(own.timeouts.request);
                // A copy has the request's edits already.
                if own.edits.request != draft.route.behaviour.edits.request {
                    edits = own.edits.request.clone();
                }
            }
            let first = draft.route.targets.first();
            let mirror = first.map(|target| Mirror { upstream: copy(target), share: entry.mirror, timeout, edits });
            draft.route.mirrors.extend(mirror);
        }
        draft.route.targets = draft.route.targets.iter().flat_map(|target| split(target, overlay, entry)).collect();
        if entry.weighted && overlay.table.affinity.is_some() {
            draft.route.affinity.clone_from(&overlay.table.affinity);
        }
        if entry.name.is_some() || draft.route.origin.release.is_none() {
            draft.route.origin.release = Some((overlay.release.clone(), entry.name.clone()));
        }
        let with =
            |conditions: Conditions| Draft { route: Route { conditions, ..draft.route.clone() }, ..draft.clone() };
        Ok(alternatives.into_iter().map(with).collect())
    }

    fn patched(&self, route: &ObjectId, rule: &Rule, template: &Template) -> Result<Rule, Vec<Problem>> {
        let mut written = rule.written.clone();
        json_patch::merge(&mut written, &Value::Object(template.0.clone()));
        let mut found = Vec::new();
        let patched = self.read_rule(route, &written, &mut found);
        found.retain(Problem::is_error);
        let patched = patched.filter(|_| found.is_empty());
        patched.ok_or_else(|| found.into_iter().map(|problem| problem.under("routeTemplate")).collect())
    }

    /// The rules that `reference` selects and that lead to the overlay's Service.
    pub fn rules_through(&self, overlay: &Overlay, reference: &Ref) -> BTreeSet<(ObjectId, usize)> {
        let id = overlay.route(reference);
        let rules = self.routes.get(&id).into_iter().flat_map(|route| route.rules.iter().enumerate());
        rules.filter(|(_, rule)| overlay.through(reference, &id, rule)).map(|(index, _)| (id.clone(), index)).collect()
    }

    /// Why the overlay cannot be laid over a route that it adopts.
    pub fn refusal_to_adopt(&self, overlay: &Overlay, route: &ObjectId) -> Option<Problem> {
        let reference = Ref {
            namespace: Some(route.key.namespace.parse().ok()?),
            ..Ref::to(&route.kind, route.key.name.parse().ok()?)
        };
        let mut named = overlay.clone();
        named.table.route_refs = vec![reference];
        named.table.entries.iter_mut().for_each(|entry| entry.template = None);
        self.try_overlay(&named).err()?.into_iter().next()
    }

    /// The routes that lead to each Service.
    pub fn routes_by_service(&self) -> BTreeMap<Key, BTreeSet<ObjectId>> {
        let mut by_service: BTreeMap<Key, BTreeSet<ObjectId>> = BTreeMap::new();
        for (id, route) in &self.routes {
            for target in route.rules.iter().flat_map(|rule| &rule.targets) {
                by_service.entry(target.upstream.service.clone()).or_default().insert(id.clone());
            }
        }
        by_service
    }

    /// Why a rule of the route that leads to the Service is not split, if there is one.
    pub fn why_unsplit(&self, overlay: &Overlay, route: &ObjectId) -> Option<String> {
        let service = overlay.service();
        let is_left_out = |rule: &Rule| rule.leads_to(&service) && !overlay.covers(route, rule);
        if !self.routes.get(route)?.rules.iter().any(is_left_out) {
            None
        } else if overlay.adopts(route) {
            Some(self.refusal_to_adopt(overlay, route)?.message)
        } else {
            Some("`routeRefs` leaves it out".to_owned())
        }
    }

    /// Whether the overlay derives any route, or else why it cannot be laid over the rules exactly.
    pub fn try_overlay(&self, overlay: &Overlay) -> Result<bool, Vec<Problem>> {
        let service = overlay.service();
        let overlays = by_service(std::slice::from_ref(overlay));
        let mut routes = Vec::new();
        let mut problems = Vec::new();
        for (id, index) in overlay.table.route_refs.iter().flat_map(|reference| self.rules_through(overlay, reference))
        {
            let rule = &self.routes[&id].rules[index];
            for (conditions, _) in &rule.matches {
                routes.extend(self.derive(
                    Origin::new(&id, index),
                    rule,
                    conditions,
                    &Caller::Anyone,
                    &overlays,
                    &mut problems,
                ));
            }
        }
        let is_split_to = |split: &&super::Split| split.backends.iter().any(|(backend, ..)| *backend == service);
        for called in self.splits().filter(is_split_to).map(|split| &split.destination).chain([&service]) {
            for port in self.services.get(called).map(|one| one.http_ports()).unwrap_or_default() {
                let calls = self.calls(called, port, &Caller::Anyone, &overlays, &mut problems);
                routes.extend(calls.into_iter().filter(|_| overlay.table.route_refs.is_empty()));
            }
        }
        problems.retain(|problem| problem.object.as_ref() == Some(&overlay.release));
        let derives = routes.iter().any(|route| route.origin.release.is_some());
        if problems.is_empty() { Ok(derives) } else { Err(problems) }
    }
}

/// The canary comes first and the sum never changes, so a user on the canary stays there as its weight grows.
fn split(target: &Target, overlay: &Overlay, entry: &Entry) -> Vec<Target> {
    let table = &overlay.table;
    let own = &target.upstream;
    // One header has room for one lane.
    let is_taken = table.entry().is_some_and(|hop| target.tags.iter().any(|tag| tag.name == hop.tag.name));
    if own.service != overlay.service() || is_taken {
        return vec![target.clone()];
    }
    let purpose = match entry.weighted && entry.canary.is_partial() {
        _ if table.is_inner() => own.purpose,
        true => Purpose::Judged,
        false => Purpose::Direct,
    };
    let part = |(version, share): (Version, Share)| {
        let tag = table.entry().filter(|_| version == Version::Canary).map(|hop| hop.tag.clone());
        let upstream = match &tag {
            _ if table.entry().is_none_or(|hop| !hop.unchanged) => Upstream { version, purpose, ..own.clone() },
            Some(tag) if own.purpose == Purpose::Direct => {
                Upstream { purpose: Purpose::Entering(Purpose::mark_of(tag)), ..own.clone() }
            }
            _ => own.clone(),
        };
        let tags = target.tags.iter().cloned().chain(tag).collect();
        Target { upstream, weight: share.of(target.weight), edits: target.edits.clone(), tags }
    };
    let parts = [(Version::Canary, entry.canary), (Version::Stable, entry.canary.rest())];
    parts.into_iter().filter(|(_, share)| *share != Share::NONE).map(part).collect()
}
