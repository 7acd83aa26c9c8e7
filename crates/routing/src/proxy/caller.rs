//! Who is calling.

use std::collections::BTreeSet;

use derive_more::Display;
use laneway_api::{
    digest::digest,
    gateway,
    matching::{ACCOUNT, NAMESPACE, RequestMatch, SERVICE},
    meta::{Key, ObjectId, Ref},
    rollout::DEPLOYMENT,
};

/// What a proxy's token and certificate prove: a ServiceAccount. In local mode each workload is one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("spiffe://laneway.local/ns/{}/sa/{}", _0.namespace, _0.name)]
pub struct Identity(pub Key);

impl Identity {
    /// The account is named as the Gateway's Deployment and Service are. That name is stored.
    pub fn of_gateway(gateway: &Key) -> Self {
        let name = &gateway.name;
        if name.len() <= 55 && !name.contains('.') && name.starts_with(char::is_alphabetic) {
            return Self(gateway.sibling(&format!("{name}-{}", gateway::CLASS)));
        }
        let stem: String = name.replace('.', "-").chars().take(40).collect();
        Self(gateway.sibling(&format!("g-{stem}-{}-{}", digest(name), gateway::CLASS)))
    }
}

/// Callers, as their certificates tell them apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    Account(Identity),
    Namespace(String),
}

impl Peer {
    /// Nothing, for a kind of caller that no certificate proves.
    pub(super) fn of(source: &Ref, namespace: &str, default: &str) -> Option<Self> {
        let ObjectId { kind, key } = source_id(source, namespace, default);
        match kind.as_str() {
            ACCOUNT => Some(Self::Account(Identity(key))),
            gateway::KIND => Some(Self::Account(Identity::of_gateway(&key))),
            NAMESPACE => Some(Self::Namespace(key.name)),
            _ => None,
        }
    }

    pub fn includes(&self, identity: &Identity) -> bool {
        match self {
            Self::Account(account) => account == identity,
            Self::Namespace(namespace) => identity.0.namespace == *namespace,
        }
    }

    /// The callers that are both.
    pub(super) fn and(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Account(account), wide) | (wide, Self::Account(account)) => {
                wide.includes(account).then(|| Self::Account(account.clone()))
            }
            _ => (self == other).then(|| self.clone()),
        }
    }

    /// An expression for their SPIFFE ids.
    pub fn pattern(&self) -> String {
        match self {
            Self::Account(account) => laneway_api::pattern::escape(&account.to_string()),
            Self::Namespace(namespace) => Self::Account(Identity(Key::new(namespace, ""))).pattern() + "[^/,]+",
        }
    }
}

fn source_id(source: &Ref, namespace: &str, default: &str) -> ObjectId {
    let kind = source.kind_or(default);
    let namespace = if kind == NAMESPACE { "" } else { source.namespace.as_deref().unwrap_or(namespace) };
    ObjectId::new(kind, &Key::new(namespace, source.name.as_str()))
}

/// The names by which `sourceRefs` can mean the workload or Gateway that a proxy acts for. They decide which routes the
/// proxy gets, so a request cannot claim another's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caller {
    /// Meets every condition on the caller, so that all routes can be checked.
    Anyone,
    Known(BTreeSet<ObjectId>),
}

impl Caller {
    /// `names` are its Deployment, its Gateway or the Services that select it.
    pub fn new(identity: &Identity, names: impl IntoIterator<Item = ObjectId>) -> Self {
        let own = [ObjectId::new(ACCOUNT, &identity.0), ObjectId::new(NAMESPACE, &Key::new("", &identity.0.namespace))];
        Self::Known(own.into_iter().chain(names).collect())
    }

    pub fn of_gateway(gateway: &Key) -> Self {
        Self::new(&Identity::of_gateway(gateway), [ObjectId::new(gateway::KIND, gateway)])
    }

    /// A StaticWorkload stands for the Service, the Deployment and the account of its name.
    pub fn of_workload(workload: &Key) -> Self {
        Self::new(&Identity(workload.clone()), [SERVICE, DEPLOYMENT].map(|kind| ObjectId::new(kind, workload)))
    }

    /// Whether one of the sources, which were written in `namespace`, names the caller. An empty list names all.
    pub fn is_among(&self, sources: &[Ref], namespace: &str) -> bool {
        let Self::Known(names) = self else { return true };
        sources.is_empty() || sources.iter().any(|source| names.contains(&source_id(source, namespace, SERVICE)))
    }

    /// The alternatives that this caller can meet; nothing, if there are some and it meets none.
    pub(super) fn narrow(&self, matches: &[RequestMatch], namespace: &str) -> Option<Vec<RequestMatch>> {
        let met = Vec::from_iter(matches.iter().filter(|each| self.is_among(&each.source_refs, namespace)).cloned());
        (matches.is_empty() || !met.is_empty()).then_some(met)
    }
}
