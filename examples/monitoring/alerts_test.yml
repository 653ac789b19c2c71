# Each series has one sample a minute. A check without exp_alerts expects the alert not to fire.
rule_files:
  - alerts.yml

tests:
  - name: Caddy stops answering
    interval: 1m
    input_series:
      - series: up{job="mcpgate", instance="a:2019"}
        values: 1 1 0x5
      - series: up{job="other", instance="b:9100"}
        values: 0x7
    alert_rule_test:
      - { alertname: MCPGateDown, eval_time: 3m }
      - alertname: MCPGateDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: mcpgate, instance: "a:2019" }
            exp_annotations:
              summary: Caddy at a:2019 does not answer. Read its log.

  - name: a single request cannot be checked
    interval: 1m
    input_series:
      - series: caddy_mcp_gate_requests_total{gate="main", outcome="unavailable"}
        values: 0 0 0 1x10
    alert_rule_test:
      - { alertname: MCPGateCannotCheckRequests, eval_time: 2m }
      - alertname: MCPGateCannotCheckRequests
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, gate: main }
            exp_annotations:
              summary: Gate main refuses requests that it cannot check. Its log names the store or service that fails.
      - { alertname: MCPGateCannotCheckRequests, eval_time: 10m }

  - name: one of two instances loses Redis
    interval: 1m
    input_series:
      - series: caddy_mcp_gate_degraded{gate="main", dependency="redis", instance="a"}
        values: 0 1 0 1 1 1 0
      - series: caddy_mcp_gate_degraded{gate="main", dependency="redis", instance="b"}
        values: 0x6
    alert_rule_test:
      - { alertname: MCPGateDependencyDown, eval_time: 4m }
      - alertname: MCPGateDependencyDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, gate: main, dependency: redis }
            exp_annotations:
              summary: Gate main cannot use redis.
      - { alertname: MCPGateDependencyDown, eval_time: 6m }

  - name: a restart is no error, and the first error after it is
    interval: 1m
    input_series:
      - series: caddy_mcp_gate_requests_total{gate="main", outcome="internal"}
        values: 7 7 0 0 1x10
    alert_rule_test:
      - { alertname: MCPGateInternalError, eval_time: 3m }
      - alertname: MCPGateInternalError
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, gate: main }
            exp_annotations:
              summary: Gate main answered with an internal error. The cause is in Caddy's log.
      - { alertname: MCPGateInternalError, eval_time: 12m }

  - name: a tenth of the calls fail during a flood of refusals
    interval: 1m
    input_series:
      - series: caddy_mcp_gate_requests_total{gate="main", outcome="admitted"}
        values: 0+90x10
      - series: caddy_mcp_gate_requests_total{gate="main", outcome="timed_out"}
        values: 0+10x10
      - series: caddy_mcp_gate_requests_total{gate="main", outcome="rate_limited"}
        values: 0+100000x10
      - series: caddy_mcp_gate_requests_total{gate="healthy", outcome="admitted"}
        values: 0+99x10
      - series: caddy_mcp_gate_requests_total{gate="healthy", outcome="upstream_unavailable"}
        values: 0+1x10
    alert_rule_test:
      - { alertname: MCPGateCallsFailing, eval_time: 5m }
      - alertname: MCPGateCallsFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, gate: main }
            exp_annotations:
              summary: 10% of the requests that gate main forwards fail or time out.

  - name: a server fails and comes back
    interval: 1m
    input_series:
      - series: caddy_mcp_gate_upstream_up{upstream="wiki"}
        values: 1 0x6 1
    alert_rule_test:
      - { alertname: MCPGateUpstreamDown, eval_time: 5m }
      - alertname: MCPGateUpstreamDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, upstream: wiki }
            exp_annotations:
              summary: The last attempt to use the MCP server wiki failed. Run caddy mcp-gate check.
      - { alertname: MCPGateUpstreamDown, eval_time: 8m }

  - name: a program exits once, and then every minute
    interval: 1m
    input_series:
      - series: caddy_mcp_gate_stdio_restarts_total{upstream="files"}
        values: 0 1x8 2+1x5
    alert_rule_test:
      - { alertname: MCPGateProgramRestarting, eval_time: 9m }
      - alertname: MCPGateProgramRestarting
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: warning, upstream: files }
            exp_annotations:
              summary: The stdio server files keeps exiting. Its stderr is in Caddy's log.

  - name: the queue stays full, while a pool runs out only once
    interval: 1m
    input_series:
      - series: caddy_mcp_gate_requests_total{gate="main", outcome="busy"}
        values: 0+5x20
      - series: caddy_mcp_gate_requests_total{gate="main", outcome="pool_exhausted"}
        values: 0 50x19
      - series: caddy_mcp_gate_requests_total{gate="main", outcome="rate_limited"}
        values: 0+500x20
    alert_rule_test:
      - { alertname: MCPGateOutOfCapacity, eval_time: 14m }
      - alertname: MCPGateOutOfCapacity
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, gate: main, outcome: busy }
            exp_annotations:
              summary: Gate main keeps refusing callers with busy. Check capacity, max_processes and pool.

  - name: a tool changes and is approved
    interval: 1m
    input_series:
      - series: caddy_mcp_gate_changed_tools{gate="main"}
        values: 0 0 1 0
    alert_rule_test:
      - { alertname: MCPGateToolChanged, eval_time: 1m }
      - alertname: MCPGateToolChanged
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, gate: main }
            exp_annotations:
              summary: A tool behind gate main differs from the lock file. Review it with caddy mcp-gate tools diff.
      - { alertname: MCPGateToolChanged, eval_time: 3m }
