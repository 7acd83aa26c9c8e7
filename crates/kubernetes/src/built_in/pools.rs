//! Where each version of a Service is, by its EndpointSlices.

use std::{collections::BTreeMap, net::SocketAddr};

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::Key,
    status::{Revision, Version},
};
use laneway_envoy::{Endpoint, Pool, Service};
use laneway_routers::Objects;
use laneway_routing::proxy::{Address, Port, ports_of};

use super::{envoy::INBOUND, gather::RecordedRelease, pods::Pods};
use crate::{
    names,
    store::{ADDRESSES, IndexKey, PORTS, Reader},
};

const NOT_READY: u64 = 2;

/// Each endpoint of a port, with its health and its pod.
pub fn addresses(reader: &Reader<'_>, service: &Key, port: &Port) -> Vec<(u64, SocketAddr, String)> {
    let mut all = Vec::new();
    for slice in reader.find(&Kind::ENDPOINT_SLICE, Some(&service.namespace), IndexKey::For(service.name.clone())) {
        let number = slice[PORTS][&port.name].as_u64().and_then(|number| u16::try_from(number).ok());
        let read = |one: &serde_json::Value| {
            Some((one[2].as_u64()?, SocketAddr::new(one[0].text().parse().ok()?, number?), one[1].text().to_owned()))
        };
        all.extend(slice[ADDRESSES].items().iter().filter_map(read));
    }
    all.sort();
    all.dedup();
    // A dual-stack Service lists each pod twice.
    if all.iter().any(|(_, address, _)| address.is_ipv4()) {
        all.retain(|(_, address, _)| address.is_ipv4());
    }
    all
}

/// By port.
pub fn of(reader: &Reader<'_>, pods: &Pods, key: &Key, release: Option<&RecordedRelease>) -> BTreeMap<u16, Service> {
    let ports = reader.get(&Kind::SERVICE, key).map(|service| ports_of(&service)).unwrap_or_default();
    ports.iter().map(|port| (port.number, at_port(reader, pods, key, port, release))).collect()
}

fn at_port(reader: &Reader<'_>, pods: &Pods, key: &Key, port: &Port, release: Option<&RecordedRelease>) -> Service {
    let pool = |source: &Key, revision: Option<&Revision>, version: Version| {
        let mut found = addresses(reader, source, port);
        // With none ready, those that are leaving serve. A canary's routes are about to close, so there any beats none.
        let best =
            found.first().map(|(health, ..)| *health).filter(|best| *best < NOT_READY || version == Version::Canary);
        found.retain(|(health, ..)| Some(*health) == best);
        let endpoint =
            |(_, address, pod): (u64, SocketAddr, String)| match pods.has_inbound_port(&pod, key, port.number) {
                true => Endpoint::Sidecar(Address::Tcp(SocketAddr::new(address.ip(), INBOUND.port()))),
                false => Endpoint::Plain(address),
            };
        let revision = revision.map(|revision| revision.name.clone()).unwrap_or_default();
        Pool { revision, http2: port.http2, endpoints: found.into_iter().map(endpoint).collect() }
    };
    let member = release.and_then(|release| release.member.as_ref());
    let (stable, canary) = member.map_or((None, None), |member| (member.stable.as_ref(), member.canary.as_ref()));
    let own = canary.map(|canary| key.sibling(&names::canary_service(&key.name, &canary.name)));
    let own = own.filter(|own| reader.get(&Kind::SERVICE, own).is_some());
    let canary = own.map(|own| pool(&own, canary, Version::Canary));
    // A cluster is named after its revision, and the Service's own endpoints follow a pin only later.
    let pinned = canary.clone().filter(|_| release.is_some_and(|release| release.traffic.pin == Some(Version::Canary)));
    Service { stable: pinned.unwrap_or_else(|| pool(key, stable, Version::Stable)), canary }
}
