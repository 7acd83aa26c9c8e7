//! `explain`.

use laneway_api::meta::{DEFAULT_NAMESPACE, Ref};
use laneway_routing::{
    explanation::{Destination, Explanation},
    lane,
    proxy::{Overlay, Proxy, explain, explain_call},
    request::Request,
};

use crate::{
    arguments::{Explain, Format, Place},
    output::{self, Failure, Outcome},
    reading::Reading,
};

pub async fn run(options: &Explain, place: &Place, format: Format) -> Outcome {
    let request = Request::new(&options.method, &options.url, &options.headers).map_err(Failure::Usage)?;
    let reading = Reading::of(&options.sources, place, true).await?.checked(options.step)?;
    let overlays = reading.setup.overlays_after(options.step.unwrap_or(0));
    let is_before_release = options.step.is_none() && reading.rollouts.iter().any(|rollout| rollout.status.is_none());
    let explanation = answer(reading, &overlays, &request, options.from.as_ref(), options.step)?;
    output::print(format, text(&explanation), &explanation);
    if is_before_release && format == Format::Text {
        output::note("these are the routes before any release; `--step N` shows them after step N");
    }
    Ok(())
}

/// `overlays` are the tables of local releases. Those of a cluster follow from `step`, or else from their status.
pub fn answer(
    Reading { setup, preview, mut rollouts, .. }: Reading,
    overlays: &[Overlay],
    request: &Request,
    from: Option<&Ref>,
    step: Option<usize>,
) -> Outcome<Explanation> {
    let proxies = setup.proxies(overlays, &mut Vec::new());
    let mut explanation = match (from, explain(&proxies, request)) {
        (Some(from), _) if setup.local => call(&proxies, from, request)?,
        (_, Ok(explanation)) => explanation,
        // Where no listener of the built-in router fits, another router's route may.
        (_, Err(invalid)) => {
            let explanation = preview.explain(request, from, step)?;
            if !proxies.is_empty() && explanation.route.is_none() {
                return Err(invalid.into());
            }
            explanation
        }
    };
    // After a given step, every member is taken to have changed.
    if step.is_some() {
        for rollout in &mut rollouts {
            rollout.status = None;
        }
    }
    explanation.members = rollouts.iter().flat_map(|lane| lane::versions(lane, request, &explanation)).collect();
    Ok(explanation)
}

fn call(proxies: &[Proxy], from: &Ref, request: &Request) -> Outcome<Explanation> {
    let key = from.key_from(DEFAULT_NAMESPACE);
    let sidecar = proxies.iter().find(|proxy| proxy.owner.key == key && proxy.outbound.is_some());
    let sidecar = sidecar.ok_or_else(|| {
        Failure::refused(format!("no workload {key} calls through a sidecar"), "give it `sidecar.outbound`")
    })?;
    let why = vec![format!("the sidecar of {key} knows no Service {}, so the call passes through", request.host)];
    Ok(explain_call(sidecar, proxies, request).unwrap_or(Explanation { why, ..Explanation::default() }))
}

fn text(explanation: &Explanation) -> String {
    let line = |label: &str, to: &Destination| format!("{label:8} {} ({}) {}", to.service, to.version, to.weight);
    let mut lines = vec![format!("route    {}", explanation.route.as_deref().unwrap_or("none"))];
    if let Some(operation) = &explanation.operation {
        lines.push(format!("calls    {operation}"));
    }
    lines.extend(explanation.policies.iter().map(|policy| format!("policy   {policy}")));
    if let Some(status) = explanation.status {
        lines.push(format!("answer   {status}"));
    }
    lines.extend(explanation.backends.iter().map(|backend| line("backend", backend)));
    lines.extend(explanation.mirrors.iter().map(|mirror| line("mirror", mirror)));
    lines.extend(explanation.members.iter().map(|member| line("member", member)));
    for (index, why) in explanation.why.iter().enumerate() {
        lines.push(format!("{:8} {why}", if index == 0 { "because" } else { "" }));
    }
    lines.join("\n")
}
