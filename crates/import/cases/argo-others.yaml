---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: blue}
spec:
  replicas: 3
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: blue}
  strategy:
    blueGreen: {activeService: blue, previewService: blue-preview, previewReplicaCount: 1, autoPromotionEnabled: false}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: blue}
spec:
  replicas: 0
  selector: {matchLabels: {app: blue}}
  template:
    metadata: {labels: {app: blue}}
    spec: {containers: [{name: app, image: "blue:1", ports: [{containerPort: 8080}, {containerPort: 9090}]}]}
---
apiVersion: v1
kind: Service
metadata: {name: blue}
spec: {selector: {app: blue}, ports: [{name: http, port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: blue-preview}
spec: {selector: {app: blue}, ports: [{name: http, port: 80}]}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: web}
spec:
  replicas: 3
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  strategy:
    canary:
      stableService: web
      canaryService: web-canary
      canaryMetadata: {labels: {role: canary}}
      trafficRouting:
        nginx: {stableIngress: web, additionalIngressAnnotations: {canary-by-header: x-app, canary-by-header-pattern: ios|android}}
      steps: [{setWeight: 10}, {pause: {duration: 1h}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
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
apiVersion: v1
kind: Service
metadata: {name: web-canary}
spec: {selector: {app: web}, ports: [{name: http, port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec: {rules: [{host: web.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: edge}
spec:
  replicas: 3
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: edge}
  strategy:
    canary:
      stableService: edge
      canaryService: edge-canary
      trafficRouting: {traefik: {weightedTraefikServiceName: both}}
      steps: [{setWeight: 10}, {pause: {}}]
---
apiVersion: traefik.io/v1alpha1
kind: TraefikService
metadata: {name: both}
spec: {weighted: {services: [{name: edge, port: 80}, {name: edge-canary, port: 80}]}}
---
apiVersion: traefik.io/v1alpha1
kind: IngressRoute
metadata: {name: edge}
spec: {routes: [{match: Host(`edge.test`), services: [{name: both, kind: TraefikService}]}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: edge}
spec:
  replicas: 0
  selector: {matchLabels: {app: edge}}
  template:
    metadata: {labels: {app: edge}}
    spec: {containers: [{name: app, image: "edge:1", ports: [{containerPort: 8080}, {containerPort: 9090}]}]}
---
apiVersion: v1
kind: Service
metadata: {name: edge}
spec: {selector: {app: edge}, ports: [{name: http, port: 80}]}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: plain}
spec:
  selector: {matchLabels: {app: plain}}
  template: {metadata: {labels: {app: plain}}, spec: {containers: [{name: app, image: "plain:1"}]}}
  strategy: {canary: {steps: [{setWeight: 25}, {pause: }]}}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: mesh}
spec:
  replicas: 3
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: mesh}
  strategy:
    canary: {stableService: mesh, canaryService: mesh-canary, trafficRouting: {smi: {}}, steps: [{setWeight: 10}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mesh}
spec:
  replicas: 0
  selector: {matchLabels: {app: mesh}}
  template:
    metadata: {labels: {app: mesh}}
    spec: {containers: [{name: app, image: "mesh:1", ports: [{containerPort: 8080}, {containerPort: 9090}]}]}
---
apiVersion: v1
kind: Service
metadata: {name: mesh}
spec: {selector: {app: mesh}, ports: [{name: http, port: 80}]}
