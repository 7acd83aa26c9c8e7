# routing: {routeRefs: [{kind: VirtualService, name: shop}]}
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: shop}
spec:
  host: shop
  trafficPolicy: {tls: {mode: ISTIO_MUTUAL}}
  subsets: [{name: main, labels: {tier: main}, trafficPolicy: {loadBalancer: {simple: LEAST_REQUEST}}}]
