//! The operations of an OpenAPI 2.0, 3.0 or 3.1 document. What does not bear on them is passed over unread.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny},
};
use serde_json::{Map, Value};

use super::{DEEPEST_SPECIFICATION, MOST_OPERATIONS, Operation, OperationPath, Template, too_many};
use crate::{
    bounds::{on_large_stack, outgrown_at},
    json::Json,
    matching::Method,
    problem::{Invalid, quoted, refuse},
};

/// Nearly all of a document lies under these, and no path item does.
const UNREAD: [&str; 10] = [
    "callbacks",
    "definitions",
    "description",
    "examples",
    "parameters",
    "requestBodies",
    "requestBody",
    "responses",
    "schemas",
    "webhooks",
];
const MOST_BASES: usize = 64;
/// The values that are read, or that aliases expand to. A bomb is refused before it takes much time or memory.
const MOST_VALUES: usize = 1_000_000;
const LONGEST_CHAIN: usize = 32;

pub fn from_open_api(text: &str) -> Result<Vec<Operation>, Invalid> {
    let document = parse(text.trim_start_matches('\u{feff}'))?;

    let is_second = ["2.0", "2"].contains(&as_text(&document["swagger"]).as_str());
    let is_third = matches!(Vec::from_iter(as_text(&document["openapi"]).split('.'))[..], ["3", "0" | "1", ..]);
    if !is_second && !is_third {
        return refuse("it is not OpenAPI 2.0, 3.0 or 3.1", "give `swagger` or `openapi` its version");
    }
    let mut operations = Vec::new();
    let mut named = BTreeMap::new();
    let usual = if is_second {
        Ok(BTreeSet::from([document["basePath"].text().to_owned()]))
    } else {
        bases(document["servers"].items())
    };
    for (path, item) in document["paths"].entries().filter(|(path, _)| !path.starts_with("x-")) {
        let at = |invalid: Invalid| Invalid::new(format!("at {}, {}", quoted(path), invalid.message), invalid.remedy);
        let item = followed(&document, item).map_err(at)?;
        let servers = item.get("servers").copied().unwrap_or(&Value::Null);
        for (field, written) in &item {
            let Ok(method) = Method::deserialize(Value::from(field.to_uppercase())) else { continue };
            let own = [&written["servers"], servers].map(Json::items).into_iter().find(|list| !list.is_empty());
            let bases = if !is_second && let Some(own) = own { bases(own) } else { usual.clone() };
            let name = match &written["operationId"] {
                Value::Null => format!("{method} {path}"),
                id => as_text(id),
            };
            // An exception for the one would open the other. Paths that share an item by `$ref` mean to be alike.
            let (first, item) = *named.entry(name.trim().to_owned()).or_insert((path, *written));
            if !std::ptr::eq(item, *written) {
                let message = format!("the `operationId` {} is also used at {}", quoted(&name), quoted(first));
                return Err(at(Invalid::new(message, "give each operation its own")));
            }
            for base in bases.map_err(at)? {
                let path = OperationPath::Template(template(&base, path).map_err(at)?);
                operations.push(Operation { name: name.trim().parse().map_err(at)?, method: Some(method), path });
            }
        }
        if operations.len() > MOST_OPERATIONS {
            return Err(too_many());
        }
    }
    Ok(operations)
}

/// YAML reads `2.0` as a number, where text was meant.
fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn template(base: &str, path: &str) -> Result<Template, Invalid> {
    // Generated documents tell operations of one path apart by a query or fragment.
    let path = path.split(['?', '#']).next().unwrap_or(path);
    let base = base.split('/').filter(|segment| !["", "."].contains(segment)).join("/");
    let whole = if base.is_empty() || !path.starts_with('/') { path.to_owned() } else { format!("/{base}{path}") };
    // A server's own path is called with or without the slash that joins `/` to it.
    let whole = whole.strip_suffix('/').filter(|stem| path == "/" && !stem.is_empty()).unwrap_or(&whole);
    // Gateways write `{proxy+}` for the rest of a path.
    if whole.ends_with("+}") { Template::prefix(whole) } else { Template::exact(whole) }
}

fn path_of(url: &str) -> String {
    let after_scheme = url.split_once("//").filter(|(scheme, _)| !scheme.contains('/')).map(|(_, rest)| rest);
    // `api.example.com/v1` is a path by the letter of the rules, but nobody means it so. `v1.2/items` is one.
    let first = url.split('/').next().unwrap_or(url);
    let is_domain = first.rsplit_once('.').is_some_and(|(_, last)| last.starts_with(char::is_alphabetic));
    let is_host = is_domain || first.contains(':') || first == "localhost";
    after_scheme.or(is_host.then_some(url)).map_or(url, |rest| rest.find('/').map_or("", |at| &rest[at..])).to_owned()
}

