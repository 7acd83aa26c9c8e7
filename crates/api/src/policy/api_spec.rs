//! `ApiSpec`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Place, Supplier,
    document::{Document, Usual},
    validate_targets,
};
use crate::{
    is_default,
    meta::Ref,
    operations::{MOST_OPERATIONS, Operation, from_descriptor_set, from_open_api, from_proto},
    problem::{Invalid, Problem, refuse, under},
    validation::Field,
};

/// Each has a route of its own.
const MOST_EXPRESSIONS: usize = 256;

/// A service's operations, which matches, policies and metrics can then name.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApiSpecSpec {
    /// Services by default, or HTTPRoutes, GRPCRoutes or Gateways. `sectionName` narrows one to a port, rule or listener.
    #[schemars(length(min = 1, max = 16))]
    pub target_refs: Vec<Ref>,
    /// What becomes of a request that is none of the operations; `Allow` by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unknown_operations: UnknownOperations,
    /// OpenAPI 2.0, 3.0 or 3.1, in YAML or JSON.
    open_api: Option<Document>,
    /// gRPC services.
    grpc: Option<Grpc>,
    /// The operations themselves.
    pub rest: Option<Vec<Operation>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UnknownOperations {
    #[default]
    Allow,
    Reject,
}

/// Give one field.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Grpc {
    /// The `.proto` source itself.
    inline: Option<String>,
    /// A ConfigMap that has the source.
    config_map_ref: Option<super::EntryRef>,
    /// In local mode, the source's file, relative to the manifest.
    file: Option<String>,
    /// What `protoc --descriptor_set_out` writes; in base64, if it is inline.
    descriptor_set: Option<Document>,
}

type Parser = fn(&str) -> Result<Vec<Operation>, Invalid>;

impl ApiSpecSpec {
    pub fn problems(&self, namespace: &str) -> Vec<Problem> {
        let spec = Field::spec(namespace);
        validate_targets(&spec, &self.target_refs);
        let forms =
            [("openApi", self.open_api.is_some()), ("grpc", self.grpc.is_some()), ("rest", self.rest.is_some())];
        spec.one_of("", &forms);
        if let Some(Grpc { inline, config_map_ref, file, descriptor_set }) = &self.grpc {
            let given = [inline.is_some(), config_map_ref.is_some(), file.is_some(), descriptor_set.is_some()];
            let choices = Vec::from_iter(["inline", "configMapRef", "file", "descriptorSet"].into_iter().zip(given));
            spec.one_of("grpc", &choices);
        }
        if let Some((name, document, ..)) = self.document() {
            if name != "grpc" {
                spec.one_of(name, &document.choices());
            }
            if document.secret_ref.is_some() {
                let message = "its operations are stored in a ConfigMap, so they can be no secret";
                spec.child(name).refuse("secretRef", message, "use `configMapRef`");
            }
        }
        if let Some(operations) = &self.rest {
            spec.at_most(MOST_OPERATIONS, "rest", operations);
            spec.check("rest", require_operations(operations));
            if operations.iter().filter(|operation| operation.path.template().is_none()).count() > MOST_EXPRESSIONS {
                let message = format!("it has more than {MOST_EXPRESSIONS} regular expressions");
                spec.refuse("rest", message, "use `Exact` paths with `{parameters}`");
            }
        }
        spec.into_problems()
    }

    fn document(&self) -> Option<(&'static str, Document, Usual, Parser)> {
        Some(match (self.open_api.clone(), self.grpc.clone()) {
            (Some(document), _) => ("openApi", document, Usual::Text("openapi.yaml"), from_open_api),
            (_, Some(Grpc { descriptor_set: Some(set), .. })) => {
                ("grpc.descriptorSet", set, Usual::Binary, from_descriptor_set)
            }
            (_, Some(Grpc { inline, config_map_ref, file, .. })) => {
                ("grpc", Document { inline, config_map_ref, file, secret_ref: None }, Usual::Text(""), from_proto)
            }
            (None, None) => return None,
        })
    }

    /// What it reads from elsewhere, and whether that is binary.
    pub fn place(&self) -> Option<(Place, bool)> {
        self.document().and_then(|(_, document, usual, _)| Some((document.place()?, matches!(usual, Usual::Binary))))
    }

    /// Reads its specification into `rest`. One that cannot be read stays as it is.
    pub fn resolve(&mut self, supplier: &dyn Supplier) -> Vec<Problem> {
        let Some((field, document, usual, parse)) = self.document() else { return Vec::new() };
        let (operations, problem) = document.read(supplier, usual, |text| require_operations(parse(text)?));
        if operations.is_some() {
            self.open_api = None;
            self.grpc = None;
            self.rest = operations;
        }
        under(&format!("spec.{field}"), problem)
    }
}

fn require_operations<T: AsRef<[Operation]>>(operations: T) -> Result<T, Invalid> {
    if operations.as_ref().is_empty() {
        return refuse("it has no operation", "add one, or give the file that has the paths or services");
    }
    Ok(operations)
}
