//! Single requests, and a steady load that counts every failure.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde_json::Value;
use tokio::task::JoinSet;

use super::until;

/// No load outlives a test by more than this many requests for each of its clients.
const MOST_REQUESTS: u32 = 100_000;

#[derive(Clone)]
pub struct Http {
    client: Client<HttpConnector, Full<Bytes>>,
    origin: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// With the trailers.
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub async fn read(response: http::Response<hyper::body::Incoming>) -> Result<Self, hyper::Error> {
        let (mut head, body) = response.into_parts();
        let body = body.collect().await?;
        head.headers.extend(body.trailers().cloned().unwrap_or_default());
        Ok(Self { status: head.status.as_u16(), headers: head.headers, body: body.to_bytes() })
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn backend(&self) -> &str {
        self.header("x-backend")
    }

    /// The request as the backend saw it.
    pub fn seen(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("no backend answered: {self:?}"))
    }
}

impl Http {
    pub fn new(origin: String, http2: bool) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self { client: Client::builder(TokioExecutor::new()).http2_only(http2).build(connector), origin }
    }

    pub async fn attempt(
        &self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<Reply, String> {
        let request = http::Request::builder().method(method).uri(format!("{}{target}", self.origin));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let exchange = async {
            let response = self
                .client
                .request(request.body(Full::new(body)).unwrap())
                .await
                .map_err(|error| format!("{error:?}"))?;
            Reply::read(response).await.map_err(|error| format!("{error:?}"))
        };
        tokio::time::timeout(Duration::from_secs(60), exchange).await.unwrap_or(Err("no answer".into()))
    }

    pub async fn send(&self, method: &str, target: &str, headers: &[(&str, &str)]) -> Reply {
        self.attempt(method, target, headers, Bytes::new()).await.unwrap()
    }

    pub async fn get(&self, target: &str) -> Reply {
        self.send("GET", target, &[]).await
    }
}

pub struct Load {
    /// By the backend that answered, or else by what went wrong.
    outcomes: Arc<Mutex<BTreeMap<Result<String, String>, u64>>>,
    _clients: JoinSet<()>,
}

impl Load {
    pub fn start(http: &Http, method: &'static str, target: &'static str, headers: &'static [(&str, &str)]) -> Self {
        let outcomes = Arc::<Mutex<BTreeMap<_, u64>>>::default();
        let client = |_| {
            let (http, outcomes) = (http.clone(), outcomes.clone());
            async move {
                for _ in 0..MOST_REQUESTS {
                    let outcome =
                        http.attempt(method, target, headers, Bytes::new()).await.and_then(|reply| {
                            match reply.status {
                                200 if ["", "0"].contains(&reply.header("grpc-status")) => {
                                    Ok(reply.backend().to_owned())
                                }
                                status => Err(format!("{status} from `{}`", reply.backend())),
                            }
                        });
                    *outcomes.lock().unwrap().entry(outcome).or_default() += 1;
                    tokio::time::sleep(Duration::from_millis(8)).await;
                }
            }
        };
        Self { _clients: (0..4).map(client).collect(), outcomes }
    }

    pub fn answered_by(&self, backend: &str) -> u64 {
        self.outcomes.lock().unwrap().get(&Ok(backend.to_owned())).copied().unwrap_or(0)
    }

    /// Waits until `backend` has answered some more requests.
    pub async fn reaches(&self, backend: &str) {
        let before = self.answered_by(backend);
        until(&format!("{backend} answers"), async || self.answered_by(backend) >= before + 20).await;
    }

    pub fn backends(&self) -> Vec<String> {
        self.outcomes.lock().unwrap().keys().filter_map(|outcome| outcome.clone().ok()).collect()
    }

    pub fn failures(&self) -> Vec<(String, u64)> {
        self.outcomes
            .lock()
            .unwrap()
            .iter()
            .filter_map(|(outcome, count)| Some((outcome.clone().err()?, *count)))
            .collect()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        println!("{:?}", self.outcomes.lock());
    }
}
