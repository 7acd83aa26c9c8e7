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

use crate::{context::ReleaseContext, model::owners::owners_of, names, store::IndexKey, write::Write};

/// How many answered commands are kept, of those that the Rollout owns.
const KEPT: usize = 10;

fn is_answered(command: &Value) -> bool {
    command["status"]["applied"].is_boolean()
}

/// The answer that a command had before a restore dropped its status.
fn noted_answer(command: &Value) -> Option<CommandStatus> {
    serde_json::from_str(command.annotation(names::ANSWER)?).ok()
}

/// Makes the status and the annotation say the same.
fn repeat_answer(command: &Value) -> Option<Write> {
    match (is_answered(command), noted_answer(command)) {
        (true, None) => {
            let annotations = json!({names::ANSWER: command["status"].to_string()});
            Some(Write::patch(command, json!({"metadata": {"annotations": annotations}})))
        }
        (false, Some(answer)) => Some(Write::status(command, answer)),
        _ => None,
    }
}

fn read(object: &Value) -> Result<Command, Vec<Problem>> {
    let spec = decode::<RolloutCommand>(&as_declared(object.clone()))?.spec;
    let problems = spec.problems(object.namespace());
    let by = object.annotation(names::GIVEN_BY).unwrap_or("an unknown user").to_owned();
    if problems.is_empty() { Ok(Command { id: object.uid().to_owned(), by, spec }) } else { Err(problems) }
}

/// Oldest first. Times are whole seconds, so within one the order of writing decides.
fn addressed(release: &ReleaseContext<'_>) -> Vec<Value> {
    let name = IndexKey::For(release.intent.key.name.clone());
    let mut commands = release.reader.find(&Kind::COMMAND, Some(release.namespace()), name);
    commands.sort_by_cached_key(|command| (command.created(), command.resource_version().parse().unwrap_or(0_u64)));
    commands
}

pub fn unanswered(release: &ReleaseContext<'_>) -> Vec<Command> {
    let mut commands = addressed(release);
    commands.retain(|command| !is_answered(command) && noted_answer(command).is_none());
    commands.iter().filter_map(|command| read(command).ok()).collect()
}

pub fn answer(release: &ReleaseContext<'_>, id: &str, answer: &CommandStatus) -> Option<Write> {
    let command = addressed(release).into_iter().find(|command| command.uid() == id)?;
    if is_answered(&command) { repeat_answer(&command) } else { Some(Write::status(&command, answer)) }
}

/// Refuses what cannot be read, and deletes what is old. One from Git is left: it would come back, and be obeyed again.
pub fn tidy(release: &ReleaseContext<'_>) -> Option<Write> {
    let commands = addressed(release);
    if let Some(write) = commands.iter().find_map(repeat_answer) {
        return Some(write);
    }
    let (answered, waiting): (Vec<Value>, Vec<Value>) = commands.into_iter().partition(is_answered);
    let refusal = waiting.iter().find_map(|command| {
        let message = read(command).err()?.first()?.to_string();
        Some(Write::status(command, CommandStatus { applied: false, message }))
    });
    let is_owned = |command: &&Value| owners_of(command).iter().any(|owner| owner.uid == release.object.object.uid());
    refusal.or_else(|| answered.iter().rev().filter(is_owned).nth(KEPT).map(Write::delete))
}
