//! What a rule makes of a request's path.

use laneway_api::text::UrlPath;

/// The path of a rewrite or a redirect.
#[derive(Clone, Debug, Hash)]
pub enum PathEdit {
    Full(UrlPath),
    Prefix(UrlPath),
}

/// The prefix that a rule matches, and its edit of the path. By default the path stays as it is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rewrite<'a> {
    pub prefix: &'a str,
    pub edit: Option<&'a PathEdit>,
}
