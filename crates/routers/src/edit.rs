//! Small edits to raw JSON, for rendering.

use laneway_api::json::Json;
use serde_json::Value;

/// Adds `item` to the list at `path`.
pub fn push(node: &mut Value, path: &[&str], item: impl Into<Value>) {
    let known = node.remove(path).unwrap_or_default();
    node.put(path, [known.items(), &[item.into()]].concat());
}

/// The items of the list in a field; none for anything else.
pub fn items_mut<'a>(node: &'a mut Value, field: &str) -> &'a mut [Value] {
    node.get_mut(field).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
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
