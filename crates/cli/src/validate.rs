//! `validate`.

use serde_json::json;

use crate::{
    arguments::{Format, Place, Sources},
    output::{self, Failure, Outcome, count},
    reading::Reading,
    target::connect,
};

pub async fn run(sources: &Sources, place: &Place, format: Format) -> Outcome {
    let Reading { setup, preview, rollouts, mut problems } = Reading::of(sources, place, false).await?;
    if sources.live || sources.paths.is_empty() {
        let cluster = connect(place).await?;
        for rollout in &rollouts {
            let found = preview.try_sources(&cluster, rollout).await;
            problems.extend(found.into_iter().map(|problem| setup.manifests.locate(problem)));
        }
    }
    let errors = problems.iter().filter(|problem| problem.is_error()).count();
    let objects = setup.manifests.ids().count().max(rollouts.len());
    match format {
        Format::Json => output::json(&json!({"valid": errors == 0, "objects": objects, "problems": problems})),
        Format::Text => {
            problems.iter().for_each(output::complain);
            let verdict =
                if errors == 0 { format!("valid: {}", count(objects, "object")) } else { count(errors, "error") };
            let warnings = problems.len() - errors;
            output::say(if warnings == 0 { verdict } else { format!("{verdict}, {}", count(warnings, "warning")) });
        }
    }
    if errors == 0 { Ok(()) } else { Err(Failure::Refused(Vec::new())) }
}
