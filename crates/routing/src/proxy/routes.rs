//! The user's HTTPRoutes and GRPCRoutes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use laneway_api::{
    decode::{at_most, repeated_names},
    meta::{Key, Object, ObjectId},
    problem::{Problem, under},
    route::RouteSpec,
};
use serde_json::json;

use super::{
    grants::Grants,
    rule::Rule,
    services::{BackendResolver, Services},
};

/// The routes that have no fault of their own. A reference that leads nowhere is no such fault.
#[derive(Clone, Debug, Default)]
pub(super) struct Routes(BTreeMap<ObjectId, UserRoute>);

#[derive(Clone, Debug)]
pub(super) struct UserRoute {
    pub created: Option<Timestamp>,
    pub rules: Vec<Rule>,
}

impl Routes {
    /// Adds the route, unless it has a fault of its own.
    pub fn add(&mut self, route: &Object<RouteSpec>, services: &Services, grants: &Grants) -> Vec<Problem> {
        let id = route.id();
        let written = route.spec.rules.clone().unwrap_or_else(|| vec![json!({})]);
        let mut problems = Vec::from_iter(at_most(16, "spec.hostnames", &route.spec.hostnames));
        let mut rules = Vec::new();
        for (index, rule) in written.iter().enumerate() {
            let mut found = Vec::new();
            if let Some(rule) = Rule::read(rule, BackendResolver { route: &id, services, grants }, &mut found) {
                rules.push(rule);
            }
            problems.extend(under(&format!("spec.rules[{index}]"), found));
        }
        let names = written.iter().enumerate().map(|(index, rule)| rule["name"].as_str().ok_or(index));
        problems.extend(repeated_names("spec.rules", "rule", names));
        if route.spec.parent_refs.is_empty() {
            problems.push(Problem::new("spec", "the route is attached to no Gateway", "add `parentRefs`"));
        }
        if problems.iter().all(|problem| !problem.is_error() || problem.reason.is_reference()) {
            self.0.insert(id, UserRoute { created: route.metadata.creation_timestamp, rules });
        }
        problems
    }

    pub fn get(&self, id: &ObjectId) -> Option<&UserRoute> {
        self.0.get(id)
    }

    /// The rules of a route. One that is not known has none.
    pub fn rules(&self, id: &ObjectId) -> &[Rule] {
        self.0.get(id).map_or(&[], |route| &route.rules)
    }

    pub fn by_service(&self) -> BTreeMap<Key, BTreeSet<ObjectId>> {
        let mut by_service: BTreeMap<Key, BTreeSet<ObjectId>> = BTreeMap::new();
        for (id, route) in &self.0 {
            for target in route.rules.iter().flat_map(|rule| &rule.targets) {
                by_service.entry(target.upstream.service.clone()).or_default().insert(id.clone());
            }
        }
        by_service
    }
}
