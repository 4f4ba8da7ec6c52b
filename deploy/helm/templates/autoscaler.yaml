{{- if .Values.autoscaling.enabled }}
{{- if .Values.nodeLocal.enabled }}
  {{- fail "nodeLocal has one server for each node, so it can't be autoscaled" }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "ketstream.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "ketstream.name" . }}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: { name: {{ quote .Values.autoscaling.metric }} }
        target: { type: AverageValue, averageValue: {{ quote .Values.autoscaling.target }} }
  behavior:
    # Clients take up to twice --max_connection_age to move to a new replica.
    scaleUp:
      policies:
        - { type: Percent, value: 100, periodSeconds: 240 }
{{- end }}
