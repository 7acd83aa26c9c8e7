//! The engine's view of a cluster.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use laneway_analysis::{Analyst, Guard, Secrets};
use laneway_api::{
    json::Json,
    kind::Kind,
    meta::Key,
    status::{ReleaseStatus, Version},
};
use laneway_engine::{Filings, Platform, Recorded, Situation, Waker};
use laneway_planner::{
    checks::{Probe, Probed},
    intent::Intent,
    judge::pods::Faults,
    observed::{Action, Blocker, Observed},
};
use laneway_routers::Objects;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{
    built_in::BuiltIn,
    context::ReleaseObject,
    events::{self, Event},
    model::hold::{is_held, left_paused, letting_go},
    names::{self, SPEC},
    pods::PodLister,
    records,
    release::{self, ReleaseView},
    store::{Access, Reader},
    workload::{Driver, PodSet},
    write::{Seen, Write},
    writer::{Writer, Written},
};

/// An action that needs more goes on in the next pass.
const MOST_ROUNDS: usize = 24;
/// The longest that filing a record keeps its release from the next pass.
const LONGEST_FILING: Duration = Duration::from_secs(3);

pub struct Kubernetes {
    pub writer: Writer,
    /// Where Laneway is installed.
    namespace: String,
    analyst: Analyst,
    /// There is none while `uninstall` stands in for a controller that has gone.
    router: Option<Arc<BuiltIn>>,
    pods: PodLister,
    filings: Mutex<Filings>,
    /// For the links in notifications.
    pub dashboard_url: Option<String>,
}

impl Kubernetes {
    pub fn new(writer: Writer, namespace: &str, guard: Guard, waker: Waker, router: Option<Arc<BuiltIn>>) -> Self {
        Self {
            namespace: namespace.to_owned(),
            analyst: Analyst::new(guard, waker.clone()),
            router,
            pods: PodLister::new(writer.clone(), waker),
            filings: Mutex::default(),
            dashboard_url: None,
            writer,
        }
    }

    fn release_object(reader: &Reader<'_>, key: &Key) -> Option<ReleaseObject> {
        let last_spec = || {
            let config_maps = reader.managed_by(&Kind::CONFIG_MAP, key);
            config_maps.iter().find_map(|config_map| serde_json::from_str(config_map["data"][SPEC].as_str()?).ok())
        };
        ReleaseObject::read_in(reader, reader.release(key)?, last_spec)
    }

