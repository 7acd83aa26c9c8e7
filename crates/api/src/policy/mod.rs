//! Policies by intent: a service's operations, who may call it, and how much.

mod api_spec;
mod authentication;
mod document;
mod keys;
mod quota;

pub use api_spec::{ApiSpecSpec, UnknownOperations};
pub use authentication::{
    AuthenticationSpec, Claim, ClaimToHeader, ClientCertificates, Issuer, Location, Mtls, RequiredClaim,
};
pub use document::{EntryRef, Place, Supplier, only_local_files};
pub use keys::KeySet;
pub use quota::{By, LimitSpec, QuotaSpec, Scope};

use crate::{
    GATEWAY_GROUP, GROUP,
    decode::at_most,
    gateway,
    matching::SERVICE,
    meta::{Key, Object, ObjectId, Ref},
    problem::Problem,
    route, workload,
};

pub const API_SPEC: &str = "ApiSpec";
pub const AUTHENTICATION: &str = "AuthenticationPolicy";
pub const QUOTA: &str = "Quota";
pub const KINDS: [&str; 3] = [API_SPEC, AUTHENTICATION, QUOTA];

pub type ApiSpec = Object<ApiSpecSpec>;
pub type AuthenticationPolicy = Object<AuthenticationSpec>;
pub type Quota = Object<QuotaSpec>;

const TARGETS: [(&str, &str); 5] = [
    (SERVICE, ""),
    (route::HTTP, GATEWAY_GROUP),
    (route::GRPC, GATEWAY_GROUP),
    (gateway::KIND, GATEWAY_GROUP),
    (workload::KIND, GROUP),
];
/// The operations that one list may name.
pub(crate) const MOST_NAMED: usize = 1000;

/// What an entry of a policy's `targetRefs` names.
pub fn target_of(policy: &Key, reference: &Ref) -> ObjectId {
    let kind = reference.kind.as_deref().filter(|kind| *kind != workload::KIND);
    ObjectId::new(kind.unwrap_or(SERVICE), &policy.sibling(&reference.name))
}

fn target_problems(targets: &[Ref], namespace: &str) -> Vec<Problem> {
    let check =
        |(index, target): (usize, &Ref)| target.problems(&format!("targetRefs[{index}]"), namespace, &TARGETS, true);
    let none = targets.is_empty().then(|| Problem::new("targetRefs", "it is bound to nothing", "name a Service"));
    targets.iter().enumerate().flat_map(check).chain(none).chain(at_most(16, "targetRefs", targets)).collect()
}

/// A problem, unless exactly one of the fields is given.
fn one_of(field: &str, choices: &[(&str, bool)]) -> Option<Problem> {
    let given = choices.iter().filter(|(_, is_given)| *is_given).count();
    (given != 1).then(|| {
        let names = Vec::from_iter(choices.iter().map(|(name, _)| *name)).join("`, `");
        let message = if given == 0 { "something is missing here" } else { "these fields exclude each other" };
        Problem::new(field, message, format!("give one of `{names}`"))
    })
}
