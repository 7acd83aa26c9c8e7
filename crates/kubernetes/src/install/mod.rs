//! The manifests that run Laneway in a cluster. They are the Helm chart's own templates, so the two cannot drift.

#[cfg(test)]
mod definitions;
mod put_back;
mod stand_in;
mod template;
mod uninstall;

use std::collections::BTreeSet;

use laneway_api::{json::Json, problem::Invalid, text::Name};
use serde_json::{Value, json};
pub use uninstall::{Uninstalled, uninstall};

macro_rules! chart {
    ($file:literal) => {
        include_str!(concat!("../../../../charts/laneway/", $file))
    };
}

/// In the order in which they are best applied.
const TEMPLATES: [&str; 5] = [
    chart!("templates/definitions.yaml"),
    chart!("templates/controller-access.yaml"),
    chart!("templates/user-roles.yaml"),
    chart!("templates/controller.yaml"),
    chart!("templates/webhook.yaml"),
];

#[derive(Default)]
pub struct Installation {
    pub namespace: Option<Name>,
    pub image: Option<String>,
    pub proxy_image: Option<String>,
    /// Whose Rollouts it carries out; all, if there are none.
    pub watched: Vec<Name>,
    pub networks: Vec<laneway_analysis::IpNet>,
}

impl Installation {
    pub fn yaml(&self) -> Result<String, Invalid> {
        let namespace = self.namespace.as_ref().map_or("laneway-system", Name::as_str);
        let mut values: Value = serde_saphyr::from_str(chart!("values.yaml")).map_err(template::broken)?;
        if let Some(image) = &self.image {
            values.put(&["image"], image.as_str());
        }
        if let Some(image) = &self.proxy_image {
            values.put(&["proxyImage"], image.as_str());
        }
        values.put(&["namespaces"], json!(BTreeSet::from_iter(&self.watched)));
        values.put(&["allowedNetworks"], Vec::from_iter(self.networks.iter().map(ToString::to_string)));
        let root = json!({"Values": values, "Release": {"Namespace": namespace}});
        let mut documents = vec![format!("apiVersion: v1\nkind: Namespace\nmetadata:\n  name: \"{namespace}\"\n")];
        for text in TEMPLATES {
            documents.push(template::render(text, &root)?);
        }
        Ok(documents.join("---\n"))
    }

    pub fn objects(&self) -> Result<Vec<Value>, Invalid> {
        serde_saphyr::from_multiple(&self.yaml()?).map_err(template::broken)
    }
}
