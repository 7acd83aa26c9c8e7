//! ReferenceGrants, which permit references across namespaces.

use std::collections::BTreeSet;

use laneway_api::{
    GATEWAY_GROUP, GROUP,
    decode::decode,
    gateway::{self, GatewayRef, GrantFrom, GrantSpec, GrantTo},
    meta::{Key, Object, ObjectId},
    problem::{Problem, Reason},
    standing,
};
use laneway_manifest::Manifests;

/// Each grant, with its namespace.
#[derive(Clone, Debug, Default)]
pub(super) struct Grants(Vec<(String, GrantSpec)>);

impl Grants {
    pub fn read(manifests: &Manifests, problems: &mut Vec<Problem>) -> Self {
        let mut grants = Vec::new();
        for (id, object) in manifests.foreign().iter().filter(|(id, _)| id.kind == gateway::GRANT) {
            match decode::<Object<GrantSpec>>(object) {
                Ok(grant) => grants.push((id.key.namespace.clone(), grant.spec)),
                Err(found) => problems.extend(found.into_iter().map(|problem| problem.of(id))),
            }
        }
        Self(grants)
    }

    /// Takes the grants of some namespaces from `newer`.
    pub fn replace(&mut self, namespaces: &BTreeSet<String>, newer: Self) {
        self.0.retain(|(namespace, _)| !namespaces.contains(namespace));
        self.0.extend(newer.0);
    }

    /// The object of `kind` that `reference` names, if `referrer` may use it.
    pub fn permitted(&self, referrer: &ObjectId, reference: &GatewayRef, kind: &str) -> Result<Key, Problem> {
        let is_core = ["", "core"].contains(&reference.group.as_str());
        if !is_core || reference.kind.as_deref().is_some_and(|given| given != kind) {
            let message = format!("only a {kind} can be named here");
            return Err(Problem::new("kind", message, "leave out `kind` and `group`").because(Reason::InvalidKind));
        }
        let key = reference.key(&referrer.key);
        if key.namespace != referrer.key.namespace && !self.grant(referrer, kind, &key) {
            let remedy = format!("add a ReferenceGrant in `{}` from {} to {kind}", key.namespace, referrer.kind);
            let problem = Problem::new("namespace", "nothing permits this reference across namespaces", remedy);
            return Err(problem.because(Reason::RefNotPermitted));
        }
        Ok(key)
    }

    fn grant(&self, referrer: &ObjectId, kind: &str, key: &Key) -> bool {
        let group = if referrer.kind == standing::SPLIT { GROUP } else { GATEWAY_GROUP };
        let is_from = |from: &GrantFrom| {
            from.group == group && from.kind == referrer.kind && from.namespace.as_str() == referrer.key.namespace
        };
        let is_to = |to: &GrantTo| {
            to.group.is_empty() && to.kind == kind && to.name.as_deref().is_none_or(|name| name == key.name)
        };
        let mut there = self.0.iter().filter(|(namespace, _)| *namespace == key.namespace);
        there.any(|(_, grant)| grant.from.iter().any(is_from) && grant.to.iter().any(is_to))
    }
}
