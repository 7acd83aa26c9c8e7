//! The platform that a command addresses.

use std::path::Path;

use laneway_api::{
    command::{CommandSpec, CommandStatus},
    listing::{Listed, Listing},
    meta::Key,
    problem::suggest,
    text::Name,
};

use crate::{arguments::Place, output::Failure};

pub struct Target {
    client: laneway_local::Client,
    namespace: Option<Name>,
}

pub fn state_folder(place: &Place) -> Result<&Path, Failure> {
    place
        .state
        .as_deref()
        .ok_or_else(|| Failure::usage("no state folder is named", "give `--state DIR`, such as `--state .laneway`"))
}

impl Target {
    pub fn open(place: &Place) -> Result<Self, Failure> {
        Ok(Self { client: laneway_local::Client::open(state_folder(place)?)?, namespace: place.namespace.clone() })
    }

    /// Waits a little for a listing newer than `after`. With `settled`, it reflects every edit made before the call.
    pub async fn list(&self, after: Option<u64>, settled: bool) -> Result<Listing, Failure> {
        let mut listing = self.client.list(after, settled).await?;
        listing.releases.retain(|listed| {
            self.namespace.as_ref().is_none_or(|namespace| listed.rollout.metadata.namespace == *namespace)
        });
        Ok(listing)
    }

    pub async fn command(&self, release: &Key, spec: &CommandSpec) -> Result<CommandStatus, Failure> {
        Ok(self.client.command(release, spec).await?)
    }
}

pub fn find<'a>(listing: &'a Listing, name: &Name) -> Result<&'a Listed, Failure> {
    let mut named = listing.releases.iter().filter(|listed| listed.rollout.metadata.name == *name);
    match (named.next(), named.next()) {
        (Some(only), None) => Ok(only),
        (Some(_), Some(_)) => {
            Err(Failure::usage(format!("several namespaces have a Rollout {name}"), "give `-n NAMESPACE`"))
        }
        (None, _) => {
            let known = listing.releases.iter().map(|listed| listed.rollout.metadata.name.as_str());
            Err(Failure::refused(
                format!("there is no Rollout {name}"),
                suggest(name, known, "check the name and namespace"),
            ))
        }
    }
}
