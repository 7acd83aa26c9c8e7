//! Keeping a parser within its time, memory and stack, whatever the text.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser};

/// Deeper than any reader goes, so that it is the reader which refuses.
const DEEPEST: usize = 256;

/// Parsers recurse with large frames, and the caller's stack may be small.
pub fn on_large_stack<T: Send>(parse: impl FnOnce() -> T + Send) -> Option<T> {
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(32 << 20).spawn_scoped(scope, parse).ok()?.join().ok()
    })
}

/// The values of some YAML so far.
#[derive(Clone, Copy, Default)]
pub struct Values {
    pub all: usize,
    /// Those that aliases stand for.
    pub aliased: usize,
}

/// The line and column at which the text has too many values. They are counted, and none is built.
pub fn outgrown_at(text: &str, are_too_many: impl Fn(Values) -> bool) -> Option<(u64, u64)> {
    let mut values = Values::default();
    let mut sizes = HashMap::new();
    let mut open = Vec::new();
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        match event {
            Event::Scalar { .. } => values.all += 1,
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push((anchor_id, values.all));
                values.all += 1;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let (anchor, before) = open.pop()?;
                sizes.insert(anchor, values.all - before);
            }
            Event::Alias { anchor_id, .. } => {
                let size = sizes.get(&anchor_id).copied().unwrap_or(1);
                values = Values { all: values.all + size, aliased: values.aliased + size };
            }
            _ => {}
        }
        if are_too_many(values) {
            return Some((span.start.line() as u64, span.start.col() as u64 + 1));
        } else if open.len() > DEEPEST {
            break;
        }
    }
    None
}
