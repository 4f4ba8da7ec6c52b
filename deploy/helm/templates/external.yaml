{{- $external := .Values.external }}
{{- if $external.host }}
{{- if eq (empty $external.gateway) (empty $external.ingress.tlsSecret) }}
  {{- fail "external.host needs either external.gateway or external.ingress.tlsSecret" }}
{{- end }}
{{- if .Values.tls.secret }}
  {{- fail "with external.host the proxy ends TLS, and calls the server in plain text: unset tls.secret" }}
{{- end }}
{{- $name := printf "%s-external" (include "ketstream.name" . | trunc 54) }}
# Not every proxy takes a headless service.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    traefik.ingress.kubernetes.io/service.serversscheme: h2c
spec:
  selector:
    {{- include "ketstream.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c }
---
{{- if $external.gateway }}
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata:
  {{- include "ketstream.metadata" . | nindent 2 }}
spec:
  parentRefs:
    - {{ toJson $external.gateway }}
  hostnames: [{{ $external.host | quote }}]
  rules:
    - backendRefs: [{ name: {{ $name }}, port: 50051 }]
{{- else }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "ketstream.metadata" . | nindent 2 }}
  annotations:
    {{- toYaml $external.ingress.annotations | nindent 4 }}
spec:
  {{- with $external.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  tls:
    - { hosts: [{{ $external.host | quote }}], secretName: {{ $external.ingress.tlsSecret | quote }} }
  rules:
    - host: {{ $external.host | quote }}
      http:
        paths:
          - { path: /, pathType: Prefix, backend: { service: { name: {{ $name }}, port: { name: grpc } } } }
{{- end }}
{{- end }}
