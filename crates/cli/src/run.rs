//! `up` and `down`.

use laneway_local::{Instance, Options};

use crate::{
    arguments::{Format, Place, Up},
    output::{self, Outcome, count},
    process::{interruption, start_logging},
    target::state_folder,
};

pub async fn up(up: Up, place: &Place, format: Format) -> Outcome {
    let state = state_folder(place)?;
    start_logging(format);
    let serving = async {
        let options = Options {
            files: up.files.paths,
            state: state.to_owned(),
            envoy: up.envoy,
            group_access: up.group_access,
            xds_address: up.xds_address,
            metrics_address: up.metrics_address,
            certificate_lifetime: up.certificates.lifetime,
        };
        let instance = Instance::start(options).await?;
        tracing::info!("serving on {}", instance.addresses().join(", "));
        instance.run().await
    };
    tokio::select! {
        () = interruption() => tracing::info!("Envoy keeps serving; `laneway down --state {}` stops it", state.display()),
        ended = serving => ended?,
    }
    Ok(())
}

pub async fn down(place: &Place, format: Format) -> Outcome {
    let stopped = laneway_local::down(state_folder(place)?).await?;
    let text = match stopped {
        0 => "stopped; no Envoy was running".to_owned(),
        _ => format!("stopped Laneway and {}", count(stopped, "Envoy")),
    };
    output::print(format, text, &serde_json::json!({"stoppedProxies": stopped}));
    Ok(())
}
