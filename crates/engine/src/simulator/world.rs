//! The truth that the controller only gets to see parts of.

use std::collections::{BTreeSet, VecDeque};

use jiff::Timestamp;
use laneway_api::{
    rollout::{MemberSpec, Rollout},
    share::Share,
    status::{ReleaseStatus, Traffic, Version},
};
use laneway_planner::{
    intent::Intent,
    judge::{Counts, Sample},
    observed::{Command, Past, RollingUpdate},
};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde_json::{Value, json};

use super::{promises::Decided, sabotage::Sabotage};

pub const DRAIN: i64 = 5;
pub const SETTLE: i64 = 3;
pub const QUIET: i64 = 4;
pub const DEADLINE: i64 = 60;
/// The oldest that a read can be.
pub const STALEST: i64 = 3;

#[derive(Clone, Debug)]
pub struct Pod {
    pub ready_at: i64,
    /// The last second at which it was ready.
    pub last_ready: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    pub desired: String,
    pub replicas: u32,
    pub stable: String,
    pub stable_pods: Vec<Pod>,
    pub canary: Option<(String, Vec<Pod>)>,
    pub baseline: Vec<Pod>,
    pub shrinks: Option<RollingUpdate>,
    /// Whether the controller sets the number of stable's pods.
    pub is_shrunk: bool,
    pub labelled: bool,
    pub held: bool,
    /// What it ran before its last hand-over.
    pub ran_before: Option<String>,
    /// What its labels say, which is all that a backup keeps of the status.
    pub past: Past,
}

/// What a cache may still show a little later.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub version: usize,
    /// For each member: desired revision, replicas, ready stable pods, and the canary's pods and those ready.
    pub members: Vec<(String, u32, u32, u32, u32)>,
    /// The baseline's pods that are ready.
    pub baseline: u32,
    pub written: u64,
    pub live: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub stale_reads: bool,
    pub router_lag: i64,
    pub route_writes_fail: bool,
    pub pods_never_ready: bool,
    /// The controller dies after this many more writes.
    pub crash_after: Option<u32>,
    pub invalid_spec: bool,
    pub filing_fails: bool,
}

pub struct World {
    pub random: SmallRng,
    pub now: i64,
    pub intent: Intent,
    pub workloads: Vec<Workload>,
    /// Every status that was ever recorded.
    pub statuses: Vec<ReleaseStatus>,
    pub forgotten: bool,
    pub commands: Vec<Command>,
    pub commands_given: u32,
    pub samples: Vec<Sample>,
    pub records: Vec<laneway_api::record::Record>,
    pub filings: crate::Filings,
    /// The start of the release whose pods were looked at.
    pub inspected: Option<Timestamp>,
    pub pod_faults: laneway_planner::judge::pods::Faults,
    pub requests_per_second: u64,
    pub failing_revisions: BTreeSet<String>,
    /// A member whose counts arrive a second after the others', and those that are on their way.
    pub late_member: Option<(String, Vec<Sample>)>,
    pub router_acks: bool,
    pub written: Traffic,
    pub live: Traffic,
    pub live_at: i64,
    pub live_since: i64,
    /// The last second at which live traffic could reach stable, and the canary.
    pub last_reached: [i64; 2],
    pub last_reached_baseline: i64,
    /// The last second at which a request could enter a lane without its tag, and with it.
    pub last_entered: [i64; 2],
    pub weights_seen: BTreeSet<Share>,
    pub canary_down_since: Option<i64>,
    pub decided: Decided,
    pub views: VecDeque<View>,
    pub faults: Faults,
    pub sabotage: Option<Sabotage>,
    pub down_until: i64,
    pub routers_lag_until: Option<Timestamp>,
    pub writes: u32,
    story: Vec<String>,
    noted: usize,
}

