apiVersion: rollouts.kruise.io/v1alpha1
kind: TrafficRouting
metadata: {name: spring}
spec:
  objectRef: [{service: front, ingress: {name: front, classType: mse}}]
  strategy:
    matches: [{headers: [{name: x-app, type: RegularExpression, value: android}]}]
    requestHeaderModifier: {set: [{name: x-mse-tag, value: gray}]}
---
apiVersion: rollouts.kruise.io/v1alpha1
kind: Rollout
metadata: {name: cart, annotations: {rollouts.kruise.io/trafficrouting: spring}}
spec:
  objectRef: {workloadRef: {apiVersion: apps/v1, kind: Deployment, name: cart}}
  strategy: {canary: {steps: [{replicas: 1, pause: {}}], patchPodTemplateMetadata: {labels: {tag: gray}}}}
---
apiVersion: rollouts.kruise.io/v1beta1
kind: Rollout
metadata: {name: front}
spec:
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: front}
  strategy: {canary: {trafficRoutingRef: spring, steps: [{replicas: 20%, pause: {duration: 60}}]}}
---
apiVersion: rollouts.kruise.io/v1alpha1
kind: RolloutLane
metadata: {name: autumn}
spec:
  trafficRouting: {service: search, gateway: {httpRouteName: search}, weight: 10}
  workloadList:
    - {workloadRef: {apiVersion: apps/v1, kind: Deployment, name: search}, replicas: 1}
    - {workloadRef: {apiVersion: apps/v1, kind: Deployment, name: index}, patchCanaryMetadata: {labels: {tag: gray}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: front}
spec:
  replicas: 2
  selector: {matchLabels: {app: front}}
  template:
    metadata: {labels: {app: front}}
    spec: {containers: [{name: app, image: "front:1", ports: [{containerPort: 8080}, {containerPort: 9090}]}]}
---
apiVersion: v1
kind: Service
metadata: {name: front}
spec: {selector: {app: front}, ports: [{name: http, port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: front}
spec: {rules: [{host: front.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: front, port: {number: 80}}}}]}}]}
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
