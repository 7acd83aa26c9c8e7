//! What the text of a query says about its answer: how old its data can be, and whether "no series" means "no failure".

use std::{ops::Range, time::Duration};

use itertools::Itertools;
use laneway_api::{json::Json, span::Span};
use promql_parser::{
    label::{MatchOp, Matcher},
    parser::{Expr, VectorSelector, parse},
};
use serde_json::Value;

/// How far back Prometheus looks for a series' latest sample.
const LOOKBACK: Duration = Duration::from_secs(300);

/// The data that a query reads. A selector with `offset` or `@` is a baseline, and is meant to be old.
#[derive(Debug, Default, PartialEq)]
pub struct Reach {
    /// Its longest range.
    pub range: Duration,
    /// The selectors that have no range, and so give each series' latest sample, however old.
    pub instant: Vec<String>,
}

impl Reach {
    /// A query in another dialect than PromQL is taken to read as far back as an instant one can.
    pub fn of(query: &str) -> Self {
        let Ok(expression) = parse(query) else { return Self { range: LOOKBACK, instant: Vec::new() } };
        let mut reach = Self::default();
        reach.add(&expression, Duration::ZERO);
        reach
    }

    /// `outer` is the range of the subqueries around it.
    fn add(&mut self, expression: &Expr, outer: Duration) {
        let is_current = |selector: &VectorSelector| selector.offset.is_none() && selector.at.is_none();
        match expression {
            Expr::Aggregate(aggregate) => self.add(&aggregate.expr, outer),
            Expr::Unary(unary) => self.add(&unary.expr, outer),
            Expr::Paren(inner) => self.add(&inner.expr, outer),
            Expr::Binary(binary) => {
                self.add(&binary.lhs, outer);
                self.add(&binary.rhs, outer);
            }
            Expr::Call(call) => call.args.args.iter().for_each(|argument| self.add(argument, outer)),
            Expr::Subquery(subquery) if subquery.offset.is_none() && subquery.at.is_none() => {
                self.add(&subquery.expr, outer.saturating_add(subquery.range));
            }
            Expr::MatrixSelector(matrix) if is_current(&matrix.vs) => {
                let range = outer.saturating_add(matrix.range).saturating_add(recorded_range(&matrix.vs));
                self.range = self.range.max(range);
            }
            Expr::VectorSelector(selector) if is_current(selector) => {
                self.range = self.range.max(outer.saturating_add(recorded_range(selector)));
                self.instant.push(written(selector.name.as_deref(), &selector.matchers.matchers));
            }
            _ => {}
        }
    }
}

/// By convention a recording rule's name ends in its range, as in `job:errors:rate5m`.
fn recorded_range(selector: &VectorSelector) -> Duration {
    let operations = selector.name.as_deref().and_then(|name| name.rsplit_once(':')).map_or("", |(_, last)| last);
    let ranges = operations.split('_').map(|word| word.trim_start_matches(|letter: char| letter.is_ascii_alphabetic()));
    ranges.filter_map(|range| range.parse::<Span>().ok()).map(Span::duration).max().unwrap_or_default()
}

fn written<'a>(name: Option<&str>, matchers: impl IntoIterator<Item = &'a Matcher>) -> String {
    // A string in JSON is one in PromQL too.
    let matcher = |Matcher { name, op, value }: &Matcher| format!("{name}{op}{}", Value::from(value.as_str()));
    format!("{}{{{}}}", name.unwrap_or_default(), matchers.into_iter().map(matcher).join(","))
}

/// What to make of a `failures` query that matches nothing for either version.
#[derive(Debug, PartialEq)]
pub enum NoFailures {
    /// It would match the failed requests among the `requests`.
    Sound,
    /// It is sound if this selector, which is for every version, has ever matched.
    IfSeen(String),
    /// It could not match, for this reason.
    Unsound(String),
}

fn selector(query: &str) -> Option<VectorSelector> {
    let Ok(Expr::VectorSelector(selector)) = parse(query) else { return None };
    Some(selector)
}

