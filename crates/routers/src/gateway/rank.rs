//! Precedence: the specification's, and where routers depart from it.

use std::cmp::Reverse;

use laneway_api::{json::Json, rollout::Router};
use laneway_routing::{
    condition::{Condition, Subject, Test},
    hosts,
};
use serde_json::Value;

use super::view::{BACKENDS, RouteKind};
use crate::line::{Line, Rank, age, host_points};

/// The rank of a line of `route`. `all_hosts` are those that the route has on the line's listener.
pub fn of(kind: RouteKind, router: Router, route: &Value, line: &Line, all_hosts: &[String]) -> Rank {
    let own = points(kind, router, &line.conditions);
    if router == Router::Traefik {
        let longest = all_hosts.iter().filter(|host| *host != hosts::ANY).map(String::len).max().unwrap_or(0);
        let position = if kind == RouteKind::Http { BACKENDS.rules(route).len() - line.rule } else { 0 };
        return Rank::of([own.iter().sum::<i64>() + (longest + position) as i64]);
    }
    let points = host_points(&line.host).into_iter().chain(own).chain([age(route)]).collect();
    Rank { points, name: Reverse(route.key().into()), position: Reverse(line.rule) }
}

/// The rank of a match among those of one rule.
pub fn points(kind: RouteKind, router: Router, conditions: &[Condition]) -> Vec<i64> {
    let tests = |wanted: fn(&Subject) -> bool| {
        Vec::from_iter(conditions.iter().filter(|each| wanted(&each.subject)).map(|each| &each.test))
    };
    let find = |subject: Subject| conditions.iter().find(|each| each.subject == subject).map(|each| &each.test);
    let headers = tests(|subject| matches!(subject, Subject::Header(_)));
    let queries = tests(|subject| matches!(subject, Subject::Query(_)));
    let path = find(Subject::Path);
    let method = usize::from(find(Subject::Method).is_some());
    let service = find(Subject::GrpcService).map(Test::text);
    let call = find(Subject::GrpcMethod).map(Test::text);
    let points = match (kind, router) {
        (RouteKind::Http, Router::Traefik) => {
            let path = match path {
                Some(Test::Exact(_)) => 100_000,
                Some(Test::Segments(prefix)) if prefix == "/" => 1,
                other => 10_000 + 100 * other.map_or(0, |test| test.text().len()),
            };
            vec![path + 1000 * method + 100 * headers.len() + 10 * queries.len()]
        }
        // The length of the rule that Traefik writes for the match.
        (RouteKind::Grpc, Router::Traefik) => {
            let pattern = format!("/{}/{}", service.unwrap_or("[^/]+"), call.unwrap_or("[^/]+"));
            let path = match (service, call) {
                (None, None) => "PathPrefix(\"/\")".to_owned(),
                _ => format!("PathRegexp({pattern:?})"),
            };
            let header = |Condition { subject, test }: &Condition| {
                let Subject::Header(name) = subject else { return 0 };
                let regexp = if matches!(test, Test::Regex(_)) { "Regexp" } else { "" };
                format!(" && Header{regexp}({:?},{:?})", name.0, test.text()).len()
            };
            vec![path.len() + conditions.iter().map(header).sum::<usize>()]
        }
        // An exact path or an expression matches the whole path, which no prefix that matches is longer than.
        (RouteKind::Http, Router::Linkerd) => {
            let prefix = path.filter(|test| matches!(test, Test::Segments(_)));
            let length = prefix.map_or(1 << 20, |prefix| prefix.text().trim_end_matches('/').len());
            vec![length, headers.len(), queries.len(), method]
        }
        (RouteKind::Http, _) => {
            // The specification leaves the rank of an expression open; most routers put it here.
            let (sort, length) = match path {
                Some(Test::Exact(_)) => (2, 0),
                Some(Test::Regex(regex)) => (1, regex.source.len()),
                other => (0, other.map_or(0, |prefix| prefix.text().trim_end_matches('/').len())),
            };
            if router == Router::EnvoyGateway {
                // To it a method is the header `:method`, and among as many conditions the exact ones win.
                let exact = |tests: &[&Test]| tests.iter().filter(|test| matches!(test, Test::Exact(_))).count();
                vec![sort, length, headers.len() + method, exact(&headers) + method, queries.len(), exact(&queries)]
            } else {
                vec![sort, length, method, headers.len(), queries.len()]
            }
        }
        (RouteKind::Grpc, _) => vec![service.map_or(0, str::len), call.map_or(0, str::len), headers.len()],
    };
    points.into_iter().map(|point| point as i64).collect()
}
