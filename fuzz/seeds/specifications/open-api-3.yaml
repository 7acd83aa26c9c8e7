openapi: 3.1.0
servers: [{url: "https://{host}/{base}", variables: {host: {default: a.test}, base: {default: v1, enum: [v1, v2]}}}]
paths:
  /items/{id}.{format}: &item
    get: {operationId: getItem}
    put: {servers: [{url: /old}]}
  /copy/{id}: {$ref: "#/components/pathItems/a~1b"}
components:
  pathItems: {a/b: {delete: {operationId: drop}}}
x-again: *item
