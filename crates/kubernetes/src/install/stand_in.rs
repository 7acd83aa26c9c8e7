//! Ending the last releases from the command line, when the controller has gone before them.

use std::{sync::Arc, time::Duration};

use laneway_analysis::{Analyst, Guard};
use laneway_api::kind::Kind;
use laneway_routers::Objects;

use crate::{
    cluster::Cluster,
    edit::Record,
    lease::LeaseDeadline,
    names,
    platform::Kubernetes,
    pod_faults::PodFaults,
    troubles::Troubles,
    watch::Watches,
    write::{Seen, Write, Writer},
};

/// Does the controller's work, without the built-in router, until it is dropped. It writes for no longer than `time`.
pub async fn stand_in(cluster: Cluster, time: Duration) {
    let watches = Watches::for_releases(&cluster, &[]);
    let store = watches.store();
    store.loaded().await;
    let writer =
        Writer { cluster, store: store.clone(), lease_deadline: LeaseDeadline::lasting(time), metrics: Arc::default() };
    let routes = store.read().list(&Kind::VIRTUAL_SERVICE, None);
    for route in &routes {
        for split in Record::of(route).workloads().filter(|name| name.starts_with(names::SPLITS)) {
            // A route that keeps its split is reported as unfinished.
            let _ = writer.write(&Write::Edit { object: Seen::of(route), workload: split.into(), edit: None }).await;
        }
    }
    let (waker, wakeups) = laneway_engine::waker();
    let analyst = Analyst::new(Guard { allows_loopback: false, networks: Vec::new() }, waker.clone());
    let troubles = Troubles::new(writer.clone(), waker.clone());
    let pod_faults = PodFaults::new(writer.cluster.clone(), waker.clone());
    store.attach(Some(waker));
    laneway_engine::run(Arc::new(Kubernetes { writer, analyst, router: None, troubles, pod_faults }), wakeups).await;
}
