//! What the built-in router writes to the cluster, and the conditions that all its statuses share.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use laneway_api::{gateway, json::Json, meta::ObjectId, problem::Problem};
use laneway_envoy::Rejection;
use serde_json::{Value, json};

use super::{
    Compiled, background_writes::Failures, deploy, envoy::Envoy, gateway_class, gather::is_ours, istio,
    istio_security::OnIstio, policy_inputs, versions,
};
use crate::{
    store::Reader,
    write::{Seen, Write},
};

pub const ACCEPTED: &str = "Accepted";
/// A proxy has taken this generation. The next leader goes by it to tell what is known to be good.
pub const PROGRAMMED: &str = "Programmed";
const LONGEST_MESSAGE: usize = 2000;

/// What the statuses are worked out from.
pub struct Facts<'a> {
    pub reader: &'a Reader<'a>,
    pub compiled: &'a Compiled,
    pub failures: Failures,
    /// For each AuthenticationPolicy that Istio is to carry.
    pub on_istio: BTreeMap<ObjectId, OnIstio>,
    pub stuck: BTreeMap<String, Rejection>,
}

pub struct Condition {
    name: &'static str,
    pub holds: bool,
    reason: String,
    message: String,
}

impl Condition {
    pub fn met(name: &'static str) -> Self {
        Self { name, holds: true, reason: name.to_owned(), message: String::new() }
    }

    pub fn unmet(name: &'static str, reason: &str, message: impl Into<String>) -> Self {
        Self { name, holds: false, reason: reason.to_owned(), message: message.into() }
    }

    /// It holds unless there is a problem.
    pub fn unless<'a>(name: &'static str, problems: impl IntoIterator<Item = &'a Problem>) -> Self {
        let mut problems = problems.into_iter().peekable();
        let Some(first) = problems.peek() else { return Self::met(name) };
        let reason = format!("{:?}", first.reason);
        Self::unmet(name, &reason, problems.map(in_own_status).join(". "))
    }

    pub fn holding(self, holds: bool) -> Self {
        Self { holds, ..self }
    }

    pub fn because(self, reason: &str) -> Self {
        Self { reason: reason.to_owned(), ..self }
    }

    pub fn saying(self, more: &str) -> Self {
        let between = if self.message.is_empty() || more.is_empty() { "" } else { ". " };
        Self { message: format!("{}{between}{more}", self.message), ..self }
    }
}

/// A problem as the status of its own object says it.
pub fn in_own_status(problem: &Problem) -> String {
    Problem { object: None, ..problem.clone() }.to_string()
}

/// The conditions of `object` as they are stored. One that has not changed keeps its time from `before`.
pub fn conditions(object: &Value, before: &Value, wanted: impl IntoIterator<Item = Condition>) -> Value {
    let stored = |Condition { name, holds, reason, message }| {
        let status = if holds { "True" } else { "False" };
        let same = before["conditions"].items().iter().find(|old| old["type"] == name && old["status"] == status);
        let since =
            same.map_or_else(|| json!(format!("{:.0}", Timestamp::now())), |old| old["lastTransitionTime"].clone());
        let message = &message[..message.floor_char_boundary(LONGEST_MESSAGE)];
        let generation = &object["metadata"]["generation"];
        json!({"type": name, "status": status, "reason": reason, "message": message, "observedGeneration": generation, "lastTransitionTime": since})
    };
    wanted.into_iter().map(stored).collect()
}

/// Whether Laneway has said so of the object as it is now.
pub fn holds(object: &Value, name: &str) -> bool {
    let parents = object["status"]["parents"].items().iter().filter(|parent| is_ours(parent));
    let mut all = parents.chain([&object["status"]]).flat_map(|status| status["conditions"].items());
    let generation = &object["metadata"]["generation"];
    all.any(|found| found["type"] == name && found["status"] == "True" && found["observedGeneration"] == *generation)
}

pub fn write(object: &Value, status: Value) -> Option<Write> {
    (object["status"] != status).then(|| Write::Status(Seen::of(object), status))
}

/// For a status that has nothing but conditions.
pub fn write_conditions(object: &Value, wanted: impl IntoIterator<Item = Condition>) -> Option<Write> {
    write(object, json!({"conditions": conditions(object, &object["status"], wanted)}))
}

impl<'a> Facts<'a> {
    /// The status of a route needs no more.
    pub fn of_routes(reader: &'a Reader<'a>, compiled: &'a Compiled) -> Self {
        Self { reader, compiled, failures: Failures::new(), on_istio: BTreeMap::new(), stuck: BTreeMap::new() }
    }

    /// Why an object that was made for another could not be written.
    pub fn failure(&self, made: &ObjectId) -> Option<Problem> {
        Some(Problem::general(self.failures.get(made)?, "see the controller's log"))
    }

    pub fn problems(&self, id: &ObjectId) -> impl Iterator<Item = &Problem> {
        self.compiled.problems.get(id).into_iter().flatten().filter(|problem| problem.is_error())
    }

    /// With what serves in its place, if it is refused.
    pub fn accepted<'p>(&self, id: &ObjectId, problems: impl IntoIterator<Item = &'p Problem>) -> Condition {
        let accepted = Condition::unless(ACCEPTED, problems);
        match self.compiled.choices.get(id).and_then(|choice| choice.fallback()?.generation()) {
            Some(generation) if !accepted.holds => accepted.saying(&format!("Generation {generation} stays in force")),
            _ => accepted,
        }
    }

    pub fn programmed(&self, id: &ObjectId, accepted: bool) -> Condition {
        match self.compiled.choices.get(id) {
            _ if !accepted => Condition::unmet(PROGRAMMED, "Invalid", "it is not accepted"),
            Some(choice) if choice.is_proven => Condition::met(PROGRAMMED),
            _ => Condition::unmet(PROGRAMMED, "Pending", "no proxy has taken it yet"),
        }
    }

    /// All but those for routes.
    pub fn writes(&self, envoy: &Envoy) -> Vec<Write> {
        let Self { reader, compiled, .. } = self;
        let mut writes = versions::keep(reader, &compiled.choices, &compiled.carried_policies());
        writes.extend(policy_inputs::store_keys(reader, &compiled.keys, &compiled.topology, &compiled.declared));
        writes.extend(gateway_class::writes(reader));
        writes.extend(deploy::abandoned(reader));
        for (id, choice) in compiled.choices.iter().filter(|(id, _)| id.kind == gateway::KIND) {
            if let Some((gateway, listeners)) = choice.object().zip(compiled.topology.listeners(&id.key)) {
                writes.extend(deploy::writes(reader, &gateway, listeners, envoy));
            }
        }
        let on_istio = istio::render(reader, compiled, &mut writes);
        writes.extend(self.gateways());
        writes.extend(self.standing(&on_istio));
        writes
    }
}
