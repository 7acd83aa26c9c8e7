//! From JSON to a typed value, with every mistake named by its field.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::problem::{Problem, join, quoted, suggest};

const MOST_PROBLEMS: usize = 25;

/// Serde stops at the first mistake, so each one is cut out of a copy and the rest is read again.
pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, Vec<Problem>> {
    let mut error = match serde_path_to_error::deserialize(value) {
        Ok(typed) => return Ok(typed),
        Err(error) => error,
    };
    let mut pruned = Pruned { value: value.clone(), cut: BTreeSet::new(), kept: BTreeMap::new() };
    let mut problems = Vec::new();
    for _ in 0..MOST_PROBLEMS * 8 {
        let path: Vec<&Segment> = error.path().iter().collect();
        let (field, found) = pruned.cut(&path);
        // A whole that fails after losing a part only echoes that part's mistake.
        let echo = pruned
            .cut
            .iter()
            .any(|part| part.strip_prefix(&field).is_some_and(|rest| field.is_empty() || rest.starts_with(['.', '['])));
        if !echo {
            problems.push(describe(&field, &error.inner().to_string()));
        }
        pruned.cut.insert(field);
        if !found || problems.len() >= MOST_PROBLEMS {
            break;
        }
        match serde_path_to_error::deserialize::<_, T>(&pruned.value) {
            Ok(_) => break,
            Err(next) => error = next,
        }
    }
    Err(problems)
}

struct Pruned {
    value: Value,
    cut: BTreeSet<String>,
    /// The original indexes of the items that each shortened list still has.
    kept: BTreeMap<String, Vec<usize>>,
}

impl Pruned {
    /// Removes the value at `path`. Returns its field as the user wrote it, and whether it was there.
    fn cut(&mut self, path: &[&Segment]) -> (String, bool) {
        let mut field = String::new();
        let mut node = &mut self.value;
        for (depth, segment) in path.iter().enumerate() {
            let last = depth + 1 == path.len();
            let child = match (segment, node) {
                (Segment::Seq { index }, Value::Array(items)) => {
                    let kept = self.kept.entry(field.clone()).or_insert_with(|| (0..items.len()).collect());
                    let Some(original) = kept.get(*index) else { break };
                    field = format!("{field}[{original}]");
                    if last {
                        kept.remove(*index);
                        items.remove(*index);
                        return (field, true);
                    }
                    items.get_mut(*index)
                }
                (Segment::Map { key } | Segment::Enum { variant: key }, Value::Object(fields)) => {
                    field = join(&field, key);
                    if last {
                        return (field, fields.remove(key).is_some());
                    }
                    fields.get_mut(key)
                }
                _ => None,
            };
            let Some(child) = child else { break };
            node = child;
        }
        (field, false)
    }
}

/// Serde's wording, as a message and a remedy.
fn describe(field: &str, error: &str) -> Problem {
    for (prefix, what, otherwise) in
        [("unknown field `", "field", "remove it"), ("unknown variant `", "value", "change it")]
    {
        let Some(rest) = error.strip_prefix(prefix) else { continue };
        let (name, known) = rest.rsplit_once("`, expected ").or(rest.rsplit_once("`, there ")).unwrap_or((rest, ""));
        let remedy = suggest(name, known.split('`').skip(1).step_by(2), otherwise);
        return Problem::new(field, format!("unknown {what} {}", quoted(name)), remedy);
    }
    if error.starts_with("missing field") {
        return Problem::new(field, error, "add it");
    }
    let mismatch = ["invalid type: ", "invalid value: "].iter().find_map(|prefix| error.strip_prefix(prefix));
    if let Some((found, expected)) = mismatch.and_then(|rest| rest.rsplit_once(", expected ")) {
        let scalar = ["integer", "floating", "boolean"].iter().any(|kind| found.starts_with(kind));
        let remedy = match expected {
            "a string" if scalar => "put it in quotes",
            "a string" if field.ends_with(".inline") => "write `inline: |`, and indent the text below it",
            "struct By" => "give `{source: true}`, `{header: NAME}` or `{claim: NAME}`",
            "a string" | "variant identifier" | "string or map" => "give one piece of text",
            "a sequence" => "give a list, with `- ` before each item or `[…]` around them",
            "a boolean" => "give `true` or `false`",
            "a nonzero u16" => "give a port from 1 to 65535",
            "a nonzero u32" => "give a whole number from 1, without quotes",
            "u16" | "u32" | "u64" | "i64" => "give a whole number in range, without quotes",
            "f64" => "give a number, without quotes",
            _ if expected.starts_with("struct") || expected == "a map" => "give a mapping of fields, or `{}`",
            _ => "see the field's description",
        };
        let found: String = found.replace("sequence", "a list").replace("map", "a mapping").chars().take(100).collect();
        return Problem::new(field, format!("{found} does not belong here"), remedy);
    }
    let (message, remedy) = error.rsplit_once("; ").unwrap_or((error, "correct the value"));
    Problem::new(field, message, remedy)
}

pub fn at_most<T>(most: usize, field: &str, items: &[T]) -> Option<Problem> {
    (items.len() > most)
        .then(|| Problem::new(field, format!("it has {} items", items.len()), format!("use at most {most}")))
}

/// The indexes of the items whose key an earlier item has too.
pub fn repeats<K: Ord>(keys: impl IntoIterator<Item = K>) -> Vec<usize> {
    let mut seen = BTreeSet::new();
    keys.into_iter().enumerate().filter_map(|(index, key)| (!seen.insert(key)).then_some(index)).collect()
}

/// A problem for each item of the field `list` whose name an earlier item has too. `noun` says what an item is.
pub fn repeated_names<K: Ord>(list: &str, noun: &str, names: impl IntoIterator<Item = K>) -> Vec<Problem> {
    let message = format!("an earlier {noun} has this name");
    repeats(names).iter().map(|index| Problem::new(format!("{list}[{index}].name"), &message, "rename one")).collect()
}