pub fn intent(members: usize, mut spec: Value) -> Intent {
    let base = json!({
        "workloadRef": {"name": "member-0"},
        "progressDeadline": format!("{DEADLINE}s"),
        "trafficRouting": {
            "routeRefs": [{"name": "shop"}], "drain": format!("{DRAIN}s"), "settle": format!("{SETTLE}s"),
            "managedRoutes": [{"name": "testers"}, {"name": "shadow"}],
        },
    });
    for (field, value) in base.as_object().unwrap() {
        spec.as_object_mut().unwrap().entry(field).or_insert(value.clone());
    }
    if members > 1 {
        let member = |index| json!({"workloadRef": {"name": format!("member-{index}")}});
        spec["workloadList"] = (0..members).map(member).collect();
        spec["workloadRef"] = Value::Null;
        spec.as_object_mut().unwrap().entry("start").or_insert(json!({"quietPeriod": format!("{QUIET}s")}));
    }
    let rollout = json!({"apiVersion": "", "kind": "Rollout", "metadata": {"name": "shop"}, "spec": spec});
    Intent::of(&serde_json::from_value::<Rollout>(rollout).unwrap())
}

pub fn ready(pods: &[Pod], now: i64) -> u32 {
    pods.iter().filter(|pod| pod.ready_at <= now).count() as u32
}

impl World {
    pub fn new(seed: u64, intent: Intent, replicas: u32) -> Self {
        let workload = |member: &MemberSpec| Workload {
            name: member.name().to_string(),
            desired: "v1".into(),
            replicas,
            stable: "v1".into(),
            stable_pods: vec![Pod { ready_at: 0, last_ready: Some(0) }; replicas as usize],
            canary: None,
            baseline: Vec::new(),
            shrinks: None,
            is_shrunk: false,
            labelled: false,
            held: false,
            ran_before: None,
            past: Past::default(),
        };
        Self {
            random: SmallRng::seed_from_u64(seed),
            now: 0,
            workloads: intent.members.iter().map(workload).collect(),
            intent,
            statuses: vec![ReleaseStatus::default()],
            forgotten: false,
            commands: Vec::new(),
            commands_given: 0,
            samples: Vec::new(),
            records: Vec::new(),
            filings: Default::default(),
            inspected: None,
            pod_faults: Default::default(),
            requests_per_second: 2000,
            failing_revisions: BTreeSet::new(),
            late_member: None,
            router_acks: true,
            written: Traffic::default(),
            live: Traffic::default(),
            live_at: 0,
            live_since: 0,
            last_reached: [0, i64::MIN / 2],
            last_reached_baseline: i64::MIN / 2,
            last_entered: [0, i64::MIN / 2],
            weights_seen: BTreeSet::from([Share::NONE]),
            canary_down_since: None,
            decided: Decided::default(),
            views: VecDeque::new(),
            faults: Faults::default(),
            sabotage: None,
            down_until: 0,
            routers_lag_until: None,
            writes: 0,
            story: vec![format!("seed {seed}")],
            noted: 0,
        }
    }

    pub fn time(&self) -> Timestamp {
        Timestamp::from_second(self.now).unwrap()
    }

    pub fn status(&self) -> &ReleaseStatus {
        self.statuses.last().unwrap()
    }

    pub fn is_down(&self) -> bool {
        self.now < self.down_until
    }

    /// Everything noted also wakes the controller, as a watch event would.
    pub fn note(&mut self, event: impl std::fmt::Display) {
        self.story.push(format!("{:4} {event}", self.now));
    }

    pub fn story(&self) -> String {
        let recent = self.story[self.story.len().saturating_sub(70).max(1)..].join("\n");
        format!(
            "{}\n{:?}\n{recent}\n{:?}\n{:?}",
            self.story[0],
            self.intent.steps,
            self.workloads,
            self.status().release
        )
    }

    pub fn deploy(&mut self, member: usize, revision: &str) {
        self.note(format!("member-{member} asks for {revision}"));
        let workload = &mut self.workloads[member];
        if workload.desired != revision {
            workload.held = true;
            workload.past.aborted = false;
            self.decided.aborted = None;
            self.decided.hotfix = None;
        }
        workload.desired = revision.into();
    }

    pub fn new_pod(&mut self) -> Pod {
        let ready_at = if self.faults.pods_never_ready { i64::MAX } else { self.now + self.random.random_range(1..6) };
        Pod { ready_at, last_ready: None }
    }

    pub fn scale(&mut self, member: usize, replicas: u32) {
        self.note(format!("member-{member} is scaled to {replicas}"));
        let pod = self.new_pod();
        self.workloads[member].replicas = replicas;
        if !self.workloads[member].is_shrunk {
            self.workloads[member].stable_pods.resize(replicas as usize, pod);
        }
    }

