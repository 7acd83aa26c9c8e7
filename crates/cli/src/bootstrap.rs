//! `bootstrap`.

use laneway_api::meta::{DEFAULT_NAMESPACE, Key};

use crate::{
    arguments::{Bootstrap, Place},
    output::{self, Failure, Outcome},
    target::connect,
};

pub async fn run(options: &Bootstrap, place: &Place) -> Outcome {
    let address = options.address.as_ref().and_then(|address| address.rsplit_once(':'));
    let address = address.and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
    let gateway = |namespace: &str| Key::new(place.namespace.as_deref().unwrap_or(namespace), options.name.as_str());
    let token_file = options.token_file.as_deref();
    let token_source = options.token_source.as_deref();
    let (bootstrap, token_file, advice) = if let Some(state) = &place.state {
        let elsewhere =
            laneway_local::Elsewhere { gateway: gateway(DEFAULT_NAMESPACE), address, token_file, token_source };
        let (bootstrap, written) = laneway_local::bootstrap(state, &elsewhere).map_err(Vec::from)?;
        let advice = token_file.map(|wanted| format!("copy {written} to {wanted}, where that Envoy runs"));
        (bootstrap, token_file.map_or(written, str::to_owned), advice)
    } else {
        let cluster = connect(place).await?;
        let token_file = token_file.unwrap_or("/run/laneway/token");
        let elsewhere =
            laneway_kubernetes::Elsewhere { gateway: gateway(cluster.namespace()), address, token_file, token_source };
        let (bootstrap, command) = laneway_kubernetes::bootstrap(&cluster, &elsewhere).await?;
        let advice = format!("that Envoy needs a token that has not expired: {command} > {token_file}");
        (bootstrap, token_file.to_owned(), Some(advice))
    };
    if let Some(path) = token_source {
        std::fs::write(path, laneway_envoy::token_source(&token_file).to_string()).map_err(|error| {
            Failure::refused(format!("{path} cannot be written: {error}"), "correct `--token-source`")
        })?;
    }
    if let Some(advice) = advice {
        output::note(advice);
    }
    output::json(&bootstrap);
    Ok(())
}
