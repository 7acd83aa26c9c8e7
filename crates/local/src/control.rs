//! The control socket, through which commands reach a running instance. Only `laneway` itself speaks to it.

use std::{io, path::Path, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{ConnectInfo, Query, State, connect_info::Connected},
    http::{StatusCode, header::CONTENT_TYPE},
    routing::{get, post},
    serve::IncomingStream,
};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use laneway_api::{
    command::{CommandSpec, CommandStatus, Verb},
    listing::{Listed, Listing},
    meta::{Key, Ref},
    policy,
    problem::Problem,
    span::Span,
    standing,
    status::Revision,
    traffic::{Asked, TrafficMetrics},
};
use laneway_envoy::{OPEN_METRICS, Sink};
use laneway_manifest::Source;
use laneway_planner::{intent::joint_revision, observed::Command};
use prometheus_client::{encoding::text::encode, registry::Registry};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{
    net::{TcpListener, UnixListener},
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::{
    Refusal,
    folder::Folder,
    instance::Local,
    journal,
    stored::{self, Stored},
};

pub const SOCKET: &str = "control.sock";
const LONGEST_POLL: Duration = Duration::from_secs(1);
const LONGEST_COMMAND: Duration = Duration::from_secs(10);
/// An instance that has not answered for so long, beyond what the request itself may wait for, is taken to hang.
const LONGEST_SILENCE: Duration = Duration::from_secs(8);
/// An edit waits for its writer, for probes and for Envoy.
const LONGEST_EDIT: Duration = Duration::from_secs(60);

/// A command that waits for the planner.
pub struct Pending {
    pub release: Key,
    pub command: Command,
    pub answer: oneshot::Sender<CommandStatus>,
}

impl Pending {
    /// Repeats an abort that the last `up` could not record.
    pub fn abort_again(stored: &Stored, release: &Key, revision: &str) -> Option<Self> {
        let rollout = stored.rollouts.get(release)?;
        let spec = CommandSpec {
            target_ref: Ref::to(&rollout.kind, rollout.metadata.name.clone()),
            action: Verb::Abort,
            full: false,
            revision: revision.parse().ok()?,
            step: None,
            before_start: false,
        };
        let id = format!("restart-{}", jiff::Timestamp::now().as_nanosecond());
        let command = Command { id, by: "an earlier `laneway up`, which could not record it".to_owned(), spec };
        Some(Self { release: release.clone(), command, answer: oneshot::channel().0 })
    }
}

#[derive(Clone)]
struct Server {
    local: Arc<Local>,
    settle: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

/// The user at the other end, as the kernel tells it.
#[derive(Clone)]
struct Caller(Option<u32>);

impl Connected<IncomingStream<'_, UnixListener>> for Caller {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self(stream.io().peer_cred().ok().map(|credentials| credentials.uid()))
    }
}

impl Caller {
    fn name(&self) -> String {
        let Some(uid) = self.0.map(|uid| uid.to_string()) else { return "an unknown user".to_owned() };
        let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
        let account = accounts.lines().find(|line| line.split(':').nth(2) == Some(&uid));
        account.and_then(|line| line.split(':').next()).map_or_else(|| format!("uid {uid}"), str::to_owned)
    }
}

pub async fn serve(
    listener: UnixListener,
    local: Arc<Local>,
    settle: mpsc::UnboundedSender<oneshot::Sender<()>>,
) -> io::Result<()> {
    let routes = Router::new()
        .route("/releases", get(list))
        .route("/traffic", get(traffic))
        .route("/commands", post(command))
        .route("/stop", post(async |State(server): State<Server>| server.local.stop.notify_one()));
    axum::serve(listener, routes.with_state(Server { local, settle }).into_make_service_with_connect_info::<Caller>())
        .await
}

pub async fn serve_metrics(listener: TcpListener, sink: Sink) -> io::Result<()> {
    let page = async move || {
        let mut registry = Registry::with_prefix("laneway");
        let mut text = String::new();
        laneway_envoy::register_traffic(&sink, &mut registry);
        let _ = encode(&mut text, &registry);
        ([(CONTENT_TYPE, OPEN_METRICS)], text)
    };
    axum::serve(listener, Router::new().route("/metrics", get(page))).await
}

async fn traffic(State(server): State<Server>, Query(asked): Query<Asked>) -> Json<Vec<TrafficMetrics>> {
    Json(server.local.sink.report(&asked))
}

