//! SMI's objects, as far as Laneway reads them.

use laneway_api::kind::Kind;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    backend_list::BackendList,
    resource::Resource,
    view::{self, Reference},
};

pub const SMI_SPLIT: Resource = Resource::generated(Kind::SMI_SPLIT, "v1alpha4", "trafficsplits");
pub const SMI_ROUTE_GROUP: Resource = Resource::generated(Kind::SMI_ROUTE_GROUP, "v1alpha4", "httproutegroups");

pub const BACKENDS: BackendList = BackendList {
    rules: None,
    list: "backends",
    name: &["service"],
    namespace: |_, own| Some(own.to_owned()),
    weight: |backend, _| view::read::<SplitBackend<'_>>(backend).weight.as_f64().unwrap_or(0.0) as u64,
    largest_weight: 1_000_000_000,
    most_backends: usize::MAX,
};

#[derive(Default, Deserialize)]
pub struct SplitSpec<'a> {
    pub service: &'a str,
    pub backends: Vec<SplitBackend<'a>>,
    /// Its HTTPRouteGroups.
    pub matches: Vec<Reference<'a>>,
}

#[derive(Default, Deserialize)]
pub struct SplitBackend<'a> {
    pub service: &'a str,
    /// It may have been written as a fraction.
    pub weight: Value,
}

#[derive(Default, Deserialize)]
pub struct RouteGroupSpec<'a> {
    #[serde(borrow)]
    pub matches: Vec<GroupMatch<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupMatch<'a> {
    pub path_regex: Option<&'a str>,
    pub methods: Vec<&'a str>,
    /// Maps from a header's name to an expression.
    pub headers: Vec<Value>,
}
