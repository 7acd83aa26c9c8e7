# routing: {routeRefs: [{kind: Mapping, name: shop}]}
apiVersion: getambassador.io/v3alpha1
kind: Mapping
metadata: {name: shop}
spec:
  hostname: shop.test
  prefix: /shop/
  service: http://shop.default:80
  timeout_ms: 9000
  cors: {origins: ["https://shop.test"]}
---
apiVersion: getambassador.io/v3alpha1
kind: Mapping
metadata: {name: web}
spec:
  hostname: shop.test
  prefix: /
  service: web
