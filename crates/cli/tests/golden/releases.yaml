# One suite for every router. Each folder here has a router's routes, and what `laneway plan` says of each release.
# `make generate` writes those files anew. Unless a release is refused, each request must get the shares that stand here.

- name: weights
  steps: [{setWeight: 10}, {setWeight: 53}]
  requests: [{canary: 53}]

- name: fine-weights
  steps: [{setWeight: 0.0003}, {setWeight: 12.5}]
  requests: [{canary: 12.5}]

- name: header
  routing: {managedRoutes: [{name: testers}]}
  steps:
    - &testers {setHeaderRoute: {name: testers, match: [{headers: [{name: X-Tester, value: "yes"}]}]}}
  requests:
    - {headers: [x-tester:yes], canary: 100}
    - {headers: [x-tester:always], canary: 0}
    - {headers: [x-tester:yes2], canary: 0}

- name: header-and-weights
  routing: {managedRoutes: [{name: testers}]}
  steps: [*testers, {setWeight: 20}]
  requests: [{headers: [x-tester:yes], canary: 100}, {canary: 20}]

- name: removed
  routing: {managedRoutes: [{name: testers}]}
  steps: [*testers, {removeRoute: {name: testers}}]
  requests: [{headers: [x-tester:yes], canary: 0}]

- name: cookie-or-pattern
  routing: {managedRoutes: [{name: testers}]}
  steps:
    - setHeaderRoute:
        name: testers
        match:
          - cookies: [{name: beta, value: always}]
          - headers: [{name: x-team, type: RegularExpression, value: a|b+}]
  requests:
    - {headers: ["cookie:one=1; beta=always"], canary: 100}
    - {headers: ["cookie:nobeta=always"], canary: 0}
    - {headers: [x-team:bb], canary: 100}
    - {headers: [x-team:ab], canary: 0}

- name: narrow
  routing: {managedRoutes: [{name: testers}]}
  steps:
    - setHeaderRoute:
        name: testers
        match: [{path: {value: /shop/cart}, method: GET, queryParams: [{name: beta, value: "1"}]}]
  requests:
    - {path: "/shop/cart?beta=1", canary: 100}
    - {path: "/shop/cart/2?beta=1", canary: 100}
    - {path: "/shop/carts?beta=1", canary: 0}
    - {path: /shop/cart, canary: 0}

- name: escaping
  routing: {managedRoutes: [{name: testers}]}
  steps:
    - setHeaderRoute: {name: testers, match: [{headers: [{name: x-tester, value: 'a`) || Path(`/"\.*; b'}]}]}
  requests:
    - {headers: ['x-tester:a`) || Path(`/"\.*; b'], canary: 100}
    - {headers: ['x-tester:a`) || Path(`/"\x; b'], canary: 0}
    - {headers: [x-tester:a], canary: 0}

- name: mirror
  routing: {managedRoutes: [{name: shadow}]}
  steps: [{setMirrorRoute: {name: shadow, percentage: 25}}, {setWeight: 20}]
  requests: [{canary: 20, mirror: 25}]

- name: fine-mirror
  routing: {managedRoutes: [{name: shadow}]}
  steps: [{setMirrorRoute: {name: shadow, percentage: 0.0003}}, {setMirrorRoute: {name: shadow, percentage: 12.5}}]
  requests: [{canary: 0, mirror: 12.5}]

- name: header-above-mirror
  routing: {managedRoutes: [{name: testers}, {name: shadow}]}
  steps:
    - *testers
    - &shadow {setMirrorRoute: {name: shadow, match: [{headers: [{name: x-copy, value: "yes"}]}]}}
  requests:
    - {headers: [x-tester:yes, x-copy:yes], canary: 100}
    - {headers: [x-copy:yes], canary: 0, mirror: 100}

- name: mirror-above-header
  routing: {managedRoutes: [{name: shadow}, {name: testers}]}
  steps: [*testers, *shadow]
  requests:
    - {headers: [x-tester:yes, x-copy:yes], canary: 0, mirror: 100}
    - {headers: [x-tester:yes], canary: 100}

- name: canary-route
  routing: {managedRoutes: [{name: testers}, {name: primary, canaryRoute: true}]}
  steps: [{setWeight: 30}]
  requests: [{canary: 30}]

- name: in-place
  routing: {managedRoutes: [{name: primary, canaryRoute: true, externallyManaged: true}]}
  steps: [{setWeight: 40}]
  requests: [{canary: 40}]

- name: sticky
  routing: {sticky: {cookie: release}}
  steps: [{setWeight: 50}]
  requests: [{canary: 50}]

- name: callers
  routing: {managedRoutes: [{name: mobile}]}
  steps: [{setHeaderRoute: {name: mobile, match: [{sourceRefs: [{name: web}]}]}}]
  requests: [{from: web, canary: 100}, {from: shop, canary: 0}]
