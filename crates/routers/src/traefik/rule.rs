//! Traefik's rule language: reading a rule as alternatives of conditions, and writing one with values kept as text.

use itertools::Itertools;
use laneway_api::pattern::escape;
use laneway_routing::condition::{Condition, Subject, Test, overlap};

/// A rule that exceeds either limit is read as one condition of which nothing is known.
const DEEPEST: usize = 32;
const MOST_ALTERNATIVES: usize = 256;

type Alternatives = Vec<Vec<Condition>>;

pub fn read(rule: &str) -> Alternatives {
    let mut parser = Parser { rest: rule };
    match parser.any(false, 0) {
        Some(read) if parser.rest.trim().is_empty() => read,
        _ => vec![vec![unknown(rule)]],
    }
}

fn unknown(written: &str) -> Condition {
    Condition::exact(Subject::Other(written.to_owned()), "")
}

struct Parser<'a> {
    rest: &'a str,
}

/// Negations are pushed down to the matchers as the text is read.
impl Parser<'_> {
    fn take(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    fn any(&mut self, negated: bool, depth: usize) -> Option<Alternatives> {
        let mut read = self.all(negated, depth)?;
        while self.take("||") {
            read = combine(read, self.all(negated, depth)?, negated)?;
        }
        Some(read)
    }

    fn all(&mut self, negated: bool, depth: usize) -> Option<Alternatives> {
        let mut read = self.one(negated, depth)?;
        while self.take("&&") {
            read = combine(read, self.one(negated, depth)?, !negated)?;
        }
        Some(read)
    }

    fn one(&mut self, negated: bool, depth: usize) -> Option<Alternatives> {
        if depth > DEEPEST {
            return None;
        } else if self.take("!") {
            return self.one(!negated, depth + 1);
        } else if self.take("(") {
            let inner = self.any(negated, depth + 1)?;
            return self.take(")").then_some(inner);
        }
        let (name, rest) = self.rest.split_once('(')?;
        let name = name.trim();
        if !name.chars().all(|c| c.is_ascii_alphabetic()) {
            return None;
        }
        self.rest = rest;
        let mut values = vec![self.text()?];
        while self.take(",") {
            values.push(self.text()?);
        }
        let Condition { subject, test } =
            matcher(name, &values).unwrap_or_else(|| unknown(&format!("{name}({values:?})")));
        let condition = Condition { subject, test: if negated { test.negated() } else { test } };
        self.take(")").then(|| vec![vec![condition]])
    }

    fn text(&mut self) -> Option<String> {
        if self.take("`") {
            let (text, rest) = self.rest.split_once('`')?;
            self.rest = rest;
            return Some(text.to_owned());
        }
        // Go's quoted strings are JSON's, but for some rare escapes.
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
        let text = strings.next()?.ok()?;
        self.rest = self.rest.get(strings.byte_offset()..)?;
        Some(text)
    }
}

fn combine(one: Alternatives, another: Alternatives, both: bool) -> Option<Alternatives> {
    if one.len() * another.len() > MOST_ALTERNATIVES {
        return None;
    } else if !both {
        return Some([one, another].concat());
    }
    let possible = one.iter().cartesian_product(&another).filter(|(left, right)| overlap(left, right));
    Some(possible.map(|(left, right)| [&left[..], right].concat()).collect())
}

fn matcher(name: &str, values: &[String]) -> Option<Condition> {
    let on = |subject: Subject, test: Test| Some(Condition { subject, test });
    let exact = |value: &String| Test::Exact(value.clone());
    match (name.to_lowercase().as_str(), values) {
        ("host", [host]) => match host.to_lowercase().strip_prefix('*') {
            Some(suffix) => on(Subject::Host, Test::regex(&format!("[^.]+{}", escape(suffix)), false)),
            None => on(Subject::Host, Test::Exact(host.to_lowercase())),
        },
        ("hostregexp", [regex]) => on(Subject::Host, Test::regex(regex, true)),
        ("method", [method]) => Some(Condition::method(&method.to_uppercase())),
        ("path", [path]) => on(Subject::Path, exact(path)),
        ("pathprefix", [prefix]) => on(Subject::Path, Test::Prefix(prefix.clone())),
        ("pathregexp", [regex]) => on(Subject::Path, Test::regex(regex, true)),
        ("header", [name, value]) => Some(Condition::header(name, exact(value))),
        ("headerregexp", [name, regex]) => Some(Condition::header(name, Test::regex(regex, true))),
        ("query" | "queryregexp", [name]) => on(Subject::Query(name.clone()), Test::Exact(String::new())),
        ("query", [name, value]) => on(Subject::Query(name.clone()), exact(value)),
        ("queryregexp", [name, regex]) => on(Subject::Query(name.clone()), Test::regex(regex, true)),
        _ => None,
    }
}

/// Nothing inside either form of quotes can end them.
fn quoted(text: &str) -> String {
    let needs_escapes = text.contains(|c: char| c == '`' || c.is_control());
    if needs_escapes { serde_json::Value::from(text).to_string() } else { format!("`{text}`") }
}

fn write(Condition { subject, test }: &Condition) -> String {
    let (matcher, name) = match subject {
        Subject::Header(name) => ("Header", Some(&name.0)),
        Subject::Query(name) => ("Query", Some(name)),
        Subject::Method => ("Method", None),
        _ => ("Path", None),
    };
    let form = match test {
        Test::Prefix(_) => "Prefix",
        Test::Regex(_) => "Regexp",
        _ => "",
    };
    let name = name.map(|name| format!("{}, ", quoted(name))).unwrap_or_default();
    format!("{matcher}{form}({name}{})", quoted(test.text()))
}

/// The user's rule, and one of `added`, and none of the rules that it would otherwise overtake.
pub fn narrowed<'a>(rule: &str, added: &Alternatives, overtaken: impl Iterator<Item = &'a str>) -> String {
    // Traefik takes no line break before a closing bracket.
    let rule = rule.trim();
    let mut parts = Vec::new();
    if !added.iter().any(Vec::is_empty) {
        let mut each = added.iter().map(|conditions| conditions.iter().map(write).join(" && "));
        parts.push(format!("({})", each.join(" || ")));
    }
    parts.extend(overtaken.map(|other| format!("!({})", other.trim())));
    if parts.is_empty() { rule.to_owned() } else { format!("({rule}) && {}", parts.join(" && ")) }
}