#[derive(Deserialize)]
struct Freshness {
    /// Wait a little for something newer than this.
    after: Option<u64>,
    /// Take in the edits that were saved before this request.
    #[serde(default)]
    settled: bool,
}

async fn list(State(Server { local, settle }): State<Server>, Query(freshness): Query<Freshness>) -> Json<Listing> {
    let (sender, settled) = oneshot::channel();
    if freshness.settled && settle.send(sender).is_ok() {
        let _ = settled.await;
    }
    let mut news = local.news.subscribe();
    let _ = timeout(LONGEST_POLL, news.wait_for(|count| Some(*count) != freshness.after)).await;
    let state = local.state();
    let releases = stored::releases(&state.stored.rollouts);
    let remarks = state.setup.manifests.workloads.iter().filter_map(|(key, workload)| {
        let remark = state.stored.workloads.get(key)?.remark(&workload.spec, releases.contains_key(key))?;
        Some(format!("{}: {remark}", workload.id()))
    });
    let guards =
        state.setup.manifests.ids().filter(|id| [standing::TARGET, policy::AUTHENTICATION].contains(&id.kind.as_str()));
    let bypassed =
        guards.map(|id| format!("{id}: it guards calls through Laneway's proxies, and not a workload's own endpoints"));
    let unsaved = state
        .stored
        .problem()
        .map(|problem| format!("{problem}. Until the state folder can be written, releases can only be aborted"));
    let keys = state.key_problems();
    let version = *news.borrow();
    Json(Listing {
        version,
        live: true,
        problems: state.problems.clone(),
        notices: unsaved
            .into_iter()
            .chain(remarks)
            .chain(bypassed)
            .chain(keys.iter().map(Problem::to_string))
            .collect(),
        ..listing(&state.stored)
    })
}

fn listing(stored: &Stored) -> Listing {
    let listed = stored.rollouts.iter().map(|(key, rollout)| {
        let members = rollout.spec.members();
        let asked = members.iter().map(|member| Some(stored.workloads.get(&key.sibling(member.name()))?.desired()));
        Listed {
            rollout: rollout.clone(),
            desired: joint_revision(asked).map(|name| Revision { name, images: Vec::new() }),
        }
    });
    Listing { releases: listed.collect(), ..Listing::default() }
}

async fn command(
    State(Server { local, .. }): State<Server>,
    ConnectInfo(caller): ConnectInfo<Caller>,
    Json((release, spec)): Json<(Key, CommandSpec)>,
) -> Result<Json<CommandStatus>, (StatusCode, &'static str)> {
    let id = format!("cli-{}", jiff::Timestamp::now().as_nanosecond());
    let (answer, answered) = oneshot::channel();
    let is_abort = spec.action == Verb::Abort;
    let command = Command { id: id.clone(), by: caller.name(), spec };
    {
        let mut state = local.state();
        if !state.stored.rollouts.contains_key(&release) {
            return Ok(Json(CommandStatus { applied: false, message: format!("there is no Rollout {release}") }));
        }
        state.commands.push(Pending { release: release.clone(), command, answer });
    }
    local.waker.wake_first(&release);
    // In a task of its own, so that a command is withdrawn even if its giver has gone. An abort is right even when late.
    let waiting = tokio::spawn(async move {
        let answer = timeout(LONGEST_COMMAND, answered).await;
        if !is_abort {
            local.state().commands.retain(|pending| pending.command.id != id);
        }
        answer.ok()?.ok()
    });
    let late =
        if is_abort { "the abort is late, and stays in line" } else { "the command was withdrawn, as it was late" };
    waiting.await.ok().flatten().map(Json).ok_or((StatusCode::GATEWAY_TIMEOUT, late))
}

