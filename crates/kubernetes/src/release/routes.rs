//! Laying a route table over the user's routes.

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId, Ref},
    problem::{Invalid, Problem},
    rollout::Router,
    table::RouteTable,
    text::Name,
};
use laneway_planner::stall::StallReason;
use laneway_routers::{Around, Backend, Caller, Objects, Rendered, Split, Unknown, backend_for, render_checked};
use serde_json::Value;

use super::{
    Obstacle, ReleaseView,
    built_in::unsupported,
    canary::service_like,
    deployment::{DeploymentView, config_map_of},
    generated::modelled_on,
};
use crate::{
    cluster::definition,
    edit::{Edit, Record, unedited},
    names,
    store::{Access, IndexKey, Reader},
};

/// One route object that a table names, perhaps several times.
#[derive(Clone)]
pub struct Target {
    pub backend: &'static dyn Backend,
    pub key: Key,
    /// Where the Rollout names it.
    pub field: String,
    /// Every rule, if there are none.
    pub sections: Option<Vec<Name>>,
}

/// The targets of any table with this Service, place in a lane and `routeRefs`.
pub struct Found {
    hop: (Name, bool, Vec<Ref>),
    targets: Targets,
}

/// A route with several parents may be among both.
#[derive(Clone, Default)]
pub struct Targets {
    pub built_in: Vec<Target>,
    pub others: Vec<Target>,
}

impl Target {
    pub fn leads_nowhere(&self, section: Option<&Name>, table: &RouteTable) -> Obstacle {
        let named = section.map(|name| format!(" named `{name}`")).unwrap_or_default();
        let message =
            format!("no rule{named} of {} {} leads to the Service {}", self.backend.kind(), self.key, table.service);
        let remedy = "make it a backend with a weight, or correct `serviceRef` or `routeRefs`";
        Obstacle::new(StallReason::NoMatchingRule, Problem::new(&self.field, message, remedy))
    }
}

pub struct RenderedRoute {
    /// As it is stored, with any edits.
    pub route: Value,
    pub split: Split,
    pub rendered: Rendered,
    pub supporting_objects: Vec<Value>,
}

/// How Istio tells the calls of a source that was named in `namespace`.
pub fn caller(reader: &Reader<'_>, namespace: &str, source: &Ref) -> Result<Caller, Invalid> {
    let key = Key::new(source.namespace.as_deref().unwrap_or(namespace), source.name.as_str());
    let (kind, selector) = match source.kind_or(&Kind::SERVICE.name) {
        "Namespace" => return Ok(Caller { namespace: key.name, ..Caller::default() }),
        "Service" => (Kind::SERVICE, "/spec/selector"),
        "Deployment" => (Kind::DEPLOYMENT, "/spec/selector/matchLabels"),
        other => {
            return Err(Invalid::new(
                format!("Istio cannot tell the calls of a {other}"),
                "name a Service, Deployment or Namespace",
            ));
        }
    };
    // A kind that is not watched in that namespace is no reason to stop acting in this one.
    let found = reader.glance(&kind, Some(&key.namespace), IndexKey::Named(key.name.clone())).1.pop();
    let labels = found
        .and_then(|object| Some(unedited(&object).pointer(selector)?.labels()))
        .filter(|labels| !labels.is_empty());
    labels.map(|labels| Caller { namespace: key.namespace.clone(), labels }).ok_or_else(|| {
        Invalid::new(
            format!("there is no {kind} {key} with a selector, to tell its calls by"),
            "add it, or correct `sourceRefs`",
        )
    })
}

