# For `promtool test rules`. In each test, replica a has the trouble and b has something like it.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: KetstreamDown
    interval: 1m
    input_series:
      - series: 'up{job="ketstream",instance="a"}'
        values: 1 1 0+0x10
      - series: 'up{job="ketstream",instance="b"}'
        values: 1+0x12
    alert_rule_test:
      - { alertname: KetstreamDown, eval_time: 3m }
      - alertname: KetstreamDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: ketstream, instance: a }
            exp_annotations:
              summary: A Ketstream server can't be scraped, or there is none.

  - name: KetstreamRestarting
    interval: 1m
    input_series:
      - series: 'ketstream_start_time_seconds{instance="a"}'
        values: 1 2 3 4 4
      - series: 'ketstream_start_time_seconds{instance="b"}'
        values: 1 1 1 2 2
    alert_rule_test:
      - { alertname: KetstreamRestarting, eval_time: 2m }
      - alertname: KetstreamRestarting
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: The server keeps restarting, as it does after each fatal GPU error. Read its log.

  - name: KetstreamFailingBatches
    interval: 1m
    input_series:
      - series: 'ketstream_errors_total{cause="out_of_memory",instance="a"}'
        values: 0+2x20
      - series: 'ketstream_errors_total{cause="zero_norm",instance="b"}'
        values: 0+50x20
      - series: 'ketstream_errors_total{cause="internal",instance="b"}'
        values: 0+0.5x20
      - series: 'ketstream_encoded_batches_total{device="cpu",encoding="angle",instance="a"}'
        values: 0+100x20
      - series: 'ketstream_encoded_batches_total{device="cpu",encoding="angle",instance="b"}'
        values: 0+100x20
    alert_rule_test:
      - { alertname: KetstreamFailingBatches, eval_time: 5m }
      - alertname: KetstreamFailingBatches
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: Over 1% of batches fail for want of memory, streams or a working device.

  - name: KetstreamSlowQueue
    interval: 1m
    input_series:
      - series: 'ketstream_queue_seconds_bucket{le="0.3",instance="a"}'
        values: 0+90x20
      - series: 'ketstream_queue_seconds_bucket{le="1",instance="a"}'
        values: 0+100x20
      - series: 'ketstream_queue_seconds_bucket{le="+Inf",instance="a"}'
        values: 0+100x20
      - series: 'ketstream_queue_seconds_bucket{le="0.3",instance="b"}'
        values: 0+99x20
      - series: 'ketstream_queue_seconds_bucket{le="1",instance="b"}'
        values: 0+100x20
      - series: 'ketstream_queue_seconds_bucket{le="+Inf",instance="b"}'
        values: 0+100x20
    alert_rule_test:
      - { alertname: KetstreamSlowQueue, eval_time: 5m }
      - alertname: KetstreamSlowQueue
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: One batch in twenty waits over 0.3 s for its engine. Add replicas.

  - name: KetstreamWaitingForMemory
    interval: 1m
    input_series:
      - series: 'ketstream_memory_waiters{instance="a"}'
        values: 2+0x12
      - series: 'ketstream_memory_waiters{instance="b"}'
        values: 1+0x5 0 1+0x5
    alert_rule_test:
      - { alertname: KetstreamWaitingForMemory, eval_time: 5m }
      - alertname: KetstreamWaitingForMemory
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Batches are always waiting for memory. Raise the budget, or look for slow readers.

  - name: KetstreamMemoryHeldByClients
    interval: 1m
    input_series:
      - series: 'ketstream_memory_bytes{use="regions",instance="a"}'
        values: 60+0x12
      - series: 'ketstream_memory_bytes{use="references",instance="a"}'
        values: 35+0x12
      - series: 'ketstream_memory_bytes{use="regions",instance="b"}'
        values: 5+0x12
      - series: 'ketstream_memory_bytes{use="cached",instance="b"}'
        values: 95+0x12
      - series: 'ketstream_memory_share_bytes{instance="a"}'
        values: 100+0x12
      - series: 'ketstream_memory_share_bytes{instance="b"}'
        values: 100+0x12
    alert_rule_test:
      - { alertname: KetstreamMemoryHeldByClients, eval_time: 5m }
      - alertname: KetstreamMemoryHeldByClients
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Workspaces and Gram references hold over 90% of their share of the memory budget.

  - name: KetstreamRefusedTokens
    interval: 1m
    input_series:
      - series: 'ketstream_errors_total{cause="unauthenticated",instance="a"}'
        values: 0+30x20
      - series: 'ketstream_errors_total{cause="unauthenticated",instance="b"}'
        values: 0+1x20
    alert_rule_test:
      - { alertname: KetstreamRefusedTokens, eval_time: 5m }
      - alertname: KetstreamRefusedTokens
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, cause: unauthenticated, instance: a }
            exp_annotations:
              summary: Calls keep arriving without a valid token.
