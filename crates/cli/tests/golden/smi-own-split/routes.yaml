# routing: {routeRefs: [{apiVersion: split.smi-spec.io/v1alpha4, kind: TrafficSplit, name: shop}]}
apiVersion: split.smi-spec.io/v1alpha4
kind: TrafficSplit
metadata: {name: shop}
spec:
  service: front
  backends: [{service: shop, weight: 5}, {service: web, weight: 0}]
