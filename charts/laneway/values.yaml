# Build it with the Dockerfile, and push it where the cluster can pull it.
image: laneway:0.1.0
imagePullSecrets: []

# Every replica serves the webhook, and one plans.
replicas: 2

# The namespaces whose Rollouts are carried out. With none, it is all of them.
namespaces: []

# The networks that checks and notifications may reach. With none, it is all but loopback and link-local addresses.
allowedNetworks: []

resources:
  requests: {cpu: 50m, memory: 64Mi}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
