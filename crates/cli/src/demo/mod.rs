//! `demo`: a good release and a bad one, through the same code as `up`.

mod traffic;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use console::style;
use laneway_api::status::{Phase, ReleaseStatus};
use laneway_local::{Client, Instance, Options};
use laneway_planner::wait::{Awaited, Waited};
use serde_json::json;
use tokio::net::TcpListener;
use traffic::{Next, REQUESTS_PER_SECOND, Tally};

use crate::{
    arguments::{Demo, Format, Shown},
    output::{self, Failure, Outcome},
    process::interruption,
    screen::Screen,
    view,
};

const LONGEST_RELEASE: Duration = Duration::from_secs(300);
const BAD_FAILS_ONE_IN: u64 = 10;

fn unprepared(error: io::Error) -> Failure {
    let message = format!("the demo cannot be set up: {error}");
    Failure::refused(message, "check the temporary folder and the loopback address")
}

pub async fn run(options: Demo, format: Format) -> Outcome {
    let folder = tempfile::Builder::new().prefix("laneway-demo-").tempdir().map_err(unprepared)?;
    let state = folder.path().join("state");
    let outcome = tokio::select! {
        () = interruption() => Err(Failure::Undecided("the demo was interrupted".to_owned())),
        outcome = perform(folder.path(), &state, options, format) => outcome,
    };
    if state.exists() {
        laneway_local::down(&state).await?;
    }
    outcome
}

/// The demo's manifest and addresses.
struct Scenario {
    file: PathBuf,
    gateway: SocketAddr,
    format: Format,
    chain: Option<Chain>,
}

/// What stays as it is in a lane: the middle service, and the addresses of the sidecars.
struct Chain {
    cart: SocketAddr,
    proxies: [SocketAddr; 2],
}

/// A release that has ended, with what its customers saw.
struct Ended {
    status: ReleaseStatus,
    tally: Tally,
}

async fn perform(folder: &Path, state: &Path, Demo { subject, envoy }: Demo, format: Format) -> Outcome {
    // They are held together, so that no port is given twice.
    let spare = [listen().await?, listen().await?, listen().await?];
    let [gateway, proxies @ ..] = spare.each_ref().map(|(_, address)| *address);
    let chain = match subject {
        Shown::Lane => Some(Chain { cart: serve("v1", None, Some((proxies[1], "stock"))).await?, proxies }),
        Shown::Rollout => None,
    };
    let scenario = Scenario { file: folder.join("shop.yaml"), gateway, format, chain };
    scenario.deploy("v1", None).await?;
    drop(spare);
    let options = Options {
        files: vec![scenario.file.clone()],
        state: state.to_owned(),
        envoy,
        group_access: false,
        xds_address: None,
        metrics_address: None,
        certificate_lifetime: laneway_envoy::USUAL_LIFETIME,
    };
    let instance = Instance::start(options).await?;
    let client = Client::open(state)?;
    let play = async {
        scenario.say(format!(
            "Envoy serves v1 of a small shop on http://{gateway}, under {REQUESTS_PER_SECOND} requests a second."
        ));
        let good = scenario.release(&client, "v2", None).await?;
        let bad = scenario.release(&client, "v3", Some(BAD_FAILS_ONE_IN)).await?;
        conclude(good, bad, format)
    };
    tokio::select! {
        outcome = play => outcome,
        stopped = instance.run() => stopped.map_err(Failure::from).and(Err(Failure::Undecided("the demo was stopped".to_owned()))),
    }
}

async fn listen() -> Outcome<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(unprepared)?;
    let address = listener.local_addr().map_err(unprepared)?;
    Ok((listener, address))
}

async fn serve(revision: &str, fails_one_in: Option<u64>, next: Option<Next>) -> Outcome<SocketAddr> {
    let (listener, address) = listen().await?;
    tokio::spawn(axum::serve(listener, traffic::shop(revision.to_owned(), fails_one_in, next)).into_future());
    Ok(address)
}

impl Scenario {
    fn say(&self, text: String) {
        if self.format == Format::Text {
            output::say(text);
        }
    }

