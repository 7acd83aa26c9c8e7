//! Requests to the API server, in raw JSON.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc, time::Duration};

use http::{Method, Request, header::CONTENT_TYPE};
use kube::{
    Client, Config, Resource,
    config::{KubeConfigOptions, Kubeconfig},
    core::{ApiResource, DynamicObject, GroupVersionKind},
};
use laneway_api::{
    json::Json,
    kind::Kind,
    meta::Key,
    problem::{Invalid, Problem},
    variables::in_url,
};
use parking_lot::Mutex;
use serde_json::Value;

/// The name under which the API server records Laneway's writes.
pub const MANAGER: &str = "laneway";
const PATIENCE: Duration = Duration::from_secs(30);

/// Each kind that is addressed by name, with its version and plural.
const RESOURCES: [(Kind, &str, &str); 37] = [
    (Kind::SPLIT, "v1alpha1", "trafficsplits"),
    (Kind::TARGET, "v1alpha1", "traffictargets"),
    (Kind::ROUTE_GROUP, "v1alpha1", "httproutegroups"),
    (Kind::API_SPEC, "v1alpha1", "apispecs"),
    (Kind::AUTHENTICATION, "v1alpha1", "authenticationpolicies"),
    (Kind::QUOTA, "v1alpha1", "quotas"),
    (Kind::PEER_AUTHENTICATION, "v1", "peerauthentications"),
    (Kind::REQUEST_AUTHENTICATION, "v1", "requestauthentications"),
    (Kind::AUTHORIZATION_POLICY, "v1", "authorizationpolicies"),
    (Kind::POD, "v1", "pods"),
    (Kind::NETWORK_POLICY, "v1", "networkpolicies"),
    (Kind::TOKEN_REVIEW, "v1", "tokenreviews"),
    (Kind::TEMPLATE, "v1alpha1", "analysistemplates"),
    (Kind::JOB, "v1", "jobs"),
    (Kind::ROLLOUT, "v1alpha1", "rollouts"),
    (Kind::LANE, "v1alpha1", "rolloutlanes"),
    (Kind::COMMAND, "v1alpha1", "rolloutcommands"),
    (Kind::DEPLOYMENT, "v1", "deployments"),
    (Kind::REPLICA_SET, "v1", "replicasets"),
    (Kind::SERVICE, "v1", "services"),
    (Kind::CONFIG_MAP, "v1", "configmaps"),
    (Kind::SECRET, "v1", "secrets"),
    (Kind::EVENT, "v1", "events"),
    (Kind::ENDPOINT_SLICE, "v1", "endpointslices"),
    (Kind::BUDGET, "v1", "poddisruptionbudgets"),
    (Kind::LEASE, "v1", "leases"),
    (Kind::WEBHOOKS, "v1", "mutatingwebhookconfigurations"),
    (Kind::known(ADMISSION, "ValidatingAdmissionPolicy"), "v1", "validatingadmissionpolicies"),
    (Kind::known(ADMISSION, "ValidatingAdmissionPolicyBinding"), "v1", "validatingadmissionpolicybindings"),
    (Kind::DEFINITION, "v1", "customresourcedefinitions"),
    (Kind::SELF_REVIEW, "v1", "selfsubjectreviews"),
    (Kind::ACCOUNT, "v1", "serviceaccounts"),
    (Kind::known(RBAC, "Role"), "v1", "roles"),
    (Kind::known(RBAC, "RoleBinding"), "v1", "rolebindings"),
    (Kind::known(RBAC, "ClusterRole"), "v1", "clusterroles"),
    (Kind::known(RBAC, "ClusterRoleBinding"), "v1", "clusterrolebindings"),
    (Kind::NAMESPACE, "v1", "namespaces"),
];
const ADMISSION: &str = "admissionregistration.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";

pub fn resource(kind: &Kind) -> ApiResource {
    let known = RESOURCES.into_iter().chain(laneway_routers::resources()).find(|(known, ..)| known == kind);
    let (version, plural) = known.map_or(("v1", ""), |(_, version, plural)| (version, plural));
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(&kind.group, version, &kind.name), plural)
}

/// The items of a list do not say what they are.
pub fn typed(kind: &Kind, api_version: &str, mut item: Value) -> Value {
    item.put(&["apiVersion"], api_version);
    item.put(&["kind"], kind.name.as_ref());
    item
}

