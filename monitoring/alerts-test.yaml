# For `make alerts-test`. Each case lists every alert that fires, so a false one fails it too.
rule_files: [alerts.yaml]
tests:
  - name: a good release and a change of leader raise nothing
    interval: 1m
    input_series:
      - {series: 'laneway_leader{instance="a"}', values: 1x10 0x50}
      - {series: 'laneway_leader{instance="b"}', values: 0x11 1x49}
      - {series: 'laneway_rollout_phase{namespace="a", rollout="shop", phase="Promoting"}', values: 1x5 stale}
      - {series: 'laneway_rollout_phase{namespace="a", rollout="web", phase="Blocked"}', values: 1 1 stale}
      - {series: 'laneway_api_writes_total{kind="Service", outcome="outdated"}', values: 0+9x60}
      - {series: 'laneway_api_writes_total{kind="Service", outcome="failed"}', values: 0 1x59}
      - {series: 'laneway_admission_seconds_bucket{hook="hold", le="0.256"}', values: 0+9x60}
      - {series: 'laneway_admission_seconds_bucket{hook="hold", le="+Inf"}', values: 0+9x60}
      - {series: laneway_traffic_overflow, values: 0x60}
      - {series: laneway_quota_keys_forgotten_total, values: 7x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}
  - name: each fault of the controller raises its alert
    interval: 1m
    input_series:
      - {series: laneway_leader, values: 0x30}
      - {series: 'laneway_api_writes_total{kind="Service", outcome="failed"}', values: 0+1x30}
      - {series: 'laneway_admission_seconds_bucket{hook="hold", le="1.024"}', values: 0x30}
      - {series: 'laneway_admission_seconds_bucket{hook="hold", le="4.096"}', values: 0+9x30}
      - {series: 'laneway_admission_seconds_bucket{hook="hold", le="+Inf"}', values: 0+9x30}
      - {series: laneway_traffic_overflow, values: 1x30}
      - {series: laneway_quota_keys_forgotten_total, values: 0+1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="LanewayHasNoLeader"}', value: 1}
          - {labels: '{alertname="LanewayWritesFail"}', value: 1}
          - {labels: '{alertname="LanewayWebhookIsSlow"}', value: 1}
          - {labels: '{alertname="LanewayTrafficIsNotCounted"}', value: 1}
          - {labels: '{alertname="LanewayQuotasForgetKeys"}', value: 1}
  - name: each phase that lasts raises its alert, through a change of leader
    interval: 1m
    input_series:
      - {series: laneway_leader, values: 1x250}
      - {series: 'laneway_rollout_phase{rollout="a", phase="Aborted"}', values: 1x250}
      - {series: 'laneway_rollout_phase{rollout="b", phase="Blocked"}', values: 1x250}
      - {series: 'laneway_rollout_phase{rollout="c", phase="Aborting"}', values: 1x250}
      - {series: 'laneway_rollout_phase{rollout="d", phase="Promoting"}', values: 1x250}
      - {series: 'laneway_rollout_phase{rollout="e", phase="Paused", instance="a"}', values: 1x100 stale}
      - {series: 'laneway_rollout_phase{rollout="e", phase="Paused", instance="b"}', values: _x100 1x150}
      - {series: 'laneway_rollout_phase{rollout="f", phase="Healthy"}', values: 1x250}
    promql_expr_test:
      - expr: count by (alertname, rollout) (ALERTS{alertstate="firing"})
        eval_time: 245m
        exp_samples:
          - {labels: '{alertname="LanewayReleaseAborted", rollout="a"}', value: 1}
          - {labels: '{alertname="LanewayRolloutBlocked", rollout="b"}', value: 1}
          - {labels: '{alertname="LanewayAbortIsStuck", rollout="c"}', value: 1}
          - {labels: '{alertname="LanewayPromotionIsStuck", rollout="d"}', value: 1}
          - {labels: '{alertname="LanewayReleaseIsWaiting", rollout="e"}', value: 1}
