//! What policies read from files, ConfigMaps and Secrets that stand beside them.

use std::path::{Path, PathBuf};

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::ObjectId,
    policy::{self, EntryRef, Place, Supplier},
    problem::{Invalid, Problem},
};
use serde_json::Value;

use super::{Manifests, Source};

/// The ConfigMaps, Secrets and files that one policy can read.
struct Sources<'a> {
    objects: &'a [&'a Value],
    sources: &'a [Source],
    policy: ObjectId,
    /// The policy's own file. A policy from a cluster has none.
    manifest: Option<&'a str>,
}

fn path_from(manifest: &str, file: &str) -> PathBuf {
    Path::new(manifest).parent().unwrap_or(Path::new("")).join(file)
}

impl Supplier for Sources<'_> {
    fn object(&self, kind: &Kind, entry: &EntryRef) -> Option<Value> {
        let key = self.policy.key.sibling(&entry.name);
        self.objects.iter().find(|object| Kind::of(object) == *kind && object.key() == key).copied().cloned()
    }

    fn file(&self, file: &str) -> Result<String, Invalid> {
        let Some(manifest) = self.manifest else { return Err(policy::only_local_files()) };
        let name = path_from(manifest, file).display().to_string();
        let found = self.sources.iter().find(|source| source.attached && source.name == name);
        found.map(|source| source.text.clone()).ok_or_else(|| {
            Invalid::new(format!("{name} cannot be read"), "check the path, which starts at the manifest's folder")
        })
    }
}

impl Manifests {
    /// Puts into each policy that has no `known` error what it refers to.
    pub(super) fn resolve(&mut self, sources: &[Source], known: &[Problem]) -> Vec<Problem> {
        let mut specs = std::mem::take(&mut self.api_specs);
        let mut policies = std::mem::take(&mut self.authentications);
        let is_wanted = |object: &&Value| [Kind::CONFIG_MAP, Kind::SECRET].contains(&Kind::of(object));
        let objects = Vec::from_iter(self.others().filter(is_wanted));
        let mut problems = Vec::new();
        let mut run = |id: ObjectId, resolve: &mut dyn FnMut(&dyn Supplier) -> Vec<Problem>| {
            if known.iter().all(|problem| problem.object.as_ref() != Some(&id)) {
                let manifest = self.origin(&id).map(|origin| origin.file.as_str());
                let supplier = Sources { objects: &objects, sources, manifest, policy: id.clone() };
                problems.extend(resolve(&supplier).into_iter().map(|problem| self.locate(problem.of(&id))));
            }
        };
        for api in specs.values_mut() {
            run(api.id(), &mut |supplier| api.spec.resolve(supplier));
        }
        for policy in policies.values_mut() {
            run(policy.id(), &mut |supplier| policy.spec.resolve(supplier));
        }
        self.api_specs = specs;
        self.authentications = policies;
        problems
    }
}

/// The files that the policies of a manifest name, and whether each is binary.
pub(super) fn files_named_in(source: &Source) -> Vec<(PathBuf, bool)> {
    if !source.text.contains("file") || !policy::KINDS.iter().any(|kind| source.text.contains(kind)) {
        return Vec::new();
    }
    let (manifests, _) = Manifests::parse(std::slice::from_ref(source));
    let keys = manifests.authentications.values().flat_map(|policy| policy.spec.places()).map(|place| (place, false));
    let places = manifests.api_specs.values().filter_map(|api| api.spec.place()).chain(keys);
    let file = |(place, is_binary): (Place, bool)| match place {
        Place::File(file) => Some((path_from(&source.name, &file), is_binary)),
        Place::Entry(..) => None,
    };
    places.filter_map(file).collect()
}
