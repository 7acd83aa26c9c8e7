# routing: {routeRefs: [{apiVersion: split.smi-spec.io/v1alpha4, kind: TrafficSplit, name: shop}]}
# There is no split, so each release makes one.
