//! The checks of an abort and a promotion, and of how soon the router follows.

use std::time::Instant;

use laneway_api::{command::Verb, status::Phase};
use serde_json::json;

use super::{CANARY, Run, sampler::Expected};
use crate::report::{Checked, Outcome};

impl Run<'_> {
    pub async fn abort(&mut self) -> Checked {
        self.rollout.take_steps(vec![json!({"setWeight": 60})], json!({})).await?;
        self.sampler.expect(&Expected::share(60.0, 200)).await?;
        self.rollout.command(Verb::Abort).await?;
        let given = Instant::now();
        self.rollout.reach(Phase::Aborted).await?;
        self.sampler.expect(&Expected::none(&[])).await?;
        let last_seen = self.sampler.client.load().await?.last_seen.remove(CANARY).unwrap_or_default();
        let delay = given.elapsed().saturating_sub(last_seen);
        self.delay = self.delay.max(delay);
        Ok(format!("the canary answered its last request {:.1}s after the command", delay.as_secs_f64()))
    }

    pub fn settle(&self) -> Checked {
        let settle = self.suite.options.settle;
        let seen = format!("the router followed within {:.1}s", self.delay.as_secs_f64());
        if self.suite.is_built_in {
            Ok(format!("{seen}; it acknowledges changes, so `settle` is not used"))
        } else if self.delay < settle.duration() {
            Ok(format!("{seen}, and `settle` is {settle}"))
        } else {
            // Twice the delay, since a busy router is slower than it was in this run.
            let enough = 2 * self.delay.as_secs() + 2;
            let message =
                format!("{seen}, so a `settle` of {settle} is too short; set it to {enough}s in your Rollouts");
            Err(Outcome::Warning.because(message))
        }
    }

    pub async fn promotion(&self) -> Checked {
        self.rollout.command(Verb::Retry).await?;
        self.rollout.reach(Phase::Paused).await?;
        self.rollout.command(Verb::Promote).await?;
        self.rollout.reach(Phase::Healthy).await?;
        self.sampler.expect(&Expected::all(&[])).await?;
        Ok("the new version serves every request".to_owned())
    }
}
