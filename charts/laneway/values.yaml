# Build it with the Dockerfile, and push it where the cluster can pull it.
image: laneway:0.1.0
# Stock Envoy, 1.40 or later, for gateways and sidecars.
proxyImage: envoyproxy/envoy:distroless-v1.40.2
imagePullSecrets: []

# Every replica serves the webhook, and one plans.
replicas: 2

# The namespaces whose Rollouts are carried out. With none, it is all of them.
namespaces: []

# The networks that checks and notifications may reach. With none, it is all but loopback and link-local addresses.
allowedNetworks: []

# Of a proxy's certificate. Calls between proxies fail once the controller has been away for two thirds of it.
certificateLifetime: 24h

resources:
  requests: {cpu: 50m, memory: 64Mi}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
