# Headless, so that its name gives every replica's address, and clients spread their own streams.
apiVersion: v1
kind: Service
metadata:
  {{- include "ketstream.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "ketstream.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
    - { name: metrics, port: 9464, targetPort: metrics }
