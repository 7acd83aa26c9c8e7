//! From a match that may name operations to conditions on paths and methods.

use laneway_api::{matching::RequestMatch, meta::Key, problem::Problem};

use super::policies::{Policies, no_api, unknown};
use crate::{
    conditions::Conditions,
    proxy::{ANY_PORT, Route, routes::Routes, services::Services},
};

/// Turns the matches of releases, splits and TrafficTargets into conditions, by the ApiSpec that applies.
#[derive(Clone, Copy)]
pub(in crate::proxy) struct MatchResolver<'a> {
    pub services: &'a Services,
    pub routes: &'a Routes,
    pub policies: &'a Policies,
}

impl MatchResolver<'_> {
    /// The conditions that a match stands for, on a route to `service`, or else at that Service's sidecar.
    pub fn alternatives(
        &self,
        written: &RequestMatch,
        service: &Key,
        route: Option<&Route>,
    ) -> Result<Vec<Conditions>, Problem> {
        let own = Conditions::from(written);
        if written.operations.is_empty() {
            return Ok(vec![own]);
        }
        let mut upstreams = route.iter().flat_map(|route| &route.targets).map(|target| &target.upstream);
        let port = upstreams.find(|upstream| upstream.service == *service).map_or(ANY_PORT, |upstream| upstream.port);
        let target = self.services.target_of(&(service.clone(), port));
        let mut bound = self.policies.apis.at(&target);
        if bound.is_none()
            && let Some(Route { origin, .. }) = route
        {
            let name = self.routes.rules(&origin.route).get(origin.rule).and_then(|rule| rule.name.clone());
            bound = self.policies.apis.at(&(origin.route.clone(), name));
        }
        let api = bound.ok_or_else(|| no_api(&target.0))?.seen_through(route)?;
        let named = api.conditions(&written.operations).map_err(unknown)?;
        named.iter().filter_map(|conditions| conditions.and(&own).map_err(unknown).transpose()).collect()
    }

    /// A route's conditions together with each of `matches`; alone if there are none.
    pub fn narrowed(&self, route: &Route, matches: &[RequestMatch], service: &Key) -> Result<Vec<Conditions>, Problem> {
        if matches.is_empty() {
            return Ok(vec![route.conditions.clone()]);
        }
        let mut all = Vec::new();
        for written in matches {
            for alternative in self.alternatives(written, service, Some(route))? {
                if let Some(both) = route.conditions.and(&alternative).map_err(|invalid| invalid.at(""))? {
                    all.push(both);
                }
            }
        }
        Ok(all)
    }
}
