# laneway up -f examples/split.yaml --state .laneway
# http_proxy=http://127.0.0.1:15001 curl http://catalog/items
apiVersion: laneway.dev/v1alpha1
kind: StaticWorkload
metadata: {name: mobile}
spec:
  revision: v1
  endpoints: ["127.0.0.1:9010"]
  sidecar: {outbound: "127.0.0.1:15001"}
---
apiVersion: laneway.dev/v1alpha1
kind: StaticWorkload
metadata: {name: web}
spec:
  revision: v1
  endpoints: ["127.0.0.1:9011"]
  sidecar: {outbound: "127.0.0.1:15002"}
---
apiVersion: laneway.dev/v1alpha1
kind: StaticWorkload
metadata: {name: catalog}
spec: {revision: v1, endpoints: ["127.0.0.1:9001"]}
---
apiVersion: laneway.dev/v1alpha1
kind: StaticWorkload
metadata: {name: catalog-v1}
spec: {revision: v1, endpoints: ["127.0.0.1:9002"]}
---
apiVersion: laneway.dev/v1alpha1
kind: StaticWorkload
metadata: {name: catalog-v2}
spec: {revision: v2, endpoints: ["127.0.0.1:9003"]}
---
apiVersion: laneway.dev/v1alpha1
kind: HTTPRouteGroup
metadata: {name: reads}
spec:
  matches:
    - {name: items, method: GET, path: {value: /items}}
    - {name: offers, method: GET, path: {value: /offers}}
    - {name: rpc, path: {value: /shop.Catalog}}
---
# Only these calls from `mobile` are split. All others reach `catalog`.
apiVersion: laneway.dev/v1alpha1
kind: TrafficSplit
metadata: {name: catalog-for-mobile}
spec:
  sourceRefs: [{name: mobile}]
  ruleRefs: [{name: reads, sectionName: items}, {name: reads, sectionName: rpc}]
  destinationRef: {name: catalog}
  backendRefs:
    - {name: catalog-v1, weight: 90}
    - {name: catalog-v2, weight: 10}
---
# Once a TrafficTarget names a destination, what none allows gets 403.
apiVersion: laneway.dev/v1alpha1
kind: TrafficTarget
metadata: {name: catalog-readers}
spec:
  sourceRefs: [{kind: ServiceAccount, name: mobile}]
  ruleRefs: [{name: reads}]
  destinationRef: {name: catalog}
