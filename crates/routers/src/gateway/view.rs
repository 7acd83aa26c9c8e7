//! Gateway API's objects, as far as Laneway reads them.

use laneway_api::kind::Kind;

use crate::resource::Resource;

pub const HTTP_ROUTE: Resource = Resource::generated(Kind::HTTP_ROUTE, "v1", "httproutes");
pub const GRPC_ROUTE: Resource = Resource::generated(Kind::GRPC_ROUTE, "v1", "grpcroutes");
pub const GRANT: Resource = Resource::generated(Kind::GRANT, "v1beta1", "referencegrants");
