//! Which route takes a request, and why.

use laneway_api::{problem::Invalid, share::Share, status::Version};
use serde::Serialize;

use super::{Proxy, Route, Socket, Upstream};
use crate::{hosts, request::Request};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// The managed route that wins, or else the user's route.
    pub route: Option<String>,
    /// The user's route, with its kind.
    pub object: Option<String>,
    /// Its rule, from 1.
    pub rule: Option<usize>,
    pub backends: Vec<Destination>,
    pub mirrors: Vec<Destination>,
    /// The router's own answer, if no backend gives one.
    pub status: Option<u16>,
    pub why: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Destination {
    pub service: String,
    pub version: Version,
    /// In percent.
    pub weight: Share,
}

impl Destination {
    fn new(upstream: &Upstream, weight: Share) -> Self {
        Self { service: upstream.service.name.clone(), version: upstream.version, weight }
    }
}

pub fn explain(proxies: &[Proxy], request: &Request) -> Result<Explanation, Invalid> {
    let (proxy, socket) = socket_for(proxies, request)?;
    let mut why = vec![format!("{} listens on {}", proxy.gateway, socket.address)];
    let answered = |status: u16, mut why: Vec<String>, last: String| {
        why.push(last);
        Ok(Explanation { status: Some(status), why, ..Explanation::default() })
    };
    let Some(normal) = request.normalised() else {
        return answered(400, why, "the path has an encoded slash, which is refused".to_owned());
    };
    if normal.path != request.path {
        why.push(format!("the path is matched as {}", normal.path));
    }
    let chain = hosts::best(&socket.chains, |chain| chain.server_name.as_deref().unwrap_or(hosts::ANY), &normal.host);
    let host = chain.and_then(|chain| hosts::best(&chain.hosts, |host| &host.domain, &normal.host));
    let Some(host) = host else {
        return answered(404, why, format!("no listener there serves the host {}", normal.host));
    };
    let mut matching = host.routes.iter().filter(|route| route.conditions.matches(&normal));
    let Some(winner) = matching.next() else {
        return answered(
            404,
            why,
            format!("none of the {} routes for the host {} matches", host.routes.len(), normal.host),
        );
    };
    why.push(format!("{} matches: {}", describe(winner), winner.conditions));
    why.extend(
        matching.take(5).map(|lower| format!("{} matches too, but ranks lower: {}", describe(lower), lower.conditions)),
    );
    why.extend(winner.affinity.as_ref().map(|_| "the split is sticky, so each user keeps one version".to_owned()));

    let total: u64 = winner.targets.iter().map(|target| u64::from(target.weight)).sum();
    let mut backends: Vec<(&Upstream, u64)> = Vec::new();
    for target in &winner.targets {
        match backends.iter_mut().find(|(known, _)| **known == target.upstream) {
            Some((_, weight)) => *weight += u64::from(target.weight),
            None => backends.push((&target.upstream, target.weight.into())),
        }
    }
    backends.sort_by_key(|(upstream, _)| (&upstream.service, upstream.version));
    let managed = winner.origin.release.as_ref().and_then(|(_, name)| name.as_deref());
    Ok(Explanation {
        route: Some(managed.unwrap_or(&winner.origin.route.key.name).to_owned()),
        object: Some(winner.origin.route.to_string()),
        rule: Some(winner.origin.rule + 1),
        status: winner
            .behaviour
            .redirect
            .as_ref()
            .map(|redirect| redirect.status)
            .or(backends.is_empty().then_some(500)),
        backends: backends
            .into_iter()
            .map(|(upstream, weight)| Destination::new(upstream, Share::ratio(weight, total)))
            .collect(),
        mirrors: winner.all_mirrors().map(|mirror| Destination::new(&mirror.upstream, mirror.share)).collect(),
        why,
    })
}

fn describe(route: &Route) -> String {
    let rule = format!("rule {} of {}", route.origin.rule + 1, route.origin.route);
    match &route.origin.release {
        Some((release, Some(name))) => format!("the route `{name}` of {release}, above {rule},"),
        Some((release, None)) => format!("{rule}, weighted by {release},"),
        None => rule,
    }
}

fn socket_for<'a>(proxies: &'a [Proxy], request: &Request) -> Result<(&'a Proxy, &'a Socket), Invalid> {
    let all = || proxies.iter().flat_map(|proxy| proxy.sockets.iter().map(move |socket| (proxy, socket)));
    let mut fitting: Vec<(&Proxy, &Socket)> = all()
        .filter(|(_, socket)| {
            socket.scheme == request.scheme && request.port.is_none_or(|port| port == socket.address.port())
        })
        .collect();
    let addressed = |socket: &Socket| request.host.trim_matches(['[', ']']).parse() == Ok(socket.address.ip());
    if fitting.iter().any(|(_, socket)| addressed(socket)) {
        fitting.retain(|(_, socket)| addressed(socket));
    }
    fitting.dedup_by_key(|(proxy, socket)| (&proxy.gateway, socket.address.port()));
    if fitting.len() > 1 && fitting.iter().any(|(_, socket)| socket.address.port() == request.scheme.port()) {
        fitting.retain(|(_, socket)| socket.address.port() == request.scheme.port());
    }
    if let [only] = fitting[..] {
        return Ok(only);
    }
    let known: Vec<String> =
        all().map(|(_, socket)| format!("{}://{}", socket.scheme.as_str(), socket.address)).collect();
    let message = if fitting.is_empty() { "no listener fits the URL" } else { "several listeners fit the URL" };
    let remedy =
        if known.is_empty() { "add a Gateway".to_owned() } else { format!("name one of {}", known.join(", ")) };
    Err(Invalid::new(message, remedy))
}
