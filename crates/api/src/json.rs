//! Reading and changing objects that are kept as raw JSON, so that unknown fields survive. Nothing here panics.

use std::{collections::BTreeMap, ops::Index, slice::IterMut};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::id::{DEFAULT_NAMESPACE, Key, ObjectId};

pub type Labels = BTreeMap<String, String>;

// Also any other free-form JSON in a spec: a webhook's body or a Job.
/// A JSON merge patch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Template(pub Map<String, Value>);

/// The items of the list at a JSON pointer; none if anything else is there.
pub fn items_mut<'a>(node: &'a mut Value, pointer: &str) -> IterMut<'a, Value> {
    node.pointer_mut(pointer).and_then(Value::as_array_mut).map(|items| items.iter_mut()).unwrap_or_default()
}

pub trait Json: for<'a> Index<&'a str, Output = Value> {
    /// The items of a list; none for anything else.
    fn items(&self) -> &[Value];
    /// The entries of a map; none for anything else.
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    fn text_or<'a>(&'a self, default: &'a str) -> &'a str;
    /// Sets a field, and makes maps of what lies on the way to it.
    fn put(&mut self, path: &[&str], value: impl Into<Value>);
    fn remove(&mut self, path: &[&str]) -> Option<Value>;
    /// Whether `other` has everything that this has. It may have more fields, such as an API server's defaults.
    fn is_within(&self, other: &Value) -> bool;

    /// The text of a string; empty for anything else.
    fn text(&self) -> &str {
        self.text_or("")
    }

    /// The entries of a map that are strings.
    fn labels(&self) -> Labels {
        self.entries().filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))).collect()
    }

    /// An object's namespace and name.
    fn key(&self) -> Key {
        Key::new(self.namespace(), self.name())
    }

    fn id(&self) -> ObjectId {
        ObjectId::new(self["kind"].text(), &self.key())
    }

    /// One of an object's labels.
    fn label(&self, name: &str) -> Option<&str> {
        self["metadata"]["labels"][name].as_str()
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text_or(DEFAULT_NAMESPACE)
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    fn resource_version(&self) -> &str {
        self["metadata"]["resourceVersion"].text()
    }

    fn generation(&self) -> Option<i64> {
        self["metadata"]["generation"].as_i64()
    }

    fn created(&self) -> Option<Timestamp> {
        self["metadata"]["creationTimestamp"].text().parse().ok()
    }

    fn is_being_deleted(&self) -> bool {
        self["metadata"]["deletionTimestamp"].is_string()
    }

    fn all_labels(&self) -> Labels {
        self["metadata"]["labels"].labels()
    }

    fn all_annotations(&self) -> Labels {
        self["metadata"]["annotations"].labels()
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self["metadata"]["annotations"][name].as_str()
    }

    fn set_label(&mut self, name: &str, value: impl Into<Value>) {
        self.put(&["metadata", "labels", name], value);
    }

    fn set_annotation(&mut self, name: &str, value: impl Into<Value>) {
        self.put(&["metadata", "annotations", name], value);
    }
}

impl Json for Value {
    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn text_or<'a>(&'a self, default: &'a str) -> &'a str {
        self.as_str().unwrap_or(default)
    }

    fn put(&mut self, path: &[&str], value: impl Into<Value>) {
        match (path, self) {
            ([], node) => *node = value.into(),
            ([field, rest @ ..], Value::Object(fields)) => fields.entry(*field).or_insert(Value::Null).put(rest, value),
            (_, node) => {
                *node = Value::Object(Map::new());
                node.put(path, value);
            }
        }
    }

    fn remove(&mut self, path: &[&str]) -> Option<Value> {
        let (last, parents) = path.split_last()?;
        parents.iter().try_fold(self, |node, field| node.get_mut(field))?.as_object_mut()?.remove(*last)
    }

    fn is_within(&self, other: &Value) -> bool {
        match (self, other) {
            (Value::Object(ours), Value::Object(_)) => ours.iter().all(|(name, value)| value.is_within(&other[name])),
            (Value::Array(ours), Value::Array(theirs)) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| ours.is_within(theirs))
            }
            (Value::Number(ours), Value::Number(theirs)) => ours.as_f64() == theirs.as_f64(),
            _ => self == other,
        }
    }
}
