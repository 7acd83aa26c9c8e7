//! SMI's objects, as far as Laneway reads them.

use laneway_api::kind::Kind;

use crate::resource::Resource;

pub const SMI_SPLIT: Resource = Resource::generated(Kind::SMI_SPLIT, "v1alpha4", "trafficsplits");
pub const SMI_ROUTE_GROUP: Resource = Resource::generated(Kind::SMI_ROUTE_GROUP, "v1alpha4", "httproutegroups");
