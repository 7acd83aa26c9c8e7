//! The labels, annotations and names that Laneway leaves in a cluster. They are stored, so they must never change.

use laneway_api::digest::digest;

/// On a workload and its ConfigMap: the name of their Rollout.
pub const MANAGED: &str = "laneway.dev/managed";
/// On a RolloutRecord or RolloutLog: the name of its Rollout.
pub const RECORD_OF: &str = "laneway.dev/rollout";
/// On a workload that Laneway holds.
pub const HELD: &str = "laneway.dev/held";
/// The value of [`HELD`] on a Deployment that had no pods when it was held.
pub const FROM_ZERO: &str = "from-zero";
/// On a Deployment, for a backup to keep: the revision that is stable, and the one that was before it.
pub const STABLE: &str = "laneway.dev/stable";
pub const PREVIOUS: &str = "laneway.dev/previous";
/// On a Deployment: the revision that it asks for, if that was aborted.
pub const ABORTED: &str = "laneway.dev/aborted";
/// On a Deployment whose stable revision replaced another without a release.
pub const UNCHECKED: &str = "laneway.dev/unchecked";
pub const PAST: [&str; 4] = [STABLE, PREVIOUS, ABORTED, UNCHECKED];
/// The annotation that tells people why a Deployment stays paused after its Rollout has gone.
pub const NOTE: &str = "laneway.dev/note";
/// The annotation that names a generated object's ConfigMap. A restore keeps it, and drops owner references.
pub const OWNER: &str = "laneway.dev/owner";
/// On a canary's Service once it is pointed at all the Deployment's pods, to show which are still leaving.
pub const LEAVING: &str = "laneway.dev/leaving";
/// The annotation that repeats a command's status, so that a restored command is not obeyed again.
pub const ANSWER: &str = "laneway.dev/answer";
/// On a user's object while a release edits it, so that the webhook sees its writes.
pub const EDITED: &str = "laneway.dev/edited";
/// The annotation that records those edits.
pub const EDITS: &str = "laneway.dev/edits";
/// On a user's object until Laneway has given back the fields that it has just written.
pub const RESTORING_MANAGERS: &str = "laneway.dev/restoring-managers";
/// On what a release made: [`LASTING`] or [`ROUTE`].
pub const GENERATED: &str = "laneway.dev/generated";
/// It stays until the canary is removed.
pub const LASTING: &str = "true";
/// It follows the route table.
pub const ROUTE: &str = "route";
/// It runs a Gateway's Envoy.
pub const GATEWAY: &str = "gateway";
/// It is the VirtualService of a Service that has splits and no other.
pub const SPLIT: &str = "split";
/// It holds the last good version of an object whose edit is refused.
pub const KEPT: &str = "kept";
/// It holds, encrypted, the last good content of a Secret or ConfigMap.
pub const SEALED: &str = "sealed";
/// It holds the last good keys of an issuer.
pub const KEYS: &str = "keys";
/// It says to Istio what an AuthenticationPolicy does.
pub const POLICY: &str = "policy";
/// How a split's edits are filed in a route's record. It sorts before every workload, so releases lie over splits.
pub const SPLITS: &str = "/splits/";
/// The label with which a pod asks, by "true", for a sidecar.
pub const SIDECAR: &str = "laneway.dev/sidecar";
/// On a pod that has an Envoy: [`GATEWAY`], or [`INJECTED`].
pub const PROXY: &str = "laneway.dev/proxy";
pub const INJECTED: &str = "sidecar";
/// The annotation that lists the only Services that a pod's sidecar is told of.
pub const CALLS: &str = "laneway.dev/calls";
/// The annotation of Laneway's Secret, each new value of which rotates its certificates.
pub const ROTATE: &str = "laneway.dev/rotate";
/// The annotation that tells whether a generated object is up to date.
pub const DIGEST: &str = "laneway.dev/digest";
/// On the ReplicaSet of a canary with metadata of its own: the revision that it stands for.
pub const REVISION: &str = "laneway.dev/revision";
/// On the ReplicaSet of a baseline.
pub const BASELINE: &str = "laneway.dev/baseline";
/// The annotation of a canary's ReplicaSet with the merge patch that takes Laneway's anti-affinity out of its template.
pub const WITHOUT_AFFINITY: &str = "laneway.dev/without-affinity";
/// The annotation with which a Service asks, by "false", not to be pinned.
pub const PIN: &str = "laneway.dev/pin";
/// The annotation that says who gave a command.
pub const GIVEN_BY: &str = "laneway.dev/given-by";
/// On a Secret that checks and notifications may send to the URLs that they name.
pub const CREDENTIALS: &str = "laneway.dev/credentials";
/// The annotation with which a ConfigMap or Secret says, by "true" or "false", whether an edit of it starts a release.
pub const TRACK: &str = "laneway.dev/track";
/// Flagger's annotation for the same, whose value "disabled" means "false".
pub const FLAGGER_TRACK: &str = "flagger.app/config-tracking";
/// On a copy of a ConfigMap or Secret: a label, and the annotation that says whose it is and what it was made from.
pub const COPY: &str = "laneway.dev/copy";
/// The annotation of a ReplicaSet that lists the copies which its pods get.
pub const COPIES: &str = "laneway.dev/copies";
/// The annotation of a Deployment that says when `kubectl rollout restart` was last run.
pub const RESTARTED_AT: &str = "laneway.dev/restarted-at";
/// The annotation of a ReplicaSet whose pods are being replaced: how many of its old pods serve on outside it.
pub const REPLACING: &str = "laneway.dev/replacing";
/// The annotation of a ReplicaSet that stands for the last reason for which its pods were replaced.
pub const REPLACED: &str = "laneway.dev/replaced";
/// The annotations of a StatefulSet or DaemonSet: which of its pods are the canary's, and the copies of each revision.
pub const CANARY: &str = "laneway.dev/canary";
pub const REVISIONS: &str = "laneway.dev/revisions";
/// The annotation of a ReplicaSet that stands for the state of the quotas in which it last tried to make its pods.
pub const RETRIED: &str = "laneway.dev/retried";
pub const OF_REPLICA_SETS: [&str; 4] = [COPIES, REPLACING, REPLACED, RETRIED];
/// On what `uninstall` removes.
pub const INSTALLED: &str = "laneway.dev/installed";
pub const FINALIZER: &str = "laneway.dev/cleanup";
/// Of the webhook configuration, the Lease, and the webhook's Service and Secret.
pub const INSTALLATION: &str = "laneway";

