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
  rules: [{backendRefs: [{name: front, port: 80}]}]
---
apiVersion: laneway.dev/v1alpha1
kind: StaticWorkload
metadata: {name: front}
spec: {revision: $REVISION, endpoints: ["$ENDPOINT"], sidecar: {outbound: "$FRONT_PROXY"}}
---
apiVersion: laneway.dev/v1alpha1
kind: StaticWorkload
metadata: {name: cart}
spec: {revision: v1, endpoints: ["$CART"], sidecar: {outbound: "$PROXY_OF_CART"}}
---
apiVersion: laneway.dev/v1alpha1
kind: StaticWorkload
metadata: {name: stock}
spec: {revision: $REVISION, endpoints: ["$STOCK"]}
---
apiVersion: laneway.dev/v1alpha1
kind: RolloutLane
metadata: {name: spring}
spec:
  start: {quietPeriod: 2s}
  workloadList:
    - workloadRef: {kind: StaticWorkload, name: front}
    - workloadRef: {kind: StaticWorkload, name: cart}
    - workloadRef: {kind: StaticWorkload, name: stock}
  trafficRouting:
    routeRefs: [{kind: HTTPRoute, name: shop}]
    drain: 2s
  steps:
    - setWeight: 20
    - analysis: {}
    - setWeight: 50
    - analysis: {}
  analysis: {minDuration: 10s, compare: {rest: 5s}}
