//! The `webhook` check.

use std::time::Duration;

use laneway_api::{check::Webhook, evidence::Finding, json::Json, span::Span, variables::Landing};
use laneway_planner::checks::Measurement;
use serde_json::Value;

use crate::{
    client::{Post, shown},
    metric::out_of_bounds,
    requester::Requester,
};

/// A request could start a test, so this only connects.
pub async fn try_check(requester: &Requester, hook: &Webhook) -> Result<(), String> {
    let url = requester.fill(&hook.url, Landing::Url)?;
    let credentials = requester.credentials(hook.secret_ref.as_ref()).await?;
    let reached = requester.client.reach(&url, &credentials, Duration::from_secs(10)).await;
    reached.map_err(|why| format!("{}: {why}", shown(&url)))
}

pub async fn check(requester: &Requester, hook: &Webhook) -> Result<Measurement, String> {
    let body = Value::Object(hook.body.clone().map(|body| body.0).unwrap_or_default());
    let url = requester.fill(&hook.url, Landing::Url)?;
    let post = Post {
        url: url.clone(),
        headers: requester.fill_headers(&hook.headers)?,
        credentials: &requester.credentials(hook.secret_ref.as_ref()).await?,
        content_type: "application/json",
        body: requester.variables.fill_json(&body).map_err(|why| why.message)?.to_string(),
        timeout: hook.timeout.unwrap_or(Span::seconds(10)).duration(),
    };
    let reply = requester.client.post(post).await.map_err(|why| format!("{}: {why}", shown(&url)))?;
    let answered = format!("the webhook answered {}", reply.status.as_u16());
    if !reply.status.is_success() {
        return Ok(Measurement::new(Finding::Breach, answered));
    }
    let Some(condition) = &hook.condition else { return Ok(Measurement::new(Finding::Pass, answered)) };
    let json: Value = serde_json::from_slice(&reply.body?).map_err(|_| "the reply is not JSON")?;
    let field = &condition.field;
    let value = json.pointer(field).ok_or_else(|| format!("the reply has no `{field}`"))?;
    let differs = condition.equals.as_ref().filter(|wanted| !(wanted.is_within(value) && value.is_within(wanted)));
    let breach = match value.as_f64() {
        None if condition.min.is_some() || condition.max.is_some() => return Err(format!("`{field}` is no number")),
        number => differs
            .map(|wanted| format!("not {wanted}"))
            .or_else(|| out_of_bounds(number?, condition.min, condition.max)),
    };
    Ok(match breach {
        Some(how) => Measurement::new(Finding::Breach, format!("`{field}` in the reply is {how}")),
        None => Measurement::new(Finding::Pass, answered),
    })
}
