# Prometheus alert rules. They assume only that the agents and the scheduler are scraped.
groups:
  - name: slackwater
    rules:
      - alert: SlackwaterAgentDown
        expr: up == 0 and on (job, instance) max_over_time(slackwater_info[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent at {{ $labels.instance }} is down; new offline work there is not marked."
      - alert: SlackwaterLoopStuck
        expr: increase(slackwater_passes_total[5m]) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The agent at {{ $labels.instance }} answers, but makes no passes."
      - alert: SlackwaterPodsUnknown
        expr: slackwater_source_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent at {{ $labels.instance }} cannot follow its pods."
      - alert: SlackwaterConfigRejected
        expr: slackwater_config_rejected == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent at {{ $labels.instance }} refused its new config, and may not restart."
      - alert: SlackwaterProblem
        expr: slackwater_problems > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.feature }} has a lasting fault at {{ $labels.instance }}: see `slackwater status`."
      - alert: SlackwaterProtectionIneffective
        expr: slackwater_ineffective > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some offline work at {{ $labels.instance }} is marked, but not held back: see `slackwater status`."
      - alert: SlackwaterFeatureUnavailable
        expr: slackwater_feature{support="unavailable"} == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.feature }} is on, but cannot work at {{ $labels.instance }}: see `slackwater doctor`."
      - alert: SlackwaterWeakPairing
        expr: slackwater_weak_pairings > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Some online work at {{ $labels.instance }} is only partly protected: see `slackwater status`."
      - alert: SlackwaterFightingAnotherWriter
        # The kubelet resets two tiers a minute, which stays well below this.
        expr: sum without (feature) (rate(slackwater_writes_total{kind="repaired"}[10m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Something at {{ $labels.instance }} keeps overwriting the agent's values."
      - alert: SlackwaterEvictsOften
        expr: sum without (feature, resource) (increase(slackwater_evictions_total{outcome="evicted"}[30m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "The agent at {{ $labels.instance }} evicts often; the node may lend too much."
      - alert: SlackwaterServiceWaits
        expr: >-
          sum by (node, workload_namespace, workload)
          (rate(slackwater_service_wait_beside_seconds_total{workload!="(other)",offline_workload!=""}[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload_namespace }}/{{ $labels.workload }} waits over a tenth of the time beside batch work on {{ $labels.node }}."
      - alert: SlackwaterLosesWork
        # Less than a core-hour is not worth anyone's time.
        expr: >-
          sum by (workload_namespace) (increase(slackwater_offline_lost_cpu_seconds_total[6h])) > 3600
          > 0.1 * sum by (workload_namespace) (increase(slackwater_offline_cpu_seconds_total[6h]))
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Evictions and kills throw away over a tenth of the batch work of {{ $labels.workload_namespace }}: see `slackwater report`."
      - alert: SlackwaterBatchOutOfMemory
        expr: sum by (workload_namespace) (increase(slackwater_offline_losses_total{cause="oom_killed"}[30m])) > 5
        labels: {severity: info}
        annotations:
          summary: "Batch work of {{ $labels.workload_namespace }} is often killed for lack of memory: see its OomKilled events."
      - alert: SlackwaterLentRoomIdle
        expr: >-
          sum(slackwater_scheduler_idle_lent{resource="cpu",cause!="no_demand"}) / 1000
          > 0.5 * sum(rate(slackwater_lent_cpu_seconds_total[10m]))
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Over half of the CPU on offer is idle, and not for lack of batch pods: see `slackwater get jobs`."
      - alert: SlackwaterQueueStalled
        expr: >-
          sum by (queue) (slackwater_scheduler_waiting_demand{resource="cpu"}) > 0
          unless on (queue) increase(slackwater_scheduler_wait_seconds_count[10m]) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Pods wait in the queue {{ $labels.queue }}, and none has been placed for an hour: see `slackwater get jobs`."
      - alert: SlackwaterPodsNotAdopted
        expr: slackwater_scheduler_unadopted_pods > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Pods labelled for adoption run as ordinary work: see their NotAdopted events."
      - alert: SlackwaterSchedulerConfigRejected
        expr: slackwater_scheduler_config_rejected == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The scheduler at {{ $labels.instance }} refused its new config, and may not restart."
      - alert: SlackwaterSchedulerHasNoLeader
        # `up` keeps it firing when no replica answers at all.
        expr: >-
          count by (job) (up and on (job) max_over_time(slackwater_scheduler_leader[1d]))
          unless on (job) slackwater_scheduler_leader == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No scheduler replica holds the Lease, so no batch pod is placed."