/// The path of each server, with each value of its variables.
fn bases(servers: &[Value]) -> Result<BTreeSet<String>, Invalid> {
    let refused = || Invalid::new(format!("its servers have more than {MOST_BASES} paths"), "list fewer");
    let mut all = BTreeSet::from_iter(servers.is_empty().then(String::new));
    for server in servers {
        let mut urls = BTreeSet::from([server["url"].text().to_owned()]);
        for (name, variable) in server["variables"].entries() {
            let mark = format!("{{{name}}}");
            let values = variable["enum"].items().iter().chain(variable.get("default"));
            let values = values.map(as_text).collect_vec();
            let filled = |url: &String| {
                // The values of a host make no difference, and there may be many.
                let count = if path_of(url).contains(&mark) { MOST_BASES + 1 } else { 1 };
                values.iter().take(count).map(|value| url.replacen(&mark, value, 4)).collect_vec()
            };
            if !values.is_empty() {
                urls = urls.iter().flat_map(filled).collect();
            }
            if urls.len() > MOST_BASES || urls.iter().any(|url| url.len() > 4096) {
                return Err(refused());
            }
        }
        if let Some(url) = urls.iter().find(|url| url.starts_with('{') && !url.contains("//")) {
            return refuse(format!("the server {} has no known path", quoted(url)), "define its variable");
        }
        all.extend(urls.iter().map(|url| path_of(url).trim_matches('/').to_owned()));
    }
    if all.len() > MOST_BASES { Err(refused()) } else { Ok(all) }
}

type Item<'a> = BTreeMap<&'a str, &'a Value>;

/// A path item's own fields, over those of the items that it refers to.
fn followed<'a>(document: &'a Value, mut item: &'a Value) -> Result<Item<'a>, Invalid> {
    let mut fields = Item::new();
    for _ in 0..LONGEST_CHAIN {
        for (name, value) in item.entries().filter(|(name, _)| !name.starts_with("x-")) {
            fields.entry(name).or_insert(value);
        }
        let Some(reference) = item["$ref"].as_str() else { return Ok(fields) };
        let pointer = reference.strip_prefix('#').ok_or_else(|| {
            let message = format!("the `$ref` {} leads to another document, and none is fetched", quoted(reference));
            Invalid::new(message, "bundle the specification into one file")
        })?;
        item = document.pointer(&percent_decode_str(pointer).decode_utf8_lossy()).ok_or_else(|| {
            Invalid::new(format!("the `$ref` {} leads to no path item", quoted(reference)), "correct it")
        })?;
    }
    refuse(format!("the `$ref`s go round in a cycle, or on for {LONGEST_CHAIN} steps"), "correct one")
}

fn parse(text: &str) -> Result<Value, Invalid> {
    let unreadable = |why: String| {
        let limits = format!("keep it under {DEEPEST_SPECIFICATION} levels and a million aliased values");
        Invalid::new(format!("it cannot be read as YAML or JSON: {why}"), format!("correct it, and {limits}"))
    };
    // JSON is YAML too, but reads much faster as itself.
    if let Ok(Outline(document)) = serde_json::from_str(text) {
        return Ok(document);
    }
    if text.contains('&')
        && let Some((line, _)) = outgrown_at(text, |values| values.aliased > MOST_VALUES)
    {
        return Err(unreadable(format!("its aliases stand for too much at line {line}")));
    }
    let parsed = on_large_stack(|| {
        let options = serde_saphyr::options! {
            strict_booleans: true,
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_nodes: text.len() + MOST_VALUES,
                max_events: text.len() + MOST_VALUES,
                max_total_scalar_bytes: 2 * text.len() + (64 << 20),
                max_depth: DEEPEST_SPECIFICATION,
                enforce_alias_anchor_ratio: false,
            },
        };
        serde_saphyr::from_str_with_options::<Outline>(text, options)
            .map_err(|error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
    });
    parsed.unwrap_or(Err("the parser could not be run".to_owned())).map(|outline| outline.0).map_err(unreadable)
}

/// A document without its [`UNREAD`] parts.
struct Outline(Value);

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Pruning { left: &mut (4 * MOST_VALUES), are_names: false }.deserialize(deserializer).map(Self)
    }
}

struct Pruning<'a> {
    left: &'a mut usize,
    /// Whether the keys of this map are the author's own words.
    are_names: bool,
}

impl<'de> DeserializeSeed<'de> for Pruning<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        *self.left = self.left.checked_sub(1).ok_or_else(|| de::Error::custom("it has too many values"))?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Pruning<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(Pruning { left: self.left, are_names: false })? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = access.next_key::<String>()? {
            if !self.are_names && UNREAD.contains(&name.as_str()) {
                access.next_value::<IgnoredAny>()?;
                continue;
            }
            let are_names = !self.are_names && ["pathItems", "variables"].contains(&name.as_str());
            let value = access.next_value_seed(Pruning { left: self.left, are_names })?;
            // The second `/orders` would silently replace the operations of the first.
            if fields.insert(name.clone(), value).is_some() {
                return Err(de::Error::custom(format!("the key {} stands twice", quoted(&name))));
            }
        }
        Ok(fields.into())
    }
}
