//! Laying a route table over the user's routes.

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
    problem::Problem,
    rollout::Router,
    table::{Entry, RouteTable},
    text::Name,
};
use laneway_routers::{Backend, Objects, Rendered, Split, backend_for, backends, lay};
use serde_json::Value;

use super::{
    Obstacle, World,
    fleet::{Fleet, controller_of, is_going},
};
use crate::{
    cluster::definition,
    edit::{Edit, Record},
    names,
    store::{Access, Term},
};

/// One route object that a table names, perhaps several times.
pub struct Target {
    pub backend: &'static dyn Backend,
    pub key: Key,
    /// Where the Rollout names it.
    pub field: String,
    /// Every rule, if there are none.
    sections: Option<Vec<Name>>,
}

pub struct Laid {
    pub split: Split,
    pub rendered: Rendered,
}

impl World<'_> {
    pub(super) fn targets(&self, table: &RouteTable) -> Vec<Target> {
        let mut targets: Vec<Target> = Vec::new();
        for (index, reference) in table.route_refs.iter().enumerate() {
            let Some(backend) = backend_for(reference) else { continue };
            let key = self.subject.intent.key.sibling(&reference.name);
            let sections = reference.section_name.clone().map(|section| vec![section]);
            match targets.iter_mut().find(|known| known.key == key && known.backend.kind() == backend.kind()) {
                Some(known) => {
                    known.sections = known.sections.take().zip(sections).map(|(one, more)| [one, more].concat())
                }
                None => targets.push(Target {
                    backend,
                    key,
                    field: format!("spec.trafficRouting.routeRefs[{index}]"),
                    sections,
                }),
            }
        }
        targets
    }

    pub(super) fn route(&self, target: &Target) -> Result<Value, Obstacle> {
        let kind = target.backend.kind();
        self.reader.get(&kind, &target.key).ok_or_else(|| match self.reader.gaps().get(&kind) {
            Some(Access::Missing) => {
                let remedy = format!("install the CustomResourceDefinition {}", definition(&kind));
                Obstacle::new("MissingKind", Problem::new(&target.field, format!("the cluster has no {kind}s"), remedy))
            }
            _ => Obstacle::absent(&target.field, &ObjectId::new(&kind.name, &target.key)),
        })
    }

    /// The routers of a route. If they cannot be told, those to go by and why.
    pub(super) fn routers(&self, fleet: &Fleet, target: &Target, route: &Value) -> (Vec<Router>, Option<Obstacle>) {
        if let Some(router) = self.subject.intent.routing.as_ref().and_then(|routing| routing.router) {
            return (vec![router], None);
        }
        let missing = match target.backend.routers(route, self.reader) {
            Ok(routers) => return (routers, None),
            Err(missing) => missing,
        };
        let routers = match Record::of(route).wanted(fleet.name()) {
            Some(Edit::Split(split)) => split.routers.clone(),
            _ => vec![target.backend.usual_router()],
        };
        let message = format!("{missing} is not there to tell which router reads {}", route.id());
        let problem = Problem::new(&target.field, message, "add it, or set `spec.trafficRouting.router`");
        (routers, Some(Obstacle::new(Obstacle::ABSENT, problem)))
    }

    /// `field` is what a refusal is blamed on.
    pub(super) fn lay(
        &self,
        fleet: &Fleet,
        table: &RouteTable,
        target: &Target,
        field: &str,
    ) -> Result<Laid, Obstacle> {
        let mut route = self.route(target)?;
        let revision = self.canary_revision(fleet).map_or("canary", |revision| &revision.name);
        let reached = table.entries.iter().any(Entry::reaches_canary);
        let split = Split {
            workload: fleet.name().to_owned(),
            service: table.service.to_string(),
            canary: if reached { names::canary_service(&table.service, revision) } else { String::new() },
            sections: target.sections.clone().unwrap_or_default(),
            entries: table.entries.clone(),
            affinity: table.affinity.clone(),
            apart: table.apart,
            routers: self.routers(fleet, target, &route).0,
        };
        Record::of(&route).wanting(fleet.name(), None).settle(&mut route);
        let id = route.id();
        let each = split.sections.iter().map(Some).chain(split.sections.is_empty().then_some(None));
        for section in each {
            let narrowed = Split { sections: Vec::from_iter(section.cloned()), ..split.clone() };
            if target.backend.covered(&narrowed, &route).is_empty() {
                let named = section.map(|name| format!(" named `{name}`")).unwrap_or_default();
                let message = format!("no rule{named} of {id} leads to the Service {}", table.service);
                let remedy = "add it to a rule's `backendRefs`, or correct `serviceRef` or `routeRefs`";
                return Err(Obstacle::new("NoMatchingRule", Problem::new(&target.field, message, remedy)));
            }
        }
        let anchor = names::anchor(fleet.name());
        let is_own =
            |object: &Value| object.key().namespace == id.key.namespace && controller_of(object)["name"] == anchor;
        match lay(target.backend, &split, &route, self.reader, &is_own) {
            Ok(rendered) => Ok(Laid { split, rendered }),
            Err(invalid) => {
                let problem = Problem::new(field, format!("in {id}, {}", invalid.message), invalid.remedy);
                Err(Obstacle::new("Unsupported", problem))
            }
        }
    }

    /// The routes that were generated for the workload.
    pub(super) fn overlays(&self, fleet: &Fleet) -> Vec<Value> {
        let kinds = backends().map(|backend| backend.kind());
        let found = kinds.flat_map(|kind| self.glance(&kind, Term::Anchored(names::anchor(fleet.name()))));
        found.filter(|route| !is_going(route)).collect()
    }

    pub(super) fn glance(&self, kind: &Kind, term: Term) -> Vec<Value> {
        self.reader.glance(kind, Some(&self.subject.intent.key.namespace), term).1
    }
}
