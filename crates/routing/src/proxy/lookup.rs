//! Finding objects among the manifests.

use std::collections::BTreeMap;

use laneway_api::{
    matching::RequestMatch,
    meta::{Key, Object, ObjectId, Ref},
    problem::{Problem, Reason, suggest},
    standing,
};
use laneway_manifest::Manifests;

/// The problem of a reference whose `name` leads nowhere.
pub fn missing(manifests: &Manifests, id: &ObjectId) -> Problem {
    let remedy = suggest(&id.key.name, manifests.names(&id.kind, &id.key.namespace), "add it");
    Problem::new("name", format!("there is no {id}"), remedy)
}

/// The objects that pass `check`, the oldest first. Files have no age, and go by name.
pub(super) fn valid_by_age<Spec>(
    all: &BTreeMap<Key, Object<Spec>>,
    check: fn(&Spec, &str) -> Vec<Problem>,
) -> Vec<&Object<Spec>> {
    let mut valid =
        Vec::from_iter(all.values().filter(|object| check(&object.spec, &object.metadata.namespace).is_empty()));
    valid.sort_by_key(|object| (object.metadata.creation_timestamp.is_none(), object.metadata.creation_timestamp));
    valid
}

/// The matches of HTTPRouteGroups that `ruleRefs` name.
pub(super) fn named_matches(
    manifests: &Manifests,
    referrer: &Key,
    references: &[Ref],
) -> Result<Vec<RequestMatch>, Problem> {
    let mut all = Vec::new();
    for (index, reference) in references.iter().enumerate() {
        let key = referrer.sibling(&reference.name);
        let section = reference.section_name.as_ref();
        let refuse = |problem: Problem| problem.because(Reason::RuleNotFound).under(&format!("spec.ruleRefs[{index}]"));
        let id = ObjectId::new(standing::ROUTE_GROUP, &key);
        let matches = &manifests.groups.get(&key).ok_or_else(|| refuse(missing(manifests, &id)))?.spec.matches;
        let named = Vec::from_iter(matches.iter().filter(|rule| section.is_none() || rule.name.as_ref() == section));
        if named.is_empty() {
            let names = matches.iter().filter_map(|rule| rule.name.as_deref());
            let remedy = suggest(section.map_or("", |name| name), names, "add it");
            return Err(refuse(Problem::new("sectionName", format!("{id} has no such match"), remedy)));
        }
        all.extend(named.iter().map(|rule| rule.conditions()));
    }
    Ok(all)
}
