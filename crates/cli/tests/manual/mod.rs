//! The fenced blocks of the manual's pages.

use std::{fs, path::PathBuf};

pub fn root() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Those in one language, each with the rest of its fence's line.
pub fn blocks(page: &str, language: &str) -> Vec<(String, String)> {
    let text = fs::read_to_string(root().join(page)).unwrap();
    let fenced = text.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let own =
        fenced.filter_map(|(fence, body)| Some((fence.strip_prefix(language)?.trim().to_owned(), format!("{body}\n"))));
    own.collect()
}

pub fn script(page: &str) -> String {
    blocks(page, "sh").into_iter().map(|(_, body)| body).collect()
}
