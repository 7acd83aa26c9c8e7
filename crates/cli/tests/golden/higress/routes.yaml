# routing: {routeRefs: [{kind: Ingress, name: shop}]}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: higress}
spec: {controller: higress.io/higress-controller}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations:
    higress.io/timeout: "9"
spec:
  ingressClassName: higress
  rules:
    - host: shop.test
      http:
        paths:
          - {path: /shop, pathType: Prefix, backend: {service: {name: shop, port: {number: 80}}}}
          - {path: /shop/static, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