/// `failures` is the query for the canary, and then that for stable. `series` are what `requests` gives for the canary.
pub fn no_failures(requests: &str, failures: [&str; 2], series: &[Value]) -> NoFailures {
    let (Some(requests), [Some(own), Some(stables)]) = (selector(requests), failures.map(selector)) else {
        return NoFailures::Unsound("it is not a selector that Laneway can read".to_owned());
    };
    let matches_some =
        |matcher: &Matcher| series.iter().any(|found| matcher.is_match(found["metric"][&matcher.name].text()));
    let (shared, of_version): (Vec<&Matcher>, Vec<&Matcher>) =
        own.matchers.matchers.iter().partition(|matcher| stables.matchers.matchers.contains(matcher));
    if let Some(wrong) = of_version.iter().find(|matcher| !matches_some(matcher)) {
        return NoFailures::Unsound(format!("its `{}` fits none of the canary's requests", wrong.name));
    }
    if own.name == requests.name {
        let values = |label: &str| series.iter().filter_map(|found| found["metric"][label].as_str()).collect_vec();
        let would_match =
            |matcher: &&Matcher| matches_some(matcher) || matches_a_failure(matcher, &values(&matcher.name));
        if shared.iter().all(would_match) {
            return NoFailures::Sound;
        }
    }
    let has_label = of_version.iter().map(|label| Matcher::new(MatchOp::NotEqual, &label.name, "")).collect_vec();
    NoFailures::IfSeen(written(own.name.as_deref(), shared.into_iter().chain(&has_label)))
}

/// Whether `matcher` takes in some status of failure, written as these values of its label are.
fn matches_a_failure(matcher: &Matcher, values: &[&str]) -> bool {
    let is_negative = matches!(matcher.op, MatchOp::NotEqual | MatchOp::NotRe(_));
    let matches_name = |names: &[&str]| names.iter().any(|name| matcher.is_match(name));
    let matches_code = |mut codes: Range<u16>| codes.any(|code| matcher.is_match(&code.to_string()));
    values.iter().any(|value| match value.as_bytes() {
        _ if is_negative => true,
        [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'] => matches_code(400..600),
        [b'1'..=b'5', b'x', b'x'] => matches_name(&["4xx", "5xx"]),
        [b'0'..=b'9'] | [b'1', b'0'..=b'6'] => matches_code(1..17),
        b"OK" => matches_name(&["Unknown", "Internal", "Unavailable", "UNKNOWN", "INTERNAL", "UNAVAILABLE"]),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_query_reaches_back_by_its_ranges_and_not_by_its_baselines() {
        let cases = [
            ("sum(rate(a[1m])) / sum(rate(b{c=\"[1h]\"}[90s]))", 90, 0),
            ("max_over_time(rate(a[1m])[10m:30s])", 660, 0),
            ("rate(a[1m]) / rate(a[1h] offset 1w)", 60, 0),
            ("sum by (pod) (up{job=\"a\"}) - b offset 1d", 0, 1),
            ("job:errors:ratio_rate5m{job=\"a\"}", 300, 1),
            ("rate(a)", 300, 0),
        ];
        for (query, seconds, instant) in cases {
            let reach = Reach::of(query);
            assert_eq!((reach.range.as_secs(), reach.instant.len()), (seconds, instant), "{query}");
        }
    }

    #[test]
    fn no_series_of_failures_is_believed_only_of_a_query_that_could_match() {
        let series = [json!({"metric": {"pod": "new-1", "code": "200", "outcome": "fine", "job": "shop"}})];
        let verdict = |failures: &str| {
            let [canary, stable] = ["new-.*", "old-.*"].map(|pods| failures.replace("PODS", pods));
            no_failures(r#"requests{pod=~"new-.*"}"#, [&canary, &stable], &series)
        };
        for sound in [r#"code=~"5..""#, r#"job="shop",code="503""#, r#"outcome!="fine""#] {
            assert_eq!(verdict(&format!(r#"requests{{pod=~"PODS",{sound}}}"#)), NoFailures::Sound, "{sound}");
        }
        for slip in [r#"code=~"5xx""#, r#"code="5..""#, r#"status=~"5..""#, r#"job="shpo",code="503""#] {
            assert!(matches!(verdict(&format!(r#"requests{{pod=~"PODS",{slip}}}"#)), NoFailures::IfSeen(_)), "{slip}");
        }
        assert!(matches!(verdict(r#"reqests{pod=~"PODS",code=~"5.."}"#), NoFailures::IfSeen(_)));
        assert!(matches!(verdict(r#"requests{pod="PODS",code=~"5.."}"#), NoFailures::Unsound(_)));
    }
}
