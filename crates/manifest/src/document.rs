//! An object of any kind, exactly as it was written.

use itertools::Itertools;
use laneway_api::{GATEWAY_GROUP, GROUP, json::Json, meta::group_of, problem::Problem, schema::SPECS};
use serde_json::Value;

use super::{
    Source,
    tree::{self, Node},
};

const KUSTOMIZE_GROUP: &str = "kustomize.config.k8s.io";

pub struct Document {
    pub value: Value,
    pub(super) origin: Origin,
}

/// Where an object and each of its fields were written.
#[derive(Clone)]
pub(super) struct Origin {
    pub file: String,
    pub node: Node,
}

impl Origin {
    /// Adds the file, line and column of the problem's field.
    pub fn locate(&self, problem: Problem) -> Problem {
        let node = self.node.find(&problem.field);
        Problem { file: Some(self.file.clone()), line: Some(node.line), column: Some(node.column), ..problem }
    }
}

impl Document {
    /// Every object of some files, in their order.
    pub fn all(sources: &[Source]) -> Result<Vec<Self>, Vec<Problem>> {
        let (documents, problems): (_, Vec<_>) = sources.iter().flat_map(documents_of).partition_result();
        if problems.is_empty() { Ok(documents) } else { Err(problems) }
    }

    /// Adds this object, and the file, line and column of the problem's field.
    pub fn locate(&self, problem: Problem) -> Problem {
        self.origin.locate(problem.of(&self.value.id()))
    }
}

/// The objects of a file. One that was only found in a folder has none unless something in it is meant as a manifest.
pub(super) fn documents_of(source: &Source) -> Vec<Result<Document, Problem>> {
    if source.attached {
        return Vec::new();
    }
    let nodes = match tree::parse(source) {
        Ok(nodes) => nodes,
        Err(problem) => return vec![Err(problem)],
    };
    let objects = || nodes.iter().flat_map(Node::objects);
    if source.found && !objects().any(is_meant_as_manifest) {
        return Vec::new();
    }
    let document = |node: &Node| {
        let origin = Origin { file: source.name.clone(), node: node.clone() };
        if node.text("apiVersion").is_none() || node.text("kind").is_none() {
            let remedy = "give it an `apiVersion` and a `kind`, name it in a policy's `file`, or move it away";
            return Err(origin.locate(Problem::general("this is not a manifest", remedy)));
        }
        Ok(Document { value: node.to_json(), origin })
    };
    objects().map(document).collect()
}

/// A manifest that has lost a line must be refused, while a kustomization, a JSON schema or Helm's values are passed over.
fn is_meant_as_manifest(object: &Node) -> bool {
    let api_version = object.text("apiVersion");
    let kind = object.text("kind");
    if kind == Some("Kustomization") && api_version.is_none_or(|version| group_of(version) == KUSTOMIZE_GROUP) {
        return false;
    }
    let is_our_group = api_version.is_some_and(|version| [GROUP, GATEWAY_GROUP].contains(&group_of(version)));
    let is_our_kind = SPECS.iter().any(|(own, _)| kind == Some(own));
    let has_body = ["metadata", "spec"].iter().any(|field| object.get(field).is_some());
    let is_typed = api_version.is_some() && kind.is_some();
    is_typed || is_our_group || is_our_kind || has_body
}
