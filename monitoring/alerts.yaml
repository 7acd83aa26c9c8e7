# Prometheus alert rules for Laneway's controller. See docs/guides/monitoring.md.
# `max by` drops the replica's labels, so that a change of leader does not start an alert's clock again.
groups:
  - name: laneway-controller
    rules:
      - alert: LanewayHasNoLeader
        expr: absent(laneway_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Laneway leads, or none is scraped
          description: Releases are neither judged nor aborted. With every replica down, new pod templates are refused too.
      - alert: LanewayWritesFail
        expr: sum by (kind) (rate(laneway_api_writes_total{outcome="failed"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Laneway keeps failing to write a {{ $labels.kind }}
          description: The controller's log has the API server's answer.
      - alert: LanewayWebhookIsSlow
        expr: histogram_quantile(0.99, sum by (hook, le) (rate(laneway_admission_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Laneway's webhook {{ $labels.hook }} takes over a second
          description: The API server waits 2 to 10 seconds for it. Check the controller's CPU and the API server's latency.
      - alert: LanewayTrafficIsNotCounted
        expr: max(laneway_traffic_overflow) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Laneway's traffic metrics are full
          description: New combinations of Service, version and caller are missing from them until others fall idle.
      - alert: LanewayQuotasForgetKeys
        expr: sum(increase(laneway_quota_keys_forgotten_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Laneway's global quotas have too many keys
          description: Some counts were dropped early, so those callers can exceed their quota.
  - name: laneway-releases
    rules:
      - alert: LanewayReleaseAborted
        expr: max by (namespace, rollout) (laneway_rollout_phase{phase="Aborted"})
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The release of {{ $labels.namespace }}/{{ $labels.rollout }} was aborted
          description: Stable serves, and the Deployment stays held. Change its template, or use `laneway retry`.
      - alert: LanewayRolloutBlocked
        expr: max by (namespace, rollout) (laneway_rollout_phase{phase="Blocked"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.rollout }} is blocked"
          description: New templates are held and not released. `laneway status` has the cause and the remedy.
      - alert: LanewayAbortIsStuck
        expr: max by (namespace, rollout) (laneway_rollout_phase{phase="Aborting"})
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The abort of {{ $labels.namespace }}/{{ $labels.rollout }} does not end
          description: The canary may still get traffic. `laneway status` says what is waited for.
      - alert: LanewayPromotionIsStuck
        expr: max by (namespace, rollout) (laneway_rollout_phase{phase="Promoting"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The promotion of {{ $labels.namespace }}/{{ $labels.rollout }} does not end
          description: Both versions keep their pods. `laneway status` says what is waited for.
      - alert: LanewayReleaseIsWaiting
        expr: max by (namespace, rollout) (laneway_rollout_phase{phase="Paused"})
        for: 4h
        labels: {severity: info}
        annotations:
          summary: The release of {{ $labels.namespace }}/{{ $labels.rollout }} has been paused for hours
          description: If it waits for a person, use `laneway promote`, `resume` or `abort`.