    /// Starts a revision of the shop, and names it in the file, as a user would.
    async fn deploy(&self, revision: &str, fails_one_in: Option<u64>) -> Outcome {
        let last = serve(revision, fails_one_in, None).await?;
        let (text, addresses) = match &self.chain {
            None => (include_str!("shop.yaml"), vec![("$ENDPOINT", last)]),
            Some(Chain { cart, proxies }) => {
                let front = serve(revision, None, Some((proxies[0], "cart"))).await?;
                let names = ["$ENDPOINT", "$CART", "$STOCK", "$FRONT_PROXY", "$PROXY_OF_CART"];
                let addresses = [front, *cart, last, proxies[0], proxies[1]];
                (include_str!("lane.yaml"), names.into_iter().zip(addresses).collect())
            }
        };
        let text = text.replace("$PORT", &self.gateway.port().to_string()).replace("$REVISION", revision);
        let text = addresses.into_iter().fold(text, |text, (name, address)| text.replace(name, &address.to_string()));
        std::fs::write(&self.file, text).map_err(unprepared)
    }

    async fn release(&self, client: &Client, revision: &str, fails_one_in: Option<u64>) -> Outcome<Ended> {
        let title = if fails_one_in.is_some() { "A bad release" } else { "A good release" };
        let which = if self.chain.is_some() { "whose last hop" } else { "which" };
        let flaw = fails_one_in.map(|one_in| format!(", {which} fails one request in {one_in}")).unwrap_or_default();
        self.say(format!("\n{}\n", style(format!("{title}: {revision}{flaw}")).bold().underlined()));
        let tally = Arc::default();
        let _load = traffic::load(self.gateway, &tally);
        self.deploy(revision, fails_one_in).await?;
        let mut awaited = None;
        let mut screen = Screen::new();
        let mut said = String::new();
        let mut after = None;
        let watching = async {
            loop {
                let listing = client.list(after, after.is_none()).await?;
                after = Some(listing.version);
                let Some(listed) = listing.releases.first() else { continue };
                let rollout = &listed.rollout;
                let tally = tally.lock().clone();
                let counted = format!("  {} requests sent, {} failed{}", tally.sent, tally.failed, tally.chains());
                if self.format == Format::Text && screen.is_live() {
                    screen.show(&format!("{}\n\n{counted}", view::screen(rollout)));
                } else if view::summary(rollout) != said {
                    said = view::summary(rollout);
                    self.say(format!("  {said}"));
                }
                let awaited = awaited.get_or_insert_with(|| Awaited::default().or_current(listed));
                if awaited.judge(listed) != Waited::NotYet {
                    return Ok(Ended { status: view::status(rollout), tally });
                }
            }
        };
        let undecided =
            |_| Err(Failure::Undecided(format!("{revision} is still undecided; the machine may be too busy")));
        tokio::time::timeout(LONGEST_RELEASE, watching).await.unwrap_or_else(undecided)
    }
}

fn conclude(good: Ended, bad: Ended, format: Format) -> Outcome {
    let lost = good.tally.lost() + bad.tally.lost();
    let is_mixed = good.tally.is_mixed() || bad.tally.is_mixed();
    let ended_right = good.status.phase == Phase::Healthy && bad.status.phase == Phase::Aborted;
    let mut releases = Vec::new();
    let mut lines = vec![String::new()];
    for Ended { status, tally } in [good, bad] {
        let Some(past) = status.history.last() else { continue };
        let failures = tally.failed_by_revision.iter();
        let own = String::from_iter(failures.map(|(revision, count)| format!(" ({count} by {revision} itself)")));
        let result = format!("{:?}", past.ending.result).to_lowercase();
        lines.push(format!("{} was {result}: {}", past.revision, past.ending.reason));
        lines.push(format!("   {} requests sent, {} failed{own}{}", tally.sent, tally.failed, tally.chains()));
        releases.push(json!({"revision": past.revision, "result": past.ending.result, "reason": past.ending.reason, "requests": tally}));
    }
    lines.push(format!("Requests that failed in routing: {lost}"));
    output::print(format, lines.join("\n"), &json!({"releases": releases, "failedInRouting": lost}));
    if ended_right && lost == 0 && !is_mixed {
        return Ok(());
    }
    Err(Failure::refused("the demo did not go as it should", "run it again on a machine that is less busy"))
}
