# routing: {routeRefs: [{kind: Ingress, name: shop}]}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: mse}
spec: {controller: mse.alibabacloud.com/ingress}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations:
    mse.ingress.kubernetes.io/timeout: "9"
spec:
  ingressClassName: mse
  rules:
    - host: shop.test
      http:
        paths:
          - {path: /shop, pathType: Prefix, backend: {service: {name: shop, port: {number: 80}}}}
          - {path: /shop/static, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
