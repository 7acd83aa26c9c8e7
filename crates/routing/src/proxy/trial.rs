//! Which version of each object the proxies are given, so that one that is refused holds up no other.
//!
//! Envoy refuses a whole resource, which many objects share. The objects that have changed in it go back to their last
//! good version, and are then let in one at a time.

use std::collections::BTreeMap;

use laneway_api::meta::ObjectId;

#[derive(Clone, Debug, PartialEq)]
pub enum TrialOutcome {
    /// It has been in every publication from this one on.
    Offered(u64),
    /// A proxy has taken it.
    Proven,
    /// It was refused together with others.
    Waiting,
    Refused(String),
}

struct Trial<Version> {
    latest: Version,
    outcome: TrialOutcome,
    good: Option<Version>,
}

pub struct Trials<Version>(BTreeMap<ObjectId, Trial<Version>>);

impl<Version> Default for Trials<Version> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<Version: Clone + PartialEq> Trials<Version> {
    /// Notes an object as it is for the publication `number`. `remembered` gives its last good version if it is new here.
    /// Returns the copy that is kept.
    pub fn offer(
        &mut self,
        id: &ObjectId,
        latest: &Version,
        number: u64,
        remembered: impl FnOnce() -> Option<Version>,
    ) -> &Version {
        let trial = |good: Option<Version>| {
            let outcome =
                if good.as_ref() == Some(latest) { TrialOutcome::Proven } else { TrialOutcome::Offered(number) };
            Trial { latest: latest.clone(), outcome, good }
        };
        let known = self.0.entry(id.clone()).or_insert_with(|| trial(remembered()));
        if known.latest != *latest {
            *known = trial(known.good.take());
        }
        &known.latest
    }

    pub fn retain(&mut self, exists: impl Fn(&ObjectId) -> bool) {
        self.0.retain(|id, _| exists(id));
    }

    pub fn forget(&mut self, id: &ObjectId) {
        self.0.remove(id);
    }

    pub fn outcome(&self, id: &ObjectId) -> Option<&TrialOutcome> {
        self.0.get(id).map(|trial| &trial.outcome)
    }

    pub fn good(&self, id: &ObjectId) -> Option<&Version> {
        self.0.get(id)?.good.as_ref()
    }

    /// A proxy has acknowledged the publication `number`, with these objects in it. Returns those that this proves.
    pub fn accepted<'a>(&mut self, number: u64, objects: impl IntoIterator<Item = &'a ObjectId>) -> Vec<ObjectId> {
        // Few are on offer, and the objects may be tens of thousands.
        let mut offered = BTreeMap::from_iter(self.0.iter_mut().filter(|(_, trial)| trial.is_offered_in(number)));
        let mut proven = Vec::new();
        for id in objects {
            if offered.is_empty() {
                break;
            }
            if let Some(trial) = offered.remove(id) {
                trial.outcome = TrialOutcome::Proven;
                trial.good = Some(trial.latest.clone());
                proven.push(id.clone());
            }
        }
        proven
    }

    /// A proxy refuses a resource of the publication `number`, in which these objects' parts have changed. Returns
    /// whether any can be to blame.
    pub fn refused(&mut self, number: u64, objects: &[ObjectId], why: &str) -> bool {
        let suspects = self.0.iter_mut().filter(|(id, trial)| trial.is_offered_in(number) && objects.contains(id));
        let mut suspects = Vec::from_iter(suspects.map(|(_, trial)| trial));
        let outcome = if suspects.len() == 1 { TrialOutcome::Refused(why.to_owned()) } else { TrialOutcome::Waiting };
        for trial in &mut suspects {
            trial.outcome = outcome.clone();
        }
        !suspects.is_empty()
    }

    /// Lets the next of those that wait into the publication `number`. Returns whether there was one.
    pub fn admit_next(&mut self, number: u64) -> bool {
        let next = self.0.values_mut().find(|trial| trial.outcome == TrialOutcome::Waiting);
        let Some(trial) = next else { return false };
        trial.outcome = TrialOutcome::Offered(number);
        true
    }

    pub fn is_anything_waiting(&self) -> bool {
        self.0.values().any(|trial| trial.outcome == TrialOutcome::Waiting)
    }
}

impl<Version> Trial<Version> {
    fn is_offered_in(&self, number: u64) -> bool {
        matches!(self.outcome, TrialOutcome::Offered(since) if since <= number)
    }
}
