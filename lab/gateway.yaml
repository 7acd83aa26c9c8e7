# Traefik for the Gateway routes, IngressRoutes and NGINX Ingresses of every namespace, and the customers that send requests through it.
apiVersion: v1
kind: Namespace
metadata: {name: gateway}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik, namespace: gateway}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: traefik}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, services, secrets, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [gateway.networking.k8s.io, networking.k8s.io, traefik.io], resources: ["*"], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: traefik}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: traefik}
subjects: [{kind: ServiceAccount, name: traefik, namespace: gateway}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: traefik}
spec: {controllerName: traefik.io/gateway-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: public, namespace: gateway}
spec:
  gatewayClassName: traefik
  listeners:
    - {name: web, port: 8000, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: traefik, namespace: gateway}
spec:
  selector: {matchLabels: {app: traefik}}
  template:
    metadata: {labels: {app: traefik}}
    spec:
      serviceAccountName: traefik
      containers:
        - name: traefik
          image: lab.local/traefik:1
          args:
            - --entrypoints.web.address=:8000
            - --providers.kubernetesgateway
            - --providers.kubernetesgateway.throttleduration=200ms
            - --providers.kubernetescrd
            - --providers.kubernetescrd.throttleduration=200ms
            - --providers.kubernetesingressnginx
            - --providers.kubernetesingressnginx.throttleduration=200ms
            - --providers.kubernetesingressnginx.proxynextupstream=off
            - --providers.providersthrottleduration=200ms
            - --metrics.prometheus
            - --entrypoints.traefik.address=:8080
            - --global.checknewversion=false
            - --ping.entrypoint=web
          readinessProbe: {httpGet: {path: /ping, port: 8000}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 30}
---
apiVersion: v1
kind: Service
metadata: {name: traefik, namespace: gateway}
spec:
  selector: {app: traefik}
  ports: [{name: web, port: 80, targetPort: 8000}, {name: metrics, port: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: customers, namespace: gateway}
spec:
  selector: {matchLabels: {app: customers}}
  template:
    metadata: {labels: {app: customers}}
    spec:
      containers:
        - name: customers
          image: lab.local/shop:v1
          args: [customers]
          readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 30}
---
apiVersion: v1
kind: Service
metadata: {name: customers, namespace: gateway}
spec:
  selector: {app: customers}
  ports: [{name: http, port: 80, targetPort: 8080}]
