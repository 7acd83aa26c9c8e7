# routing: {routeRefs: [{name: shop}]}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{group: core, kind: Service, name: shop, port: 80}]
  rules:
    - matches: [{path: {type: PathPrefix, value: /shop}}]
      filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-inherited, value: "yes"}]}}]
      backendRefs: [{group: "", kind: Service, name: shop, port: 80, weight: 1}]
    - matches: [{path: {type: PathPrefix, value: /shop/static}}, {path: {type: PathPrefix, value: /}}]
      backendRefs: [{group: "", kind: Service, name: web, port: 80, weight: 1}]
