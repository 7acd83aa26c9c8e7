//! Laneway's GatewayClass, and the status of every class that names its controller.

use laneway_api::{gateway, json::Json, kind::Kind, meta::Key};
use serde_json::{Value, json};

use super::{
    gather::is_ours,
    status::{ACCEPTED, Condition, conditions, write, write_conditions},
};
use crate::{
    cluster::resource,
    names,
    store::{Access, IndexKey, Reader},
    write::Write,
};

/// The features whose tests pass in Gateway API's conformance suite. The specification wants them sorted.
const FEATURES: &[&str] = &[
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayHTTPListenerIsolation",
    "GatewayHTTPSListenerDetectMisdirectedRequests",
    "GatewayInfrastructurePropagation",
    "GatewayPort8080",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteBackendRequestHeaderModification",
    "HTTPRouteBackendTimeout",
    "HTTPRouteCORS",
    "HTTPRouteDestinationPortMatching",
    "HTTPRouteHostRewrite",
    "HTTPRouteMethodMatching",
    "HTTPRouteNamedRouteRule",
    "HTTPRouteParentRefPort",
    "HTTPRoutePathRedirect",
    "HTTPRoutePathRewrite",
    "HTTPRoutePortRedirect",
    "HTTPRouteQueryParamMatching",
    "HTTPRouteRequestMirror",
    "HTTPRouteRequestMultipleMirrors",
    "HTTPRouteRequestPercentageMirror",
    "HTTPRouteRequestTimeout",
    "HTTPRouteResponseHeaderModification",
    "HTTPRouteSchemeRedirect",
    "ReferenceGrant",
];

/// The class is created once its definition exists.
pub fn writes(reader: &Reader<'_>) -> Vec<Write> {
    let (access, own) = reader.look_up(&Kind::GATEWAY_CLASS, &Key::new("", gateway::CLASS));
    if access != Access::Ready {
        return Vec::new();
    }
    let classes = reader.each(&Kind::GATEWAY_CLASS, None, IndexKey::All).filter(|class| is_ours(&class["spec"]));
    let mut writes = Vec::from_iter(classes.filter_map(|class| status(&class)));
    if own.is_none() {
        writes.push(Write::Create(json!({
            "apiVersion": resource(&Kind::GATEWAY_CLASS).api_version,
            "kind": Kind::GATEWAY_CLASS.name,
            "metadata": {"name": gateway::CLASS, "labels": {names::INSTALLED: "true"}},
            "spec": {"controllerName": gateway::CONTROLLER},
        })));
    }
    writes
}

fn status(class: &Value) -> Option<Write> {
    let refuse = |reason: &str, why: String| write_conditions(class, [Condition::unmet(ACCEPTED, reason, why)]);
    if class.name() != gateway::CLASS {
        let why = format!("metadata.name: Laneway serves one class; give your Gateways the class `{}`", gateway::CLASS);
        return refuse("Unsupported", why);
    }
    if !class["spec"]["parametersRef"].is_null() {
        return refuse("InvalidParameters", "spec.parametersRef: it takes none; remove it".to_owned());
    }
    // Definitions before version 1.4 drop the list. So the condition counts it, and decides alone when to write.
    let accepted = Condition::met(ACCEPTED).saying(&format!("it supports {} features", FEATURES.len()));
    let conditions = conditions(class, &class["status"], [accepted]);
    if class["status"]["conditions"] == conditions {
        return None;
    }
    let features = Vec::from_iter(FEATURES.iter().map(|name| json!({"name": name})));
    write(class, json!({"conditions": conditions, "supportedFeatures": features}))
}
