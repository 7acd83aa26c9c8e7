//! Istio's objects, as far as Laneway reads them.

use laneway_api::kind::Kind;

use crate::resource::Resource;

pub const VIRTUAL_SERVICE: Resource = Resource::generated(Kind::VIRTUAL_SERVICE, "v1", "virtualservices");
pub const DESTINATION_RULE: Resource = Resource::generated(Kind::DESTINATION_RULE, "v1", "destinationrules");
