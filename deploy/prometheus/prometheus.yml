# The Compose stack's Prometheus. Rules and dashboard take one job to be one application id.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: ketflow
    static_configs:
      - targets: [ketflow:9464]

  # Found by name, so that it is a target only while its job runs.
  - job_name: quanvolution
    dns_sd_configs:
      - names: [sidecar]
        type: A
        port: 9464
        refresh_interval: 5s
