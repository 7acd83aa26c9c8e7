//! `import`.

use laneway_manifest as manifest;

use crate::{
    arguments::{Format, Import},
    output::{self, Failure, Outcome, count},
    reading::Reading,
};

pub fn run(options: &Import, format: Format) -> Outcome {
    let imported = laneway_import::import(&manifest::gather(&options.files.paths)?);
    for note in &imported.notes {
        output::note(format!("note: {note}"));
    }
    for loss in &imported.losses {
        output::complain(&if options.allow_lossy { loss.clone().warning() } else { loss.clone() });
    }
    let printed = imported.result?;
    let refusals = Reading::errors_in(&printed.yaml);
    if !refusals.is_empty() {
        return Err(Vec::from_iter(refusals.into_iter().map(laneway_import::of_the_result)).into());
    }
    if !options.allow_lossy && !imported.losses.is_empty() {
        let message = format!("{} cannot be carried over", count(imported.losses.len(), "thing"));
        return Err(Failure::refused(message, "change the files, or accept that with `--allow-lossy`"));
    }
    output::print(format, printed.yaml.trim_end(), &output::list(&printed.objects));
    Ok(())
}
