//! Which rule of a router takes a request, and why.

use laneway_api::{json::Json, kind::Kind, meta::Key, rollout::Router, share::Share, status::Version, table::Entry};
use laneway_routing::{
    hosts,
    proxy::{Destination, Explanation},
    request::Request,
};
use serde_json::Value;

use crate::{
    Backend, Caller, Objects, Split, Unknown, backends,
    condition::{Condition, Subject, Test, overlap},
    line::{Line, full_name},
    narrow::alternatives,
    rendering::is_implied,
};

pub struct Asked<'a> {
    pub request: &'a Request,
    pub from: Option<Caller>,
}

impl Asked<'_> {
    fn meets(&self, Condition { subject, test }: &Condition) -> bool {
        let request = self.request;
        let port = request.port.unwrap_or(request.scheme.port()).to_string();
        let grpc = |at| request.path.split('/').nth(at);
        let values: Vec<&str> = match subject {
            Subject::Path => vec![&request.path],
            Subject::Header(name) if name.0 == ":path" => vec![&request.path],
            Subject::Header(name) => request.headers(&name.0).collect(),
            Subject::Method => vec![&request.method],
            Subject::Query(name) => Vec::from_iter(request.parameter(name)),
            Subject::GrpcService => Vec::from_iter(grpc(1)),
            Subject::GrpcMethod => Vec::from_iter(grpc(2)),
            Subject::Host => vec![&request.host],
            Subject::Scheme => vec![request.scheme.as_str()],
            Subject::Port => vec![&port],
            Subject::Caller(None) => Vec::from_iter(self.from.as_ref().map(|from| from.namespace.as_str())),
            Subject::Caller(Some(label)) => {
                Vec::from_iter(self.from.as_ref().and_then(|from| Some(from.labels.get(label)?.as_str())))
            }
            Subject::EntryPoint => return true,
            Subject::Other(_) => Vec::new(),
        };
        let passes = |value: &&str| test.accepts(value) == Some(true);
        if matches!(test, Test::Not(_)) { values.iter().all(passes) } else { values.iter().any(passes) }
    }

    fn reaches(&self, line: &Line) -> bool {
        let request = self.request;
        let place = &line.place;
        let namespace = self.from.as_ref().map_or(&line.object.key.namespace, |from| &from.namespace);
        let in_full = match request.host.split('.').collect::<Vec<_>>()[..] {
            [name] => full_name(name, namespace),
            [name, namespace] | [name, namespace, "svc", ..] => full_name(name, namespace),
            _ => request.host.clone(),
        };
        (hosts::covers(&line.host, &request.host) || place.is_mesh() && line.host == in_full)
            && place.scheme.is_none_or(|scheme| scheme == request.scheme)
            && place.port.zip(request.port).is_none_or(|(own, asked)| own == u64::from(asked))
            && line.conditions.iter().all(|condition| self.meets(condition))
    }

    /// From the winner down, in the place that the URL most likely means.
    fn takers(&self, objects: &dyn Objects, splits: &[(Value, Split)]) -> Vec<Taker> {
        let mut takers = Vec::new();
        for backend in backends() {
            let try_render = || splits.iter().filter(|(route, _)| Kind::of(route) == backend.kind());
            let implied = try_render().map(|(route, _)| route).filter(|route| is_implied(route));
            for object in objects.list(&backend.kind(), None).iter().chain(implied) {
                // A Rollout may know better which router reads the routes that look like its own.
                let detected = routers(backend, object, objects);
                let told = try_render().find(|(route, _)| routers(backend, route, objects) == detected);
                for &router in told.map_or(&detected, |(_, split)| &split.routers) {
                    let lines = backend.lines(router, object, objects).into_iter().filter(|line| self.reaches(line));
                    takers.extend(lines.map(|line| Taker { backend, router, object: object.clone(), line }));
                }
            }
        }
        let likelihood = |Taker { line, object, .. }: &&Taker| {
            let usual_port = line.place.port.is_none_or(|port| port == u64::from(self.request.scheme.port()));
            let grpc = (Kind::of(object) == Kind::GRPC_ROUTE) == self.request.is_grpc();
            let named = line.host != hosts::ANY || line.conditions.iter().any(|one| one.subject == Subject::Host);
            let released = splits.iter().any(|(route, _)| route.id() == line.object);
            let for_scheme = line.conditions.iter().any(|one| one.subject == Subject::Scheme);
            (grpc, named, line.place.is_mesh() == self.from.is_some(), usual_port, for_scheme, released)
        };
        let Some(likeliest) = takers.iter().max_by_key(likelihood).cloned() else { return takers };
        takers.retain(|one| {
            (&one.line.object.kind, one.router, &one.line.place)
                == (&likeliest.line.object.kind, likeliest.router, &likeliest.line.place)
        });
        let entrance =
            Vec::from_iter(likeliest.line.conditions.into_iter().filter(|one| one.subject == Subject::EntryPoint));
        takers.retain(|one| overlap(&one.line.conditions, &entrance));
        takers.sort_by_key(|one| std::cmp::Reverse((!is_implied(&one.object), one.line.rank.clone())));
        takers.dedup_by_key(|one| (one.line.object.clone(), one.line.rule));
        takers
    }
}

