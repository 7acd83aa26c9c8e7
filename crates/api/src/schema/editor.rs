//! JSON Schemas of whole manifests, in draft 7, which every editor reads.

use schemars::{Schema, SchemaGenerator, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

use super::{Describe, SPECS};
use crate::{
    API_VERSION,
    json::Json,
    problem::{Invalid, quoted, suggest},
};

/// It lets other projects' objects pass, since they share files with Laneway's.
pub fn for_all_kinds() -> Value {
    let mut generator = generator();
    let has = |field: &str, value: &str| json!({"properties": {field: {"const": value}}, "required": [field]});
    let each = SPECS
        .map(|(kind, describe)| json!({"if": has("kind", kind), "then": manifest(kind, describe, &mut generator)}));
    let own =
        json!({"properties": {"kind": {"enum": SPECS.map(|(kind, _)| kind)}}, "required": ["kind"], "allOf": each});
    whole(json!({"title": "Laneway", "if": has("apiVersion", API_VERSION), "then": own}), generator)
}

/// The kind may be in any case.
pub fn for_kind(name: &str) -> Result<Value, Invalid> {
    let (kind, describe) = SPECS.into_iter().find(|(kind, _)| kind.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let remedy = suggest(name, SPECS.map(|(kind, _)| kind), "leave it out for all kinds");
        Invalid::new(format!("Laneway has no kind {}", quoted(name)), remedy)
    })?;
    let mut generator = generator();
    Ok(whole(manifest(kind, describe, &mut generator), generator))
}

pub(super) fn generator() -> SchemaGenerator {
    SchemaSettings::draft07().with_transform(RecursiveTransform(keep_to_the_standard)).into_generator()
}

/// A strict validator refuses a schema that has Kubernetes' keywords, or formats such as `uint32`.
fn keep_to_the_standard(schema: &mut Schema) {
    schema.remove("format");
    schema.remove("x-kubernetes-preserve-unknown-fields");
    if schema.remove("x-kubernetes-int-or-string").is_some() {
        schema.insert("type".to_owned(), json!(["integer", "string"]));
    }
}

fn manifest(kind: &str, describe: Describe, generator: &mut SchemaGenerator) -> Value {
    let spec = describe(generator);
    let text = json!({"type": "string"});
    let texts = json!({"type": "object", "additionalProperties": text});
    json!({
        "title": kind,
        "description": spec["description"],
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "additionalProperties": false,
        "properties": {
            "apiVersion": {"const": API_VERSION},
            "kind": {"const": kind},
            "metadata": {
                "type": "object",
                "required": ["name"],
                "properties": {"name": text, "namespace": text, "labels": texts, "annotations": texts},
            },
            "spec": spec,
            "status": {"description": "Laneway writes it, and passes over it in a file."},
        },
    })
}

fn whole(mut schema: Value, mut generator: SchemaGenerator) -> Value {
    schema.put(&["$schema"], generator.settings().meta_schema.as_deref());
    schema.put(&["definitions"], generator.take_definitions(true));
    schema
}