    /// A release object at rest has no finalizer, so its workloads' labels are taken off after it has gone.
    async fn let_go(writer: Writer, release: Key) {
        for _ in 0..MOST_ROUNDS {
            let labelled = writer.store.read().managed_workloads(&release);
            let Some(workload) = labelled.first() else { return };
            if writer.store.read().release(&release).is_some() {
                return;
            }
            if writer.write(&Write::patch(workload, letting_go(workload))).await.is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    /// Whoever may write a Rollout chooses where a Secret is sent, so only one that is marked for it is used.
    fn secrets(&self, probe: &Probe) -> Secrets {
        let cluster = self.writer.cluster.clone();
        let own_namespace = probe.is_cluster_wide().then(|| self.namespace.clone());
        Arc::new(move |key| {
            let cluster = cluster.clone();
            let key = Key::new(own_namespace.clone().unwrap_or(key.namespace), key.name);
            Box::pin(async move {
                let secret = cluster.get(&Kind::SECRET, &key).await;
                let secret = secret.map_err(|error| format!("the Secret {} cannot be read: {error}", key.name))?;
                let marked = secret.filter(|secret| secret.label(names::CREDENTIALS) == Some("true"));
                marked.ok_or_else(|| {
                    let Key { namespace, name } = key;
                    format!(
                        "there is no Secret {name} with the label `{}: \"true\"` in {namespace}",
                        names::CREDENTIALS
                    )
                })
            })
        })
    }

    /// Adds why pods are not ready, and the faults of those that are judged.
    fn observe_pods(&self, view: &ReleaseView<'_>, observed: &mut Observed) {
        let key = &view.release.intent.key;
        for driver in view.workloads() {
            let Some(workload) = observed.workloads.get_mut(driver.member().name()) else { continue };
            for (version, pods) in driver.unready_pods() {
                let trouble = match version {
                    Version::Stable => &mut workload.stable_trouble,
                    Version::Canary => &mut workload.canary_trouble,
                    Version::Baseline => &mut workload.baseline_trouble,
                };
                *trouble = trouble.take().or_else(|| self.pods.trouble(&pods, key));
            }
        }
        for driver in release::judged_workloads(view) {
            let Some(workload) = observed.workloads.get_mut(driver.member().name()) else { continue };
            let faults = |pods: Option<PodSet>| pods.map_or(Some(Vec::new()), |pods| self.pods.faults(&pods, key));
            let control =
                if view.release.status.has_baseline() { driver.baseline_pods() } else { driver.stable_pods() };
            let both = faults(driver.canary_pods()).zip(faults(control));
            workload.faults = both.map(|(canary, stable)| Faults { canary, stable });
        }
    }

    fn inspect(&self, rollout: &ReleaseObject, status: &ReleaseStatus) {
        let Some(record) = status.record() else { return };
        let mut canaries: Vec<(String, PodSet)> = self.ask(&rollout.intent.key, status, |view| {
            let pods = |workload: &dyn Driver| Some((workload.member().name().to_owned(), workload.canary_pods()?));
            view.workloads().filter_map(pods).collect()
        });
        let foremost = record.foremost_member().map(|member| &member.name);
        canaries.sort_by_key(|(member, _)| Some(member) != foremost);
        self.pods.inspect(rollout.object.clone(), record.id.clone(), canaries);
    }

    async fn file(&self, rollout: &ReleaseObject, status: &ReleaseStatus, id: &str) {
        let Some(record) = status.unfiled.iter().find(|record| record.id == id) else { return };
        let filing = async { records::file(&self.writer, &Kind::RECORD, &rollout.object, id, record).await };
        let outcome = tokio::time::timeout(LONGEST_FILING, filing).await;
        let outcome = outcome.unwrap_or_else(|_| Err("the API server did not take one in time".to_owned()));
        self.filings.lock().note(&rollout.intent.key, id, outcome, self.now());
    }

    /// Looks at the release as it is now, after every write so far.
    fn ask<T: Default>(&self, key: &Key, status: &ReleaseStatus, ask: impl FnOnce(&ReleaseView<'_>) -> T) -> T {
        let reader = self.writer.store.read();
        let Some(release_object) = Self::release_object(&reader, key) else { return T::default() };
        ask(&ReleaseView::read(&reader, &release_object, status))
    }
}

/// The workloads that a release object holds.
fn held(view: &ReleaseView<'_>) -> Vec<Seen> {
    let workloads = view.workloads().filter_map(|workload| workload.member().workload.as_ref());
    let held = workloads.filter(|live| live.is_held && live.object.label(names::MANAGED).is_some());
    held.map(|live| Seen::of(&live.object)).collect()
}

impl Platform for Kubernetes {
    type Context = ReleaseObject;

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn observe(&self, key: &Key) -> Option<Situation<ReleaseObject>> {
        let reader = self.writer.store.read_for(key);
        let Some(release_object) = Self::release_object(&reader, key) else {
            self.writer.store.forget_reader(key);
            self.filings.lock().recorded(key, &ReleaseStatus::default());
            tokio::spawn(Self::let_go(self.writer.clone(), key.clone()));
            return None;
        };
        let status = match Option::<ReleaseStatus>::deserialize(&release_object.object["status"]) {
            Ok(status) => status.unwrap_or_default(),
            Err(error) => {
                tracing::error!(rollout = %key, "the status cannot be read, so all is left as it is: {error}");
                return None;
            }
        };
        let view = ReleaseView::read(&reader, &release_object, &status);
        let intent = Intent { dashboard_url: self.dashboard_url.clone(), ..release::intent(&view) };
        let mut observed = release::observe(&view);
        if let Some(router) = &self.router {
            router.observe(key, &status.traffic, intent.counts_itself, &mut observed);
            observed.arrivals = router.sink.arrivals(key, &status);
        }
        self.observe_pods(&view, &mut observed);
        observed.routers_lag_until = self.writer.store.routers_lag_until();
        observed.filings = self.filings.lock().of(key);
        observed.inspected = self.pods.inspected(key, status.record().map(|record| record.id.as_str()));
        observed.measurements.extend(self.analyst.measurements(key));
        drop(view);
        let loading = reader.gaps().values().any(|access| *access == Access::Loading);
        (!loading).then(|| Situation { intent, status, observed, context: release_object })
    }

    async fn record(&self, seen: &Situation<ReleaseObject>, status: &ReleaseStatus) -> Result<Recorded, Blocker> {
        let key = &seen.intent.key;
        let object = &seen.context.object;
        // Nothing is done that a deletion could leave behind. The write wakes the release again.
        if let Some(write) = seen.context.with_finalizer()
            && self.ask(key, status, release::needs_finalizer)
        {
            return self.writer.write(&write).await.map(|_| Recorded::Conflict);
        }
        let written = if *status == seen.status {
            self.writer.confirm(&Seen::of(object)).await?
        } else {
            self.writer.write(&Write::status(object, status)).await?
        };
        if let Written::Outdated = written {
            return Ok(Recorded::Conflict);
        }
        if let Some(router) = &self.router {
            router.spend(key, &seen.observed.samples);
        }
        self.filings.lock().recorded(key, status);
        self.writer.metrics.recorded(&seen.status, status);
        for event in events::between(&seen.status, status) {
            event.post(&self.writer, object);
        }
        for message in self.analyst.recorded(key, &seen.status, status) {
            Event::warning("NotificationFailed", &message).post(&self.writer, object);
        }
        Ok(Recorded::Written)
    }

    async fn act(
        &self,
        seen: &Situation<ReleaseObject>,
        status: &ReleaseStatus,
        action: &Action,
    ) -> Result<(), Blocker> {
        let key = &seen.intent.key;
        if let Action::Measure(probe) = action
            && !matches!(&probe.subject, Probed::Check { planned, .. } if planned.check.job.is_some())
        {
            let variables = self.ask(key, status, |view| release::variables(view, probe));
            self.analyst.measure(&seen.intent, probe, variables, self.secrets(probe));
            return Ok(());
        }
        match action {
            Action::Inspect => self.inspect(&seen.context, status),
            Action::File { record } => self.file(&seen.context, status, record).await,
            Action::Route => {
                for (route, exists) in self.ask(key, status, release::dry_runs) {
                    self.writer.dry_run(&route, exists).await?;
                }
            }
            _ => {}
        }
        let lets_go = matches!(action, Action::Maintain { .. } | Action::Forget);
        let was_held = if lets_go { self.ask(key, status, held) } else { Vec::new() };
        for _ in 0..MOST_ROUNDS {
            let mut has_written = false;
            // One object that cannot be written must not keep an abort from the others.
            let mut failure = None;
            for write in &self.ask(key, status, |view| release::writes(view, action)) {
                match self.writer.write(write).await {
                    Ok(Written::Waiting) => {}
                    Ok(Written::Done | Written::Outdated) => has_written = true,
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
            failure.map_or(Ok(()), Err)?;
            if !has_written {
                break;
            }
        }
        for workload in was_held.iter().filter_map(|held| self.writer.store.read().get(&held.kind, &held.key)) {
            if is_held(&workload) && workload.label(names::MANAGED).is_none() {
                Event::warning("LeftPaused", &left_paused(&workload)).post(&self.writer, &workload);
            }
        }
        Ok(())
    }
}
