//! Typed views of other projects' objects.
//!
//! A view is a struct that derives `Deserialize` and has only the fields that Laneway reads. Reading one never fails:
//!
//! - A field that is absent, null or of the wrong type is empty, `false` or `None`. So a number must be an `Option`.
//! - A list keeps its length, so an index into it is also an index into the raw JSON.
//! - `#[serde(rename = "spec.host")]` reaches a nested field, and `rename = ""` reads a second view of the same map.

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IntoDeserializer, SeqAccess, Visitor, value::MapDeserializer},
};
use serde_json::{Error, Value};

use crate::json::Json;

pub fn read<'a, T: Deserialize<'a> + Default>(json: &'a Value) -> T {
    T::deserialize(Lenient(json)).unwrap_or_default()
}

pub fn spec<'a, T: Deserialize<'a> + Default>(object: &'a Value) -> T {
    read(&object["spec"])
}

/// A deserializer that reads null as the empty value of the type that is asked for.
struct Lenient<'a>(&'a Value);

impl<'a> Deserializer<'a> for Lenient<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.0.deserialize_any(visitor)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_bool(false) } else { self.deserialize_any(visitor) }
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_borrowed_str("") } else { self.deserialize_any(visitor) }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Items(self.0.items().iter()))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(self.0.entries().map(|(name, value)| (name.as_str(), Lenient(value)))))
    }

    /// Looks up each of the view's fields in turn, so that unknown fields cost nothing.
    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, fields: &[&str], visitor: V) -> Result<V::Value, Error> {
        let find = |path: &&str| path.split_terminator('.').fold(self.0, |node, field| &node[field]);
        visitor.visit_seq(Items(fields.iter().map(find)))
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char string bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct enum identifier ignored_any
    }
}

impl<'a> IntoDeserializer<'a, Error> for Lenient<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// The items of a list, or the fields of a view.
struct Items<I>(I);

impl<'a, I: Iterator<Item = &'a Value>> SeqAccess<'a> for Items<I> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.0.next().map(|item| seed.deserialize(Lenient(item))).transpose()
    }

    /// An item of the wrong type is read as null, so that it does not take its neighbours with it.
    fn next_element<T: Deserialize<'a>>(&mut self) -> Result<Option<T>, Error> {
        let Some(item) = self.0.next() else { return Ok(None) };
        T::deserialize(Lenient(item)).or_else(|_| T::deserialize(Lenient(&Value::Null))).map(Some)
    }
}
