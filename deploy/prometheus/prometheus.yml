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

  # Down except while its job runs.
  - job_name: quanvolution
    static_configs:
      - targets: [sidecar:9464]
