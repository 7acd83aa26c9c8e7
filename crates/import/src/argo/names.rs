//! Argo's kinds, and other names that its manifests use.

use laneway_api::kind::Kind;

pub const GROUP: &str = "argoproj.io";
pub const ROLLOUT: Kind = Kind::known(GROUP, "Rollout");
pub const TEMPLATE: Kind = Kind::known(GROUP, "AnalysisTemplate");
pub const CLUSTER_TEMPLATE: Kind = Kind::known(GROUP, "ClusterAnalysisTemplate");
/// The label by which Argo tells the versions apart.
pub const HASH: &str = "rollouts-pod-template-hash";
pub const GATEWAY_PLUGIN: &str = "argoproj-labs/gatewayAPI";
