//! Envoy's command line, which is the same for a local process and for a container.

use crate::Bootstrap;

impl Bootstrap<'_> {
    pub fn arguments(&self) -> [String; 7] {
        let config = self.json().to_string();
        ["--config-yaml", &config, "--disable-hot-restart", "--log-level", "warn", "--drain-time-s", "60"]
            .map(Into::into)
    }
}
