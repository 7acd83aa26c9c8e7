//! Reading another tool's object so that nothing is dropped in silence. A field counts as taken once it has been read
//! as the right type, and whatever is not taken in the end is a loss.

use std::{cell::RefCell, collections::BTreeSet};

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::Key,
    problem::{Problem, quoted},
    span::Span,
};
use laneway_manifest::Document;
use serde_json::{Value, json};

/// The names of some fields, with spaces between; why they are lost; and the remedy.
pub type KnownLoss = (&'static str, &'static str, &'static str);

/// One object of the files, with a record of which of its fields have been read.
pub struct Input {
    document: Document,
    pub kind: Kind,
    pub key: Key,
    marks: RefCell<Marks>,
}

#[derive(Default)]
struct Marks {
    /// Values, by their address: those that are accounted for whole, and those that were looked into.
    taken: BTreeSet<usize>,
    entered: BTreeSet<usize>,
    /// Losses are errors, and notes are warnings.
    remarks: BTreeSet<Problem>,
}

fn address(value: &Value) -> usize {
    std::ptr::from_ref(value).addr()
}

impl Input {
    pub fn new(document: Document) -> Self {
        Self { kind: Kind::of(&document.value), key: document.value.key(), document, marks: RefCell::default() }
    }

    pub fn root(&self) -> Field<'_> {
        Field { input: self, value: &self.document.value, path: String::new() }
    }

    pub fn spec(&self) -> Field<'_> {
        self.root().get("spec")
    }

    /// None if the manifest leaves it to whoever applies it, in which case `key` has the default.
    pub fn namespace(&self) -> Option<&str> {
        self.document.value["metadata"]["namespace"].as_str()
    }

    /// Reports each field that no translation has taken as a loss.
    pub fn lose_the_rest(&self, known: &[KnownLoss]) {
        for field in self.root().rest() {
            let name =
                if field.path.is_empty() { &self.kind.name } else { field.path.rsplit('.').next().unwrap_or("") };
            match known.iter().find(|(names, ..)| names.split(' ').any(|known| known == name)) {
                Some((_, message, remedy)) => field.lose(*message, *remedy),
                None if field.path.is_empty() => field.lose("Laneway has no such kind", "do without it"),
                None => field.lose(
                    "this field is unknown, has no effect here, or has a value that cannot be carried over",
                    "check its spelling and its value, or remove it",
                ),
            }
        }
    }

    pub fn remarks(&self) -> BTreeSet<Problem> {
        self.marks.take().remarks
    }
}

/// A place in an input, at which there may be nothing.
#[derive(Clone)]
pub struct Field<'a> {
    pub input: &'a Input,
    /// Reading this directly does not mark the field as taken.
    pub value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    pub fn exists(&self) -> bool {
        !self.value.is_null()
    }

    /// For a field that has two names.
    pub fn or(self, other: Self) -> Self {
        if self.exists() || !other.exists() { self } else { other }
    }

    fn enter(&self, fits: bool) {
        if fits {
            self.input.marks.borrow_mut().entered.insert(address(self.value));
        }
    }

    fn child(&self, name: &str, value: &'a Value) -> Self {
        let name = if name.contains(char::is_control) { quoted(name) } else { name.to_owned() };
        let path = if self.path.is_empty() { name } else { format!("{}.{name}", self.path) };
        Self { input: self.input, value, path }
    }

    pub fn get(&self, name: &str) -> Self {
        self.enter(self.value.is_object());
        self.child(name, &self.value[name])
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        self.enter(self.value.is_object());
        let fields = self.value.entries();
        fields.map(|(name, value)| (name.as_str(), self.child(name, value))).collect()
    }

    pub fn items(&self) -> Vec<Self> {
        self.enter(self.value.is_array());
        let item = |(index, value)| Self { input: self.input, value, path: format!("{}[{index}]", self.path) };
        self.value.items().iter().enumerate().map(item).collect()
    }

    /// Accounts for a field that says nothing which Laneway needs to know.
    pub fn skip(&self) {
        self.input.marks.borrow_mut().taken.insert(address(self.value));
    }

    pub fn skip_fields(&self, names: &[&str]) {
        for name in names {
            self.get(name).skip();
        }
    }

    /// Takes the field if `read` can make something of it.
    pub fn read<T>(&self, read: impl FnOnce(&'a Value) -> Option<T>) -> Option<T> {
        read(self.value).inspect(|_| self.skip())
    }

    /// Takes the whole field unchecked, for a place where it means the same.
    pub fn copy(&self) -> Value {
        self.skip();
        self.value.clone()
    }

    /// As in Go, an empty text is none.
    pub fn text(&self) -> Option<&'a str> {
        self.read(Value::as_str).filter(|text| !text.is_empty())
    }

    pub fn text_or(&self, default: &'a str) -> &'a str {
        self.text().unwrap_or(default)
    }

    /// The text of its field `name`.
    pub fn name(&self) -> Option<&'a str> {
        self.get("name").text()
    }

    pub fn texts(&self) -> Vec<&'a str> {
        self.items().iter().filter_map(Self::text).collect()
    }

    pub fn integer(&self) -> Option<u32> {
        self.read(|value| value.as_u64()?.try_into().ok())
    }

    pub fn number(&self) -> Option<f64> {
        self.read(Value::as_f64)
    }

    /// Takes the field if it has this value.
    pub fn is(&self, wanted: impl Into<Value>) -> bool {
        self.read(|value| (*value == wanted.into()).then_some(())).is_some()
    }

    pub fn flag(&self) -> bool {
        self.read(Value::as_bool).unwrap_or(false)
    }

    /// A duration, or a number of seconds.
    pub fn span(&self) -> Option<Span> {
        self.read(|value| span_of(&plain(value)?))
    }

    pub fn error(&self, message: impl Into<String>, remedy: impl Into<String>) -> Problem {
        self.input.document.locate(Problem::new(&self.path, message, remedy))
    }

    /// A loss of the field with all that is in it.
    pub fn lose(&self, message: impl Into<String>, remedy: impl Into<String>) {
        self.skip();
        self.differs(message, remedy);
    }

    /// A loss in a field that is translated nonetheless.
    pub fn differs(&self, message: impl Into<String>, remedy: impl Into<String>) {
        self.input.marks.borrow_mut().remarks.insert(self.error(message, remedy));
    }

    pub fn note(&self, message: impl Into<String>, remedy: impl Into<String>) {
        self.input.marks.borrow_mut().remarks.insert(self.error(message, remedy).warning());
    }

    pub fn is_taken(&self) -> bool {
        self.input.marks.borrow().taken.contains(&address(self.value))
    }

    /// The parts of it that have not been taken.
    pub fn rest(&self) -> Vec<Self> {
        if !self.exists() || self.is_taken() {
            return Vec::new();
        } else if !self.input.marks.borrow().entered.contains(&address(self.value)) {
            return vec![self.clone()];
        }
        let parts = self.entries().into_iter().map(|(_, field)| field).chain(self.items());
        parts.flat_map(|part| part.rest()).collect()
    }
}

/// A text, or a number as one.
pub fn plain(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}

pub fn span_of(text: &str) -> Option<Span> {
    text.parse().or_else(|_| format!("{text}s").parse()).ok()
}

/// Without the fields that hold nothing. It does not look into them, since they may be the user's.
pub fn compact(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    }
    object
}

pub fn retain(object: &mut Value, pointer: &str, keep: impl FnMut(&Value) -> bool) {
    if let Some(items) = object.pointer_mut(pointer).and_then(Value::as_array_mut) {
        items.retain(keep);
    }
}
