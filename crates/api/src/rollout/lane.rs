//! What a `RolloutLane` has beyond a `Rollout`: several workloads, and the tag that keeps their versions together.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PodMetadata, Replicas, RolloutSpec, Step, check::route_ref_problems};
use crate::{
    decode::{at_most, repeats},
    is_default,
    matching::{NamedMatch, SERVICE, is_the_proxys},
    meta::Ref,
    problem::{Problem, under},
    span::Span,
    tag::Tag,
    text::Name,
};

/// One workload of a release.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MemberSpec {
    /// A Deployment, or in local mode a StaticWorkload.
    pub workload_ref: Ref,
    /// The Service by which it is called; by default the one named like the workload.
    pub service_ref: Option<Ref>,
    /// The routes of a mesh that lead to that Service. Laneway's sidecars need none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 8))]
    pub route_refs: Vec<Ref>,
    /// With `Application`, its callers follow the tag by themselves, and no route is made for it.
    pub routing: Option<Routing>,
    /// The fewest pods that its canary has: a count, or a percentage of the workload's.
    pub replicas: Option<Replicas>,
    /// Labels and annotations that only its canary's pods get.
    pub patch_canary_metadata: Option<PodMetadata>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Routing {
    Router,
    Application,
}

impl MemberSpec {
    pub fn name(&self) -> &Name {
        &self.workload_ref.name
    }

    pub fn service(&self) -> &Name {
        &self.service_ref.as_ref().unwrap_or(&self.workload_ref).name
    }

    pub fn is_routed(&self) -> bool {
        self.routing != Some(Routing::Application)
    }

