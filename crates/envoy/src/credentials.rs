//! The key and certificate that each ADS stream is issued for mutual TLS.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use laneway_api::span::Span;
use laneway_routing::proxy::Identity;

use crate::{
    authority::Authority,
    config::Config,
    mutual_tls::OWN_SECRETS,
    resource::{Resource, Resources},
    wire::{authorities, key_pair},
};

pub struct Credentials {
    /// When to replace them.
    pub renewal: Timestamp,
    pub secrets: Resources,
    authority: Arc<Authority>,
    identity: Identity,
    hosts: BTreeSet<String>,
}

impl Credentials {
    pub fn issue(config: &Config, authority: Arc<Authority>, lifetime: Span) -> Result<Self, rcgen::Error> {
        let now = Timestamp::now();
        let pair = authority.issue(&config.identity, &config.hosts, now, lifetime)?;
        let bundle = authority.bundle();
        let [identity, trust] = OWN_SECRETS;
        let own = Resource::of(None, &pair.certificate, key_pair(identity, &pair.certificate, &pair.key));
        let trusted = Resource::of(None, &bundle, authorities(trust, Some(&bundle)));
        let secrets = Resources::from([(identity.to_owned(), own), (trust.to_owned(), trusted)]);
        let renewal = now.saturating_add(lifetime.duration() / 3).unwrap_or(now);
        Ok(Self { renewal, secrets, authority, identity: config.identity.clone(), hosts: config.hosts.clone() })
    }

    pub fn are_current(&self, config: &Config, authority: &Authority) -> bool {
        let same_subject = self.identity == config.identity && self.hosts == config.hosts;
        same_subject && *self.authority == *authority && Timestamp::now() < self.renewal
    }
}
