//! `bootstrap`.

use laneway_api::meta::{DEFAULT_NAMESPACE, Key};
use laneway_envoy::Elsewhere;

use crate::{
    arguments::{Bootstrap, Place},
    output::{self, Failure, Outcome},
    target::connect,
};

pub async fn run(options: &Bootstrap, place: &Place) -> Outcome {
    let address = options.address.as_ref().and_then(|address| address.rsplit_once(':'));
    let address = address.and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
    let token_file = options.token_file.as_deref();
    let token_source = options.token_source.as_deref();
    let elsewhere = |usual_namespace: &str| {
        let gateway = Key::new(place.namespace.as_deref().unwrap_or(usual_namespace), options.name.as_str());
        Elsewhere { gateway, address, token_file, token_source }
    };
    let (bootstrap, token_file, advice) = if let Some(state) = &place.state {
        let (bootstrap, written) = laneway_local::bootstrap(state, &elsewhere(DEFAULT_NAMESPACE))?;
        let advice = token_file.map(|wanted| format!("copy {written} to {wanted}, where that Envoy runs"));
        (bootstrap, token_file.map_or(written, str::to_owned), advice)
    } else {
        let cluster = connect(place).await?;
        let token_file = token_file.unwrap_or(laneway_kubernetes::TOKEN_FILE);
        let (bootstrap, command) = laneway_kubernetes::bootstrap(&cluster, &elsewhere(cluster.namespace())).await?;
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
