//! What the importer knows of each tool that it reads.

use laneway_api::kind::Kind;

use crate::{field::KnownLoss, files::Files};

pub struct Tool {
    /// Whether a kind is the tool's, and so has no place in the result.
    pub owns: fn(&Kind) -> bool,
    pub translate: fn(&mut Files<'_>),
    /// What is said of a field that the translation has left.
    pub known: &'static [KnownLoss],
}