/// The name of a kind's CustomResourceDefinition.
pub fn definition(kind: &Kind) -> String {
    format!("{}.{}", resource(kind).plural, kind.group)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    NotFound,
    /// The object has changed, or exists already.
    Conflict,
    /// The API server does not accept the credentials.
    Unauthorized(String),
    Forbidden(String),
    /// The API server, or a webhook, will not have it.
    Refused(String),
    Unavailable(String),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else { return Self::Unavailable(causes(&error)) };
        match status.code {
            404 => Self::NotFound,
            409 => Self::Conflict,
            401 => Self::Unauthorized(status.message),
            403 => Self::Forbidden(status.message),
            // Before it names an unknown field, the API server repeats the whole object.
            400 | 413 | 422 => {
                Self::Refused(status.message.rsplit("strict decoding error: ").next().unwrap_or("").to_owned())
            }
            _ => Self::Unavailable(status.message),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotFound => "it does not exist",
            Self::Conflict => "it was changed meanwhile",
            Self::Unauthorized(message)
            | Self::Forbidden(message)
            | Self::Refused(message)
            | Self::Unavailable(message) => message,
        })
    }
}

impl Error {
    /// For a person who was `doing` something.
    pub fn problems(&self, doing: &str) -> Vec<Problem> {
        let remedy = match self {
            Self::Unauthorized(_) => "log in to the cluster again",
            Self::Forbidden(_) => "ask for that permission",
            Self::NotFound => "check that Laneway is installed: `laneway install | kubectl apply -f -`",
            Self::Refused(_) => "correct that",
            Self::Conflict | Self::Unavailable(_) => "check the connection to the cluster, and try again",
        };
        vec![Problem::new("", format!("cannot {doing}: {self}"), remedy)]
    }
}

/// An error's own words rarely say what happened; those of its last cause do.
fn causes(error: &dyn std::error::Error) -> String {
    let last = std::iter::successors(error.source(), |cause| cause.source()).last().map(ToString::to_string);
    match (error.to_string(), last) {
        (own, Some(last)) if !own.contains(&last) => format!("{own}: {last}"),
        (own, _) => own,
    }
}

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    host: String,
    timeout: Duration,
    dry: bool,
    /// The kinds that are known only from their definitions.
    discovered: Arc<Mutex<BTreeMap<Kind, ApiResource>>>,
}

impl Cluster {
    /// By the kubeconfig, or from inside a pod. It sends no request yet.
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self, Invalid> {
        let unusable = |error: &dyn std::error::Error| {
            let remedy = "check the kubeconfig and its context, or give `--state DIR` for a local instance";
            Invalid::new(format!("no cluster can be addressed: {}", causes(error)), remedy)
        };
        let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
        let config = match kubeconfig {
            Some(path) => {
                let kubeconfig = Kubeconfig::read_from(path).map_err(|error| unusable(&error))?;
                Config::from_custom_kubeconfig(kubeconfig, &options).await
            }
            None => Config::from_kubeconfig(&options).await,
        };
        let named = kubeconfig.is_some() || context.is_some() || std::env::var_os("KUBECONFIG").is_some();
        let mut config = match config {
            Err(error) if named => return Err(unusable(&error)),
            Err(error) => Config::incluster().map_err(|_| unusable(&error))?,
            Ok(config) => config,
        };
        config.connect_timeout = Some(Duration::from_secs(10));
        // Longer than any request or watch, so that only a dead connection meets it.
        config.read_timeout = Some(2 * PATIENCE);
        let host = config.cluster_url.host().unwrap_or_default().to_owned();
        let client = Client::try_from(config).map_err(|error| unusable(&error))?;
        Ok(Self { client, host, timeout: PATIENCE, dry: false, discovered: Arc::default() })
    }

    /// An API server in this process.
    #[cfg(test)]
    pub(crate) fn served_by(routes: axum::Router) -> Self {
        let client = Client::new(routes, "default");
        Self { client, host: String::new(), timeout: PATIENCE, dry: false, discovered: Arc::default() }
    }

