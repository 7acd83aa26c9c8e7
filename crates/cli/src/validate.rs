//! `validate`.

use laneway_api::{manifest, problem::Problem};
use laneway_core::setup::Setup;
use laneway_kubernetes::Offline;
use serde_json::json;

use crate::{
    arguments::{Files, Format},
    output::{self, Failure, Outcome, count},
};

pub fn read(files: &Files) -> (Setup, Vec<Problem>) {
    let (setup, mut problems) = match manifest::gather(&files.paths) {
        Ok(sources) => {
            let offline = Offline::default();
            Setup::read_with(&sources, |manifests, rollout| offline.problems(manifests, rollout))
        }
        Err(problems) => (Setup::default(), problems),
    };
    if problems.is_empty() && setup.manifests.ids().next().is_none() {
        let message = "there is no object here that Laneway reads";
        problems.push(Problem::in_file(files.paths[0].display().to_string(), message, "check the path").warning());
    }
    (setup, problems)
}

pub fn run(files: &Files, format: Format) -> Outcome {
    let (setup, problems) = read(files);
    let errors = problems.iter().filter(|problem| problem.is_error()).count();
    let objects = setup.manifests.ids().count();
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
