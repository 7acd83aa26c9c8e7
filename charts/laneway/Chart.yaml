apiVersion: v2
name: laneway
description: "Progressive delivery: release a service a slice of traffic at a time"
type: application
version: 0.1.0
appVersion: 0.1.0
# The webhook relies on match conditions.
kubeVersion: ">=1.30.0-0"
