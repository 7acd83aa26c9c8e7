//! Other tools' conditions as Laneway's, whose regular expressions match the whole value.

use laneway_api::{
    decode::decode,
    json::Json,
    matching::{Method, RequestMatch},
    pattern::{Pattern, escape},
};
use serde_json::{Value, json};

use crate::field::{Field, compact};

/// Where the old router looked for a regular expression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Anchoring {
    #[default]
    Whole,
    Start,
    Anywhere,
    /// Gateway API leaves it to the implementation, and the files do not say which that is.
    Unknown,
}

impl Anchoring {
    /// An expression for the whole of each value that `source` matched.
    pub fn whole(self, source: &str) -> String {
        let is_simple = !source.contains(['|', '(']);
        let starts = is_simple && source.starts_with('^') && !source[1..].starts_with(['*', '?', '{']);
        let ends = is_simple && source.ends_with('$') && !source.ends_with(r"\$");
        let before = if self == Self::Anywhere && !starts { ".*" } else { "" };
        let after = if matches!(self, Self::Anywhere | Self::Start) && !ends { ".*" } else { "" };
        if is_simple || after.is_empty() {
            format!("{before}{source}{after}")
        } else {
            format!("{before}(?:{source}){after}")
        }
    }

    /// None if the field holds no expression that stands by itself, as `a)(b` would once it is wrapped.
    pub fn read(self, field: &Field<'_>) -> Option<Test> {
        let source = field.text()?;
        if let Err(invalid) = source.parse::<Pattern>() {
            field.differs(invalid.message, invalid.remedy);
            return None;
        }
        if self == Self::Unknown && Self::Anywhere.whole(source) != source {
            let message = "it is taken to match the whole value, as on Envoy; Traefik looks for it anywhere";
            field.note(message, "add the Gateway and its GatewayClass to the files if it is Traefik's");
        }
        Some(Test::Regex(self.whole(source)))
    }
}

/// How a path, a header or a query parameter is compared.
pub enum Test {
    Exact(String),
    Regex(String),
}

impl Test {
    /// One of `exact`, `prefix`, `suffix` and `regex`, as Istio has them.
    pub fn of_istio(field: &Field<'_>, anchoring: Anchoring) -> Option<Self> {
        let text = |name: &str| field.get(name).text();
        (text("exact").map(|text| Self::Exact(text.to_owned())))
            .or_else(|| text("prefix").map(|text| Self::Regex(format!("{}.*", escape(text)))))
            .or_else(|| text("suffix").map(|text| Self::Regex(format!(".*{}", escape(text)))))
            .or_else(|| anchoring.read(&field.get("regex")))
    }

    /// A `type` and a `value`, as Gateway API has them.
    pub fn of_gateway(field: &Field<'_>, anchoring: Anchoring) -> Option<Self> {
        match field.get("type").text_or("Exact") {
            "Exact" => field.get("value").text().map(|text| Self::Exact(text.to_owned())),
            "RegularExpression" => anchoring.read(&field.get("value")),
            _ => None,
        }
    }

    pub fn path(self) -> Value {
        match self {
            Self::Exact(value) => json!({"type": "Exact", "value": value}),
            Self::Regex(value) if value == "/.*" => json!({"type": "PathPrefix", "value": "/"}),
            Self::Regex(value) => json!({"type": "RegularExpression", "value": value}),
        }
    }

    pub fn named(self, name: &str) -> Value {
        match self {
            Self::Exact(value) => json!({"name": name, "value": value}),
            Self::Regex(value) => json!({"name": name, "type": "RegularExpression", "value": value}),
        }
    }

    fn methods(&self) -> Vec<String> {
        let pattern = match self {
            Self::Exact(name) => escape(name).parse::<Pattern>(),
            Self::Regex(source) => source.parse(),
        };
        let all = Method::ALL.iter().map(Method::to_string);
        all.filter(|method| pattern.as_ref().is_ok_and(|pattern| pattern.matches(method))).collect()
    }
}

/// What ingress-nginx and its kin mean by a canary's cookie.
pub fn cookie(name: &str) -> Value {
    json!({"cookies": [{"name": name, "value": "always"}]})
}

/// An entry in Istio's manner, with its path under the name `path`. It becomes an alternative for each method.
pub fn of_istio(field: &Field<'_>, path: &str, anchoring: Anchoring) -> Vec<Value> {
    let read = || {
        let test = |field: &Field<'_>| Test::of_istio(field, anchoring);
        let named = |list: &str| -> Option<Vec<Value>> {
            field.get(list).entries().iter().map(|(name, field)| Some(test(field)?.named(name))).collect()
        };
        let optional = |field: Field<'_>| if field.exists() { test(&field).map(Some) } else { Some(None) };
        field.get("name").skip();
        let path = optional(field.get(path))?.map(Test::path);
        let conditions = json!({"path": path, "headers": named("headers")?, "queryParams": named("queryParams")?});
        Some(for_methods(&compact(conditions), optional(field.get("method"))?.map(|test| test.methods())))
    };
    checked(field, read())
}

pub fn for_methods(conditions: &Value, methods: Option<Vec<String>>) -> Vec<Value> {
    let Some(methods) = methods else { return vec![conditions.clone()] };
    let with_method = |method: String| {
        let mut alternative = conditions.clone();
        alternative.put(&["method"], method);
        alternative
    };
    methods.into_iter().map(with_method).collect()
}

/// The alternatives that were read from `field`, if they say all that it did. Without one of its conditions a match
/// would take more requests than before, so then it is left out whole.
pub fn checked(field: &Field<'_>, alternatives: Option<Vec<Value>>) -> Vec<Value> {
    let alternatives = alternatives.unwrap_or_default();
    let problem = alternatives.iter().find_map(|entry| decode::<RequestMatch>(entry).err()?.into_iter().next());
    if let Some(problem) = problem {
        field.lose(format!("this match is left out: {}", problem.message), problem.remedy);
    } else if alternatives.is_empty() || !field.rest().is_empty() {
        let message = "this match is left out, as one of its conditions cannot be carried over";
        field.lose(message, "write it with `path`, `method`, `headers`, `queryParams`, `cookies` or `sourceRefs`");
    } else {
        return alternatives;
    }
    Vec::new()
}
