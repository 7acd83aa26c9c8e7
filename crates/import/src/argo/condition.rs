//! Those of Argo's conditions that compare one result with constants.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::field::compact;

/// The results that pass.
#[derive(Debug, Default, PartialEq)]
pub struct Condition {
    /// The part of the result that is compared, as a JSON pointer.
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
        let text = text.split_whitespace().join(" ").replace(" and ", "&&").replace(" or ", "||");
        let is_guard = |term: &str| ["len(result)", "isNaN(", "isInf("].iter().any(|guard| term.contains(guard));
        let alternatives = text.split("||").map(|all| all.split("&&").filter(|term| !is_guard(term)).collect_vec());
        let alternatives = alternatives.filter(|terms| !terms.is_empty()).collect_vec();
        // Bounds can say that all comparisons must hold, or that any one is a failure.
        let fits = if fails { alternatives.iter().all(|terms| terms.len() == 1) } else { alternatives.len() == 1 };
        if !fits || alternatives.is_empty() {
            return None;
        }
        let mut condition = Self { judges_no_data: is_guard(&text), ..Self::default() };
        let pointers = alternatives.iter().flatten().map(|term| condition.narrow(term.trim(), fails));
        condition.pointer = pointers.collect::<Option<Vec<_>>>()?.into_iter().all_equal_value().ok()?;
        Some(condition)
    }

    /// Adds one comparison. Returns the pointer to what it compares.
    fn narrow(&mut self, term: &str, fails: bool) -> Option<String> {
        let every = if fails { "any(result," } else { "all(result," };
        let inside = term.strip_prefix(every).and_then(|rest| rest.strip_suffix(')'));
        let term = inside.map_or(term.to_owned(), |inside| inside.trim_matches([' ', '{', '}']).replace('#', "result"));
        let pairs = [(">=", "<"), ("<=", ">"), ("==", "!="), ("!=", "=="), (">", "<="), ("<", ">=")];
        // A term without a sign stands for `term == true`.
        let (sign, opposite) = pairs.into_iter().find(|(sign, _)| term.contains(sign)).unwrap_or(("==", "!="));
        let (subject, constant) = term.split_once(sign).unwrap_or((&term, "true"));
        let constant = constant.trim();
        let number = constant.parse::<f64>().ok().filter(|number| number.is_finite());
        let raise = |bound: Option<f64>, to: f64| Some(bound.map_or(to, |bound| bound.max(to)));
        let lower = |bound: Option<f64>, to: f64| Some(bound.map_or(to, |bound| bound.min(to)));
        match (if fails { opposite } else { sign }, number) {
            (">=", Some(number)) => self.min = raise(self.min, number),
            (">", Some(number)) => self.min = raise(self.min, number.next_up()),
            ("<=", Some(number)) => self.max = lower(self.max, number),
            ("<", Some(number)) => self.max = lower(self.max, number.next_down()),
            ("==", Some(number)) => {
                self.min = raise(self.min, number);
                self.max = lower(self.max, number);
            }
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

/// A plain path such as `.data[0].ok` as a JSON pointer.
pub fn pointer(path: &str) -> Option<String> {
    let path = path.replace('[', ".").replace(']', "");
    let is_plain = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || c == '_');
    let mut keys = path.split('.');
    (keys.next() == Some("") && keys.all(is_plain)).then(|| path.replace('.', "/"))
}
