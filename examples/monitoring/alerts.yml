# Alerts for what the operator must fix. A caller who reaches a limit of their own raises none.
# After a change, run: promtool test rules alerts_test.yml
groups:
  - name: mcpgate
    rules:
      - alert: MCPGateDown
        expr: up{job="mcpgate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Caddy at {{ $labels.instance }} does not answer. Read its log."

      - alert: MCPGateCannotCheckRequests
        expr: sum by (gate) (increase(caddy_mcp_gate_requests_total{outcome="unavailable"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Gate {{ $labels.gate }} refuses requests that it cannot check. Its log names the store or service that fails."

      - alert: MCPGateDependencyDown
        expr: max by (gate, dependency) (caddy_mcp_gate_degraded) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Gate {{ $labels.gate }} cannot use {{ $labels.dependency }}."

      - alert: MCPGateInternalError
        expr: sum by (gate) (increase(caddy_mcp_gate_requests_total{outcome="internal"}[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Gate {{ $labels.gate }} answered with an internal error. The cause is in Caddy's log."

      # Only forwarded requests are in the total, so a flood of refused ones cannot hide a failure.
      - alert: MCPGateCallsFailing
        expr: |
          sum by (gate) (rate(caddy_mcp_gate_requests_total{outcome=~"upstream_unavailable|timed_out"}[5m]))
            / sum by (gate) (rate(caddy_mcp_gate_requests_total{outcome=~"admitted|upstream_unavailable|timed_out"}[5m]))
            > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests that gate {{ $labels.gate }} forwards fail or time out."

      # The gauge holds the result of the last attempt, so it clears with the first request that succeeds.
      - alert: MCPGateUpstreamDown
        expr: min by (upstream) (caddy_mcp_gate_upstream_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The last attempt to use the MCP server {{ $labels.upstream }} failed. Run caddy mcp-gate check."

      - alert: MCPGateProgramRestarting
        expr: sum by (upstream) (increase(caddy_mcp_gate_stdio_restarts_total[15m])) > 3
        labels: { severity: warning }
        annotations:
          summary: "The stdio server {{ $labels.upstream }} keeps exiting. Its stderr is in Caddy's log."

      - alert: MCPGateOutOfCapacity
        expr: sum by (gate, outcome) (rate(caddy_mcp_gate_requests_total{outcome=~"busy|pool_exhausted"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Gate {{ $labels.gate }} keeps refusing callers with {{ $labels.outcome }}. Check capacity, max_processes and pool."

      - alert: MCPGateToolChanged
        expr: max by (gate) (caddy_mcp_gate_changed_tools) > 0
        labels: { severity: warning }
        annotations:
          summary: "A tool behind gate {{ $labels.gate }} differs from the lock file. Review it with caddy mcp-gate tools diff."
