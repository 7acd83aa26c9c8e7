//! Which route takes a request, and why.

use laneway_api::{matching::SERVICE, meta::ObjectId, problem::Invalid, rollout::Tag, share::Share, status::Version};
use serde::{Serialize, Serializer};

use super::{ANY_PORT, Proxy, Route, Socket, Upstream, VirtualHost, ambiguous_paths, policy::Passage};
use crate::{hosts, request::Request};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// The managed route that wins, or else the user's route.
    pub route: Option<String>,
    /// The user's route, with its kind.
    #[serde(serialize_with = "as_text")]
    pub object: Option<ObjectId>,
    /// Its rule, from 1.
    pub rule: Option<usize>,
    /// The request's, by an ApiSpec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// Those that apply, each with its kind.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<String>,
    pub backends: Vec<Destination>,
    pub mirrors: Vec<Destination>,
    /// The router's own answer, if no backend gives one.
    pub status: Option<u16>,
    pub why: Vec<String>,
    /// The lanes that the route is an entry of.
    #[serde(skip)]
    pub tagged: Vec<Tagged>,
    /// The version that it meets at each member of those.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Destination>,
}

fn as_text<S: Serializer>(object: &Option<ObjectId>, serializer: S) -> Result<S::Ok, S::Error> {
    object.as_ref().map(ObjectId::to_string).serialize(serializer)
}

/// With the part of such requests that gets the tag.
pub type Tagged = (Tag, Share);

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

fn answered(status: u16, mut why: Vec<String>, last: String) -> Explanation {
    why.push(last);
    Explanation { status: Some(status), why, ..Explanation::default() }
}

/// A request from outside, to one of the gateways among `proxies`.
pub fn explain(proxies: &[Proxy], request: &Request) -> Result<Explanation, Invalid> {
    let (proxy, socket) = socket_for(proxies, request)?;
    let mut why = vec![format!("{} listens on {}", proxy.owner, socket.address)];
    let Some(mut normal) = request.normalised() else {
        return Ok(answered(400, why, "the path hides a dot segment or a zero, which is refused".to_owned()));
    };
    if normal.path != request.path {
        why.push(format!("the path is matched as {}", normal.path));
    }
    let chain = hosts::best(&socket.chains, |chain| chain.server_name.as_deref().unwrap_or(hosts::ANY), &normal.host);
    let host = chain.and_then(|chain| hosts::best(&chain.hosts, |host| &host.domain, &normal.host));
    let Some(host) = host else {
        return Ok(answered(404, why, format!("no listener there serves the host {}", normal.host)));
    };
    for tag in &host.strips {
        if normal.strip(tag) {
            why.push(format!("the client's own tag in `{}` is removed", tag.name));
        }
    }
    Ok(explain_at(host, &normal, proxy, proxies, why))
}

/// A call through a sidecar. Nothing, if it passes through.
pub fn explain_call(sidecar: &Proxy, proxies: &[Proxy], request: &Request) -> Option<Explanation> {
    let names = [request.port.unwrap_or(request.scheme.port()).to_string(), "*".to_owned()];
    let names = names.map(|port| format!("{}:{port}", request.host));
    let mut hosts = sidecar.outbound.as_ref()?.hosts.iter();
    let host = hosts.find(|host| host.aliases.iter().chain([&host.domain]).any(|name| names.contains(name)))?;
    Some(explain_at(host, request, sidecar, proxies, vec![format!("the sidecar of {} takes the call", sidecar.owner)]))
}

