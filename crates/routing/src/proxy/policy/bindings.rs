//! Which policy holds for one feature of a route: the most specific target wins, and at one target the oldest.

use std::collections::BTreeMap;

use laneway_api::{meta::ObjectId, text::Name};

use crate::proxy::services::{ServicePort, Services};

/// An object, perhaps narrowed to a port, rule or listener.
pub type Target = (ObjectId, Option<Name>);

/// What one policy asks for at one target.
#[derive(Clone, Debug)]
pub struct Bound<T> {
    pub policy: ObjectId,
    pub target: ObjectId,
    /// Nothing, if the policy cannot be used.
    pub value: Option<T>,
}

/// The policies that are bound for one feature, such as tokens or quotas.
#[derive(Clone, Debug)]
pub struct Bindings<T>(BTreeMap<Target, Bound<T>>);

impl<T> Default for Bindings<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

/// The objects that a request passes, and so the targets whose policies may apply to it.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub listener: Option<Target>,
    pub rule: Option<Target>,
    /// What it was sent to.
    pub called: Vec<ServicePort>,
    /// Where splits take it instead, and the other Services of those pods.
    pub reached: Vec<ServicePort>,
    /// Where it is copied to. It needs their tokens, but uses up none of their quotas.
    pub mirrored: Vec<ServicePort>,
    /// Those whose quotas a sidecar further on may count too.
    pub counted_later: Vec<ServicePort>,
    /// The namespace of a calling workload whose own sidecar does the checking.
    pub caller: Option<String>,
}

impl<T> Bindings<T> {
    /// Returns the policy that was there first, if another was.
    pub fn bind(&mut self, target: &Target, policy: &ObjectId, value: Option<T>) -> Option<&ObjectId> {
        let bound = || Bound { policy: policy.clone(), target: target.0.clone(), value };
        Some(&self.0.entry(target.clone()).or_insert_with(bound).policy).filter(|first| *first != policy)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = &Bound<T>> {
        self.0.values()
    }

    /// Whether anything is bound to the object, or to a part of it.
    pub fn concern(&self, id: &ObjectId) -> bool {
        self.0.range((id.clone(), None)..).next().is_some_and(|((known, _), _)| known == id)
    }

    pub fn at(&self, target: &Target) -> Option<&Bound<T>> {
        self.0.get(target).or_else(|| self.0.get(&(target.0.clone(), None)))
    }

    /// The policies that hold in `scope`. There can be one for each Service, since a request may go to any of them.
    pub fn winners(&self, services: &Services, scope: &Scope) -> Vec<&Bound<T>> {
        let at_service = |port: &ServicePort| self.at(&services.target_of(port));
        let at_route = scope.rule.as_ref().and_then(|rule| self.at(rule));
        // A route of another namespace cannot lift what a Service's owner has asked for.
        let stands =
            |own: &&Bound<T>| at_route.is_none_or(|route| route.policy.key.namespace != own.policy.key.namespace);
        let at_services = scope.called.iter().chain(&scope.reached).filter_map(at_service).filter(stands);
        let mut at_gateway = None;
        if let Some(listener) = &scope.listener
            && at_route.is_none()
            && scope.called.iter().any(|port| at_service(port).is_none())
        {
            at_gateway = self.at(listener);
        }
        let all = at_route.into_iter().chain(at_services).chain(at_gateway);
        // At each of its targets, a policy's names may mean other operations.
        distinct(all, |ours, theirs| ours.policy == theirs.policy && ours.target == theirs.target)
    }
}

/// Keeps the first of the items that are the same. They are too few to be worth hashing.
pub fn distinct<T>(all: impl IntoIterator<Item = T>, is_same: impl Fn(&T, &T) -> bool) -> Vec<T> {
    let mut kept = Vec::new();
    for item in all {
        if !kept.iter().any(|known| is_same(known, &item)) {
            kept.push(item);
        }
    }
    kept
}
