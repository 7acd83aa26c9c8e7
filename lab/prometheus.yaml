apiVersion: v1
kind: ConfigMap
metadata: {name: prometheus, namespace: gateway}
data:
  prometheus.yaml: |
    global: {scrape_interval: 3s}
    scrape_configs: [{job_name: traefik, static_configs: [{targets: ["traefik.gateway:8080"]}]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: prometheus, namespace: gateway}
spec:
  selector: {matchLabels: {app: prometheus}}
  template:
    metadata: {labels: {app: prometheus}}
    spec:
      volumes: [{name: config, configMap: {name: prometheus}}]
      containers:
        - name: prometheus
          image: lab.local/prometheus:1
          args: [--config.file=/config/prometheus.yaml, --storage.tsdb.path=/data]
          volumeMounts: [{name: config, mountPath: /config}]
          readinessProbe: {httpGet: {path: /-/ready, port: 9090}, periodSeconds: 2, timeoutSeconds: 10, failureThreshold: 30}
---
apiVersion: v1
kind: Service
metadata: {name: prometheus, namespace: gateway}
spec:
  selector: {app: prometheus}
  ports: [{port: 9090}]
