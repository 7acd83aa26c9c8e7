//! An Ingress and its class, as far as Laneway reads them.

use laneway_api::kind::Kind;

use crate::resource::Resource;

pub const INGRESS: Resource = Resource::generated(Kind::INGRESS, "v1", "ingresses");
