# For the Compose stack.
global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: recsys-stream
    static_configs:
      - targets: ["recsys:8750"]
