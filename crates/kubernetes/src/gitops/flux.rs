//! Flux. Without expressions, it takes an object for ready when it has no status yet, or is not `Accepted`.

use laneway_api::{API_VERSION, kind::Kind};

use super::Patch;

const KUSTOMIZATION: &str = "\
spec:
  wait: true
  timeout: 1h # above your longest release, with its pauses
  retryInterval: 1m
";

const HELM_RELEASE: &str = "\
spec:
  timeout: 1h # above your longest release, with its pauses
  waitStrategy: {name: poller}
  # A remediation would uninstall the chart, or start a release of its own.
  install:
    strategy: {name: RetryOnFailure, retryInterval: 5m}
  upgrade:
    strategy: {name: RetryOnFailure, retryInterval: 5m}
";

const CONTROLLERS: &str = "\
patches:
  - target: {kind: Deployment, name: (kustomize|helm)-controller}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --feature-gates=CancelHealthCheckOnNewRevision=true
";

pub fn flux() -> Vec<Patch> {
    let releases = Kind::RELEASES.map(|kind| check(&kind, ("Ready", "True"), ("Stalled", "True")));
    let standing = Kind::STANDING.map(|kind| check(&kind, ("Accepted", "True"), ("Accepted", "False")));
    let checks = format!("  healthCheckExprs:\n{}{}", releases.concat(), standing.concat());
    vec![
        Patch {
            target: "each Flux Kustomization that has Laneway's kinds",
            comment: "A held Deployment needs no expression: Flux waits for it, and stops when the Rollout fails.",
            yaml: format!("{KUSTOMIZATION}{checks}"),
        },
        Patch {
            target: "each HelmRelease that has Laneway's kinds",
            comment: "It needs helm-controller 1.5. driftDetection goes through Laneway's webhook, and needs no `ignore`.",
            yaml: format!("{HELM_RELEASE}{checks}"),
        },
        Patch {
            target: "flux-system/kustomization.yaml",
            comment: "Without it, a revert in Git waits until the release that it is to end is over.",
            yaml: CONTROLLERS.to_owned(),
        },
    ]
}

/// Each outcome is a condition's type and status.
fn check(kind: &Kind, current: (&str, &str), failed: (&str, &str)) -> String {
    let [current, failed] = [current, failed].map(|(name, status)| {
        format!(
            "status.conditions.exists(c, c.type == '{name}' && c.status == '{status}' \
             && c.observedGeneration == metadata.generation)"
        )
    });
    format!("    - apiVersion: {API_VERSION}\n      kind: {kind}\n      current: {current}\n      failed: {failed}\n")
}
