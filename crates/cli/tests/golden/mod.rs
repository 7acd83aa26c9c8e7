//! The shared suite of releases, and the routers that it runs against. Both test programs use it.

#![allow(dead_code, reason = "each test program uses a part")]

use std::{fs, path::PathBuf};

use laneway_api::json::Json;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub struct Release {
    pub name: String,
    #[serde(default)]
    routing: Value,
    pub steps: Vec<Value>,
    pub requests: Vec<Expected>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Expected {
    pub path: Option<String>,
    /// Each as `name:value`.
    pub headers: Vec<String>,
    pub from: Option<String>,
    pub canary: f64,
    pub mirror: f64,
}

impl Expected {
    pub fn path(&self) -> &str {
        self.path.as_deref().unwrap_or("/shop/cart")
    }
}

pub fn folder() -> PathBuf {
    PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden"))
}

pub fn releases() -> Vec<Release> {
    serde_saphyr::from_str(&fs::read_to_string(folder().join("releases.yaml")).unwrap()).unwrap()
}

pub struct Router {
    pub name: String,
    /// Its first line says how a Rollout names them.
    pub routes: String,
}

impl Router {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), routes: fs::read_to_string(folder().join(name).join("routes.yaml")).unwrap() }
    }

    pub fn all() -> Vec<Self> {
        let folders = fs::read_dir(folder()).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
        folders.map(|entry| Self::named(entry.file_name().to_str().unwrap())).collect()
    }

    pub fn host(&self) -> &str {
        ["shop.test", "front"].into_iter().find(|host| self.routes.contains(host)).unwrap_or("shop")
    }

    fn routing(&self) -> Value {
        serde_saphyr::from_str(self.routes.lines().next().unwrap().trim_start_matches("# routing:")).unwrap()
    }

    /// `lane.yaml` entered by this router, with a header as its tag and with baggage. Each has its golden file.
    pub fn lanes(&self) -> [(PathBuf, String); 2] {
        let text = |name: &str| fs::read_to_string(folder().join(name)).unwrap();
        ["lane", "lane-baggage"].map(|form| {
            let mut lane: Value = serde_saphyr::from_str(&text("lane.yaml")).unwrap();
            let routing = self.routing();
            for (field, value) in routing.as_object().unwrap() {
                lane.put(&["spec", "trafficRouting", field], value.clone());
            }
            if form == "lane-baggage" {
                lane.remove(&["spec", "trafficRouting", "requestHeaderModifier"]);
            }
            let manifests = format!("{lane}\n---\n{}\n---\n{}", self.routes, text("workloads.yaml"));
            (folder().join(&self.name).join(format!("{form}.txt")), manifests)
        })
    }

    pub fn rollout(&self, release: &Release) -> Value {
        let mut routing = self.routing();
        release
            .routing
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(field, value)| routing.put(&[field], value.clone()));
        let spec = json!({"workloadRef": {"kind": "Deployment", "name": "shop"}, "trafficRouting": routing, "steps": release.steps});
        json!({"apiVersion": "laneway.dev/v1alpha1", "kind": "Rollout", "metadata": {"name": "shop"}, "spec": spec})
    }

    /// Everything that `-f` needs for the release.
    pub fn manifests(&self, release: &Release) -> String {
        let workloads = fs::read_to_string(folder().join("workloads.yaml")).unwrap();
        format!("{}\n---\n{}\n---\n{workloads}", self.rollout(release), self.routes)
    }

    pub fn golden(&self, release: &Release) -> PathBuf {
        folder().join(&self.name).join(format!("{}.txt", release.name))
    }

    /// What the refusal says after its field, if there is one.
    pub fn refusal(&self, release: &Release) -> Option<String> {
        let text = fs::read_to_string(self.golden(release)).unwrap();
        Some(text.lines().find(|line| line.starts_with("error: "))?.rsplit("; ").next()?.to_owned())
    }
}
