//! `validate`.

use serde_json::json;

use crate::{
    arguments::{Format, Place, Sources},
    output::{self, Failure, Outcome, count},
    reading::Reading,
};

pub async fn run(sources: &Sources, place: &Place, format: Format) -> Outcome {
    let Reading { setup, rollouts, problems, .. } = Reading::of(sources, place, false).await?;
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