    /// The canary's own metadata, if it has any.
    pub fn canary_metadata(&self) -> Option<&PodMetadata> {
        self.patch_canary_metadata.as_ref().filter(|patch| !is_default(*patch))
    }
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Start {
    /// How long no member may have changed before the release starts; 30s by default.
    pub quiet_period: Option<Span>,
    /// Waits for `laneway promote` instead.
    pub manual: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TagModifier {
    /// The one header that is the tag.
    #[schemars(length(min = 1, max = 1))]
    pub set: Vec<Tag>,
}

impl RolloutSpec {
    /// The tag of a lane of this name.
    pub fn tag(&self, lane: &Name) -> Option<Tag> {
        if !self.is_lane() {
            return None;
        }
        let given = self.traffic_routing.as_ref()?.request_header_modifier.as_ref().and_then(|edit| edit.set.first());
        let (name, value) = given.map_or((Tag::BAGGAGE, lane.as_str()), |tag| (&tag.name, &tag.value));
        Some(Tag { name: name.to_lowercase().parse().ok()?, value: value.parse().ok()? })
    }

    pub(super) fn lane_problems(&self, namespace: &str) -> Vec<Problem> {
        let mut problems = Vec::from_iter(at_most(50, "spec.workloadList", &self.workload_list));
        let mut refuse =
            |field: String, message: &str, remedy: &str| problems.push(Problem::new(field, message, remedy));
        let list = &self.workload_list;
        let twins = repeats(list.iter().map(MemberSpec::name));
        for &index in &twins {
            refuse(self.member_field(index, "workloadRef"), "an earlier member is this workload", "remove one");
        }
        for index in repeats(list.iter().map(MemberSpec::service)).into_iter().filter(|at| !twins.contains(at)) {
            refuse(self.member_field(index, "serviceRef"), "an earlier member has this Service", "give each its own");
        }
        if self.start.as_ref().is_some_and(|start| start.manual && start.quiet_period.is_some()) {
            let message = "a manual start waits for `promote` alone";
            refuse("spec.start.quietPeriod".into(), message, "remove one of the two");
        }
        let Some(routing) = self.traffic_routing.as_ref().filter(|routing| !routing.route_refs.is_empty()) else {
            let message = "the lane has no entry";
            refuse("spec.trafficRouting".into(), message, "give `routeRefs`, at which requests are tagged");
            return problems;
        };
        for problem in routes_elsewhere(&routing.route_refs, namespace) {
            refuse(format!("spec.trafficRouting.{}", problem.field), &problem.message, &problem.remedy);
        }
        for (index, route) in routing.managed_routes.iter().enumerate() {
            let field = |name: &str| format!("spec.trafficRouting.managedRoutes[{index}].{name}");
            if [Tag::LANE_ROUTE, Tag::FORGED_ROUTE].contains(&route.name.as_str()) {
                refuse(field("name"), "a lane makes a route of this name by itself", "use another");
            }
            if route.externally_managed {
                refuse(field("externallyManaged"), "a lane sets its tag in routes of its own", "remove it");
            }
            if route.stays() {
                refuse(field("removeOnRolloutComplete"), "a lane's routes end with its tag", "remove it");
            }
        }
        let given = routing.request_header_modifier.as_ref().map(|modifier| &modifier.set[..]);
        let field = "spec.trafficRouting.requestHeaderModifier.set".to_owned();
        match given {
            Some([tag]) if is_the_proxys(&tag.name) || tag.name.eq_ignore_ascii_case(Tag::BAGGAGE) => {
                let message = format!("`{}` cannot be set as a tag", tag.name);
                refuse(field, &message, "use another header, or none for baggage");
            }
            None | Some([_]) => {}
            Some(_) => refuse(field, "the tag is one header", "give exactly one"),
        }
        let is_tag =
            |header: &NamedMatch| given.into_iter().flatten().any(|tag| tag.name.eq_ignore_ascii_case(&header.name));
        for (index, step) in self.steps.iter().enumerate() {
            match step {
                Step::SetMirrorRoute(_) => {
                    let message = "a copy has no tag, so its canary would call the old versions";
                    refuse(format!("spec.steps[{index}].setMirrorRoute"), message, "use a small `setWeight`");
                }
                Step::SetHeaderRoute(route) if route.matches.iter().flat_map(|each| &each.headers).any(is_tag) => {
                    let message = "a client's copy of the tag is removed before matching";
                    refuse(format!("spec.steps[{index}].setHeaderRoute.match"), message, "match another header");
                }
                _ => {}
            }
        }
        for (index, member) in list.iter().enumerate() {
            let own = member_problems(member, &routing.route_refs, self.service(), namespace);
            problems.extend(under(&format!("spec.workloadList[{index}]"), own));
        }
        problems
    }
}

fn routes_elsewhere(routes: &[Ref], namespace: &str) -> Vec<Problem> {
    let remedy = format!("move the route into `{namespace}`");
    super::check::in_other_namespaces(routes, namespace, "a lane cannot cross namespaces", &remedy)
}

fn member_problems(member: &MemberSpec, entry: &[Ref], entered: Option<&Name>, namespace: &str) -> Vec<Problem> {
    let mut problems = Vec::from_iter(at_most(8, "routeRefs", &member.route_refs));
    problems.extend(route_ref_problems(&member.route_refs, namespace));
    problems.extend(routes_elsewhere(&member.route_refs, namespace));
    if let Some(service) = &member.service_ref {
        problems.extend(service.problems("serviceRef", namespace, &[(SERVICE, "")], false));
    }
    if !member.is_routed() && !member.route_refs.is_empty() {
        problems.push(Problem::new("routeRefs", "with `routing: Application` no route is made", "keep one of the two"));
    }
    let kind = |route: &Ref| route.kind_or(crate::route::HTTP).to_owned();
    let is_entry = |route: &Ref| entry.iter().any(|other| (&other.name, kind(other)) == (&route.name, kind(route)));
    if let Some(index) = member.route_refs.iter().position(is_entry) {
        let remedy =
            if entered == Some(member.service()) { "remove it here" } else { "give the hop a route of its own" };
        problems.push(Problem::new(format!("routeRefs[{index}]"), "this route is the lane's entry", remedy));
    }
    problems
}
