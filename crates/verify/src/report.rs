//! What the checks found.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Outcome {
    Passed,
    /// `doctor` has found a router, and has not tested it.
    Found,
    Warning,
    Failed,
    /// Laneway refuses the feature on this router, so no release can rely on it.
    Unsupported,
    /// The check could not be made, or does not apply.
    Skipped,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub result: Outcome,
    pub message: String,
}

impl Outcome {
    pub fn because(self, message: impl Into<String>) -> Finding {
        Finding { result: self, message: message.into() }
    }
}

/// A check either passes and says what it saw, or ends early with another finding.
pub type Checked<T = String> = Result<T, Finding>;

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    #[serde(flatten)]
    pub finding: Finding,
}

pub struct Report {
    pub checks: Vec<Check>,
    /// How long the router took to follow a change, at most.
    pub follow_seconds: Option<f64>,
    /// Is given each check as it ends, since a whole run takes minutes.
    on_check: fn(&Check),
}

impl Report {
    pub fn new(on_check: fn(&Check)) -> Self {
        Self { checks: Vec::new(), follow_seconds: None, on_check }
    }

    /// Returns whether the check passed.
    pub(crate) fn add(&mut self, name: &'static str, checked: Checked) -> bool {
        let has_passed = checked.is_ok();
        let finding = checked.map_or_else(|finding| finding, |message| Outcome::Passed.because(message));
        let check = Check { name, finding };
        (self.on_check)(&check);
        self.checks.push(check);
        has_passed
    }

    pub fn failed(&self) -> Vec<&'static str> {
        self.checks.iter().filter(|check| check.finding.result == Outcome::Failed).map(|check| check.name).collect()
    }
}
