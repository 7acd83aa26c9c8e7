//! Why a release cannot go on without help.

use std::fmt;

/// The reason on a release's `Stalled` condition and on its Events. The names are a stable interface, and
/// `docs/guides/troubleshooting.md` gives the cause and the remedy of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StallReason {
    Aborted,
    DeadlineExceeded,
    EntryTaken,
    Forbidden,
    InvalidSpec,
    MissingKind,
    NameTaken,
    NoMatchingRule,
    NotFound,
    NotRouted,
    NoWebhook,
    OverQuota,
    PausedByUser,
    PromotionFailed,
    Rejected,
    /// A failure that is expected to pass by itself. It never reaches the condition.
    Retrying,
    RouteRefused,
    SelectorMismatch,
    SharedService,
    SourceUnavailable,
    StableLost,
    StateNotWritable,
    TagTaken,
    Unsupported,
    WorkloadTaken,
    WriteRefused,
}

impl fmt::Display for StallReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
