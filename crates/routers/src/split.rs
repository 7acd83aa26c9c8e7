//! What one release asks of one route object.

use laneway_api::{
    is_default,
    rollout::Router,
    share::Share,
    table::{Affinity, Entry},
    text::Name,
};
use laneway_core::digest::digest;
use serde::{Deserialize, Serialize};

/// It is stored on the routes that it edits. Fields may be added, with a default; none may change its meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Split {
    /// Tells what this release generated from what another did.
    pub workload: String,
    pub service: String,
    /// The canary's Service.
    pub canary: String,
    /// The named rules that it lies over; every rule if there are none.
    #[serde(skip_serializing_if = "is_default")]
    pub sections: Vec<Name>,
    pub entries: Vec<Entry>,
    #[serde(skip_serializing_if = "is_default")]
    pub affinity: Option<Affinity>,
    /// The user's route is not to be edited.
    #[serde(skip_serializing_if = "is_default")]
    pub apart: bool,
    pub routers: Vec<Router>,
}

pub(crate) const GENERATED: &str = "laneway-";

impl Split {
    /// What the name of each rule that it generates starts with.
    pub(crate) fn mark(&self) -> String {
        format!("{GENERATED}{}-", digest(&self.workload))
    }

    /// The name of an object that it generates beside `route`.
    pub(crate) fn name_beside(&self, route: &str) -> String {
        let stem = route[..route.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        format!("{stem}-{GENERATED}{}", digest(&(&self.workload, route)))
    }

    pub(crate) fn has_managed_routes(&self) -> bool {
        self.entries.iter().any(|entry| entry.name.is_some())
    }

    pub(crate) fn mirrors(&self) -> impl Iterator<Item = Share> {
        self.entries.iter().map(|entry| entry.mirror).filter(|share| *share != Share::NONE)
    }

    /// An entry, as a message names it.
    pub(crate) fn describe(&self, entry: usize) -> String {
        let name = self.entries.get(entry).and_then(|entry| entry.name.as_ref());
        name.map_or_else(|| "the weights".to_owned(), |name| format!("the managed route `{name}`"))
    }
}
