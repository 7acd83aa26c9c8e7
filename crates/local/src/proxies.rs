//! The Envoy processes, one for each Gateway and sidecar. They outlive Laneway.
//!
//! Each inherits a lock on a file of its own. So "is it running?" has an exact answer after any crash, which a
//! process id alone could not give.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::PathBuf,
    process::{Child, Command},
    time::{Duration, Instant},
};

use laneway_api::{digest::digest, gateway, meta::ObjectId};
use laneway_envoy::{Bootstrap, Control};
use laneway_routing::proxy::Identity;
use laneway_validate::Setup;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{sleep, timeout};

use crate::{
    folder::{Folder, try_lock},
    identity::Tokens,
};

pub const XDS_SOCKET: &str = "xds.sock";
/// A proxy that dies sooner than this after its start is not started again at once.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
const LAST_REQUESTS: Duration = Duration::from_secs(5);
const LARGEST_LOG: u64 = 16 << 20;

/// Names the proxy of a Gateway or a workload, and its files.
pub fn name(owner: &ObjectId) -> String {
    let role = if owner.kind == gateway::KIND { "envoy" } else { "sidecar" };
    format!("{role}-{}-{}", owner.key.name.chars().take(24).collect::<String>(), digest(&owner.key))
}

/// Those that Laneway runs, by name.
pub fn wanted(setup: &Setup) -> BTreeMap<String, Identity> {
    let own = setup.owners().into_iter().filter(|(owner, _)| !setup.is_external(owner));
    own.map(|(owner, identity)| (name(&owner), identity)).collect()
}

pub struct Proxies {
    pub folder: Folder,
    pub program: PathBuf,
    pub tokens: Tokens,
    pub started: BTreeMap<String, (Instant, Option<Child>)>,
}

impl Proxies {
    /// Starts those of `wanted` that are not running.
    pub fn ensure(&mut self, wanted: &BTreeMap<String, Identity>) {
        for (name, (_, child)) in &mut self.started {
            if let Some(Ok(Some(status))) = child.as_mut().map(Child::try_wait) {
                *child = None;
                if wanted.contains_key(name) {
                    let log = log(&self.folder, name);
                    tracing::warn!("Envoy ended ({status}) and is started again; its log is {}", log.display());
                }
            }
        }
        for (name, identity) in wanted {
            if self.started.get(name).is_some_and(|(at, _)| at.elapsed() < SHORTEST_LIFE) {
                continue;
            }
            let spawned = try_lock(&lock_path(&self.folder, name))
                .and_then(|lock| lock.map(|lock| self.spawn(name, identity, lock)).transpose());
            if let Some(spawned) = spawned.transpose() {
                let child =
                    spawned.map_err(|error| tracing::error!("{} cannot be started: {error}", self.program.display()));
                self.started.insert(name.clone(), (Instant::now(), child.ok()));
            }
        }
    }

    fn spawn(&self, name: &str, identity: &Identity, mut lock: File) -> io::Result<Child> {
        let path = log(&self.folder, name);
        if path.metadata().is_ok_and(|log| log.len() > LARGEST_LOG) {
            fs::rename(&path, path.with_extension("log.old"))?;
        }
        let log = File::options().create(true).append(true).mode(0o600).open(path)?;
        lock.set_len(0)?;
        // Relative paths keep the sockets' addresses short, wherever the folder is.
        let bootstrap = Bootstrap {
            node: name,
            control: Control::Socket(&format!("./{XDS_SOCKET}")),
            token_file: &format!("./{}", self.tokens.write(&self.folder, name, identity)?),
            token_source: None,
            admin_socket: Some(&format!("./{}", admin_socket(name))),
            status: None,
        };
        let child = Command::new(&self.program)
            .args(bootstrap.arguments())
            .current_dir(self.folder.run())
            .stdin(lock.try_clone()?)
            .stdout(log.try_clone()?)
            .stderr(log)
            // Its own group, so that Ctrl-C in Laneway's terminal does not reach it.
            .process_group(0)
            .spawn()?;
        // The id is only the last resort for stopping it, so a full disk need not stop it from serving.
        let _ = write!(lock, "{}", child.id());
        Ok(child)
    }
}

fn lock_path(folder: &Folder, name: &str) -> PathBuf {
    folder.run().join(format!("{name}.pid"))
}

fn admin_socket(name: &str) -> String {
    format!("{name}.sock")
}

pub fn log(folder: &Folder, name: &str) -> PathBuf {
    folder.root.join(format!("{name}.log"))
}

fn is_running(folder: &Folder, name: &str) -> bool {
    matches!(try_lock(&lock_path(folder, name)), Ok(None))
}

pub fn running(folder: &Folder) -> BTreeSet<String> {
    let files = fs::read_dir(folder.run()).into_iter().flatten().flatten();
    let names = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".pid")?.to_owned()));
    names.filter(|name| is_running(folder, name)).collect()
}

/// Lets the requests in flight finish, for a short while, and ends the proxy.
pub async fn stop(folder: &Folder, name: &str) {
    let socket = admin_socket(name);
    let admin = async |method: &str, path: &str| {
        let answer = timeout(Duration::from_secs(1), folder.request(&socket, method, path, Vec::new())).await;
        answer.ok()?.ok().map(|(_, body)| String::from_utf8_lossy(&body).into_owned())
    };
    let busy = |gauges: String| gauges.lines().any(|line| !line.ends_with(": 0"));
    admin("POST", "/drain_listeners").await;
    let began = Instant::now();
    while began.elapsed() < LAST_REQUESTS
        && admin("GET", "/stats?filter=port_.*downstream_rq_active").await.is_some_and(busy)
    {
        sleep(Duration::from_millis(50)).await;
    }
    let asked = admin("POST", "/quitquitquit").await.is_some();
    let began = Instant::now();
    while is_running(folder, name) && began.elapsed() < 2 * LAST_REQUESTS {
        // The lock is still held, so the id is still this proxy's.
        if (!asked || began.elapsed() > LAST_REQUESTS)
            && let Ok(id @ 2..) = fs::read_to_string(lock_path(folder, name)).unwrap_or_default().parse::<i32>()
            && let Some(pid) = Pid::from_raw(id)
        {
            let _ = kill_process(pid, Signal::KILL);
        }
        sleep(Duration::from_millis(20)).await;
    }
}
