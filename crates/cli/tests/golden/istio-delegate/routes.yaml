# routing: {routeRefs: [{kind: VirtualService, name: shop}]}
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: shop}
spec:
  hosts: [shop.test]
  gateways: [ingress/public]
  http:
    - match: [{uri: {prefix: /shop/static}}]
      route: [{destination: {host: web}}]
    - match: [{uri: {prefix: /shop}}]
      delegate: {name: inner}
    - route: [{destination: {host: web}}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: inner}
spec:
  http:
    - timeout: 5s
      route: [{destination: {host: shop}}]
