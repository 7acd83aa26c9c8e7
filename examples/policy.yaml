# laneway up -f local.yaml -f policy.yaml --state .laneway
# Each policy says one thing, and is bound with `targetRefs` to a Service, a route or a Gateway.
apiVersion: laneway.dev/v1alpha1
kind: ApiSpec
metadata: {name: checkout}
spec:
  targetRefs: [{kind: Service, name: checkout}]
  unknownOperations: Reject # default: Allow
  openApi: # or `grpc`, or `rest` with a list of named matches
    inline: | # or configMapRef, or in local mode `file`
      openapi: 3.0.3
      info: {title: Checkout, version: "1"}
      servers: [{url: /checkout}]
      paths:
        /orders: {post: {operationId: placeOrder, responses: {"201": {description: placed}}}}
        /prices: {get: {operationId: listPrices, responses: {"200": {description: prices}}}}
        /prices/{item}: {get: {operationId: getPrice, responses: {"200": {description: a price}}}}
        /prices/mine: {get: {operationId: myPrices, responses: {"200": {description: prices}}}}
---
apiVersion: laneway.dev/v1alpha1
kind: AuthenticationPolicy
metadata: {name: customers}
spec:
  targetRefs: [{kind: Service, name: checkout}]
  peers: {mtls: Permissive} # or Strict
  jwt:
    - issuer: https://login.example.com
      audiences: [shop]
      jwks: {uri: "https://login.example.com/keys"} # or inline, or secretRef
      claimsToHeaders: [{claim: sub, header: x-user}]
  exceptOperations: [listPrices, getPrice]
---
apiVersion: laneway.dev/v1alpha1
kind: Quota
metadata: {name: orders}
spec:
  targetRefs: [{kind: Service, name: checkout}]
  limits:
    - operations: [placeOrder] # default: all
      requests: 10
      per: 1m
      by: {claim: sub} # or header, or source; default: one count for everyone
      scope: Global # default: Proxy, counted by each proxy for itself
