//! Small edits to raw JSON, for rendering.

use laneway_api::json::Json;
use serde_json::Value;

/// Adds `item` to the list at `path`.
pub fn push(node: &mut Value, path: &[&str], item: impl Into<Value>) {
    let known = node.remove(path).unwrap_or_default();
    node.put(path, [known.items(), &[item.into()]].concat());
}

/// A copy of `node` with a field set.
pub fn with(node: &Value, path: &[&str], value: impl Into<Value>) -> Value {
    let mut copy = node.clone();
    copy.put(path, value);
    copy
}

/// A copy of `node` without some of its fields.
pub fn without(node: &Value, fields: &[&str]) -> Value {
    let mut copy = node.clone();
    for field in fields {
        copy.remove(&[field]);
    }
    copy
}
