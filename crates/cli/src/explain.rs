//! `explain`.

use laneway_api::problem::Problem;
use laneway_core::{
    proxy::{Destination, Explanation, explain},
    request::Request,
};

use crate::{
    arguments::{Explain, Format},
    output::{self, Failure, Outcome},
    validate,
};

pub fn run(options: &Explain, format: Format) -> Outcome {
    let request = Request::new(&options.method, &options.url, &options.headers);
    let request = request.map_err(|invalid| Failure::usage(invalid.message, invalid.remedy))?;
    let (setup, problems) = validate::read(&options.files);
    if problems.iter().any(Problem::is_error) {
        return Err(problems.into());
    }
    problems.iter().for_each(output::complain);
    let most = setup.manifests.rollouts.values().map(|rollout| rollout.spec.all_steps().len()).max().unwrap_or(0);
    if options.step > most {
        return Err(Failure::usage(
            format!("no Rollout has a step {}", options.step),
            format!("give `--step` from 0 to {most}"),
        ));
    }
    let proxies = setup.topology.proxies(&setup.overlays_after(options.step));
    let explanation =
        explain(&proxies, &request).map_err(|invalid| Failure::refused(invalid.message, invalid.remedy))?;
    match format {
        Format::Json => output::json(&explanation),
        Format::Text => _ = output::say(text(&explanation)),
    }
    Ok(())
}

fn text(explanation: &Explanation) -> String {
    let line = |label: &str, to: &Destination| format!("{label:8} {} ({}) {}", to.service, to.version, to.weight);
    let mut lines = vec![format!("route    {}", explanation.route.as_deref().unwrap_or("none"))];
    lines.extend(explanation.status.map(|status| format!("answer   {status}")));
    lines.extend(explanation.backends.iter().map(|backend| line("backend", backend)));
    lines.extend(explanation.mirrors.iter().map(|mirror| line("mirror", mirror)));
    lines.extend(
        explanation
            .why
            .iter()
            .enumerate()
            .map(|(index, why)| format!("{:8} {why}", if index == 0 { "because" } else { "" })),
    );
    lines.join("\n")
}
