{{- $local := .Values.nodeLocal.enabled }}
{{- $resources := deepCopy .Values.resources }}
{{- $claimed := or .Values.gpu.claim .Values.gpu.claimTemplate }}
{{- $delay := int .Values.upgrade.dnsDelaySeconds }}
{{- include "ketstream.checkClaim" . }}
{{- if $claimed }}
  {{- $_ := set $resources "claims" (list (dict "name" "gpu")) }}
{{- else if gt (int .Values.gpu.count) 0 }}
  {{- $_ := merge $resources (dict "limits" (dict .Values.gpu.resource (int .Values.gpu.count))) }}
{{- end }}
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" $local }}
metadata:
  {{- include "ketstream.metadata" . | nindent 2 }}
spec:
  {{- if not $local }}
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  {{- $fewest := ternary .Values.autoscaling.minReplicas .Values.replicas .Values.autoscaling.enabled }}
  {{- $given := .Values.upgrade.maxUnavailable }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: {{ ternary (min 1 (sub (max 1 $fewest) 1)) $given (kindIs "invalid" $given) }}
  {{- end }}
  minReadySeconds: {{ $delay }}
  selector:
    matchLabels:
      {{- include "ketstream.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ketstream.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      # Their variables, such as KETSTREAM_PORT, share the prefix of the server's flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $delay .Values.shutdownGraceSeconds 10 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- if and $local (or $claimed (gt (int .Values.gpu.count) 0)) (not (or .Values.nodeSelector .Values.affinity)) }}
      affinity:
        {{- include "ketstream.gpuNodes" . | nindent 8 }}
      {{- else }}
      affinity: {{ toJson .Values.affinity }}
      {{- end }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.gpu.claim }}
      resourceClaims:
        - { name: gpu, resourceClaimName: {{ quote . }} }
      {{- end }}
      {{- with .Values.gpu.claimTemplate }}
      resourceClaims:
        - { name: gpu, resourceClaimTemplateName: {{ quote . }} }
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      {{- if $local }}
      initContainers:
        # The node makes the folder for root alone.
        - name: own-sockets
          {{- include "ketstream.image" . | nindent 10 }}
          command: [chown, "65532:65532", /run/ketstream]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL], add: [CHOWN] }
          volumeMounts:
            - { name: sockets, mountPath: /run/ketstream }
      {{- end }}
      containers:
        - name: server
          {{- include "ketstream.image" . | nindent 10 }}
          args:
            {{- include "ketstream.flags" . | trim | nindent 12 }}
          env: {{ toJson .Values.env }}
          lifecycle:
            preStop:
              exec: { command: [sleep, {{ quote $delay }}] }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: health, containerPort: 50052 }
            - { name: metrics, containerPort: 9464 }
          # Probes can't speak TLS, so they use the plain-text port. Liveness only connects, because
          # health is NOT_SERVING while the server finishes its batches.
          startupProbe:
            grpc: { port: 50052 }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc: { port: 50052 }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            tcpSocket: { port: health }
            timeoutSeconds: 3
          resources: {{ toJson $resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          # Whole Secrets are mounted, since a single file of one would not be renewed.
          volumeMounts:
            {{- range $name := list "tls" "tokens" }}
            {{- if (get $.Values $name).secret }}
            - { name: {{ $name }}, mountPath: /etc/ketstream/{{ $name }}, readOnly: true }
            {{- end }}
            {{- end }}
            {{- if $local }}
            - { name: sockets, mountPath: /run/ketstream }
            {{- end }}
      volumes:
        {{- range $name := list "tls" "tokens" }}
        {{- with (get $.Values $name).secret }}
        - name: {{ $name }}
          secret: { secretName: {{ quote . }}, defaultMode: 0440 }
        {{- end }}
        {{- end }}
        {{- if $local }}
        - name: sockets
          hostPath: { path: {{ quote .Values.nodeLocal.hostPath }}, type: DirectoryOrCreate }
        {{- end }}
