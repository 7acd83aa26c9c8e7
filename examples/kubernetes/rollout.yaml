apiVersion: laneway.dev/v1alpha1
kind: Rollout
metadata: {name: checkout}
spec:
  workloadRef: {kind: Deployment, name: checkout}
  trafficRouting:
    routeRefs: [{kind: HTTPRoute, name: shop}]
    managedRoutes: [{name: testers}]
    # Short, for the demo. The defaults are 10s and 30s.
    settle: 2s
    drain: 3s
  steps:
    - setHeaderRoute: {name: testers, match: [{headers: [{name: x-tester, value: "yes"}]}]}
    - pause: {}
    - setWeight: 25
    - pause: {}
