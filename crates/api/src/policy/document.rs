//! Text that a policy needs, which may stand in another object or in a file.

use base64::{Engine, engine::general_purpose::STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    gateway::Secret,
    is_default,
    json::{Json, Labels},
    kind::Kind,
    problem::{Invalid, Problem, Reason, suggest},
    text::Name,
};

/// One entry of a ConfigMap or Secret in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EntryRef {
    /// The object's name.
    pub name: Name,
    /// The entry; needed only if there are several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// Where some text is. Give one field.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Document {
    /// The text itself.
    pub inline: Option<String>,
    /// A ConfigMap that has it.
    pub config_map_ref: Option<EntryRef>,
    /// A Secret that has it.
    pub secret_ref: Option<EntryRef>,
    /// In local mode, a file, relative to the manifest.
    pub file: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Entry(Kind, EntryRef),
    File(String),
}

/// Finds what lies outside a policy.
pub trait Supplier {
    /// The ConfigMap or Secret in the policy's namespace that has the entry.
    fn object(&self, kind: &Kind, entry: &EntryRef) -> Option<Value>;

    /// A binary file comes in base64.
    fn file(&self, _: &str) -> Result<String, Invalid> {
        Err(only_local_files())
    }

    /// Is given each text that was usable. When one was not, it may return the last that was.
    fn last_good(&self, _: &Place, _usable: Option<&str>) -> Option<String> {
        None
    }
}

pub fn only_local_files() -> Invalid {
    Invalid::new("only local mode reads a file", "use `inline` or `configMapRef`")
}

impl Document {
    pub(super) fn inline(text: String) -> Self {
        Self { inline: Some(text), ..Self::default() }
    }

    pub(super) fn choices(&self) -> [(&'static str, bool); 4] {
        [
            ("inline", self.inline.is_some()),
            ("configMapRef", self.config_map_ref.is_some()),
            ("secretRef", self.secret_ref.is_some()),
            ("file", self.file.is_some()),
        ]
    }

    pub(super) fn place(&self) -> Option<Place> {
        let entry = |kind: Kind, entry: &Option<EntryRef>| entry.clone().map(|entry| Place::Entry(kind, entry));
        let entry = entry(Kind::CONFIG_MAP, &self.config_map_ref).or(entry(Kind::SECRET, &self.secret_ref));
        entry.or(self.file.clone().map(Place::File))
    }

    /// What `parse` makes of it, and what is wrong with it. Both come if the last good text stands in.
    pub(super) fn read<T>(
        &self,
        supplier: &dyn Supplier,
        usual: Usual,
        parse: impl Fn(&str) -> Result<T, Invalid>,
    ) -> (Option<T>, Option<Problem>) {
        let place = self.place();
        let field = self.choices().into_iter().find(|(_, given)| *given).map_or("", |(name, _)| name);
        let text = match &place {
            None => Ok(self.inline.clone().unwrap_or_default()),
            Some(Place::File(name)) => supplier.file(name).map_err(|invalid| invalid.at("")),
            Some(Place::Entry(kind, entry)) => entry_of(supplier, kind, entry, usual),
        };
        let named = |invalid: Invalid| match &place {
            Some(Place::File(name)) => Problem::general(format!("in {name}, {}", invalid.message), invalid.remedy),
            _ => invalid.at(""),
        };
        let parsed = text.and_then(|text| Ok((parse(&text).map_err(named)?, text)));
        let usable = parsed.as_ref().ok().map(|(_, text)| text.as_str());
        let stand_in = place.and_then(|place| supplier.last_good(&place, usable));
        match parsed {
            Ok((value, _)) => (Some(value), None),
            Err(problem) => (stand_in.and_then(|text| parse(&text).ok()), Some(problem.under(field))),
        }
    }
}

/// How an entry is found and read.
#[derive(Clone, Copy)]
pub(super) enum Usual {
    /// Under this key, unless another is given or there is only one.
    Text(&'static str),
    /// Bytes, which come in base64.
    Binary,
}

fn entry_of(supplier: &dyn Supplier, kind: &Kind, entry: &EntryRef, usual: Usual) -> Result<String, Problem> {
    let name = &entry.name;
    let object = supplier.object(kind, entry).ok_or_else(|| {
        Problem::new("name", format!("there is no {kind} {name}"), "add it").because(Reason::SourceNotFound)
    })?;
    let (plain, encoded) = if *kind == Kind::SECRET { ("stringData", "data") } else { ("data", "binaryData") };
    let mut entries: Labels = match usual {
        Usual::Text(_) => {
            Secret::of(&object[encoded], &object[plain]).entries().map(|(k, v)| (k.into(), v.into())).collect()
        }
        Usual::Binary => object[encoded].labels().into_iter().chain(object[plain].labels()).collect(),
    };

    let key = match (&entry.key, entries.keys().next(), usual) {
        (Some(key), ..) => key.clone(),
        (None, Some(only), _) if entries.len() == 1 => only.clone(),
        (None, _, Usual::Text(key)) => key.to_owned(),
        (None, _, Usual::Binary) => String::new(),
    };
    entries.remove(&key).ok_or_else(|| {
        // Whoever reads the problem may not be allowed to read the Secret.
        let known = if *kind == Kind::SECRET { Vec::new() } else { entries.keys().map(String::as_str).collect() };
        let lack = if entry.key.is_some() { "no such entry" } else { "no single entry, nor the usual one" };
        Problem::new("key", format!("the {kind} {name} has {lack}"), suggest(&key, known, "name one that it has"))
    })
}

impl Place {
    /// How a binary file is handed to a [`Supplier`].
    pub fn encoded(bytes: &[u8]) -> String {
        STANDARD.encode(bytes)
    }
}
