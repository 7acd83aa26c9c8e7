//! Flagger.

mod gateway;
mod metrics;
mod routing;
mod service;
mod steps;

use laneway_api::{json::Json, kind::Kind};
use serde_json::json;

use crate::{
    SCALED_OBJECT, Tool,
    field::{Field, Input},
    files::{Files, metadata, object},
    release::{self, ImportedRelease, workload_ref},
};

const GROUP: &str = "flagger.app";
const CANARY: Kind = Kind::known(GROUP, "Canary");
const METRIC_TEMPLATE: Kind = Kind::known(GROUP, "MetricTemplate");

pub const TOOL: Tool = Tool {
    owns: |kind| kind.group == GROUP,
    translate: |files| files.all_given(&CANARY).into_iter().for_each(|input| _ = canary(files, input)),
    known: &[
        ("MetricTemplate", "its bounds are in a Canary, and none here uses it", "import the two together"),
        ("alerts AlertProvider", "Flagger's alerts are not read", "give the Rollout `notifications`"),
        ("suspend", "a release is not paused by its manifest", "use `laneway pause`"),
        ("sessionAffinity", "users are not kept on one version", "give `sticky`, on a router that has it"),
        ("stepWeightPromotion", "the promotion moves all traffic at once", "add `setWeight` steps"),
        ("primaryReadyThreshold canaryReadyThreshold", "a step waits for all the pods that it needs", "remove it"),
        ("primaryScalerQueries primaryScalerReplicas", "one autoscaler sizes both versions", "put this into it"),
        ("primary canary", "the versions have no lasting Services of their own", "put this under `apex`"),
        ("disableTLS insecureSkipVerify", "certificates are always verified", "put `ca.crt` into a `secretRef`"),
    ],
};

/// A Canary, and what all its parts need to know of it.
struct Canary<'a> {
    spec: Field<'a>,
    target: &'a str,
    /// The name of the Service that callers use.
    apex: &'a str,
    /// Without its version.
    provider: &'a str,
}

impl Canary<'_> {
    /// The Service at which Flagger's tests reach the canary.
    fn preview(&self) -> String {
        format!("{}-canary", self.apex)
    }
}

fn canary<'a>(files: &mut Files<'a>, input: &'a Input) -> Option<()> {
    let metadata = metadata(input);
    let spec = input.spec();
    let target = release::deployment(&spec.get("targetRef"))?;
    let apex = spec.get("service").get("name").text().unwrap_or(target);
    let canary = Canary { spec: spec.clone(), target, apex, provider: provider(&spec) };
    service::add(files, &canary);
    let mut release = ImportedRelease::new(routing::read(files, &canary));
    steps::add(files, &canary, &mut release);
    autoscaler(files, &spec.get("autoscalerRef"));
    spec.get("revertOnDeletion").flag();
    spec.get("suspend").is(false);
    let spec = release.spec(json!({
        "workloadRef": workload_ref(target),
        "previewServiceRef": {"name": canary.preview()},
        "progressDeadline": spec.get("progressDeadlineSeconds").span(),
    }));
    files.add(input, object(&Kind::ROLLOUT, metadata, spec));
    Some(())
}

/// It already names the Deployment. Between releases, Flagger has KEDA keep that at zero.
fn autoscaler(files: &mut Files<'_>, reference: &Field<'_>) {
    const PAUSED: &str = "autoscaling.keda.sh/paused-replicas";
    reference.get("apiVersion").skip();
    let kind = reference.get("kind").text();
    let name = reference.get("name").text();
    let Some(name) = name.filter(|_| kind == Some(&SCALED_OBJECT.name)) else { return };
    if let Some(scaler) = files.edit(&SCALED_OBJECT, &reference.input.key.sibling(name)) {
        scaler.remove(&["metadata", "annotations", PAUSED]);
    }
    let remedy = format!("once the Canary is deleted, run `kubectl annotate scaledobject {name} {PAUSED}-`");
    reference.note("Flagger has paused it at zero pods", remedy);
}

fn provider<'a>(spec: &Field<'a>) -> &'a str {
    let named = spec.get("provider").text().and_then(|provider| provider.split(':').next());
    named.unwrap_or_else(|| {
        let has = |pointer: &str| spec.value.pointer(pointer).is_some();
        let signs =
            [("/ingressRef", "nginx"), ("/service/gatewayRefs", "gatewayapi"), ("/service/meshName", "appmesh")];
        let likely = signs.iter().find(|(pointer, _)| has(pointer)).map_or("istio", |(_, provider)| provider);
        let message = format!("it is left to Flagger's `-mesh-provider`, which is taken to be `{likely}`");
        spec.get("provider").note(message, "give it if that is wrong");
        likely
    })
}
