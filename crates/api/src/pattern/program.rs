//! Counting the instructions that RE2 compiles an expression to.

use regex_syntax::{
    hir::{Class, ClassUnicode, Hir, HirKind, Repetition},
    utf8::Utf8Sequences,
};

/// Every program can fail, match, and search for its start.
const FIXED: usize = 4;
/// RE2 has a short form for "any character beyond ASCII".
const BEYOND_ASCII: usize = 6;
/// Repeating what may be empty takes more jumps.
const EMPTY_REPEAT: usize = 3;

pub fn size(tree: &Hir) -> usize {
    let parts = match tree.kind() {
        HirKind::Concat(parts) => parts.as_slice(),
        _ => std::slice::from_ref(tree),
    };
    // Anchors at either end become flags of the program.
    let is_anchor = |part: &&Hir| matches!(part.kind(), HirKind::Look(look) if "Az".contains(look.as_char()));
    let first = parts.iter().take_while(is_anchor).count();
    let last = parts.len() - parts.iter().rev().take_while(is_anchor).count();
    FIXED + sequence(parts.get(first..last).unwrap_or_default())
}

fn instructions(tree: &Hir) -> usize {
    match tree.kind() {
        HirKind::Empty | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Unicode(ranges)) => class(ranges),
        HirKind::Class(Class::Bytes(ranges)) => ranges.ranges().len(),
        HirKind::Capture(group) => instructions(&group.sub) + 2,
        HirKind::Concat(parts) => sequence(parts),
        HirKind::Alternation(branches) => branches.iter().map(|branch| instructions(branch) + 1).sum(),
        HirKind::Repetition(repetition) => repeated(repetition),
    }
}

fn sequence(parts: &[Hir]) -> usize {
    let mut parts = Vec::from_iter(parts);
    // RE2 joins `.*.*` into `.*`.
    parts.dedup_by(|next, first| next == first && is_starred_class(first));
    parts.into_iter().map(instructions).sum()
}

fn is_starred_class(tree: &Hir) -> bool {
    let HirKind::Repetition(Repetition { min: 0, max: None, sub, .. }) = tree.kind() else { return false };
    matches!(sub.kind(), HirKind::Class(_))
}

/// A count is unrolled, and each copy that may be left out needs a jump.
fn repeated(Repetition { min, max, sub, .. }: &Repetition) -> usize {
    let jump = if sub.properties().minimum_len() == Some(0) { 1 + EMPTY_REPEAT } else { 1 };
    let (copies, jumps) = match max {
        Some(max) => (*max, max.saturating_sub(*min)),
        None => ((*min).max(1), 1),
    };
    copies as usize * instructions(sub) + jumps as usize * jump
}

fn class(class: &ClassUnicode) -> usize {
    let has = |letter: char| class.iter().any(|range| (range.start()..=range.end()).contains(&letter));
    // One instruction then takes both cases.
    let folds = ('a'..='z').all(|letter| has(letter) == has(letter.to_ascii_uppercase()));
    let mut count = 0;
    for range in class.iter() {
        let start = range.start();
        let end = range.end();
        if folds && start.is_ascii_uppercase() && end.is_ascii_uppercase() {
            continue;
        }
        if start <= '\u{80}' && end == char::MAX {
            count += usize::from(start.is_ascii()) + BEYOND_ASCII;
        } else {
            count += Utf8Sequences::new(start, end).map(|bytes| bytes.len()).sum::<usize>();
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use crate::pattern::Pattern;

    /// Each size is what `ProgramSize` of RE2 2025-11-05 gives.
    #[test]
    fn the_estimate_is_never_below_re2s_own_count_and_close_to_it() {
        let sizes = [
            ("a", 5),
            (".*.*.*.*", 12),
            ("[^/]+", 13),
            ("(?:ab|cd|ef)", 10),
            ("(?i)abc", 7),
            (r"\w", 7),
            (".{1,21}", 192),
            (".{1,22}", 201),
            ("[a-z]{196}", 200),
            ("[a-z0-9-]{1,63}", 255),
            ("[0-9a-f]{128}", 260),
            (r#"^(?:(?:.*; *)?beta="?yes"?(?:;.*)?)$"#, 38),
            ("^(?:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$", 76),
            ("^(?:.*(Android|iPhone|iPad).*)$", 35),
        ];
        for (source, size) in sizes {
            let estimate = source.parse::<Pattern>().unwrap().re2_program_size();
            assert!((size..=size + 10).contains(&estimate), "{source}: {estimate} for {size}");
        }
    }
}
