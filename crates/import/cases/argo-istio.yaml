apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: shop, namespace: store, labels: {team: pay}}
spec:
  replicas: 4
  progressDeadlineSeconds: 300
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec: {containers: [{name: shop, image: "shop:1", env: [{name: FAST, value: "on"}, {name: MODE, value: "0755"}]}]}
  strategy:
    canary:
      maxSurge: 1
      scaleDownDelaySeconds: 45
      trafficRouting:
        maxTrafficWeight: 1000
        managedRoutes: [{name: testers}, {name: shadow}]
        istio:
          virtualService: {name: shop, routes: [main]}
          destinationRule: {name: shop, stableSubsetName: old, canarySubsetName: new}
      analysis:
        templates: [{templateName: errors, clusterScope: true}]
        args: [{name: hash, valueFrom: {podTemplateHashValue: Latest}}]
      steps:
        - setCanaryScale: {weight: 250}
        - setHeaderRoute:
            name: testers
            match: [{headerName: x-team, headerValue: {prefix: qa.}}, {headerName: x-app, headerValue: {regex: ios|android}}]
        - setMirrorRoute: {name: shadow, percentage: 35, match: [{method: {regex: GET|HEAD}, path: {prefix: /cart}}]}
        - pause: {duration: 90}
        - setMirrorRoute: {name: shadow}
        - setCanaryScale: {matchTrafficWeight: true}
        - setWeight: 5
        - analysis: {templates: [{templateName: smoke}], args: [{name: suite, value: quick}, {name: other, value: x}]}
        - pause: {}
---
apiVersion: argoproj.io/v1alpha1
kind: ClusterAnalysisTemplate
metadata: {name: errors}
spec:
  args: [{name: hash}, {name: prometheus, value: "http://prometheus.monitoring:9090"}, {name: most, value: "0.05"}]
  metrics:
    - name: Error Rate
      interval: 1m
      failureLimit: 2
      failureCondition: result[0] > {{ args.most }}
      provider:
        prometheus:
          address: "{{args.prometheus}}"
          query: |
            sum(rate(errors_total{rollouts_pod_template_hash="{{args.hash}}"}[1m]))
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata: {name: smoke, namespace: store}
spec:
  args: [{name: suite}]
  dryRun: [{metricName: verdict}]
  metrics:
    - name: tests
      initialDelay: 20s
      provider:
        job:
          spec: {template: {spec: {containers: [{name: tests, image: "tests:1", env: [{name: SUITE, value: "{{args.suite}}"}]}]}}}
    - name: verdict
      count: 10
      interval: 1m
      successCondition: result.ok == true
      provider: {web: {method: POST, url: "http://judge.qa/{{args.suite}}", jsonPath: "{$.data}", jsonBody: {suite: "{{args.suite}}"}}}
---
apiVersion: v1
kind: Service
metadata: {name: shop-api, namespace: store}
spec: {selector: {app: shop}, ports: [{name: http, port: 80}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: shop, namespace: store}
spec:
  hosts: [shop-api]
  http:
    - name: main
      route: [{destination: {host: shop-api, subset: old}, weight: 1000}, {destination: {host: shop-api, subset: new}, weight: 0}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: shop, namespace: store}
spec:
  host: shop-api.store.svc.cluster.local
  subsets: [{name: old, labels: {app: shop, rollouts-pod-template-hash: 5d8f}}, {name: new, labels: {app: shop}}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: shop, namespace: store}
spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: argoproj.io/v1alpha1, kind: Rollout, name: shop}}
