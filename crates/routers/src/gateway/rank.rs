//! Precedence: the specification's, and where routers depart from it.

use std::cmp::Reverse;

use laneway_api::{json::Json, rollout::Router};
use laneway_routing::hosts;
use serde_json::Value;

use super::{Gateway, rules};
use crate::{
    condition::{Condition, Subject, Test},
    line::{Rank, age, host_points},
};

/// What counts besides a match's conditions.
pub struct Standing<'a> {
    pub route: &'a Value,
    pub rule: usize,
    pub host: &'a str,
    /// All that the route has on this listener.
    pub hosts: &'a [String],
}

impl Standing<'_> {
    pub fn rank(&self, kind: Gateway, router: Router, conditions: &[Condition]) -> Rank {
        let own = points(kind, router, conditions);
        if router == Router::Traefik {
            let longest = self.hosts.iter().filter(|host| *host != hosts::ANY).map(String::len).max().unwrap_or(0);
            let position = if kind == Gateway::Http { rules(self.route).len() - self.rule } else { 0 };
            return Rank::of([own.iter().sum::<i64>() + (longest + position) as i64]);
        }
        Rank {
            points: host_points(self.host).into_iter().chain(own).chain([age(self.route)]).collect(),
            name: Reverse(self.route.key().into()),
            position: Reverse(self.rule),
        }
    }
}

/// The rank of a match among those of one rule.
pub fn points(kind: Gateway, router: Router, conditions: &[Condition]) -> Vec<i64> {
    let find = |subject: Subject| conditions.iter().find(|one| one.subject == subject).map(|one| &one.test);
    let headers = || conditions.iter().filter(|one| matches!(one.subject, Subject::Header(_)));
    let queries = conditions.iter().filter(|one| matches!(one.subject, Subject::Query(_))).count();
    let path = find(Subject::Path);
    let method = usize::from(find(Subject::Method).is_some());
    let service = find(Subject::GrpcService).map(Test::text);
    let call = find(Subject::GrpcMethod).map(Test::text);
    let points = match (kind, router) {
        (Gateway::Http, Router::Traefik) => {
            let path = match path {
                Some(Test::Exact(_)) => 100_000,
                Some(Test::Segments(prefix)) if prefix == "/" => 1,
                other => 10_000 + 100 * other.map_or(0, |test| test.text().len()),
            };
            vec![path + 1000 * method + 100 * headers().count() + 10 * queries]
        }
        // The length of the rule that Traefik writes for the match.
        (Gateway::Grpc, Router::Traefik) => {
            let path = match (service, call) {
                (None, None) => "PathPrefix(\"/\")".to_owned(),
                _ => {
                    format!("PathRegexp({:?})", format!("/{}/{}", service.unwrap_or("[^/]+"), call.unwrap_or("[^/]+")))
                }
            };
            let header = |one: &Condition| {
                let Subject::Header(name) = &one.subject else { return 0 };
                let regexp = if matches!(one.test, Test::Regex(_)) { "Regexp" } else { "" };
                format!(" && Header{regexp}({:?},{:?})", name.0, one.test.text()).len()
            };
            vec![path.len() + headers().map(header).sum::<usize>()]
        }
        // An exact path or an expression matches the whole path, which no prefix that matches is longer than.
        (Gateway::Http, Router::Linkerd) => {
            let prefix = path.filter(|test| matches!(test, Test::Segments(_)));
            vec![
                prefix.map_or(1 << 20, |prefix| prefix.text().trim_end_matches('/').len()),
                headers().count(),
                queries,
                method,
            ]
        }
        (Gateway::Http, _) => {
            // The specification leaves the rank of an expression open; most routers put it here.
            let (sort, length) = match path {
                Some(Test::Exact(_)) => (2, 0),
                Some(Test::Regex(regex)) => (1, regex.source.len()),
                other => (0, other.map_or(0, |prefix| prefix.text().trim_end_matches('/').len())),
            };
            if router == Router::EnvoyGateway {
                // To it a method is the header `:method`, and among as many conditions the exact ones win.
                let is_exact = |one: &&Condition| matches!(one.test, Test::Exact(_));
                let exact_queries =
                    conditions.iter().filter(is_exact).filter(|one| matches!(one.subject, Subject::Query(_)));
                let all = headers().count() + method;
                let exact = headers().filter(is_exact).count() + method;
                vec![sort, length, all, exact, queries, exact_queries.count()]
            } else {
                vec![sort, length, method, headers().count(), queries]
            }
        }
        (Gateway::Grpc, _) => vec![service.map_or(0, str::len), call.map_or(0, str::len), headers().count()],
    };
    points.into_iter().map(|point| point as i64).collect()
}
