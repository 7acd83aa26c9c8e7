//! Reading the controller's own Deployment.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Container};
use laneway_api::{kind::Kind, meta::Key, problem::Problem};
use laneway_kubernetes::{Cluster, names::INSTALLATION, view};

pub struct Controller {
    pub image: String,
    /// Whose Rollouts it carries out; all, if there are none.
    pub watched: Vec<String>,
    pub replicas: i32,
    pub ready_replicas: i32,
}

impl Controller {
    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Self, Vec<Problem>> {
        let found = cluster.get(&Kind::DEPLOYMENT, &Key::new(namespace, INSTALLATION)).await;
        let Some(object) = found.map_err(|error| error.problems("read Laneway's Deployment"))? else {
            let message = format!("the namespace {namespace} has no Deployment {INSTALLATION}");
            return Err(vec![Problem::general(message, "install Laneway, or give `--controller-namespace`")]);
        };
        let deployment: Deployment = view(&object);
        let spec = deployment.spec.unwrap_or_default();
        let containers: Vec<Container> = spec.template.spec.unwrap_or_default().containers;
        let container = containers.into_iter().find(|container| container.name == "controller").unwrap_or_default();
        let arguments = container.args.unwrap_or_default();
        let watched = arguments.windows(2).filter(|pair| pair[0] == "--watch-namespace").map(|pair| pair[1].clone());
        Ok(Self {
            image: container.image.unwrap_or_default(),
            watched: watched.collect(),
            replicas: spec.replicas.unwrap_or(1),
            ready_replicas: deployment.status.and_then(|status| status.ready_replicas).unwrap_or(0),
        })
    }
}