#[derive(Clone)]
struct Taker {
    backend: &'static dyn Backend,
    router: Router,
    object: Value,
    line: Line,
}

fn routers(backend: &dyn Backend, route: &Value, objects: &dyn Objects) -> Vec<Router> {
    match backend.routers(route, objects) {
        Ok(routers) => routers,
        Err(Unknown::Missing(_, assumed)) => vec![assumed],
        Err(Unknown::Unsupported(_)) => Vec::new(),
    }
}

/// `before` has the user's objects, and `after` has them with each split laid over the route that it comes with.
pub fn explain(asked: &Asked<'_>, before: &dyn Objects, after: &dyn Objects, splits: &[(Value, Split)]) -> Explanation {
    let own = asked.takers(before, splits);
    let takers = asked.takers(after, splits);
    let Some((taker, own)) = takers.first().zip(own.first().or(takers.first())) else {
        let why = vec![format!("no route matches this request for the host {}", asked.request.host)];
        return Explanation { status: Some(404), why, ..Explanation::default() };
    };
    let (Taker { backend, router, object, line: winner }, Taker { object: route, line: parent, .. }) = (taker, own);
    let splits =
        Vec::from_iter(splits.iter().filter(|(try_render, _)| try_render.id() == route.id()).map(|(_, split)| split));
    let covering = splits.iter().filter(|split| backend.covered(split, route).contains(&parent.rule));
    let entries = Vec::from_iter(covering.filter_map(|split| Some((*split, first_entry(asked, split)?))));

    let conditions = |line: &Line| Vec::from_iter(line.conditions.iter().map(Condition::to_string)).join(", ");
    let mut why = vec![
        format!("{router} reads it, for {}", winner.place.name),
        format!("{winner} matches: {}", conditions(winner)),
    ];
    for (split, entry) in &entries {
        let what = entry.name.as_ref().map_or("the weights".to_owned(), |name| format!("the route `{name}`"));
        why.push(format!("that is {what} of the release of {}, over {parent}", split.workload));
    }
    for Taker { line: lower, .. } in takers.iter().skip(1).take(5) {
        let standing = if lower.rank == winner.rank { "ranks the same" } else { "ranks lower" };
        why.push(format!("{lower} matches too, and {standing}: {}", conditions(lower)));
    }
    let flow = backend.flow(*router, object, winner.rule, after);
    let managed = entries.iter().find_map(|(_, entry)| entry.name.as_deref());
    let Key { name, .. } = route.key();
    let tagged = |split: &&Split| {
        let entry = entries.iter().find(|(own, _)| own == split).map(|(_, entry)| entry.canary);
        Some((split.tag.clone()?, entry.unwrap_or(Share::NONE)))
    };
    Explanation {
        operation: None,
        policies: Vec::new(),
        tagged: splits.iter().filter_map(tagged).collect(),
        members: Vec::new(),
        route: Some(managed.map_or(name, str::to_owned)),
        object: Some(route.id()),
        rule: Some(parent.rule + 1),
        backends: destinations(&flow.backends, &splits),
        mirrors: destinations(&flow.mirrors, &splits),
        status: None,
        why,
    }
}

fn first_entry<'a>(asked: &Asked<'_>, split: &'a Split) -> Option<&'a Entry> {
    split.entries.iter().find(|entry| {
        alternatives(split, entry)
            .unwrap_or_default()
            .iter()
            .any(|all| all.iter().all(|condition| asked.meets(condition)))
    })
}

fn destinations(parts: &[(String, f64)], splits: &[&Split]) -> Vec<Destination> {
    let mut sums = std::collections::BTreeMap::<(&str, Version), f64>::new();
    for (name, part) in parts {
        let split = splits.iter().find(|split| *name == split.canary || *name == split.twin());
        let version = if split.is_some_and(|split| *name == split.canary) { Version::Canary } else { Version::Stable };
        *sums.entry((split.map_or(name, |split| &split.service), version)).or_default() += part;
    }
    let destination = |((service, version), part): ((&str, Version), f64)| {
        let weight = Share::ratio((part * 1e6).round() as u64, Share::ALL.millionths().into());
        Destination { service: service.to_owned(), version, weight }
    };
    sums.into_iter().map(destination).collect()
}
