//! Those of Argo's conditions that compare one result with constants.

use serde_json::{Value, json};

use crate::field::compact;

/// What passes.
#[derive(Debug, Default, PartialEq)]
pub struct Condition {
    /// The way into the result, as in a JSON pointer.
    pub pointer: String,
    pub equals: Option<Value>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// Whether it also said what an empty result or NaN means.
    pub judges_no_data: bool,
}

impl Condition {
    /// Of a `successCondition`, or with `fails` of a `failureCondition`.
    pub fn parse(text: &str, fails: bool) -> Option<Self> {
        let mut condition = Self::default();
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ").replace(" and ", "&&").replace(" or ", "||");
        let (joint, other) = if fails { ("||", "&&") } else { ("&&", "||") };
        let is_guard = |term: &&str| ["len(result)", "isNaN(", "isInf("].iter().any(|guard| term.contains(guard));
        let mut pointers = Vec::new();
        let alternatives = text.split("||").map(|all| all.split("&&").filter(|term| !is_guard(term)).collect());
        let alternatives: Vec<Vec<&str>> = alternatives.filter(|all: &Vec<&str>| !all.is_empty()).collect();
        let is_joined =
            |by: &str| if by == "||" { alternatives.len() > 1 } else { alternatives.iter().any(|all| all.len() > 1) };
        if is_joined(other) || alternatives.is_empty() {
            return None;
        }
        condition.judges_no_data = text.split(joint).flat_map(|part| part.split(other)).any(|term| is_guard(&term));
        for term in alternatives.concat() {
            pointers.push(condition.narrow(term.trim(), fails)?);
        }
        pointers.dedup();
        condition.pointer = pointers.pop().filter(|_| pointers.is_empty())?;
        Some(condition)
    }

    /// Returns what the term is about.
    fn narrow(&mut self, term: &str, fails: bool) -> Option<String> {
        let every = if fails { "any(result," } else { "all(result," };
        let inside = term.strip_prefix(every).and_then(|rest| rest.strip_suffix(')'));
        let term = inside.map_or(term.to_owned(), |inside| inside.trim_matches([' ', '{', '}']).replace('#', "result"));
        let pairs = [(">=", "<"), ("<=", ">"), ("==", "!="), ("!=", "=="), (">", "<="), ("<", ">=")];
        let split = pairs
            .iter()
            .find_map(|(sign, opposite)| Some((term.split_once(sign)?, if fails { opposite } else { sign })));
        let ((subject, constant), sign) = split.unwrap_or(((&term, "true"), if fails { &"!=" } else { &"==" }));
        let constant = constant.trim();
        let number = constant.parse::<f64>().ok().filter(|number| number.is_finite());
        let raise = |bound: Option<f64>, to: f64| Some(bound.map_or(to, |bound| bound.max(to)));
        let lower = |bound: Option<f64>, to: f64| Some(bound.map_or(to, |bound| bound.min(to)));
        match (*sign, number) {
            (">=", Some(number)) => self.min = raise(self.min, number),
            (">", Some(number)) => self.min = raise(self.min, number.next_up()),
            ("<=", Some(number)) => self.max = lower(self.max, number),
            ("<", Some(number)) => self.max = lower(self.max, number.next_down()),
            ("==", Some(number)) => (self.min, self.max) = (raise(self.min, number), lower(self.max, number)),
            ("==", None) if self.equals.is_none() => {
                self.equals = Some(serde_json::from_str(&constant.replace('\'', "\"")).ok()?)
            }
            _ => return None,
        }
        let subject = subject.trim();
        let converted = ["asFloat(", "asInt("].iter().find_map(|call| subject.strip_prefix(call)?.strip_suffix(')'));
        pointer(converted.unwrap_or(subject).strip_prefix("result")?)
    }

    pub fn written(&self, above: &str) -> Value {
        let field = format!("{above}{}", self.pointer);
        compact(json!({"field": field, "equals": self.equals, "min": self.min, "max": self.max}))
    }
}

/// A plain way such as `.data[0].ok` as a JSON pointer.
pub fn pointer(way: &str) -> Option<String> {
    let way = way.replace('[', ".").replace(']', "");
    let is_plain = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || c == '_');
    let mut keys = way.split('.');
    (keys.next() == Some("") && keys.all(is_plain)).then(|| way.replace('.', "/"))
}
