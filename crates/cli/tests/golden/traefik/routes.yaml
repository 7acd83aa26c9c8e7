# routing: {routeRefs: [{kind: IngressRoute, name: shop}]}
apiVersion: traefik.io/v1alpha1
kind: IngressRoute
metadata: {name: shop}
spec:
  entryPoints: [web]
  routes:
    - match: Host(`shop.test`) && PathPrefix(`/shop/static`)
      priority: 3
      services: [{name: web, port: 80}]
    - match: Host(`shop.test`) && PathPrefix(`/shop`)
      priority: 2
      middlewares: [{name: inherited}]
      services: [{name: shop, port: 80, passHostHeader: true}]
    - match: Host(`shop.test`)
      priority: 1
      services: [{name: web, port: 80}]
---
apiVersion: traefik.io/v1alpha1
kind: Middleware
metadata: {name: inherited}
spec: {headers: {customRequestHeaders: {x-inherited: "yes"}}}
