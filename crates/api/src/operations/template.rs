//! Paths with parameters, such as `/orders/{id}` or `/files/{name}.json`.

use std::{cmp::Reverse, fmt, sync::Arc};

use itertools::Itertools;
use percent_encoding::{AsciiSet, percent_decode_str, percent_encode};

use crate::{
    pattern::escape,
    problem::{Invalid, quoted},
    variables::RESERVED,
};

const LONGEST: usize = 1024;
/// What cannot stand for itself in a segment.
const ENCODED: &AsciiSet =
    &RESERVED.remove(b':').remove(b'@').remove(b'$').remove(b'(').remove(b')').remove(b',').remove(b'=');

/// A request's path may have one more `/` at its end, as most servers take it for the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Template {
    segments: Arc<[Segment]>,
    /// Whether anything may follow.
    is_prefix: bool,
}

/// Decoded text, with a parameter between each two parts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Segment(Vec<Vec<u8>>);

fn decoded(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

impl Segment {
    fn parse(text: &str) -> Option<Self> {
        let mut pieces = text.split('{');
        let mut parts = vec![pieces.next()?];
        for piece in pieces {
            let (_, after) = piece.split_once('}').filter(|(name, _)| !name.is_empty())?;
            parts.push(after);
        }
        let segment = Self(parts.iter().copied().map(decoded).collect());
        let is_odd = parts.iter().any(|part| part.contains(['}', '?', '#']))
            || segment.0.iter().flatten().any(|b| b"/\\".contains(b) || b.is_ascii_control());
        (!is_odd && !matches!(segment.literal(), Some(b"." | b".."))).then_some(segment)
    }

    pub fn parts(&self) -> &[Vec<u8>] {
        &self.0
    }

    pub fn literal(&self) -> Option<&[u8]> {
        if let [only] = &self.0[..] { Some(only) } else { None }
    }

    fn is_empty(&self) -> bool {
        self.literal() == Some(b"")
    }

    /// A parameter is never empty.
    fn matches(&self, text: &[u8]) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.literal() == Some(text) };
        let inside = text.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
        let past = |rest: &'_ [u8], part: &Vec<u8>| (1..=rest.len()).find(|at| rest[*at..].starts_with(part));
        let rest = inside.and_then(|inside| {
            middle.iter().try_fold(inside, |rest, part| past(rest, part).map(|at| &rest[at + part.len()..]))
        });
        rest.is_some_and(|rest| !rest.is_empty())
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (&self.0[..], &other.0[..]) {
            ([literal], _) => other.matches(literal),
            (_, [literal]) => self.matches(literal),
            ([start, .., end], [other_start, .., other_end]) => {
                (start.starts_with(other_start) || other_start.starts_with(start))
                    && (end.ends_with(other_end) || other_end.ends_with(end))
            }
            _ => false,
        }
    }

    /// With `parameter` for each, and its parts as `part` writes them.
    fn written(&self, parameter: &str, part: impl Fn(&[u8]) -> String) -> String {
        self.0.iter().map(|text| part(text)).join(parameter)
    }
}

/// A character that is not a letter, a digit or `-._~` may come percent-encoded, even after normalisation.
fn expression_of(part: &[u8]) -> String {
    let of_byte = |byte: &u8| match char::from(*byte) {
        c if c.is_ascii_alphanumeric() || "-._~".contains(c) => escape(&c.to_string()),
        c if c.is_ascii_graphic() && !"%?#".contains(c) => format!("(?:{}|(?i:%{byte:02x}))", escape(&c.to_string())),
        _ => format!("(?i:%{byte:02x})"),
    };
    part.iter().map(of_byte).collect()
}

impl Template {
    pub fn exact(text: &str) -> Result<Self, Invalid> {
        Self::parse(text, false)
    }

    pub fn prefix(text: &str) -> Result<Self, Invalid> {
        Self::parse(text.strip_suffix('/').filter(|stem| !stem.is_empty()).unwrap_or(text), true)
    }

