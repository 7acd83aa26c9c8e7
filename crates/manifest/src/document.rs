//! An object of any kind, exactly as it was written.

use laneway_api::{json::Json, problem::Problem};
use serde_json::Value;

use super::{Source, documents_of, no_manifest, place, tree};

pub struct Document {
    pub value: Value,
    file: String,
    node: tree::Node,
}

impl Document {
    /// Every object of some files, in their order.
    pub fn all(sources: &[Source]) -> Result<Vec<Self>, Vec<Problem>> {
        let mut documents = Vec::new();
        let mut problems = Vec::new();
        for source in sources.iter().filter(|source| !source.attached) {
            let parsed = documents_of(source).map_err(|problem| problems.push(problem)).unwrap_or_default();
            for node in parsed.iter().flat_map(tree::Node::objects) {
                if node.text("apiVersion").is_some() && node.text("kind").is_some() {
                    documents.push(Self { value: node.to_json(), file: source.name.clone(), node: node.clone() });
                } else {
                    problems.push(place(no_manifest(), &source.name, node));
                }
            }
        }
        if problems.is_empty() { Ok(documents) } else { Err(problems) }
    }

    /// Adds this object, and the file, line and column of the problem's field.
    pub fn locate(&self, problem: Problem) -> Problem {
        place(problem.of(&self.value.id()), &self.file, &self.node)
    }
}
