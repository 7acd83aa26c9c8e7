apiVersion: specs.smi-spec.io/v1alpha4
kind: HTTPRouteGroup
metadata: {name: api}
spec:
  matches:
    - {name: reads, pathRegex: /items|/prices, methods: [GET, HEAD]}
    - {name: phones, methods: ["*"], headers: {user-agent: .*Android.*}}
    - {name: listed, pathRegex: /health$, headers: [{x-probe: "1"}]}
    - {name: ahead, pathRegex: "/(?!admin)"}
---
apiVersion: specs.smi-spec.io/v1alpha1
kind: HTTPRouteGroup
metadata: {name: old}
matches: [{name: all, pathRegex: /}]
---
apiVersion: split.smi-spec.io/v1alpha1
kind: TrafficSplit
metadata: {name: quantities}
spec: {service: cart.default.svc.cluster.local, backends: [{service: cart-v1, weight: 1}, {service: cart-v2, weight: 50m}]}
---
apiVersion: split.smi-spec.io/v1alpha2
kind: TrafficSplit
metadata: {name: looping}
spec: {service: web, backends: [{service: web, weight: 9}, {service: web-v2, weight: 1}]}
---
apiVersion: split.smi-spec.io/v1alpha4
kind: TrafficSplit
metadata: {name: matched}
spec: {service: shop, matches: [{kind: HTTPRouteGroup, name: old}], backends: [{service: shop-v2, weight: 1}]}
---
apiVersion: split.smi-spec.io/v1alpha5
kind: TrafficSplit
metadata: {name: proposed}
spec:
  sources: [{kind: Service, name: mobile}]
  rules: [{kind: HTTPRouteGroup, name: api, matches: [reads]}]
  destination: {kind: Service, name: catalog, backends: [{kind: Service, name: catalog-v1, weight: 90}, {name: catalog-v2, weight: 10}]}
---
apiVersion: access.smi-spec.io/v1alpha3
kind: TrafficTarget
metadata: {name: readers}
spec:
  destination: {kind: ServiceAccount, name: catalog, namespace: default}
  rules: [{kind: HTTPRouteGroup, name: api, matches: [reads, phones]}]
  sources: [{kind: ServiceAccount, name: mobile, namespace: apps}]
---
apiVersion: access.smi-spec.io/v1alpha1
kind: TrafficTarget
metadata: {name: narrowed}
destination: {kind: ServiceAccount, name: admin, port: "8080"}
specs: [{kind: HTTPRouteGroup, name: api, matches: [ahead]}]
sources: [{kind: ServiceAccount, name: mobile}]
