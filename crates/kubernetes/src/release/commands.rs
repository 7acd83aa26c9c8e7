//! The RolloutCommands that are addressed to the Rollout.

use laneway_api::{
    command::{CommandStatus, RolloutCommand},
    decode::decode,
    json::Json,
    kind::Kind,
    problem::Problem,
};
use laneway_manifest::as_declared;
use laneway_planner::observed::Command;
use serde_json::{Value, json};

use super::ReleaseView;
use crate::{
    names,
    store::IndexKey,
    write::{Seen, Write},
};

/// How many answered commands are kept, of those that the Rollout owns.
const KEPT: usize = 10;

fn is_answered(command: &Value) -> bool {
    command["status"]["applied"].is_boolean()
}

/// The answer that a command had before a restore dropped its status.
fn noted_answer(command: &Value) -> Option<CommandStatus> {
    serde_json::from_str(command["metadata"]["annotations"][names::ANSWER].as_str()?).ok()
}

/// Makes the status and the annotation say the same.
fn repeat_answer(command: &Value) -> Option<Write> {
    match (is_answered(command), noted_answer(command)) {
        (true, None) => {
            let annotations = json!({names::ANSWER: command["status"].to_string()});
            Some(Write::patch(command, json!({"metadata": {"annotations": annotations}})))
        }
        (false, Some(answer)) => Some(Write::Status(Seen::of(command), json!(answer))),
        _ => None,
    }
}

fn read(object: &Value) -> Result<Command, Vec<Problem>> {
    let spec = decode::<RolloutCommand>(&as_declared(object.clone()))?.spec;
    let problems = spec.problems(&object.key().namespace);
    let by = object["metadata"]["annotations"][names::GIVEN_BY].text_or("an unknown user").to_owned();
    if problems.is_empty() {
        Ok(Command { id: object["metadata"]["uid"].text().to_owned(), by, spec })
    } else {
        Err(problems)
    }
}

impl ReleaseView<'_> {
    /// Oldest first. Times are whole seconds, so within one the order of writing decides.
    fn addressed(&self) -> Vec<Value> {
        let key = &self.release_object.intent.key;
        let mut commands = self.reader.find(&Kind::COMMAND, Some(&key.namespace), IndexKey::For(key.name.clone()));
        commands.sort_by_cached_key(|command| {
            let metadata = &command["metadata"];
            (
                metadata["creationTimestamp"].text().to_owned(),
                metadata["resourceVersion"].text().parse().unwrap_or(0_u64),
            )
        });
        commands
    }

    pub(super) fn commands(&self) -> Vec<Command> {
        self.addressed()
            .iter()
            .filter(|command| !is_answered(command) && noted_answer(command).is_none())
            .filter_map(|command| read(command).ok())
            .collect()
    }

    pub(super) fn answer(&self, id: &str, answer: &CommandStatus) -> Option<Write> {
        let command = self.addressed().into_iter().find(|one| one["metadata"]["uid"] == id)?;
        if is_answered(&command) {
            return repeat_answer(&command);
        }
        Some(Write::Status(Seen::of(&command), json!(answer)))
    }

    /// Refuses what cannot be read, and deletes what is old. One from Git is left: it would come back, and be obeyed again.
    pub(super) fn tidy_commands(&self) -> Option<Write> {
        let commands = self.addressed();
        if let Some(write) = commands.iter().find_map(repeat_answer) {
            return Some(write);
        }
        let (answered, waiting): (Vec<Value>, Vec<Value>) = commands.into_iter().partition(is_answered);
        let refusal = waiting.iter().find_map(|command| {
            let message = read(command).err()?.first()?.to_string();
            Some(Write::Status(Seen::of(command), json!(CommandStatus { applied: false, message })))
        });
        let uid = &self.release_object.object["metadata"]["uid"];
        let is_owned =
            |command: &&Value| command["metadata"]["ownerReferences"].items().iter().any(|one| one["uid"] == *uid);
        refusal.or_else(|| answered.iter().rev().filter(is_owned).nth(KEPT).map(Write::delete))
    }
}
