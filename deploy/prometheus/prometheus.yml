# Scrapes nodes that run: memphase node --metrics-listen 0.0.0.0:9464
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alert MemphaseDown looks for this name.
  - job_name: memphase
    static_configs:
      - targets: ["localhost:9464"]
