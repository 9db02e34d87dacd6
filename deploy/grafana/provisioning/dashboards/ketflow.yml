apiVersion: 1
providers:
  - name: ketflow
    type: file
    options:
      path: /etc/grafana/dashboards
