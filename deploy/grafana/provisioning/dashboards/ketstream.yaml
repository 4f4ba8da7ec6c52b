apiVersion: 1
providers:
  - name: Ketstream
    type: file
    options:
      path: /etc/grafana/dashboards
