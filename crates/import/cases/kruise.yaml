apiVersion: rollouts.kruise.io/v1alpha1
kind: Rollout
metadata: {name: web, annotations: {rollouts.kruise.io/rolling-style: canary}}
spec:
  objectRef: {workloadRef: {apiVersion: apps/v1, kind: Deployment, name: web}}
  strategy:
    canary:
      trafficRoutings: [{service: web, gracePeriodSeconds: 5, ingress: {name: web}}]
      steps:
        - replicas: 1
          matches:
            - headers: [{name: x-app, type: RegularExpression, value: ios}]
            - headers: [{name: canary-by-cookie, value: beta}]
        - {weight: 20, pause: {duration: 60}}
        - {weight: 100}
---
apiVersion: rollouts.kruise.io/v1beta1
kind: Rollout
metadata: {name: cart}
spec:
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: cart}
  strategy:
    blueGreen:
      trafficRoutings: [{service: cart, customNetworkRefs: [{apiVersion: networking.istio.io/v1alpha3, kind: VirtualService, name: cart}]}]
      steps:
        - replicas: 100%
          matches: [{path: {type: PathPrefix, value: /v2}, queryParams: [{name: beta, type: RegularExpression, value: 1|2}]}]
          requestHeaderModifier: {set: [{name: x-gray, value: "yes"}]}
        - {replicas: 100%, traffic: 100%}
---
apiVersion: rollouts.kruise.io/v1beta1
kind: Rollout
metadata: {name: worker}
spec:
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  strategy: {canary: {steps: [{replicas: 1}, {replicas: 50%, pause: {duration: 0}}, {replicas: 100%}]}}
---
apiVersion: rollouts.kruise.io/v1beta1
kind: Rollout
metadata: {name: store}
spec:
  workloadRef: {apiVersion: apps.kruise.io/v1alpha1, kind: CloneSet, name: store}
  strategy: {canary: {steps: [{replicas: 1}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 4
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: app, image: "web:1", ports: [{containerPort: 8080}, {containerPort: 9090}]}]}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{name: http, port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec: {rules: [{host: web.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}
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
apiVersion: v1
kind: Service
metadata: {name: cart}
spec: {selector: {app: cart}, ports: [{name: http, port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  replicas: 5
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker}}
    spec: {containers: [{name: app, image: "worker:1", ports: [{containerPort: 8080}, {containerPort: 9090}]}]}
