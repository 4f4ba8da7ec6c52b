image:
  # Where you have pushed the image that the Dockerfile builds.
  repository: ketstream
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

gpu:
  # For each replica. With 0, and no claim, it runs on the CPU.
  count: 1
  resource: nvidia.com/gpu
  # The name of a ResourceClaim to use instead, with `count` GPUs. The replicas share it, each with
  # an equal part of its memory, and so may other pods of the namespace. It needs Kubernetes 1.34,
  # or from 1.31 the feature DynamicResourceAllocation.
  claim: ""
  # Or the name of a ResourceClaimTemplate, from which each pod gets a claim of its own.
  claimTemplate: ""

# Set at least one of tokens.secret, tls.requireClientCertificate and allowAnonymous.
tokens:
  # A Secret whose key "tokens" has a line "TOKEN" or "TOKEN NAME" for each user.
  secret: ""
tls:
  # A Secret with tls.crt and tls.key, and with ca.crt for client certificates.
  secret: ""
  requireClientCertificate: false
allowAnonymous: false

# Any of the server's other flags, such as {max_streams: 256, batch_memory: 8GiB}.
flags:
  log_format: json

# The server's environment, as in a container's spec: [{name: CUDA_MODULE_LOADING, value: EAGER}].
env: []

# How long accepted batches have after SIGTERM. The pod gets 10 s more.
shutdownGraceSeconds: 20

upgrade:
  # How stale the cluster's DNS may be. A new pod is ready for this long before the next old one
  # goes, and an old one serves for this long after it has left the service.
  dnsDelaySeconds: 35
  # By default 1, since a new pod may need the GPU that an old one holds. A single replica gets 0,
  # so its upgrade waits for a free GPU; with 1 it stops first, and calls fail meanwhile.
  maxUnavailable: null

# The server divides the memory limit among its budgets, and gives batches half. With a GPU, it needs 1Gi.
resources:
  requests: { cpu: "4", memory: 16Gi }
  limits: { memory: 16Gi }

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# It needs an adapter that serves the metric. docs/deployment.md has the rule.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  metric: ketstream_mean_queue_seconds
  # 20 ms.
  target: 20m

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# The alerts, as a PrometheusRule of the Prometheus operator's.
alerts:
  enabled: false
  labels: {}

# The dashboard, in a ConfigMap with the label that Grafana's sidecar looks for.
dashboard:
  enabled: false
  labels: { grafana_dashboard: "1" }

# A route from outside the cluster, through a proxy that ends TLS. Set host, and then either gateway
# or ingress.tlsSecret.
external:
  host: ""
  # A Gateway's HTTPS listener, as in a route's parentRefs: {name: public, namespace: infra, sectionName: https}.
  gateway: {}
  ingress:
    # A Secret with the host's tls.crt and tls.key.
    tlsSecret: ""
    className: ""
    # These are for ingress-nginx, which would otherwise cut a call after 1 MiB, or a minute's silence.
    annotations:
      nginx.ingress.kubernetes.io/backend-protocol: GRPC
      nginx.ingress.kubernetes.io/proxy-body-size: "0"
      nginx.ingress.kubernetes.io/proxy-read-timeout: "86400"
      nginx.ingress.kubernetes.io/proxy-send-timeout: "86400"

# One server on each node, whose Unix sockets are in a folder of the node. Any pod that mounts the
# folder can connect to grpc.sock there, and needs a token if there are tokens, but no certificate.
# Unless nodeSelector or affinity is set, it runs on the nodes that are labelled as having a GPU.
nodeLocal:
  enabled: false
  hostPath: /run/ketstream

runtimeClassName: ""
nodeSelector: {}
affinity: {}
tolerations:
  - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
podAnnotations: {}
