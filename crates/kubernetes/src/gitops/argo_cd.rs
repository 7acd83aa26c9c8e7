//! Argo CD. Its scripts get the object as `obj`, and no string library.

use laneway_api::kind::Kind;

use super::{Patch, prefixed};

pub fn argo_cd() -> Vec<Patch> {
    let releases = Kind::RELEASES.map(|kind| health(&kind, include_str!("release.lua")));
    let standing = Kind::STANDING.map(|kind| health(&kind, include_str!("standing.lua")));
    let options = "argocd.argoproj.io/compare-options: ServerSideDiff=true,IncludeMutationWebhook=true";
    vec![
        Patch {
            target: "the ConfigMap argocd-cm",
            comment: "kubectl patch reads this first document alone:\n  \
                      kubectl patch configmap argocd-cm -n argocd --type merge --patch-file FILE\n\
                      A held Deployment needs no script. Argo CD calls it Suspended, and the Rollout's health\n\
                      outranks that when it is Progressing or Degraded.",
            yaml: format!("data:\n{}{}", releases.concat(), standing.concat()),
        },
        Patch {
            target: "each Application that has a Rollout",
            comment: "The diff then goes through Laneway's webhook, so a release's edits are no drift, and yours still are.\n\
                      Keep a Rollout in the sync wave of its Deployment. Later waves and PostSync hooks wait for the release,\n\
                      so leave controller.sync.timeout.seconds in argocd-cmd-params-cm at 0, or above your longest one.",
            yaml: format!("metadata:\n  annotations:\n    {options}\n"),
        },
    ]
}

fn health(kind: &Kind, script: &str) -> String {
    format!("  resource.customizations.health.{}_{kind}: |\n{}", kind.group, prefixed("    ", script))
}