    /// That of the API server.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub(crate) fn client(&self) -> Client {
        self.client.clone()
    }

    pub(crate) fn remember(&self, kind: &Kind, resource: &ApiResource) {
        self.discovered.lock().insert(kind.clone(), resource.clone());
    }

    fn path(&self, kind: &Kind, key: &Key) -> String {
        let mut resource = resource(kind);
        if resource.plural.is_empty() {
            resource = self.discovered.lock().get(kind).cloned().unwrap_or(resource);
        }
        let namespace = Some(key.namespace.as_str()).filter(|namespace| !namespace.is_empty());
        format!("{}/{}", DynamicObject::url_path(&resource, namespace), key.name).trim_end_matches('/').to_owned()
    }

    /// The API server is told of the limit too, so that it does not carry a request out later.
    pub(crate) fn within(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Writes are checked, unknown fields among them, and not stored.
    pub(crate) fn dry(&self) -> Self {
        Self { dry: true, ..self.clone() }
    }

    pub(crate) async fn get(&self, kind: &Kind, key: &Key) -> Result<Option<Value>, Error> {
        match self.send(Method::GET, self.path(kind, key), "", None).await {
            Err(Error::NotFound) => Ok(None),
            other => other.map(Some),
        }
    }

    /// An empty `namespace` stands for all.
    pub(crate) async fn list(&self, kind: &Kind, namespace: &str, selector: &str) -> Result<Vec<Value>, Error> {
        self.list_by(kind, namespace, &format!("&labelSelector={}", in_url(selector))).await
    }

    /// The same, by a field selector.
    pub(crate) async fn list_where(&self, kind: &Kind, namespace: &str, fields: &str) -> Result<Vec<Value>, Error> {
        self.list_by(kind, namespace, &format!("&fieldSelector={}", in_url(fields))).await
    }

    async fn list_by(&self, kind: &Kind, namespace: &str, query: &str) -> Result<Vec<Value>, Error> {
        let list = self.send(Method::GET, self.path(kind, &Key::new(namespace, "")), query, None).await?;
        Ok(list["items"].items().iter().map(|item| typed(kind, &resource(kind).api_version, item.clone())).collect())
    }

    /// A page of a Service, by the API server's proxy. `query` begins with `&`, and is safe in a URL.
    pub(crate) async fn page(&self, service: &Key, page: &str, query: &str) -> Result<Value, Error> {
        self.send(Method::GET, format!("{}/proxy/{page}", self.path(&Kind::SERVICE, service)), query, None).await
    }

    pub(crate) async fn create(&self, object: &Value) -> Result<Value, Error> {
        let collection = self.path(&Kind::of(object), &Key::new(object["metadata"]["namespace"].text(), ""));
        self.send(Method::POST, collection, "", Some(("application/json", object))).await
    }

    pub(crate) async fn replace(&self, kind: &Kind, key: &Key, object: &Value) -> Result<Value, Error> {
        self.send(Method::PUT, self.path(kind, key), "", Some(("application/json", object))).await
    }

    /// A list is a JSON patch, and a map is a merge patch.
    pub(crate) async fn patch(&self, kind: &Kind, key: &Key, patch: &Value) -> Result<Value, Error> {
        self.send_patch(self.path(kind, key), patch).await
    }

    pub(crate) async fn patch_status(&self, kind: &Kind, key: &Key, patch: &Value) -> Result<Value, Error> {
        self.send_patch(self.path(kind, key) + "/status", patch).await
    }

    /// With a `version`, only if the object is still at it.
    pub(crate) async fn delete(&self, kind: &Kind, key: &Key, version: Option<&str>) -> Result<(), Error> {
        let options =
            serde_json::json!({"propagationPolicy": "Background", "preconditions": {"resourceVersion": version}});
        match self.send(Method::DELETE, self.path(kind, key), "", Some(("application/json", &options))).await {
            Ok(_) | Err(Error::NotFound) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn send_patch(&self, path: String, patch: &Value) -> Result<Value, Error> {
        let format = if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.send(Method::PATCH, path, "", Some((format, patch))).await
    }

    async fn send(
        &self,
        method: Method,
        path: String,
        query: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, Error> {
        let mut uri = format!("{path}?timeout={}ms{query}", self.timeout.as_millis().max(1));
        if ![Method::GET, Method::DELETE].contains(&method) {
            uri += &format!("&fieldManager={MANAGER}");
            uri += if self.dry { "&dryRun=All&fieldValidation=Strict" } else { "" };
        }
        let request = Request::builder().method(method).uri(uri);
        let request = match body {
            Some((format, body)) => request.header(CONTENT_TYPE, format).body(body.to_string().into_bytes()),
            None => request.body(Vec::new()),
        };
        let request = request.map_err(|error| Error::Refused(error.to_string()))?;
        match tokio::time::timeout(self.timeout, self.client.request(request)).await {
            Ok(answer) => Ok(answer?),
            Err(_) => Err(Error::Unavailable("the API server did not answer in time".to_owned())),
        }
    }
}
