//! One check for each kind of step. Each edits the Rollout's steps, and looks where requests go then.

use laneway_api::status::ReleaseStatus;
use serde_json::{Value, json};

use super::{CANARY, Run, sampler::Expected};
use crate::{
    client::PodClient,
    manifests::{CLIENT, FIRST_VERSION, OTHER_CLIENT},
    pod::protocol::{Batch, Tally},
    report::{Checked, Outcome},
};

const TESTER: (&str, &str) = ("x-laneway-tester", "yes");

fn by_headers(headers: &[(&str, &str)]) -> Value {
    let conditions: Vec<Value> = headers.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    json!({"headers": conditions})
}

fn header_step(name: &str, matching: Value) -> Value {
    json!({"setHeaderRoute": {"name": name, "match": [matching]}})
}

fn managed(names: &[&str]) -> Value {
    let routes: Vec<Value> = names.iter().map(|name| json!({"name": name})).collect();
    json!({"managedRoutes": routes})
}

impl Run<'_> {
    async fn route_to_canary(&self, matching: Value) -> Checked<()> {
        self.rollout.take_steps(vec![header_step("chosen", matching)], managed(&["chosen"])).await
    }

    /// Of the weighted requests. [`Self::header_route`] does the same for a managed route.
    pub async fn inherited_settings(&self) -> Checked {
        if !self.has_setting().await? {
            return Err(Outcome::Skipped.because("no route adds a header, not even for stable"));
        }
        self.expect_setting(&[]).await
    }

    async fn has_setting(&self) -> Checked<bool> {
        let load = self.sampler.client.load().await?;
        Ok(load.tally.count(|answer| answer.version == FIRST_VERSION && answer.has_setting) > 0)
    }

    async fn expect_setting(&self, headers: &[(&str, &str)]) -> Checked {
        let judge = |tally: &Tally| {
            let with_setting = tally.count(|answer| answer.version == CANARY && answer.has_setting);
            let seen = format!(
                "{with_setting} of the canary's {} requests had the header that the route adds",
                tally.of(CANARY)
            );
            if with_setting > 0 && with_setting == tally.of(CANARY) { Ok(seen) } else { Err(seen) }
        };
        self.sampler.expect_that(&self.sampler.batch(headers, 100), judge).await
    }

    pub async fn fine_weight(&self) -> Checked {
        self.rollout.take_steps(vec![json!({"setWeight": 0.5})], json!({})).await?;
        self.sampler.expect(&Expected::share(0.5, 10_000)).await
    }

    pub async fn header_route(&self) -> Checked {
        self.route_to_canary(by_headers(&[TESTER])).await?;
        let seen = self.sampler.expect(&Expected::all(&[TESTER])).await?;
        self.sampler.expect(&Expected::none(&[(TESTER.0, "no")])).await?;
        self.sampler.expect(&Expected::none(&[])).await?;
        if self.has_setting().await? {
            self.expect_setting(&[TESTER]).await?;
        }
        Ok(seen + ", and no other")
    }

    pub async fn cookie_route(&self) -> Checked {
        self.route_to_canary(json!({"cookies": [{"name": "tester", "value": "always"}]})).await?;
        let seen = self.sampler.expect(&Expected::all(&[("cookie", "a=1; tester=always; b=2")])).await?;
        self.sampler.expect(&Expected::none(&[("cookie", "notester=always")])).await?;
        Ok(seen + ", and no other")
    }

    pub async fn mirror_route(&self) -> Checked {
        let step = json!({"setMirrorRoute": {"name": "copies", "percentage": 30}});
        self.rollout.take_steps(vec![step], managed(&["copies"])).await?;
        self.sampler.expect(&Expected { copies: Some(30.0), ..Expected::share(0.0, 400) }).await
    }

    /// The last route is the most specific, so a router that ranks by specificity would put it first.
    pub async fn route_order(&self) -> Checked {
        let first = ("x-laneway-first", "yes");
        let copy = ("x-laneway-copy", "yes");
        let last = ("x-laneway-last", "yes");
        let steps = vec![
            header_step("last", by_headers(&[last, TESTER])),
            json!({"setMirrorRoute": {"name": "copies", "match": [by_headers(&[copy])]}}),
            header_step("first", by_headers(&[first])),
        ];
        self.rollout.take_steps(steps, managed(&["first", "copies", "last"])).await?;
        self.sampler.expect(&Expected { copies: Some(0.0), ..Expected::all(&[first, copy]) }).await?;
        self.sampler.expect(&Expected { copies: Some(100.0), ..Expected::none(&[copy, last, TESTER]) }).await?;
        self.sampler.expect(&Expected::all(&[last, TESTER])).await?;
        Ok("of three routes, the first that matched took each request".to_owned())
    }

    pub async fn caller_route(&self) -> Checked {
        if !self.suite.is_mesh() {
            return Err(Outcome::Skipped.because("only a mesh knows the caller"));
        }
        let scratch = self.suite.scratch;
        let other = PodClient::find(scratch, OTHER_CLIENT, FIRST_VERSION).await?;
        self.route_to_canary(json!({"sourceRefs": [{"name": scratch.name(CLIENT)}]})).await?;
        let seen = self.sampler.expect(&Expected::all(&[])).await?;
        self.sampler.expect(&Expected { from: Some(&other), ..Expected::none(&[]) }).await?;
        Ok(seen + " of one caller, and none of another")
    }

    pub async fn sticky(&self) -> Checked {
        self.rollout
            .take_steps(vec![json!({"setWeight": 50})], json!({"sticky": {"cookie": "laneway-verify"}}))
            .await?;
        let judge = |tally: &Tally| {
            let seen = format!("users changed versions {} times, and were answered {tally}", tally.switches);
            let has_both = tally.of(CANARY) > 0 && tally.of(FIRST_VERSION) > 0;
            if tally.switches == 0 && has_both { Ok(seen) } else { Err(seen) }
        };
        self.sampler.expect_that(&Batch { keeps_cookies: true, ..self.sampler.batch(&[], 200) }, judge).await
    }

    /// The judge must count the requests of both versions.
    pub async fn metrics(&self) -> Checked {
        let mut analysis = json!({"minDuration": "1h", "maxDuration": "2h"});
        match &self.suite.options.prometheus {
            Some((address, preset)) => {
                analysis["compare"] = json!({"prometheus": {"address": address, "preset": preset, "interval": "5s"}});
            }
            None if self.suite.is_built_in => {}
            None => return Err(Outcome::Skipped.because("give `--prometheus` and `--preset` to check them")),
        }
        self.rollout.set_steps(vec![json!({"setWeight": 40}), json!({"analysis": analysis})], json!({})).await?;
        let counts = |status: &ReleaseStatus| {
            let evidence = status.members.first().and_then(|member| member.evidence.as_ref());
            evidence.map_or((0, 0), |evidence| (evidence.canary_requests, evidence.stable_requests))
        };
        let has_both = |status: &ReleaseStatus| matches!(counts(status), (1.., 1..));
        let (canary, stable) = counts(&self.rollout.wait("the judge to count both versions", has_both).await?);
        Ok(format!("the judge counted {canary} requests of the canary and {stable} of stable"))
    }
}
