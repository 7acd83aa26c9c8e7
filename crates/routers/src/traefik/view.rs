//! Traefik's objects, as far as Laneway reads them.

use laneway_api::kind::Kind;

use crate::resource::Resource;

pub const INGRESS_ROUTE: Resource = Resource::generated(Kind::INGRESS_ROUTE, "v1alpha1", "ingressroutes");
pub const TRAEFIK_SERVICE: Resource = Resource::generated(Kind::TRAEFIK_SERVICE, "v1alpha1", "traefikservices");
pub const MIDDLEWARE: Resource = Resource::generated(Kind::MIDDLEWARE, "v1alpha1", "middlewares");