    fn parse(text: &str, is_prefix: bool) -> Result<Self, Invalid> {
        let segments = match text.strip_prefix('/') {
            Some("") => Some([].into()),
            Some(rest) if text.len() <= LONGEST && !text.contains("//") => {
                rest.split('/').map(Segment::parse).collect()
            }
            _ => None,
        };
        segments.map(|segments| Self { segments, is_prefix }).ok_or_else(|| {
            let remedy = format!(
                "start with `/`, close each `{{`, leave out `//`, `..`, `%2F`, `?` and `#`, and use at most {LONGEST} characters"
            );
            Invalid::new(format!("{} is not a path template", quoted(text)), remedy)
        })
    }

    /// Every path.
    pub fn any() -> Self {
        Self { segments: [].into(), is_prefix: true }
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub fn is_prefix(&self) -> bool {
        self.is_prefix
    }

    pub fn has_parameters(&self) -> bool {
        self.segments.iter().any(|segment| segment.literal().is_none())
    }

    pub fn matches(&self, path: &str) -> bool {
        let mut given = path.split('/').skip(1);
        let begins = self.segments.iter().all(|own| given.next().is_some_and(|text| own.matches(&decoded(text))));
        begins && (self.is_prefix || matches!((given.next(), given.next()), (None | Some(""), None)))
    }

    /// Whether some path matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (short, long) = if self.segments.len() <= other.segments.len() { (self, other) } else { (other, self) };
        let rest = &long.segments[short.segments.len()..];
        (short.is_prefix || rest.iter().all(Segment::is_empty))
            && short.segments.iter().zip(long.segments.iter()).all(|(ours, theirs)| ours.overlaps(theirs))
    }

    /// The least is the most specific: from left to right, text comes before a parameter.
    pub fn specificity(&self) -> impl Ord + use<> {
        let of =
            |each: &Segment| (u8::from(each.literal().is_none()), Reverse(each.0.iter().map(Vec::len).sum::<usize>()));
        let depth = if self.is_prefix { self.segments.len() } else { 0 };
        (Reverse(depth), self.segments.iter().map(of).chain([(2, Reverse(0))]).collect_vec())
    }

    /// The paths that match once their prefix `from` has been replaced with `to`.
    pub fn before_rewrite(&self, from: &Self, to: &Self) -> Option<Self> {
        let is_reached = self.overlaps(to) && (self.is_prefix || self.segments.len() >= to.segments.len());
        let segments = from.segments.iter().chain(self.segments.iter().skip(to.segments.len())).cloned();
        is_reached.then(|| Self { segments: segments.collect(), is_prefix: self.is_prefix })
    }

    /// In RE2, for a normalised path. It matches no `?`, so it can be followed by an expression for the query.
    pub fn expression(&self) -> String {
        let segments = self.segments.iter().map(|each| format!("/{}", each.written("[^/?]+", expression_of)));
        segments.chain([if self.is_prefix { "(?:/[^?]*)?" } else { "/?" }.to_owned()]).collect()
    }

    /// The same, where any run of slashes and encoded slashes stands for one.
    pub fn decoding_expression(&self) -> String {
        const SLASHES: &str = "(?:/|%(?i:2f|5c))+";
        const PARAMETER: &str = "(?:[^/?%]|%(?i:[^25/?]|2[^f/?]|5[^c/?]))+";
        let segments = self.segments.iter().map(|each| format!("{SLASHES}{}", each.written(PARAMETER, expression_of)));
        let rest = if self.is_prefix { format!("(?:{SLASHES}[^?]*)?") } else { format!("(?:{SLASHES})?") };
        segments.chain([rest]).collect()
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encoded = |part: &[u8]| percent_encode(part, ENCODED).to_string();
        write!(f, "/{}", self.segments.iter().map(|each| each.written("{*}", encoded)).join("/"))
    }
}
