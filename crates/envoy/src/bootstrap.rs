//! What Envoy needs at its start: where Laneway is, and which statistics to send there.

use serde_json::{Value, json};

use crate::wire::CONTROL_CLUSTER;

/// For the proxy called `node`, which reaches Laneway and offers its admin pages on Unix sockets.
pub fn bootstrap(node: &str, control_socket: &str, admin_socket: &str) -> Value {
    let laneway = json!({"envoy_grpc": {"cluster_name": CONTROL_CLUSTER}});
    // Edges this close together keep the judge's tolerance for latency sharp.
    let edges: Vec<f64> = (0..52).map(|step| (1.25_f64.powi(step) * 100.0).round() / 100.0).collect();
    let kept = ["server.", "listener.", "listener_manager.", "cluster_manager.", "http.", "cluster.judged-"];
    let mut patterns: Vec<Value> = kept.iter().map(|prefix| json!({"prefix": prefix})).collect();
    patterns.extend(
        [".upstream_rq_completed", ".upstream_rq_5xx", ".upstream_cx_active"].map(|suffix| json!({"suffix": suffix})),
    );
    json!({
        "node": {"id": node, "cluster": "laneway"},
        "admin": {"address": {"pipe": {"path": admin_socket, "mode": 0o600}}},
        "dynamic_resources": {
            "ads_config": {
                "api_type": "GRPC",
                "transport_api_version": "V3",
                "set_node_on_first_message_only": true,
                "grpc_services": [{"envoy_grpc": {
                    "cluster_name": CONTROL_CLUSTER,
                    "retry_policy": {"retry_back_off": {"base_interval": "0.1s", "max_interval": "0.5s"}},
                }}],
            },
            "cds_config": {"ads": {}, "resource_api_version": "V3", "initial_fetch_timeout": "0s"},
            "lds_config": {"ads": {}, "resource_api_version": "V3", "initial_fetch_timeout": "0s"},
        },
        "static_resources": {"clusters": [{
            "name": CONTROL_CLUSTER,
            "connect_timeout": "1s",
            "typed_extension_protocol_options": {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
                "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions",
                "explicit_http_config": {"http2_protocol_options": {}},
            }},
            "load_assignment": {
                "cluster_name": CONTROL_CLUSTER,
                "endpoints": [{"lb_endpoints": [{"endpoint": {"address": {"pipe": {"path": control_socket}}}}]}],
            },
        }]},
        "stats_flush_interval": "1s",
        "stats_sinks": [{"name": "envoy.stat_sinks.metrics_service", "typed_config": {
            "@type": "type.googleapis.com/envoy.config.metrics.v3.MetricsServiceConfig",
            "transport_api_version": "V3",
            "grpc_service": laneway,
            "report_counters_as_deltas": true,
            "histogram_emit_mode": "HISTOGRAM",
        }}],
        "stats_config": {
            "stats_matcher": {"inclusion_list": {"patterns": patterns}},
            "histogram_bucket_settings": [{"match": {"suffix": ".upstream_rq_time"}, "buckets": edges}],
        },
        // Laneway bounds regular expressions itself. Envoy's own bound would refuse 120 plain characters.
        "layered_runtime": {"layers": [{"name": "laneway", "static_layer": {
            "re2.max_program_size.error_level": 1_000_000,
            "re2.max_program_size.warn_level": 1_000_000,
        }}]},
    })
}