fn explain_at(
    host: &VirtualHost,
    normal: &Request,
    proxy: &Proxy,
    proxies: &[Proxy],
    mut why: Vec<String>,
) -> Explanation {
    let ambiguous = ambiguous_paths(host.routes.iter().map(|route| (&route.conditions, &*route.route_policy)));
    if ambiguous.iter().any(|conditions| conditions.matches(normal)) {
        return answered(400, why, "with its encoded slashes decoded, the path could have other policies".to_owned());
    }
    let mut matching = host.routes.iter().filter(|route| route.conditions.matches(normal));
    let Some(winner) = matching.next() else {
        return answered(
            404,
            why,
            format!("none of the {} routes for the host {} matches", host.routes.len(), normal.host),
        );
    };
    why.push(format!("{} matches: {}", describe(winner), winner.conditions));
    // Policies divide a route into several, which are one to the user.
    let mut lower = Vec::from_iter(
        matching.filter(|other| other.origin != winner.origin || other.route_policy.policies.is_empty()),
    );
    lower.dedup_by(|later, earlier| later.origin == earlier.origin && !later.route_policy.policies.is_empty());
    why.extend(
        lower
            .into_iter()
            .take(5)
            .map(|lower| format!("{} matches too, but ranks lower: {}", describe(lower), lower.conditions)),
    );
    why.extend(winner.affinity.as_ref().map(|_| "the split is sticky, so each user keeps one version".to_owned()));

    let total: u64 = winner.targets.iter().map(|target| u64::from(target.weight)).sum();
    let mut backends: Vec<(&Upstream, u64)> = Vec::new();
    for target in &winner.targets {
        let alike = |one: &Upstream| Upstream { purpose: target.upstream.purpose, ..one.clone() } == target.upstream;
        match backends.iter_mut().find(|(known, _)| alike(known)) {
            Some((_, weight)) => *weight += u64::from(target.weight),
            None => backends.push((&target.upstream, target.weight.into())),
        }
    }
    backends.retain(|(upstream, _)| upstream.is_resolved());
    let mut denied = 0;
    let mut route_policies = vec![&*winner.route_policy];
    let arriving = normal.resolved();
    for (upstream, _) in &backends {
        let mut inbound_ports = proxies.iter().flat_map(Proxy::inbound_ports);
        let inbound_port = inbound_ports.find(|inbound_port| {
            inbound_port.service == upstream.service && [ANY_PORT, upstream.port].contains(&inbound_port.port)
        });
        route_policies.extend(
            inbound_port
                .and_then(|inbound_port| inbound_port.way(&proxy.identity, &arriving))
                .map(|way| &*way.route_policy),
        );
        let Some(inbound_port) = inbound_port.filter(|inbound_port| !inbound_port.guards.is_empty()) else { continue };
        let permit = inbound_port.permit(&proxy.identity, &arriving);
        denied += usize::from(permit.is_none());
        why.push(match permit {
            Some(permit) => format!("at {}, {} allows it", inbound_port.service, permit.by),
            None => format!(
                "at {}, no TrafficTarget allows it from {}, so it gets 403",
                inbound_port.service, proxy.identity
            ),
        });
    }
    backends.sort_by_key(|(upstream, _)| (&upstream.service, upstream.version));
    let managed = winner.origin.release.as_ref().and_then(|(_, name)| name.as_deref());
    let tagged = |tag: &Tag| {
        let own = winner.targets.iter().filter(|target| target.tags.contains(tag));
        (tag.clone(), Share::ratio(own.map(|target| u64::from(target.weight)).sum(), total))
    };
    let passage = Passage::through(&route_policies, &arriving);
    why.extend(passage.why);
    backends.retain(|_| passage.status.is_none());
    Explanation {
        operation: passage.operation,
        policies: passage.policies,
        tagged: host.strips.iter().map(tagged).collect(),
        members: Vec::new(),
        route: Some(
            managed.unwrap_or(&winner.origin.splits.last().unwrap_or(&winner.origin.route).key.name).to_owned(),
        ),
        object: Some(winner.origin.route.clone()),
        rule: (winner.origin.route.kind != SERVICE).then_some(winner.origin.rule + 1),
        status: winner
            .behaviour
            .redirect
            .as_ref()
            .map(|redirect| redirect.status)
            .or(passage.status)
            .or(backends.is_empty().then_some(500))
            .or((denied == backends.len()).then_some(403)),
        backends: backends
            .into_iter()
            .map(|(upstream, weight)| Destination::new(upstream, Share::ratio(weight, total)))
            .collect(),
        mirrors: winner.all_mirrors().map(|mirror| Destination::new(&mirror.upstream, mirror.share)).collect(),
        why,
    }
}

fn describe(route: &Route) -> String {
    let origin = &route.origin;
    let own =
        if origin.route.kind == SERVICE { "the way to".to_owned() } else { format!("rule {} of", origin.rule + 1) };
    let rule = origin.splits.iter().fold(format!("{own} {}", origin.route), |rule, split| format!("{split} on {rule}"));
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
    fitting.dedup_by_key(|(proxy, socket)| (&proxy.owner, socket.address.port()));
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
