{{- if and .Values.disruptionBudget.enabled (not .Values.nodeLocal.enabled) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "ketstream.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "ketstream.selector" . | nindent 6 }}
{{- end }}
