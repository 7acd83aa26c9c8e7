//! A Mapping, as far as Laneway reads it.

use laneway_api::kind::Kind;

use crate::resource::Resource;

pub const MAPPING: Resource = Resource::generated(Kind::MAPPING, "v3alpha1", "mappings");
