//! `schema`.

use laneway_api::schema;

use crate::output::{self, Failure, Outcome};

pub fn run(kind: Option<&str>) -> Outcome {
    let schema = kind.map_or_else(|| Ok(schema::for_all_kinds()), schema::for_kind);
    output::json(&schema.map_err(Failure::invalid_usage)?);
    Ok(())
}
