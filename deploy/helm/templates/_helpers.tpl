{{- define "ketstream.name" -}}
{{- ternary .Release.Name (printf "%s-ketstream" .Release.Name) (contains "ketstream" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "ketstream.selector" -}}
app.kubernetes.io/name: ketstream
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* It ends with the labels, so that a template can add to them. */}}
{{- define "ketstream.metadata" -}}
name: {{ include "ketstream.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "ketstream.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "ketstream.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end -}}

{{/* The server's flags, as a list. */}}
{{- define "ketstream.flags" -}}
{{- $flags := dict "listen" "0.0.0.0:50051" "health_listen" "0.0.0.0:50052" "metrics_listen" "0.0.0.0:9464" -}}
{{- $_ := set $flags "shutdown_grace" (printf "%ds" (int .Values.shutdownGraceSeconds)) -}}
{{- if not (or .Values.tokens.secret .Values.tls.requireClientCertificate .Values.allowAnonymous) -}}
  {{- fail "say who may call: set tokens.secret, tls.requireClientCertificate or allowAnonymous" -}}
{{- end -}}
{{- if and .Values.tls.requireClientCertificate (not .Values.tls.secret) -}}
  {{- fail "tls.requireClientCertificate needs tls.secret" -}}
{{- end -}}
{{- /* Named devices make a GPU that is missing an error, where auto would fall back to the CPU. */ -}}
{{- if not .Values.gpu.claim -}}
  {{- $_ := set $flags "devices" (until (int .Values.gpu.count) | join "," | default "cpu") -}}
{{- end -}}
{{- if .Values.allowAnonymous -}}
  {{- $_ := set $flags "allow_anonymous" true -}}
{{- end -}}
{{- if .Values.tokens.secret -}}
  {{- $_ := set $flags "token_file" "/etc/ketstream/tokens/tokens" -}}
{{- end -}}
{{- if .Values.tls.secret -}}
  {{- $_ := set $flags "tls_cert" "/etc/ketstream/tls/tls.crt" -}}
  {{- $_ := set $flags "tls_key" "/etc/ketstream/tls/tls.key" -}}
{{- end -}}
{{- if .Values.tls.requireClientCertificate -}}
  {{- $_ := set $flags "tls_client_ca" "/etc/ketstream/tls/ca.crt" -}}
{{- end -}}
{{- if .Values.nodeLocal.enabled -}}
  {{- $_ := set $flags "listen" "0.0.0.0:50051,unix:/run/ketstream/grpc.sock" -}}
  {{- $_ := set $flags "socket_mode" "666" -}}
{{- end -}}
{{- range $name, $value := mergeOverwrite $flags .Values.flags }}
{{- /* Helm reads numbers as floats, which it would print as 1e+06. */}}
- {{ printf "--%s=%v" $name (ternary (toJson $value) $value (kindIs "float64" $value)) | quote }}
{{- end -}}
{{- end -}}
