//! Checking that Laneway is installed whole, and finding the cluster's routers. It stores nothing in the cluster.

mod controller;
mod objects;
mod permissions;
mod routers;

use laneway_api::{problem::Problem, text::Name};
use laneway_kubernetes::{Cluster, ClusterError, Installation};

use crate::{
    installation::Controller,
    report::{Finding, Outcome, Report},
};

const REINSTALL: &str = "apply the manifests of `laneway install` again, or upgrade the chart";

/// A check that the user may not make is no fault of the installation.
fn unchecked(error: ClusterError) -> Finding {
    match error {
        ClusterError::Forbidden(status) => Outcome::Skipped.because(status.message),
        other => other.into(),
    }
}

/// `namespace` is the controller's.
pub async fn run(cluster: &Cluster, namespace: &Name, report: &mut Report) -> Result<(), Vec<Problem>> {
    let controller = Controller::read(cluster, namespace).await?;
    let installation = Installation {
        namespace: Some(namespace.clone()),
        watched: controller.watched.iter().filter_map(|name| name.parse().ok()).collect(),
        ..Installation::default()
    };
    let expected = installation.objects().map_err(|invalid| vec![invalid.at("")])?;
    report.add("controller", controller::leads(cluster, namespace, &controller).await);
    report.add("version", controller::version(cluster, namespace).await);
    report.add("definitions", objects::definitions(cluster, &expected).await);
    report.add("webhook", objects::webhook(cluster, namespace, &expected).await);
    report.add("permissions", permissions::check(cluster, namespace, &expected).await);
    for found in routers::find(cluster).await {
        report.add("router", Err(found));
    }
    Ok(())
}
