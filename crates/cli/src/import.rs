//! `import`.

use clap::Args;
use laneway_api::{
    manifest::{self, Source},
    problem::Problem,
};
use laneway_core::setup::Setup;
use laneway_kubernetes::Preview;
use serde_json::json;

use crate::{
    arguments::{Files, Format},
    output::{self, Failure, Outcome, count},
};

#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    files: Files,
    /// Print the manifests even if something cannot be carried over
    #[arg(long)]
    allow_lossy: bool,
}

pub fn run(options: &Import, format: Format) -> Outcome {
    let imported = laneway_import::import(&manifest::gather(&options.files.paths)?);
    imported.notes.iter().for_each(|note| output::note(format!("note: {note}")));
    for loss in &imported.losses {
        output::complain(&if options.allow_lossy { loss.clone().warning() } else { loss.clone() });
    }
    let printed = imported.result?;
    let refusals = errors_in(&printed.yaml);
    if !refusals.is_empty() {
        return Err(Vec::from_iter(refusals.into_iter().map(laneway_import::of_the_result)).into());
    }
    if !options.allow_lossy && !imported.losses.is_empty() {
        let message = format!("{} cannot be carried over", count(imported.losses.len(), "thing"));
        return Err(Failure::refused(message, "change the files, or accept that with `--allow-lossy`"));
    }
    match format {
        Format::Text => _ = output::say(printed.yaml.trim_end()),
        Format::Json => output::json(&json!({"apiVersion": "v1", "kind": "List", "items": printed.objects})),
    }
    Ok(())
}

/// What `validate` would refuse, such as a step that the router cannot take.
fn errors_in(yaml: &str) -> Vec<Problem> {
    let files = [Source { text: yaml.to_owned(), ..Source::default() }];
    let mut preview = None;
    let (setup, mut problems) = Setup::read_with(&files, Setup::seems_local, |manifests, rollout| {
        preview.get_or_insert_with(|| Preview::new(manifests, None)).problems(rollout, false)
    });
    if !setup.local {
        problems.extend(preview.unwrap_or_else(|| Preview::new(&setup.manifests, None)).built_in_problems());
    }
    problems.retain(Problem::is_error);
    problems
}