impl ReleaseView<'_> {
    /// Those of the table's routes that another router than the built-in one reads.
    pub(super) fn targets(&self, table: &RouteTable) -> Vec<Target> {
        self.targets_by_router(table).others
    }

    pub(super) fn targets_by_router(&self, table: &RouteTable) -> Targets {
        let hop = (table.service.clone(), table.is_inner(), table.route_refs.clone());
        if let Some(found) = self.targets.borrow().iter().find(|found| found.hop == hop) {
            return found.targets.clone();
        }
        let mut targets = Targets::default();
        for target in self.all_targets(table) {
            let (is_built_in, is_anothers) = self.built_in_parents(&target);
            if is_built_in {
                targets.built_in.push(target.clone());
            }
            if is_anothers {
                targets.others.push(target);
            }
        }
        self.targets.borrow_mut().push(Found { hop, targets: targets.clone() });
        targets
    }

    /// The routes that the table names, and their delegates in its namespace that lead to the Service.
    fn all_targets(&self, table: &RouteTable) -> Vec<Target> {
        let mut members = self.release_object.intent.members.iter();
        let inner = members.position(|member| table.is_inner() && *member.service() == table.service);
        let list = inner.map(|at| self.release_object.rollout.spec.member_field(at, "routeRefs"));
        let list = list.as_deref().unwrap_or("spec.trafficRouting.routeRefs");
        let mut targets = Vec::<Target>::new();
        for (index, reference) in table.route_refs.iter().enumerate() {
            let Some(backend) = backend_for(reference) else { continue };
            let key = reference.key_from(&self.release_object.intent.key.namespace);
            let field = format!("{list}[{index}]");
            let named =
                Target { backend, key, field, sections: reference.section_name.clone().map(|section| vec![section]) };
            for new in self.with_delegates(table, named) {
                match targets.iter_mut().find(|known| known.key == new.key && known.backend.kind() == backend.kind()) {
                    Some(known) => {
                        known.sections = known.sections.take().zip(new.sections).map(|(one, more)| [one, more].concat())
                    }
                    None => targets.push(new),
                }
            }
        }
        targets
    }

    fn with_delegates(&self, table: &RouteTable, named: Target) -> Vec<Target> {
        let get =
            |key: &Key| self.reader.get(&named.backend.kind(), key).filter(|_| key.namespace == named.key.namespace);
        let delegates = get(&named.key).map(|route| named.backend.delegates(&route)).unwrap_or_default();
        let sections = named.sections.clone().unwrap_or_default();
        let split = self.outline(table, &named.key, sections);
        let leads_there =
            |key: &&Key| get(key).is_some_and(|route| !named.backend.covered(&split, &unedited(&route)).is_empty());
        let all = delegates.iter().chain([&named.key]).filter(|_| !delegates.is_empty()).filter(leads_there);
        let found = Vec::from_iter(all.map(|key| Target { key: key.clone(), ..named.clone() }));
        if found.is_empty() { vec![named] } else { found }
    }

    /// Enough of a split to tell which rules of a route it would lie over.
    pub(super) fn outline(&self, table: &RouteTable, route: &Key, sections: Vec<Name>) -> Split {
        let home = &self.release_object.intent.key.namespace;
        let namespace = (route.namespace != *home).then(|| home.clone());
        Split { service: table.service.to_string(), namespace, sections, ..Split::default() }
    }

    fn around<T>(&self, workload: &DeploymentView, table: &RouteTable, ask: impl FnOnce(&Around<'_>) -> T) -> T {
        let config_map = names::config_map(workload.name());
        let is_own =
            |object: &Value| object.key().namespace == workload.key.namespace && config_map_of(object) == config_map;
        let id = |reference: &Ref| {
            Some(ObjectId::new(&backend_for(reference)?.kind().name, &reference.key_from(&workload.key.namespace)))
        };
        let named = Vec::from_iter(table.route_refs.iter().filter_map(id));
        ask(&Around { objects: self.reader, is_own: &is_own, named: &named })
    }

    fn missing_kind(&self, kind: &Kind, field: &str) -> Option<Obstacle> {
        self.reader.find(kind, Some(&self.release_object.intent.key.namespace), IndexKey::Named(String::new()));
        (self.reader.gaps().get(kind) == Some(&Access::Missing)).then(|| {
            let remedy = format!("install the CustomResourceDefinition {}", definition(kind));
            Obstacle::new(StallReason::MissingKind, Problem::new(field, format!("the cluster has no {kind}s"), remedy))
        })
    }

    pub(super) fn route(
        &self,
        workload: &DeploymentView,
        table: &RouteTable,
        target: &Target,
    ) -> Result<Value, Obstacle> {
        let kind = target.backend.kind();
        self.missing_kind(&kind, &target.field).map_or(Ok(()), Err)?;
        let implied =
            || self.around(workload, table, |around| target.backend.implied(&target.key, &table.service, around));
        let is_at_home = target.key.namespace == workload.key.namespace;
        let found = self.reader.get(&kind, &target.key).or_else(|| is_at_home.then(implied).flatten());
        found.ok_or_else(|| Obstacle::absent(&target.field, &ObjectId::new(&kind.name, &target.key)))
    }

    /// The routers of a route. If they cannot be told, those to go by and why.
    pub(super) fn routers(
        &self,
        workload: &DeploymentView,
        target: &Target,
        route: &Value,
    ) -> (Vec<Router>, Option<Obstacle>) {
        let dialects = || target.backend.dialects().iter().map(|dialect| dialect.router);
        let told = self.release_object.intent.routing.as_ref().and_then(|routing| routing.router);
        if let Some(router) = dialects().find(|router| Some(*router) == told) {
            return (vec![router], None);
        }
        let (assumed, obstacle) = match target.backend.routers(route, self.reader) {
            Ok(routers) => return (routers, None),
            Err(Unknown::Unsupported(invalid)) => {
                (dialects().next(), Obstacle::new(StallReason::Unsupported, invalid.at(&target.field)))
            }
            Err(Unknown::Missing(missing, assumed)) => {
                let message = format!("{missing} is not there to tell which router reads {}", route.id());
                let problem = Problem::new(&target.field, message, "add it, or set `spec.trafficRouting.router`");
                (Some(assumed), Obstacle::new(StallReason::NotFound, problem))
            }
        };
        match Record::of(route).wanted(&workload.name_in(&target.key.namespace)) {
            Some(Edit::Split(split)) => (split.routers.clone(), Some(obstacle)),
            _ => (Vec::from_iter(assumed), Some(obstacle)),
        }
    }

    pub fn caller(&self, source: &Ref) -> Result<Caller, Invalid> {
        caller(self.reader, &self.release_object.intent.key.namespace, source)
    }

    pub(super) fn split(&self, workload: &DeploymentView, table: &RouteTable, target: &Target, route: &Value) -> Split {
        let revision = self.revision_at(workload, table).unwrap_or("canary");
        let reached = table.reaches_canary();
        let sources = table.entries.iter().flat_map(|entry| &entry.matches).flat_map(|one| &one.source_refs);
        Split {
            workload: workload.name().to_owned(),
            subsets: (target.backend.kind() == Kind::VIRTUAL_SERVICE)
                .then(|| self.own_subsets(workload, table))
                .flatten(),
            canary: if reached { names::canary_service(&table.service, revision) } else { String::new() },
            entries: self.spelled_out(table).unwrap_or_else(|_| table.entries.clone()),
            affinity: table.affinity.clone(),
            apart: table.apart,
            in_place: table.in_place,
            callers: sources.filter_map(|source| Some((source.clone(), self.caller(source).ok()?))).collect(),
            routers: self.routers(workload, target, route).0,
            parts: Vec::new(),
            tag: table.entry().map(|hop| hop.tag.clone()),
            same_pods: table.entry().is_some_and(|hop| hop.unchanged),
            ..self.outline(table, &target.key, target.sections.clone().unwrap_or_default())
        }
    }

    /// `field` is what a refusal is blamed on.
    pub(super) fn render_route(
        &self,
        workload: &DeploymentView,
        table: &RouteTable,
        target: &Target,
        field: &str,
    ) -> Result<RenderedRoute, Obstacle> {
        let route = self.route(workload, table, target)?;
        self.spelled_out(table).map_err(|problem| unsupported(problem.under(field)))?;
        let split = self.split(workload, table, target, &route);
        let id = route.id();
        let mut others = route.clone();
        Record::of(&route).wanting(&workload.name_in(&target.key.namespace), None).settle(&mut others);
        for section in split.sections.iter().map(Some).chain(split.sections.is_empty().then_some(None)) {
            let narrowed = Split { sections: Vec::from_iter(section.cloned()), ..split.clone() };
            if target.backend.covered(&narrowed, &others).is_empty() {
                return Err(target.leads_nowhere(section, table));
            }
        }
        let sources = table.entries.iter().flat_map(|entry| &entry.matches).flat_map(|one| &one.source_refs);
        let mut unknown =
            sources.filter(|_| split.routers == [Router::Istio]).filter_map(|source| self.caller(source).err());
        unknown.next().map_or(Ok(()), |invalid| Err(Obstacle::new(StallReason::NotFound, invalid.at(field))))?;
        let mut rendered = self
            .around(workload, table, |around| render_checked(target.backend, &split, &others, around))
            .map_err(|invalid| {
                Obstacle::new(
                    StallReason::Unsupported,
                    Problem::new(field, format!("in {id}, {}", invalid.message), invalid.remedy),
                )
            })?;
        if split.namespace.is_some() {
            self.check_elsewhere(table, target, &others, &rendered)
                .map_err(|invalid| Obstacle::new(StallReason::Unsupported, invalid.at(field)))?;
        }
        let mut kinds = rendered.generated.iter().map(Kind::of);
        kinds.find_map(|kind| self.missing_kind(&kind, field)).map_or(Ok(()), Err)?;
        for object in &mut rendered.generated {
            *object = modelled_on(&route, object.take());
            object.put(&["metadata", "labels", names::GENERATED], names::ROUTE);
        }
        Ok(RenderedRoute {
            supporting_objects: self.supporting_objects(workload, table, target),
            route,
            split,
            rendered,
        })
    }

    pub(super) fn supporting_objects(
        &self,
        workload: &DeploymentView,
        table: &RouteTable,
        target: &Target,
    ) -> Vec<Value> {
        let Ok(route) = self.route(workload, table, target) else { return Vec::new() };
        let split = self.split(workload, table, target, &route);
        let supporting_objects =
            self.around(workload, table, |around| target.backend.supporting_objects(&split, &route, around));
        let completed = |one: Value| match self.service(&table.service).filter(|_| Kind::of(&one) == Kind::SERVICE) {
            Some(model) => {
                let mut twin = service_like(&model, &one.key().name, model["spec"]["selector"].clone());
                twin.put(&["metadata", "namespace"], one.key().namespace);
                twin
            }
            None => modelled_on(&route, one),
        };
        let is_due = |one: &Value| !split.canary.is_empty() && one.key().namespace == workload.key.namespace;
        supporting_objects.into_iter().filter(is_due).map(completed).collect()
    }

    /// Each route of a table as it would be.
    pub fn picture(&self, table: &RouteTable, field: &str) -> Result<Vec<RenderedRoute>, Obstacle> {
        let Some(workload) = self.owner_of_table(table) else { return Ok(Vec::new()) };
        let named = self.targets(table).into_iter().map(|target| self.render_route(workload, table, &target, field));
        named.chain(self.adopted(workload, table).into_iter().map(Ok)).collect()
    }
}
