//! A lane's tag, and the requests that carry it.

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    matching::{NamedMatch, RequestMatch, ValueMatch},
    pattern::escape,
    text::Word,
};

/// What marks a request as being in a lane.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema, Display)]
#[serde(deny_unknown_fields)]
#[display("`{name}: {}`", self.text())]
pub struct Tag {
    /// The header's name.
    pub name: Word,
    /// Its value.
    pub value: Word,
}

impl Tag {
    /// With this name, the tag is the member `lane` of W3C baggage, rather than a whole header.
    pub const BAGGAGE: &str = "baggage";
    /// The managed routes that a lane makes by itself.
    pub const LANE_ROUTE: &str = "lane";
    pub const FORGED_ROUTE: &str = "forged";

    pub fn is_baggage(&self) -> bool {
        self.name.as_str() == Self::BAGGAGE
    }

    /// What is set as the header, or added to the baggage.
    pub fn text(&self) -> String {
        format!("{}{}", if self.is_baggage() { "lane=" } else { "" }, self.value)
    }

    /// The requests that have it.
    pub fn carried(&self) -> Option<RequestMatch> {
        let value = if self.is_baggage() {
            regex(format!(r"(?:.*,)?\s*lane\s*=\s*{}\s*(?:[;,].*)?", escape(&self.value)))?
        } else {
            ValueMatch::Exact(self.value.parse().ok()?)
        };
        self.on_header(value)
    }

    /// The requests that an application might pass on as having it.
    pub fn claimed(&self) -> Option<RequestMatch> {
        let source = if self.is_baggage() {
            r"(?:.*,)?\s*lane\s*=.*".to_owned()
        } else {
            format!(r"(?:.*,)?\s*{}\s*(?:,.*)?", escape(&self.value))
        };
        self.on_header(regex(source)?)
    }

    fn on_header(&self, value: ValueMatch) -> Option<RequestMatch> {
        Some(RequestMatch { headers: vec![NamedMatch { name: self.name.parse().ok()?, value }], ..Default::default() })
    }
}

fn regex(source: String) -> Option<ValueMatch> {
    source.parse().ok().map(ValueMatch::Regex)
}
