//! Route tables, rendered onto the objects of other routers, or refused.
//!
//! A back end reads and writes raw JSON, so that fields which Laneway has never heard of survive. This crate is internal.

mod condition;
mod gateway;
mod line;
mod policy;
mod read_back;
mod split;
#[cfg(test)]
mod tests;
mod weights;

use std::collections::BTreeMap;

use laneway_api::{
    kind::Kind,
    meta::{Key, ObjectId, Ref},
    problem::Invalid,
    rollout::Router,
    route,
};
use line::Line;
use serde_json::Value;
pub use split::Split;
pub use weights::Memo;

const BACKENDS: [&dyn Backend; 2] = [&gateway::Gateway::Http, &gateway::Gateway::Grpc];

/// The objects around a route: a cluster's, or those of some files.
pub trait Objects {
    fn get(&self, kind: &Kind, key: &Key) -> Option<Value>;
    /// In one namespace, or in all.
    fn list(&self, kind: &Kind, namespace: Option<&str>) -> Vec<Value>;
    /// The Gateway API policies of a namespace, and the kinds of policy that cannot be read.
    fn policies(&self, namespace: &str) -> (Vec<Value>, Vec<Kind>);
}

/// One kind of route object, on every router that reads it.
pub trait Backend: Sync {
    fn kind(&self) -> Kind;

    /// The routers that read `route`, or the object that would tell and is missing.
    fn routers(&self, route: &Value, objects: &dyn Objects) -> Result<Vec<Router>, ObjectId>;

    /// The router to assume where that cannot be told.
    fn usual_router(&self) -> Router;

    /// The indexes of the rules that the split lies over.
    fn covered(&self, split: &Split, route: &Value) -> Vec<usize>;

    /// Refuses what the routers, or the policies around the route, do not allow.
    fn admit(&self, split: &Split, route: &Value, objects: &dyn Objects) -> Result<(), Invalid>;

    /// It needs no other object, so that the webhook can repeat it on every write.
    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid>;

    /// Takes out whatever `route` has of an earlier rendering.
    fn strip(&self, split: &Split, memo: &Memo, route: &mut Value);

    /// The routes that may compete with `route` for a request, itself perhaps among them.
    fn rivals(&self, route: &Value, objects: &dyn Objects) -> Vec<Value>;

    /// How `router` reads an object.
    fn lines(&self, router: Router, object: &Value, objects: &dyn Objects) -> Vec<Line>;

    /// What the routers say of an object as it is now.
    fn verdict(&self, object: &Value, canary: &str) -> Verdict;
}

#[derive(Clone, Debug, Default)]
pub struct Rendered {
    /// The user's route, if it changes, with what [`Backend::strip`] needs.
    pub edited: Option<(Value, Memo)>,
    /// Objects of the release's own.
    pub generated: Vec<Value>,
    /// Where each rule of those came from, by object and index.
    origins: BTreeMap<(ObjectId, usize), Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Origin {
    /// The index of the user's rule.
    rule: usize,
    /// The index of the managed route's entry; none for the user's rule itself.
    entry: Option<usize>,
}

/// From the best to the worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Accepted,
    /// The router does not say.
    Silent,
    Pending,
    Refused(String),
}

pub fn backends() -> impl Iterator<Item = &'static dyn Backend> {
    BACKENDS.into_iter()
}

pub fn backend_of(kind: &Kind) -> Option<&'static dyn Backend> {
    backends().find(|backend| backend.kind() == *kind)
}

pub fn backend_for(reference: &Ref) -> Option<&'static dyn Backend> {
    backends().find(|backend| backend.kind().name == reference.kind_or(route::HTTP))
}

/// Renders a split, if every router would then do exactly what it says. `is_own` knows what it generated before.
pub fn lay(
    backend: &dyn Backend,
    split: &Split,
    route: &Value,
    objects: &dyn Objects,
    is_own: &dyn Fn(&Value) -> bool,
) -> Result<Rendered, Invalid> {
    if split.entries.is_empty() {
        return Ok(Rendered::default());
    }
    backend.admit(split, route, objects)?;
    let rendered = backend.render(split, route)?;
    if rendered.origins.values().any(|origin| origin.entry.is_some()) {
        let mut rivals = backend.rivals(route, objects);
        rivals.retain(|rival| !is_own(rival));
        for &router in &split.routers {
            let lines = |object: &Value| backend.lines(router, object, objects);
            read_back::check(router, split, route, &rivals, &rendered, &lines)?;
        }
    }
    Ok(rendered)
}
