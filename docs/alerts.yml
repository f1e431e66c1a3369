# Prometheus alert rules for the metrics of pool-reporter. Add this file to rule_files.
groups:
  - name: htcondor-pool
    rules:
      # node_exporter serves the last file for ever, so its age must be checked, and a dump's too.
      - alert: PoolReadingIsStale
        expr: >-
          time() - htcondor_pool_reading_timestamp_seconds > 900
          or time() - htcondor_pool_ads_timestamp_seconds > 900
        labels:
          severity: critical
        annotations:
          summary: "No reading of {{ $labels.pool }} for 15 minutes; check cron"

      - alert: PoolCannotBeRead
        expr: htcondor_pool_up == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.pool }} cannot be read; run pool-reporter --print text"

      # The second test covers a pool in which no job waits.
      - alert: NegotiatorIsDown
        expr: >-
          sum without (reason) (htcondor_pool_wait_reason_jobs{reason="negotiator_down"}) > 0
          or htcondor_pool_negotiator_cycle_age_seconds
          > 600 + 3 * htcondor_pool_negotiator_cycle_seconds
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The negotiator of {{ $labels.pool }} makes no matches; see its NegotiatorLog"

      # A silent machine is dropped about four minutes later, so both are counted as lost.
      # The delay outlasts a collector's restart. Lower the share if your pool shrinks by design.
      - alert: MachinesAreLost
        expr: >-
          htcondor_pool_machines - htcondor_pool_silent_machines
          < 0.75 * max_over_time(htcondor_pool_machines[2h])
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Over a quarter of the machines of {{ $labels.pool }} are silent or gone"

      # No delay: the collector drops a silent ad about four minutes later.
      - alert: ScheddIsSilent
        expr: htcondor_pool_wait_reason_jobs{reason="schedd_silent"} > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} jobs of {{ $labels.pool }} wait on a schedd that sends no updates"

      # The Negotiator ad is sent every five minutes, so one failure can show for that long.
      - alert: NegotiationFails
        expr: htcondor_pool_wait_reason_jobs{reason="negotiation_failed"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The negotiator of {{ $labels.pool }} fails with a schedd; see its NegotiatorLog"

      # The second test covers a --group that is too small to have a row of its own.
      - alert: GroupRunsNothing
        expr: >-
          (htcondor_pool_wait_group_jobs > 0 and htcondor_pool_wait_group_running_cores == 0)
          or (sum without (status) (htcondor_pool_ours_jobs{status="idle"}) > 0
          and htcondor_pool_ours_running_cores == 0)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} waits in {{ $labels.pool }}, and runs nothing"

      # It needs --analyze in the crontab line.
      - alert: JobsFitNoMachine
        expr: htcondor_pool_analysis_verdict_jobs{verdict="no_machine"} > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "No machine of {{ $labels.pool }} would take {{ $value }} jobs; run with --analyze"

      - alert: ScheddIsAtItsLimit
        expr: htcondor_pool_wait_reason_jobs{reason="schedd_limit"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} jobs of {{ $labels.pool }} wait on a schedd that takes no matches"

      # New jobs are unmatched until the next cycle, so fewer than ten minutes' starts are normal.
      # With every GPU claimed, they cannot be told from jobs that wait for one.
      - alert: JobsStayUnmatchedWhileCoresAreFree
        expr: >-
          sum without (reason) (htcondor_pool_wait_reason_jobs{reason=~"not_matched|too_large"})
          > (htcondor_pool_wait_starts_per_hour / 6 or 0 * htcondor_pool_wait_jobs)
          and ignoring (use) htcondor_pool_cores{use="available"} > 0
          unless (htcondor_pool_gpus_claimed > 0 and htcondor_pool_gpus_claimed >= htcondor_pool_gpus)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} jobs of {{ $labels.pool }} stay unmatched; run with --analyze"

      # A pool that is full of memory has stranded cores too, and so may one whose jobs flow.
      - alert: JobsWaitWhileCoresAreStranded
        expr: >-
          htcondor_pool_cores{use="stranded"}
          / ignoring (use) sum without (use) (htcondor_pool_cores) > 0.05
          and ignoring (use, status) htcondor_pool_queue_jobs{status="idle"} > 0
          unless htcondor_pool_memory_claimed_bytes > 0.9 * htcondor_pool_memory_bytes
          unless htcondor_pool_wait_clear_seconds
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Over 5% of the cores of {{ $labels.pool }} lack memory or disk, and jobs wait"
