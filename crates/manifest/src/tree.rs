//! YAML and JSON as a tree that remembers where each part was written.

use std::fmt;

use laneway_api::{
    bounds::{on_large_stack, outgrown_at},
    problem::Problem,
};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use serde_saphyr::{Location, Spanned};

use super::Source;

const MOST_VALUES: usize = 1_000_000;
const LIMITS: &str = "keep a file under a million values and 64 levels, aliases expanded";

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub line: u64,
    pub column: u64,
    pub shape: Shape,
}

#[derive(Clone, Debug)]
pub(super) enum Shape {
    Scalar(Value),
    List(Vec<Node>),
    /// Each value stands at the position of its key.
    Map(Vec<(String, Node)>),
}

/// The documents of a file.
pub(super) fn parse(source: &Source) -> Result<Vec<Node>, Problem> {
    on_large_stack(|| parse_here(source)).unwrap_or_else(|| {
        Err(Problem::in_file(&source.name, "the parser could not be run", "check the limits on memory and threads"))
    })
}

fn parse_here(source: &Source) -> Result<Vec<Node>, Problem> {
    let could_outgrow = source.text.len() > MOST_VALUES || source.text.contains('&');
    if could_outgrow && let Some((line, column)) = outgrown_at(&source.text, |values| values.all > MOST_VALUES) {
        let problem =
            Problem::in_file(&source.name, "this cannot be read as YAML or JSON: it has too many values", LIMITS);
        return Err(Problem { line: Some(line), column: Some(column), ..problem });
    }
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_documents: 50_000,
            max_nodes: MOST_VALUES,
            max_events: 2_000_000,
            max_depth: 64,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(&source.text, options).map_err(|error| {
        let at = error.location().filter(|at| at.line() > 0);
        let text = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let text = text.split(" at line ").next().unwrap_or(&text);
        let remedy = match error {
            serde_saphyr::Error::Budget { .. } => LIMITS,
            _ if text.contains("duplicate") => "keep one of the two, or put `---` between objects",
            _ => "check the indentation, quotes and brackets here and just above",
        };
        Problem {
            line: at.map(|at| at.line()),
            column: at.map(|at| at.column()),
            ..Problem::in_file(&source.name, format!("this cannot be read as YAML or JSON: {text}"), remedy)
        }
    })
}

impl Node {
    fn at(location: Location, shape: Shape) -> Self {
        Self { line: location.line(), column: location.column(), shape }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Shape::Map(fields) = &self.shape else { return None };
        fields.iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        match &self.get(key)?.shape {
            Shape::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    /// The objects of a document: itself, the items of a list, or none if it is empty.
    pub fn objects(&self) -> Vec<&Self> {
        let is_list = self.text("kind").is_some_and(|kind| kind.ends_with("List"));
        let items = match &self.shape {
            Shape::Scalar(Value::Null) => return Vec::new(),
            Shape::Map(fields) if fields.is_empty() => return Vec::new(),
            Shape::List(_) => Some(self),
            _ if is_list => self.get("items"),
            _ => None,
        };
        match items.map(|items| &items.shape) {
            Some(Shape::List(items)) => items.iter().flat_map(Self::objects).collect(),
            Some(Shape::Scalar(Value::Null)) => Vec::new(),
            _ => vec![self],
        }
    }

    /// The node at a path such as `spec.steps[2]`, or the deepest one on the way to it.
    pub fn find(&self, field: &str) -> &Self {
        let field = field.strip_prefix('.').unwrap_or(field);
        let child = match &self.shape {
            Shape::Scalar(_) => None,
            Shape::List(items) => field
                .strip_prefix('[')
                .and_then(|rest| rest.split_once(']'))
                .and_then(|(index, rest)| Some((items.get(index.parse::<usize>().ok()?)?, rest))),
            Shape::Map(fields) => fields.iter().find_map(|(name, node)| {
                let rest = field.strip_prefix(name.as_str())?;
                (rest.is_empty() || rest.starts_with(['.', '['])).then_some((node, rest))
            }),
        };
        child.map_or(self, |(node, rest)| node.find(rest))
    }

    pub fn to_json(&self) -> Value {
        match &self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::List(items) => items.iter().map(Self::to_json).collect(),
            Shape::Map(fields) => fields.iter().map(|(name, node)| (name.clone(), node.to_json())).collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Spanned::<Shape>::deserialize(deserializer).map(|spanned| Self::at(spanned.referenced, spanned.value))
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor)
    }
}

struct ShapeVisitor;

impl<'de> de::Visitor<'de> for ShapeVisitor {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a mapping")
    }

    fn visit_unit<E>(self) -> Result<Shape, E> {
        Ok(Shape::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Shape, E> {
        Ok(Shape::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Shape, E> {
        Ok(Shape::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Shape, E> {
        Ok(Shape::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Shape, E> {
        Ok(Shape::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Shape, E> {
        // JSON has no infinity, and a null would read as if the field were left out.
        Ok(Shape::Scalar(if value.is_finite() { value.into() } else { value.to_string().into() }))
    }

    fn visit_str<E>(self, value: &str) -> Result<Shape, E> {
        Ok(Shape::Scalar(value.into()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut access: A) -> Result<Shape, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element()? {
            items.push(item);
        }
        Ok(Shape::List(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut access: A) -> Result<Shape, A::Error> {
        let mut fields = Vec::new();
        while let Some((key, shape)) = access.next_entry::<Spanned<String>, Shape>()? {
            fields.push((key.value, Node::at(key.referenced, shape)));
        }
        Ok(Shape::Map(fields))
    }
}
