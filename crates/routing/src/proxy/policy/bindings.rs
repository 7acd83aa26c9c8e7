//! Which policy holds for one feature of a route: the most specific target wins, and at one target the oldest.

use std::collections::BTreeMap;

use laneway_api::{
    gateway,
    matching::SERVICE,
    meta::{Key, ObjectId},
    text::Name,
};

use super::mesh::ServicePort;
use crate::proxy::Topology;

/// An object, perhaps narrowed to a port, rule or listener.
pub type Target = (ObjectId, Option<Name>);

#[derive(Clone, Debug)]
pub struct Bound<T> {
    pub policy: ObjectId,
    pub target: ObjectId,
    /// Nothing, if the policy cannot be used.
    pub value: Option<T>,
}

#[derive(Clone, Debug)]
pub struct Bindings<T>(BTreeMap<Target, Bound<T>>);

impl<T> Default for Bindings<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

/// Where a request is.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub listener: Option<(Key, Name)>,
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

    pub fn at(&self, (id, section): &Target) -> Option<&Bound<T>> {
        self.0.get(&(id.clone(), section.clone())).or_else(|| self.0.get(&(id.clone(), None)))
    }

    /// One for each Service, since a request may go to any of them.
    pub fn winners(&self, topology: &Topology, scope: &Scope) -> Vec<&Bound<T>> {
        let near = scope.rule.as_ref().and_then(|rule| self.at(rule));
        let own = |served: &ServicePort| self.at(&topology.target_of(served));
        // A route of another namespace cannot lift what a Service's owner has asked for.
        let stands = |own: &&Bound<T>| near.is_none_or(|near| near.policy.key.namespace != own.policy.key.namespace);
        let far =
            scope.listener.as_ref().filter(|_| near.is_none() && scope.called.iter().any(|one| own(one).is_none()));
        let far = far.and_then(|(key, name)| self.at(&(ObjectId::new(gateway::KIND, key), Some(name.clone()))));
        let services = scope.called.iter().chain(&scope.reached).filter_map(own).filter(stands);
        let mut winners: Vec<&Bound<T>> = Vec::new();
        for bound in near.into_iter().chain(services).chain(far) {
            // At each of its targets, a policy's names may mean other operations.
            let is_new = winners.iter().all(|known| (&known.policy, &known.target) != (&bound.policy, &bound.target));
            if is_new {
                winners.push(bound);
            }
        }
        winners
    }
}

impl Topology {
    pub(super) fn target_of(&self, (service, number): &ServicePort) -> Target {
        let mut ports = self.services.get(service).into_iter().flat_map(|one| one.ports.iter().flatten());
        let name = ports.find(|port| port.number == *number).and_then(|port| port.name.parse().ok());
        (ObjectId::new(SERVICE, service), name)
    }
}
