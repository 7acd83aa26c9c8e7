//! Memory, the time from a cold start to the first full pass, and what idling costs.

use std::time::Duration;

use crate::{
    Targets, eventually,
    plane::Plane,
    process::{Audit, Process, api_server_cpu},
    ratio,
};

const IDLE: Duration = Duration::from_secs(30);

/// How long kube-controller-manager takes to sync each Deployment and ReplicaSet once.
async fn first_sync(plane: &Plane, process: &Process) -> Duration {
    let due =
        [("deployment", plane.api.count("deployments").await), ("replicaset", plane.api.count("replicasets").await)];
    let mut config = kube::Config::new(format!("https://127.0.0.1:{}", Plane::WORKLOADS_PORT).parse().unwrap());
    config.accept_invalid_certs = true;
    let client = kube::Client::try_from(config).unwrap();
    eventually("it has synced them all", Duration::from_millis(100), async || {
        let (asked, request) = (process.began.elapsed(), http::Request::get("/metrics").body(Vec::new()).unwrap());
        let page = client.request_text(request).await.ok()?;
        let has_done = |(queue, count): &(&str, usize)| {
            let name = format!("workqueue_work_duration_seconds_count{{name=\"{queue}\"}} ");
            page.lines()
                .find_map(|line| line.strip_prefix(&name)?.parse().ok())
                .is_some_and(|done: usize| done >= *count)
        };
        due.iter().all(has_done).then_some(asked)
    })
    .await
}

/// kube-controller-manager's start.
pub struct Theirs {
    time: Duration,
    peak: f64,
}

/// With one scrape of its metrics.
async fn restart(plane: &mut Plane) -> (Duration, f64) {
    plane.laneway = None;
    let before = api_server_cpu();
    let took = plane.start_laneway().await;
    let (own, api) = (plane.laneway().cpu(), api_server_cpu() - before);
    println!("a start takes {own:.2?} of the controller's CPU, and {api:.2?} of the API server's");
    plane.rest().await;
    plane.metric(&["rollout_phase"]).await;
    (took, plane.laneway().peak())
}

pub async fn compare(plane: &mut Plane, size: usize, targets: &mut Targets) -> Theirs {
    (plane.laneway, plane.workloads) = (None, None);
    plane.start_workloads();
    let time = first_sync(plane, plane.workloads.as_ref().unwrap()).await;
    plane.rest().await;
    let theirs = Theirs { time, peak: plane.workloads.as_ref().unwrap().peak() };
    let (time, peak) = restart(plane).await;
    let (smaller, slower) = (peak / theirs.peak, ratio(time, theirs.time));
    targets.check(
        format!("peak memory {peak:.0} MiB, {smaller:.2} of kube-controller-manager's {:.0}", theirs.peak),
        smaller <= if size == 10_000 { 0.15 } else { 0.25 },
    );
    targets.check(format!("first full pass in {time:.2?}, {slower:.2} of its {:.2?}", theirs.time), slower <= 1.5);
    if size == 10_000 {
        let (cpu, writes) = idle(plane).await;
        targets
            .check(format!("idle: {cpu:.2}% of a core, and {writes} writes but the lease's"), cpu < 1.0 && writes == 0);
    }
    theirs
}

pub async fn built_in(plane: &mut Plane, theirs: &Theirs, targets: &mut Targets) {
    let audit = Audit::begin();
    let (time, peak) = restart(plane).await;
    let smaller = peak / theirs.peak;
    targets.check(format!("on its own gateway: peak memory {peak:.0} MiB, {smaller:.2} of the same"), smaller <= 0.4);
    let writes = audit.lines().iter().filter(|line| line.contains("\"namespace\":\"team-")).count();
    targets.check(format!("there the first full pass takes {time:.2?}, and makes {writes} writes"), writes == 0);
}

/// The percentage of a core, and the writes that the API server has logged.
async fn idle(plane: &Plane) -> (f64, usize) {
    let (cpu, audit) = (plane.laneway().cpu(), Audit::begin());
    tokio::time::sleep(IDLE).await;
    let (cpu, lines) = (plane.laneway().cpu() - cpu, audit.lines());
    assert!(!lines.is_empty(), "not even the lease was logged");
    (100.0 * ratio(cpu, IDLE), lines.iter().filter(|line| !line.contains("\"resource\":\"leases\"")).count())
}
