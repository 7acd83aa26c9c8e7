//! Which route of the built-in router takes a request, and why.

use itertools::Itertools;
use laneway_api::{
    matching::SERVICE,
    policy::{By, Location, Scope},
    problem::{Invalid, refuse},
    rollout::Tag,
    share::Share,
};

use super::{
    ANY_PORT, InboundPort, Limit, Proxy, Refusal, RequiredToken, Route, RoutePolicy, Socket, Upstream, VirtualHost,
    ambiguous_paths,
};
use crate::{
    explanation::{Destination, Explanation, MOST_LOSERS},
    hosts,
    request::Request,
};

/// A request from outside, to one of the gateways among `proxies`.
pub fn explain(proxies: &[Proxy], request: &Request) -> Result<Explanation, Invalid> {
    let (proxy, socket) = socket_for(proxies, request)?;
    let mut why = vec![format!("{} listens on {}", proxy.owner, socket.address)];
    let Some(mut normal) = request.normalised() else {
        return Ok(Explanation::refused(400, why, "the path hides a dot segment or has `%00`, which is refused"));
    };
    if normal.path != request.path {
        why.push(format!("the path is matched as {}", normal.path));
    }
    let chain = hosts::best(&socket.chains, |chain| chain.server_name.as_deref().unwrap_or(hosts::ANY), &normal.host);
    let host = chain.and_then(|chain| hosts::best(&chain.hosts, |host| &host.domain, &normal.host));
    let Some(host) = host else {
        return Ok(Explanation::refused(404, why, format!("no listener there serves the host {}", normal.host)));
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
    let names = [request.port_or_default().to_string(), "*".to_owned()];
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
        return Explanation::refused(400, why, "with its encoded slashes decoded, the path could have other policies");
    }
    let mut matching = host.routes.iter().filter(|route| route.conditions.matches(normal));
    let Some(winner) = matching.next() else {
        let reason = format!("none of the {} routes for the host {} matches", host.routes.len(), normal.host);
        return Explanation::refused(404, why, reason);
    };
    let origin = &winner.origin;
    why.push(format!("{} matches: {}", describe(winner), winner.conditions));
    // Policies divide a route into several, which are one to the user.
    let mut losers =
        matching.filter(|other| other.origin != *origin || other.route_policy.policies.is_empty()).collect_vec();
    losers.dedup_by(|later, earlier| later.origin == earlier.origin && !later.route_policy.policies.is_empty());
    for loser in losers.into_iter().take(MOST_LOSERS) {
        why.push(format!("{} matches too, but ranks lower: {}", describe(loser), loser.conditions));
    }
    if winner.affinity.is_some() {
        why.push("the split is sticky, so each user keeps one version".to_owned());
    }

    let mut backends = backends_of(winner);
    let mut denied = 0;
    let mut route_policies = vec![&*winner.route_policy];
    let arriving = normal.resolved();
    let caller = &proxy.identity;
    for port in backends.iter().filter_map(|(upstream, _)| inbound_port_of(upstream, proxies)) {
        if let Some(rule) = port.access_rule(caller, &arriving) {
            route_policies.push(&rule.route_policy);
        }
        if port.guards.is_empty() {
            continue;
        }
        if let Some(permit) = port.permit(caller, &arriving) {
            why.push(format!("at {}, {} allows it", port.service, permit.by));
        } else {
            why.push(format!("at {}, no TrafficTarget allows it from {caller}, so it gets 403", port.service));
            denied += 1;
        }
    }
    let checks = route_policies.iter().flat_map(|policy| checks(policy, &arriving)).collect_vec();
    let refusal = checks.iter().find_map(|(_, status)| *status);
    why.extend(checks.into_iter().map(|(check, _)| check).unique());
    if refusal.is_some() {
        backends.clear();
    }
    backends.sort_by_key(|(upstream, _)| (&upstream.service, upstream.version));
    let status = match (&winner.behaviour.redirect, refusal) {
        (Some(redirect), _) => Some(redirect.status),
        (None, Some(refusal)) => Some(refusal),
        (None, None) if backends.is_empty() => Some(500),
        (None, None) if denied == backends.len() => Some(403),
        (None, None) => None,
    };

    let total: u64 = winner.targets.iter().map(|target| u64::from(target.weight)).sum();
    let tagged = |tag: &Tag| {
        let own = winner.targets.iter().filter(|target| target.tags.contains(tag));
        (tag.clone(), Share::ratio(own.map(|target| u64::from(target.weight)).sum(), total))
    };
    let managed = origin.release.as_ref().and_then(|(_, name)| name.as_deref());
    let operation =
        route_policies.iter().find_map(|policy| policy.api.as_ref()?.identify(&arriving.method, &arriving.path));
    Explanation {
        operation: operation.map(|operation| operation.name.to_string()),
        policies: route_policies.iter().flat_map(|policy| &policy.policies).map(ToString::to_string).unique().collect(),
        tagged: host.strips.iter().map(tagged).collect(),
        members: Vec::new(),
        route: Some(managed.unwrap_or(&origin.splits.last().unwrap_or(&origin.route).key.name).to_owned()),
        object: Some(origin.route.clone()),
        rule: (origin.route.kind != SERVICE).then_some(origin.rule + 1),
        status,
        backends: backends.iter().map(|(to, weight)| destination(to, Share::ratio(*weight, total))).collect(),
        mirrors: winner.all_mirrors().map(|mirror| destination(&mirror.upstream, mirror.share)).collect(),
        why,
    }
}

