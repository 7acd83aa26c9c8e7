# routing: {routeRefs: [{kind: VirtualService, name: shop}]}
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: shop}
spec:
  hosts: [shop.test]
  gateways: [mesh, ingress/public]
  http:
    - match: [{uri: {prefix: /shop/static}}]
      route: [{destination: {host: web}}]
    - name: main
      match: [{uri: {prefix: /shop}}]
      rewrite: {uri: /v2}
      timeout: 5s
      retries: {attempts: 2}
      corsPolicy: {allowOrigins: [{exact: "https://shop.test"}]}
      route: [{destination: {host: shop.default.svc.cluster.local, subset: main, port: {number: 80}}}]
    - route: [{destination: {host: web}}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: shop}
spec:
  host: shop
  trafficPolicy: {tls: {mode: ISTIO_MUTUAL}}
  subsets: [{name: main, labels: {app: shop}, trafficPolicy: {loadBalancer: {simple: LEAST_REQUEST}}}]