    /// Whether `traffic` sends any request to `version`, through the router or straight at the Service.
    pub fn reaches(traffic: &Traffic, version: Version) -> bool {
        let mut entries = traffic.tables.iter().filter(|table| !table.is_inner()).flat_map(|table| &table.entries);
        let routed = match version {
            Version::Canary => traffic.reaches_canary(),
            Version::Baseline => return traffic.reaches_baseline(),
            Version::Stable => traffic.weight != Share::ALL || entries.any(|entry| entry.canary != Share::ALL),
        };
        routed || traffic.pin.is_none_or(|pin| pin == version)
    }

    /// Returns whether anything happened that the controller would be told of.
    pub fn advance(&mut self) -> bool {
        self.now += 1;
        let now = self.now;
        for (index, version) in [Version::Stable, Version::Canary].into_iter().enumerate() {
            let exists = version == Version::Stable || self.workloads.iter().any(|workload| workload.canary.is_some());
            if exists && Self::reaches(&self.live, version) {
                self.last_reached[index] = now;
            }
        }
        if Self::reaches(&self.live, Version::Baseline) {
            self.last_reached_baseline = now;
        }
        self.check_versions();
        self.apply_routes();
        for workload in &mut self.workloads {
            let pods = workload.stable_pods.iter_mut().chain(workload.canary.iter_mut().flat_map(|(_, pods)| pods));
            let pods = pods.chain(&mut workload.baseline);
            pods.filter(|pod| pod.ready_at <= now).for_each(|pod| pod.last_ready = Some(now));
        }
        let sampled = self.send_requests();
        self.views.push_back(self.view());
        while self.views.len() > STALEST as usize + 2 {
            self.views.pop_front();
        }
        let noted = std::mem::replace(&mut self.noted, self.story.len()) != self.story.len();
        now == 1 || noted || sampled || self.views.iter().any(|view| *view != self.views[0])
    }

    pub fn apply_routes(&mut self) {
        if self.live.serial != self.written.serial && self.live_at <= self.now {
            (self.live, self.live_since) = (self.written.clone(), self.now);
            self.weights_seen.insert(self.live.weight);
        }
    }

    pub fn view(&self) -> View {
        let member = |workload: &Workload| {
            let canary = workload.canary.as_ref().map_or(&[][..], |(_, pods)| pods);
            let stable = ready(&workload.stable_pods, self.now);
            (workload.desired.clone(), workload.replicas, stable, canary.len() as u32, ready(canary, self.now))
        };
        let members = self.workloads.iter().map(member).collect();
        View {
            version: self.statuses.len() - 1,
            members,
            baseline: ready(&self.workloads[0].baseline, self.now),
            written: self.written.serial,
            live: self.live.serial,
        }
    }

    fn send_requests(&mut self) -> bool {
        let at = self.time();
        let delayed = self.late_member.as_mut().map(|(_, delayed)| std::mem::take(delayed)).unwrap_or_default();
        let has_delayed = !delayed.is_empty();
        self.samples.extend(delayed.into_iter().map(|sample| Sample { at, ..sample }));
        let weight = self.live.weight;
        if weight == Share::NONE || self.requests_per_second == 0 {
            return has_delayed;
        }
        let counts = |requests: u64, failing: bool| {
            let latency = vec![laneway_api::evidence::Bucket { from: 10.0, to: Some(20.0), count: requests }];
            Counts { requests, failures: if failing { requests.div_ceil(3) } else { 0 }, latency, ..Counts::default() }
        };
        for workload in &self.workloads {
            let Some((revision, _)) = &workload.canary else { continue };
            let requests = u64::from(weight.of(self.requests_per_second as u32));
            let samples = match &mut self.late_member {
                Some((name, delayed)) if *name == workload.name => delayed,
                _ => &mut self.samples,
            };
            samples.push(Sample {
                served: None,
                seconds: 1.0,
                member: workload.name.clone(),
                at,
                canary: counts(requests, self.failing_revisions.contains(revision)),
                stable: counts(
                    if self.live.reaches_baseline() { requests } else { self.requests_per_second - requests },
                    false,
                ),
                ..Sample::default()
            });
        }
        true
    }
}
