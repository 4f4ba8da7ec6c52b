# The first expects the job to be named ketstream, as it is by the Compose file and the Helm chart.
groups:
  - name: ketstream
    rules:
      - alert: KetstreamDown
        expr: up{job="ketstream"} == 0 or absent(up{job="ketstream"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A Ketstream server can't be scraped, or there is none.

      - alert: KetstreamRestarting
        expr: changes(ketstream_start_time_seconds[30m]) >= 3
        labels: { severity: critical }
        annotations:
          summary: The server keeps restarting, as it does after each fatal GPU error. Read its log.

      # Clients' own mistakes are left out.
      - alert: KetstreamFailingBatches
        expr: |
          sum without (cause) (rate(ketstream_errors_total{cause=~"internal|unavailable|out_of_memory|too_many_calls"}[5m]))
            > 0.01 * sum without (device, encoding) (rate(ketstream_encoded_batches_total[5m]))
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Over 1% of batches fail for want of memory, streams or a working device.

      - alert: KetstreamSlowQueue
        expr: histogram_quantile(0.95, rate(ketstream_queue_seconds_bucket[5m])) > 0.3
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One batch in twenty waits over 0.3 s for its engine. Add replicas.

      - alert: KetstreamWaitingForMemory
        expr: ketstream_memory_waiters > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Batches are always waiting for memory. Raise the budget, or look for slow readers.

      - alert: KetstreamMemoryHeldByClients
        expr: |
          sum without (use) (ketstream_memory_bytes{use=~"regions|references"})
            > 0.9 * ketstream_memory_share_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Workspaces and Gram references hold over 90% of their share of the memory budget.

      - alert: KetstreamRefusedTokens
        expr: rate(ketstream_errors_total{cause="unauthenticated"}[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Calls keep arriving without a valid token.
