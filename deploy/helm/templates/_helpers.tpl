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

{{- define "ketstream.checkClaim" -}}
{{- if and .Values.gpu.claim .Values.gpu.claimTemplate -}}
  {{- fail "set gpu.claim or gpu.claimTemplate, not both" -}}
{{- end -}}
{{- /* A cluster without dynamic resource allocation drops a pod's claims without a word. It is on by default from 1.34. */ -}}
{{- $allocates := semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version -}}
{{- range list "v1alpha3" "v1beta1" "v1beta2" -}}
  {{- $allocates = or $allocates ($.Capabilities.APIVersions.Has (printf "resource.k8s.io/%s/ResourceClaim" .)) -}}
{{- end -}}
{{- if and (or .Values.gpu.claim .Values.gpu.claimTemplate) (not $allocates) -}}
  {{- fail (printf "a GPU claim needs Kubernetes 1.34, or from 1.31 the feature DynamicResourceAllocation, and this is %s without it" .Capabilities.KubeVersion.Version) -}}
{{- end -}}
{{- if and .Values.gpu.claim .Values.nodeLocal.enabled (not (hasKey .Values.nodeSelector "kubernetes.io/hostname")) -}}
  {{- fail "only one node can have gpu.claim: with nodeLocal use gpu.claimTemplate, or select that node by kubernetes.io/hostname" -}}
{{- end -}}
{{- end -}}

{{/* Any of the labels that NVIDIA's operator, Node Feature Discovery, GKE, AKS and Karpenter set. */}}
{{- define "ketstream.gpuNodes" -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions: [{ key: nvidia.com/gpu.present, operator: In, values: ["true"] }]
      - matchExpressions: [{ key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"] }]
      - matchExpressions: [{ key: cloud.google.com/gke-accelerator, operator: Exists }]
      - matchExpressions: [{ key: kubernetes.azure.com/accelerator, operator: In, values: [nvidia] }]
      - matchExpressions: [{ key: karpenter.k8s.aws/instance-gpu-manufacturer, operator: In, values: [nvidia] }]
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
{{- $gpus := max .Values.gpu.count (ternary 0 1 (empty (or .Values.gpu.claim .Values.gpu.claimTemplate))) -}}
{{- $_ := set $flags "devices" (until (int $gpus) | join "," | default "cpu") -}}
{{- if and .Values.gpu.claim (not .Values.nodeLocal.enabled) -}}
  {{- $most := ternary .Values.autoscaling.maxReplicas .Values.replicas .Values.autoscaling.enabled -}}
  {{- $_ := set $flags "device_share" (divf 1 (max 1 $most)) -}}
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
