# A Prometheus on the same machine as Caddy. See docs/deployment.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alert MCPGateDown looks for this job name.
  - job_name: mcpgate
    static_configs:
      # Caddy's admin endpoint. Never open it to the network: whoever reaches it can make keys.
      - targets: ["127.0.0.1:2019"]