/// One request on one of the folder's sockets.
pub async fn exchange(
    folder: &Folder,
    socket: &str,
    method: &str,
    path: &str,
    body: Vec<u8>,
) -> io::Result<(StatusCode, Bytes)> {
    let stream = TokioIo::new(folder.connect(socket).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let request = http::Request::builder()
        .method(method)
        .uri(path)
        .header("host", "localhost")
        .header("content-type", "application/json");
    let response = sender
        .send_request(request.body(Full::new(Bytes::from(body))).map_err(io::Error::other)?)
        .await
        .map_err(io::Error::other)?;
    Ok((response.status(), response.into_body().collect().await.map_err(io::Error::other)?.to_bytes()))
}

/// Addresses the instance of one state folder.
pub struct Client {
    folder: Folder,
}

impl Client {
    pub fn open(state: &Path) -> Result<Self, Refusal> {
        let folder = Folder::new(state);
        if !folder.exists() {
            let message = "this is not a state folder, or not yours";
            let remedy = "give the `--state` that `laneway up` was given";
            return Err(vec![Problem::in_file(state.display().to_string(), message, remedy)]);
        }
        Ok(Self { folder })
    }

    /// `wait` is how long the instance may rightly take over this request.
    async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: Vec<u8>,
        wait: Duration,
    ) -> io::Result<T> {
        let exchanging = exchange(&self.folder, SOCKET, method, path, body);
        let (status, body) = timeout(wait + LONGEST_SILENCE, exchanging).await??;
        if !status.is_success() {
            return Err(io::Error::other(String::from_utf8_lossy(&body)));
        }
        Ok(serde_json::from_slice(&body)?)
    }

    fn unreachable(&self, error: &io::Error) -> Refusal {
        let (message, remedy) = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                ("`laneway up` is not running".to_owned(), "start it with this `--state`")
            }
            io::ErrorKind::PermissionDenied => {
                ("the instance is another user's".to_owned(), "ask them to start it with `--group-access`")
            }
            // A socket whose queue is full refuses with the second of these.
            io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => (
                "`laneway up` does not answer".to_owned(),
                "end that process and start it again, which leaves Envoy serving, then repeat the command",
            ),
            _ => (format!("`laneway up` gave no answer: {error}"), "see its output, and check `laneway status`"),
        };
        vec![Problem::in_file(self.folder.root().display().to_string(), message, remedy)]
    }

    /// The releases, waiting a little for a listing newer than `after`. With `settled`, edits that were just
    /// saved are taken in first. While the instance is down, this is what it last recorded.
    pub async fn list(&self, after: Option<u64>, settled: bool) -> Result<Listing, Refusal> {
        let error = match self.ask_for_listing(after, settled).await {
            Ok(listing) => return Ok(listing),
            Err(error) => error,
        };
        let why = match error.kind() {
            io::ErrorKind::PermissionDenied => return Err(self.unreachable(&error)),
            io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => "does not answer",
            _ => "is not running",
        };
        if after.is_some() {
            tokio::time::sleep(LONGEST_POLL / 4).await;
        }
        let notices = vec![format!("`laneway up` {why}; this is what it last recorded")];
        Ok(Listing { notices, ..listing(&journal::load(&self.folder).map_err(|problem| vec![problem])?) })
    }

    /// The releases of an instance that answers.
    pub async fn list_live(&self) -> Result<Listing, Refusal> {
        self.ask_for_listing(None, false).await.map_err(|error| self.unreachable(&error))
    }

    async fn ask_for_listing(&self, after: Option<u64>, settled: bool) -> io::Result<Listing> {
        let after = after.map(|version| format!("&after={version}")).unwrap_or_default();
        let wait = if settled { LONGEST_EDIT } else { LONGEST_POLL };
        self.call("GET", &format!("/releases?settled={settled}{after}"), Vec::new(), wait).await
    }

    pub async fn command(&self, release: &Key, spec: &CommandSpec) -> Result<CommandStatus, Refusal> {
        let sent =
            async { self.call("POST", "/commands", serde_json::to_vec(&(release, spec))?, LONGEST_COMMAND).await };
        sent.await.map_err(|error| self.unreachable(&error))
    }

    pub async fn traffic(&self, window: Span) -> Result<Vec<TrafficMetrics>, Refusal> {
        self.call("GET", &format!("/traffic?window={window}&operations=true"), Vec::new(), Duration::ZERO)
            .await
            .map_err(|error| self.unreachable(&error))
    }

    /// The last manifests that were valid, which are those in force.
    pub fn sources(&self) -> Result<Vec<Source>, Refusal> {
        stored::load_sources(&self.folder).map_err(|problem| vec![problem])
    }

    pub(crate) async fn stop(&self) {
        // It may be gone before it has answered, so the folder's lock is what tells.
        let _ = timeout(LONGEST_POLL, exchange(&self.folder, SOCKET, "POST", "/stop", Vec::new())).await;
    }
}
