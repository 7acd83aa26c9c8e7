---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: shop}
spec:
  provider: istio
  metricsServer: http://prometheus.monitoring:9090
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: shop}
  autoscalerRef: {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, name: shop}
  service:
    port: 80
    targetPort: 8080
    portDiscovery: true
    hosts: [shop.test]
    gateways: [ingress/public]
    timeout: 5s
    trafficPolicy: {tls: {mode: ISTIO_MUTUAL}}
  analysis:
    interval: 30s
    threshold: 3
    stepWeight: 20
    maxWeight: 30
    mirror: true
    mirrorWeight: 50
    metrics:
      - {name: request-success-rate, thresholdRange: {min: 99}}
      - {name: request-duration, threshold: 500, interval: 30s}
      - {name: declined cards, templateRef: {name: declined}, templateVariables: {currency: EUR}, thresholdRange: {max: 2}}
    webhooks:
      - {name: smoke, type: pre-rollout, url: "http://tester.qa/", timeout: 30s, metadata: {cmd: "curl shop-canary.default"}}
      - {name: load, url: "http://tester.qa/"}
      - {name: approve, type: confirm-promotion, url: "http://tester.qa/gate/check"}
---
apiVersion: flagger.app/v1beta1
kind: MetricTemplate
metadata: {name: declined}
spec:
  provider: {type: prometheus, address: "http://mimir.monitoring", secretRef: {name: mimir}}
  query: sum(rate(declined_total{pod=~"{{ target }}-[0-9a-zA-Z]+(-[0-9a-zA-Z]+)",currency="{{ variables.currency }}"}[{{ interval }}]))
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec: {containers: [{name: app, image: "shop:1", ports: [{containerPort: 8080}, {containerPort: 9090}]}]}
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: web}
spec:
  provider: nginx
  metricsServer: http://prometheus.monitoring:9090
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  ingressRef: {apiVersion: networking.k8s.io/v1, kind: Ingress, name: web}
  service: {port: 80}
  analysis:
    iterations: 10
    match: [{headers: {x-app: {regex: ^ios}}}, {headers: {cookie: {exact: beta}}}]
    metrics: [{name: request-duration, thresholdRange: {max: 300}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: app, image: "web:1", ports: [{containerPort: 8080}, {containerPort: 9090}]}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec: {rules: [{host: web.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: cart}
spec:
  provider: gatewayapi:v1
  metricsServer: http://prometheus.monitoring:9090
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: cart}
  service:
    port: 80
    gatewayRefs: [{name: public}]
    match: [{uri: {prefix: /cart}}]
    rewrite: {uri: /, type: ReplacePrefixMatch}
    headers: {request: {set: {x-from: edge}}}
  analysis: {stepWeights: [1, 25]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart}
spec:
  replicas: 2
  selector: {matchLabels: {app: cart}}
  template:
    metadata: {labels: {app: cart}}
    spec: {containers: [{name: app, image: "cart:1", ports: [{containerPort: 8080}, {containerPort: 9090}]}]}
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: mesh}
spec:
  provider: linkerd
  metricsServer: http://prometheus.monitoring:9090
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: mesh}
  service: {port: 80}
  analysis: {stepWeight: 50, metrics: [{name: request-success-rate, threshold: 99}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mesh}
spec:
  replicas: 2
  selector: {matchLabels: {app: mesh}}
  template:
    metadata: {labels: {app: mesh}}
    spec: {containers: [{name: app, image: "mesh:1", ports: [{containerPort: 8080}, {containerPort: 9090}]}]}
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: blue}
spec:
  provider: kubernetes
  metricsServer: http://prometheus.monitoring:9090
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: blue}
  service: {port: 80}
  analysis: {interval: 1s}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: blue}
spec:
  replicas: 2
  selector: {matchLabels: {app: blue}}
  template:
    metadata: {labels: {app: blue}}
    spec: {containers: [{name: app, image: "blue:1", ports: [{containerPort: 8080}, {containerPort: 9090}]}]}