/// The Secret in Laneway's namespace that has the counts of global quotas.
pub const QUOTA_COUNTS: &str = "laneway-quotas";

/// The entries of a workload's ConfigMap: the workload's name, and its Rollout's last spec that could be read.
pub const WORKLOAD: &str = "workload";
pub const SPEC: &str = "spec";
/// That ConfigMap's entries for stable: its revision, and its ReplicaSet's name and template.
pub const STABLE_REVISION: &str = "stableRevision";
pub const STABLE_SET: &str = "stableReplicaSet";

/// It tells the versions' pods apart. Laneway gives it to the pods of StatefulSets and DaemonSets too.
pub const HASH: &str = "pod-template-hash";
/// The annotation in which a Deployment numbers its ReplicaSets.
pub const NUMBER: &str = "deployment.kubernetes.io/revision";
/// A label's value has no more, and neither has a Service's name.
pub const LONGEST_LABEL: usize = 63;
/// Kubernetes cuts a ReplicaSet's name to this before it adds a pod's own letters.
const LONGEST_POD_PREFIX: usize = 58;

/// The ConfigMap that owns what is generated for a Deployment.
pub fn config_map(deployment: &str) -> String {
    match deployment.len() {
        ..=245 => format!("laneway-{deployment}"),
        _ => joined(&format!("laneway-{deployment}"), &digest(&deployment), 253),
    }
}

/// The hash stays whole in its pods' names.
pub fn canary_set(deployment: &str, hash: &str) -> String {
    joined(deployment, hash, LONGEST_POD_PREFIX - 1)
}

pub fn canary_service(service: &str, revision: &str) -> String {
    match service.len() + 1 + revision.len() {
        ..=LONGEST_LABEL => format!("{service}-{revision}"),
        _ => joined(service, &digest(&(service, revision)), LONGEST_LABEL),
    }
}

/// `revision` is the canary's, so that each release has a Service of its own.
pub fn baseline_service(service: &str, revision: &str) -> String {
    canary_service(service, &format!("{revision}-baseline"))
}

/// The value of [`HASH`] on the baseline's pods, given that on the canary's.
pub fn baseline_hash(canary: &str) -> String {
    digest(&(canary, BASELINE))
}

pub fn job(check: &str, id: &str, serial: u32) -> String {
    joined(&check.replace('.', "-"), &format!("{id}-{serial}"), LONGEST_POD_PREFIX - 1)
}

pub fn pod_prefix(set: &str) -> String {
    format!("{set}-").chars().take(LONGEST_POD_PREFIX).collect()
}

pub fn is_pod_of(set: &str, pod: &str) -> bool {
    pod.starts_with(&pod_prefix(set))
}

fn joined(stem: &str, suffix: &str, longest: usize) -> String {
    let stem = &stem[..stem.floor_char_boundary(longest.saturating_sub(suffix.len() + 1))];
    format!("{}-{suffix}", stem.trim_end_matches(['.', '-']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_fit_and_stay_apart() {
        let (one, another) = (format!("{}a", "x".repeat(62)), format!("{}b", "x".repeat(62)));
        assert_eq!(canary_service("shop", "0123456789"), "shop-0123456789");
        assert_eq!(canary_service(&one, "0123456789").len(), 63);
        assert_ne!(canary_service(&one, "0123456789"), canary_service(&another, "0123456789"));
        assert_eq!(config_map(&"x".repeat(253)).len(), 253);
        let (stable, canary) = (format!("{one}-5d4f"), canary_set(&one, "0123456789"));
        assert!(is_pod_of(&canary, &format!("{canary}-abcde")) && !is_pod_of(&stable, &format!("{canary}-abcde")));
        assert!(is_pod_of(&stable, &format!("{}abcde", "x".repeat(58))));
    }
}
