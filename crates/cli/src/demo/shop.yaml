apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: laneway
  addresses: [{value: 127.0.0.1}]
  listeners: [{name: http, port: $PORT, protocol: HTTP}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: edge}]
  rules: [{backendRefs: [{name: checkout, port: 80}]}]
---
apiVersion: laneway.dev/v1alpha1
kind: StaticWorkload
metadata: {name: checkout}
spec:
  revision: $REVISION
  endpoints: ["$ENDPOINT"]
  readiness: {path: /healthz}
---
apiVersion: laneway.dev/v1alpha1
kind: Rollout
metadata: {name: checkout}
spec:
  workloadRef: {kind: StaticWorkload, name: checkout}
  trafficRouting:
    routeRefs: [{kind: HTTPRoute, name: shop}]
    drain: 2s
  steps:
    - setWeight: 1
    - pause: {duration: 5s}
    - setWeight: 10
    - analysis: {}
    - setWeight: 50
    - analysis: {}
  analysis: {minDuration: 15s, compare: {rest: 5s}}
