//! The workloads that are still held when Laneway goes. No webhook will be there to resume one for its next template,
//! so each gets stable's template back and is resumed, and the API server itself refuses the one that was never released.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use laneway_api::{digest::digest, json::Json, kind::Kind, meta::Key};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    cluster::{Cluster, Error, resource},
    config::content,
    field_managers::replace_unowned,
    model::{
        config::{self, Renames, Role},
        deployment::{spec, template},
        hold::{resume, set_free},
        in_place,
        owners::is_controlled_by,
        template::Template,
    },
    names,
    workload::in_place::revisions,
    writer::Writer,
};

/// The label of the policies that stay.
const UNRELEASED: &str = "laneway.dev/unreleased";

/// Returns the name of the policy that refuses the held template.
pub async fn put_back(cluster: &Cluster, workload: &Value) -> Result<String, Error> {
    let key = workload.key();
    let kind = Kind::of(workload);
    let mut stable = stable_template(cluster, workload).await?;
    let renames = to_originals(cluster, &key, &stable).await?;
    config::rename(&mut stable, &renames);

    let held = Template::read(template(workload));
    let name = format!("laneway-unreleased-{}", digest(&(&key, &held.revision())));
    if Template::read(&stable).digest != held.digest {
        for object in refusal(&name, workload) {
            match cluster.create(&object).await {
                Ok(_) | Err(Error::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
        await_refusal(cluster, workload, &name).await?;
    }
    let writer = Writer::without_lease(cluster.clone(), Arc::default(), Duration::from_secs(60));
    let before = cluster.get(&kind, &key).await?.ok_or(Error::NotFound)?;
    let mut after = before.clone();
    after.put(&["spec", "template"], stable);
    set_free(&mut after);
    replace_unowned(&writer, &before, after).await?;
    Ok(name)
}

/// With the names of its copies.
async fn stable_template(cluster: &Cluster, workload: &Value) -> Result<Value, Error> {
    let is_stable = |template: &Value| workload.label(names::STABLE) == Some(&Template::read(template).revision().name);
    let is_deployment = Kind::of(workload) == Kind::DEPLOYMENT;
    let kind = if is_deployment { Kind::REPLICA_SET } else { Kind::CONTROLLER_REVISION };
    let mut own = cluster.list(&kind, workload.namespace(), "").await?;
    own.retain(|object| is_controlled_by(object, workload));
    if !is_deployment {
        let templates = own.iter().flat_map(|object| revisions::as_recorded(workload, in_place::template_of(object)));
        return templates.into_iter().find(is_stable).ok_or(Error::NotFound);
    }
    let stable = own.iter().max_by_key(|set| (is_stable(template(set)), spec(set).replicas));
    let mut stable = template(stable.ok_or(Error::NotFound)?).clone();
    stable.remove(&["metadata", "labels", names::HASH]);
    Ok(stable)
}

/// A template needs a copy only where the user's own object is gone, or has content that was never released.
async fn to_originals(cluster: &Cluster, workload: &Key, template: &Value) -> Result<Renames, Error> {
    let mut renames = Renames::new();
    for copy in config::references(template).into_iter().filter(|used| used.role() != Role::Original) {
        let original = copy.original();
        let get = async |name: &str| cluster.get(&copy.kind.metadata(), &workload.sibling(name)).await;
        let (Some(copied), Some(current)) = (get(&copy.name).await?, get(&original.name).await?) else { continue };
        if content::is_same(&copied, &current) {
            renames.insert(copy, original);
        }
    }
    Ok(renames)
}

/// An API server takes a moment to load a policy.
async fn await_refusal(cluster: &Cluster, workload: &Value, policy: &str) -> Result<(), Error> {
    let mut resumed = workload.clone();
    resume(&mut resumed);
    let resuming = json!(json_patch::diff(workload, &resumed));
    for _ in 0..100 {
        match cluster.dry().patch(&Kind::of(workload), &workload.key(), &resuming).await {
            Err(error) if error.to_string().contains(policy) => return Ok(()),
            _ => sleep(Duration::from_millis(200)).await,
        }
    }
    Err(Error::Unavailable(format!("the ValidatingAdmissionPolicy {policy} has not come into force")))
}

/// A policy and its binding. They let the template through if it is paused, has a Rollout again, or runs already.
fn refusal(name: &str, workload: &Value) -> [Value; 2] {
    let key = workload.key();
    let mut template = template(workload).clone();
    template.remove(&["metadata", "creationTimestamp"]);
    let is_paused = |object: &str| match Kind::of(workload) {
        kind if kind == Kind::DEPLOYMENT => format!("{object}.spec.?paused.orValue(false)"),
        kind if kind == Kind::DAEMON_SET => format!("{object}.spec.updateStrategy.type == 'OnDelete'"),
        _ => format!("{object}.spec.updateStrategy.?rollingUpdate.?partition.orValue(0) > 0"),
    };
    let expression = format!(
        "{} || '{}' in object.metadata.?labels.orValue({{}}) \
         || oldObject != null && !({}) && oldObject.spec.template == object.spec.template \
         || dyn(object.spec.template.spec) != {} \
         || object.spec.template.metadata.?labels.orValue({{}}) != {} \
         || object.spec.template.metadata.?annotations.orValue({{}}) != {}",
        is_paused("object"),
        names::MANAGED,
        is_paused("oldObject"),
        cel(&template["spec"]),
        cel(&json!(template.all_labels())),
        cel(&json!(template.all_annotations())),
    );
    let message = format!(
        "Laneway held this template back, and was uninstalled before it was released. Any other template rolls out. \
         To roll this one out, run `kubectl delete validatingadmissionpolicy,validatingadmissionpolicybinding {name}`"
    );
    let rule = json!({
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "resources": [resource(&Kind::of(workload)).plural],
        "resourceNames": [key.name],
        "operations": ["CREATE", "UPDATE"],
    });
    let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": key.namespace}});
    let policy = json!({
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": namespace},
        "validations": [{"expression": expression, "message": message}],
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)].map(|(kind, spec)| {
        let metadata = json!({"name": name, "labels": {UNRELEASED: "true"}});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    })
}

/// JSON is CEL, but for the rule that a literal's entries are all of one type.
fn cel(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("dyn([{}])", items.iter().map(cel).join(",")),
        Value::Object(fields) => {
            let mut fields = fields.iter().map(|(name, value)| format!("{}:{}", json!(name), cel(value)));
            format!("dyn({{{}}})", fields.join(","))
        }
        scalar => format!("dyn({scalar})"),
    }
}
