//! Memory, the time from a cold start to the first full pass, and what idling costs.

use std::time::Duration;

use crate::{
    Targets, eventually,
    plane::Plane,
    process::{Process, in_lab},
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

/// With one scrape of its metrics.
async fn restart(plane: &mut Plane) -> (Duration, f64) {
    let took = plane.start_laneway().await;
    plane.rest().await;
    plane.metric(&["rollout_phase"]).await;
    (took, plane.laneway().peak())
}

pub async fn compare(plane: &mut Plane, size: usize, targets: &mut Targets) {
    (plane.laneway, plane.workloads) = (None, None);
    plane.start_workloads();
    let their_time = first_sync(plane, plane.workloads.as_ref().unwrap()).await;
    plane.rest().await;
    let their_peak = plane.workloads.as_ref().unwrap().peak();
    let (time, peak) = restart(plane).await;
    let (smaller, faster) = (peak / their_peak, ratio(time, their_time));
    targets.check(
        format!("peak memory {peak:.0} MiB, {smaller:.2} of kube-controller-manager's {their_peak:.0}"),
        smaller <= 0.25,
    );
    targets.check(format!("first full pass in {time:.2?}, {faster:.2} of its {their_time:.2?}"), faster <= 1.0);
    if size == 10_000 {
        let (cpu, writes) = idle(plane).await;
        targets
            .check(format!("idle: {cpu:.2}% of a core, and {writes} writes but the lease's"), cpu < 1.0 && writes == 0);
    }
}

pub async fn built_in(plane: &mut Plane) {
    let (time, peak) = restart(plane).await;
    println!("with every route on its own gateway: peak memory {peak:.0} MiB, first full pass in {time:.2?}");
}

/// The percentage of a core, and the writes that the API server has logged.
async fn idle(plane: &Plane) -> (f64, usize) {
    let log = || std::fs::read(in_lab("log/audit")).unwrap();
    let (cpu, logged) = (plane.laneway().cpu(), log().len());
    tokio::time::sleep(IDLE).await;
    let (cpu, log) = (plane.laneway().cpu() - cpu, log());
    let lines = Vec::from_iter(std::str::from_utf8(&log[logged..]).unwrap().lines());
    assert!(!lines.is_empty(), "not even the lease was logged");
    (100.0 * ratio(cpu, IDLE), lines.iter().filter(|line| !line.contains("\"resource\":\"leases\"")).count())
}