/// What the policies ask of the request, in words. A check that it is sure to fail has the status of the refusal.
fn checks(policy: &RoutePolicy, request: &Request) -> Vec<(String, Option<u16>)> {
    let mut checks = Vec::new();
    if let Some(refusal) = &policy.refusal {
        checks.push((why_refused(refusal), Some(refusal.status())));
    }
    if let Some(clients) = &policy.certificate {
        checks.push((format!("{} asks for a client certificate", clients.policy), None));
    }
    checks.extend(policy.tokens.iter().map(|required| token_check(required, request)));
    checks.extend(policy.limits.iter().map(|limit| (counted(limit), None)));
    checks
}

fn token_check(required: &RequiredToken, request: &Request) -> (String, Option<u16>) {
    let RequiredToken { policy, issuers, is_optional } = required;
    let is_at = |Location { header, prefix, query_param, cookie }: &Location| {
        let begins = |value: &str| value.starts_with(prefix.as_deref().unwrap_or(""));
        header.as_ref().is_some_and(|name| request.headers(name).any(begins))
            || query_param.as_ref().is_some_and(|name| request.parameter(name).is_some())
            || cookie.as_ref().is_some_and(|name| request.cookie(name).is_some())
    };
    let from = issuers.iter().map(|issuer| issuer.issuer.as_str()).join(" or ");
    if *is_optional {
        (format!("{policy} asks no token of this operation"), None)
    } else if issuers.iter().flat_map(|issuer| &issuer.locations).any(is_at) {
        (format!("{policy} asks for a token from {from}; the one given is not verified here"), None)
    } else {
        (format!("{policy} asks for a token from {from}, and there is none"), Some(401))
    }
}

fn why_refused(refusal: &Refusal) -> String {
    match refusal {
        Refusal::Closed(policy) => format!("{policy} cannot be used, so the route refuses"),
        Refusal::Unknown(api) => format!("it is none of the operations of {api}, which rejects all others"),
        Refusal::Ambiguous => "the path is not normalised, so its operation cannot be told".to_owned(),
    }
}

fn counted(limit: &Limit) -> String {
    let each = match &limit.by {
        None => String::new(),
        Some(By { claim: Some(claim), .. }) => format!(" for each value of the claim `{claim}`"),
        Some(By { header: Some(header), .. }) => format!(" for each value of the header `{header}`"),
        Some(_) => " for each caller".to_owned(),
    };
    let place = if limit.scope == Scope::Global { "over all proxies" } else { "at each proxy" };
    format!("a Quota admits {} in {}{each}, {place}", limit.requests, limit.per)
}

/// A route's backends that exist, with their weights. Targets that differ only in their purpose are added up.
fn backends_of(route: &Route) -> Vec<(&Upstream, u64)> {
    let mut backends: Vec<(&Upstream, u64)> = Vec::new();
    for target in route.targets.iter().filter(|target| target.upstream.is_resolved()) {
        let purpose = target.upstream.purpose;
        match backends.iter_mut().find(|(known, _)| Upstream { purpose, ..(*known).clone() } == target.upstream) {
            Some((_, weight)) => *weight += u64::from(target.weight),
            None => backends.push((&target.upstream, target.weight.into())),
        }
    }
    backends
}

fn inbound_port_of<'a>(upstream: &Upstream, proxies: &'a [Proxy]) -> Option<&'a InboundPort> {
    let mut ports = proxies.iter().flat_map(Proxy::inbound_ports);
    ports.find(|port| port.service == upstream.service && [ANY_PORT, upstream.port].contains(&port.port))
}

fn destination(upstream: &Upstream, weight: Share) -> Destination {
    Destination { service: upstream.service.name.clone(), version: upstream.version, weight }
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
    let fits = |socket: &Socket| {
        socket.scheme == request.scheme && request.port.is_none_or(|port| port == socket.address.port())
    };
    let mut fitting = all().filter(|(_, socket)| fits(socket)).collect_vec();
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
    let known = all().map(|(_, socket)| format!("{}://{}", socket.scheme.as_str(), socket.address)).join(", ");
    let message = if fitting.is_empty() { "no listener fits the URL" } else { "several listeners fit the URL" };
    let remedy = if known.is_empty() { "add a Gateway".to_owned() } else { format!("name one of {known}") };
    refuse(message, remedy)
}
