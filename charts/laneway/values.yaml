# Build it with the Dockerfile, and push it where the cluster can pull it.
image: laneway:0.1.0
imagePullSecrets: []

# Every replica serves the webhook, and one plans.
replicas: 2

# The namespaces whose Rollouts are carried out. With none, it is all of them.
namespaces: []

resources:
  requests: {cpu: 50m, memory: 64Mi}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
