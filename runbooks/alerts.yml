# Prometheus alert rules for Holdfast. Each runbook annotation is a path in this repository.
# After a change, run: promtool test rules runbooks/alerts_test.yml
#
# increase() misses what a counter gained before its first scrape, or before the first scrape
# after a restart. Alerts that must fire on a single event therefore add a clause for each case.
groups:
  - name: holdfast-sessions
    rules:
      - alert: MQTTRouterUnmatchedDropped
        expr: |
          increase(holdfast_mqtt_router_unmatched_dropped_total[10m]) > 0
          or (holdfast_mqtt_router_unmatched_dropped_total > 0 unless holdfast_mqtt_router_unmatched_dropped_total offset 10m)
          or (holdfast_mqtt_router_unmatched_dropped_total > 0 and on (job, instance) time() - holdfast_process_start_time_seconds < 600)
        labels: {severity: critical}
        annotations:
          summary: Session {{ $labels.session }} gets messages that no route and no recorded filter matches
          runbook: runbooks/unmatched-dropped.md

      - alert: HoldfastSessionTerminal
        expr: holdfast_session_state{state="terminal"} == 1
        labels: {severity: critical}
        annotations:
          summary: Session {{ $labels.session }} has failed closed and waits for an operator
          runbook: runbooks/session-trouble.md

      - alert: HoldfastSessionBelowFull
        expr: sum without (state) (holdfast_session_state{state=~"connecting|reconciling|verifying"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Session {{ $labels.session }} has been below full for 10 minutes
          runbook: runbooks/session-trouble.md

      - alert: HoldfastNoLeaseOwner
        expr: holdfast_lease_owner_present == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No process holds the lease of session {{ $labels.session }}
          runbook: runbooks/failover.md

      - alert: HoldfastUpstreamSessionLost
        expr: |
          increase(holdfast_session_lost_total[1h]) > 0
          or (holdfast_session_lost_total > 0 unless holdfast_session_lost_total offset 1h)
          or (holdfast_session_lost_total > 0 and on (job, instance) time() - holdfast_process_start_time_seconds < 3600)
        labels: {severity: critical}
        annotations:
          summary: The upstream broker lost session {{ $labels.session }}, and whatever it had queued
          runbook: runbooks/session-trouble.md

      - alert: HoldfastLedgerStoreFailing
        expr: holdfast_store_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store of the ledger and the leases does not answer
          runbook: runbooks/ledger-store.md

  - name: holdfast-messages
    rules:
      - alert: HoldfastBacklogOld
        expr: holdfast_route_oldest_age_seconds > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Route {{ $labels.route }} holds a message older than 15 minutes
          runbook: runbooks/backlog.md

      - alert: HoldfastDeadLetters
        expr: holdfast_dead_letters > 0
        labels: {severity: warning}
        annotations:
          summary: Dead letters wait to be redriven or deleted
          runbook: runbooks/dead-letters.md

      # Retained values that expire, and queueing that is turned off, lose nothing that was promised.
      - alert: HoldfastMessagesDropped
        expr: |
          increase(holdfast_route_dropped_total{reason!~"link_down|loop"}[10m]) > 0
          or increase(holdfast_durable_dropped_total{reason!~"retained_expired|offline_queueing_off|operator|retained_deleted"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Accepted messages were dropped ({{ $labels.reason }})
          runbook: runbooks/dropped-messages.md

  - name: holdfast-process
    rules:
      - alert: HoldfastDiskFilling
        expr: |
          (holdfast_wal_full == 1 or predict_linear(holdfast_wal_free_bytes[1h], 4 * 3600) < 0 and holdfast_wal_free_bytes < 4 * holdfast_wal_size_bytes)
          and holdfast_durability_enabled == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The log has no room left, or will have none within 4 hours
          runbook: runbooks/disk-full.md

      - alert: HoldfastMemoryShort
        expr: holdfast_memory_full == 1 or increase(holdfast_memory_dropped_total[10m]) > 0 or holdfast_memory_waiting_clients > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Holdfast is near max_memory, and refuses, drops or delays messages
          runbook: runbooks/memory.md

      - alert: HoldfastSlowFsync
        expr: rate(holdfast_wal_fsync_seconds_total[5m]) / rate(holdfast_wal_fsyncs_total[5m]) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An fsync of the log takes more than 250 ms on average
          runbook: runbooks/slow-fsync.md

      - alert: HoldfastLogDamage
        expr: holdfast_wal_damaged_records_total > 0
        labels: {severity: critical}
        annotations:
          summary: The log has met damaged records since the process started
          runbook: runbooks/log-damage.md

      - alert: HoldfastArchiveLag
        expr: holdfast_archive_lag_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The archive is more than a minute behind
          runbook: runbooks/archive-lag.md

      - alert: HoldfastReloadFailed
        expr: holdfast_config_last_reload_successful == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The config file was refused, and the previous config still runs
          runbook: runbooks/reload-failed.md

      - alert: HoldfastDown
        expr: up{job="holdfast"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Holdfast does not answer its scrape
          runbook: runbooks/process-down.md

  # Every member has a view of every other. The leader's is the one that counts.
  - name: holdfast-cluster
    rules:
      - alert: HoldfastClusterNoLeader
        expr: holdfast_cluster_has_leader == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: This member has no leader, so it acknowledges nothing
          runbook: runbooks/cluster-no-leader.md

      - alert: HoldfastClusterMemberAway
        expr: holdfast_cluster_member_reachable == 0 and on (job, instance) holdfast_cluster_is_leader == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Member {{ $labels.member }} does not answer the leader
          runbook: runbooks/cluster-member.md

      - alert: HoldfastClusterMemberBehind
        expr: |
          holdfast_cluster_member_in_sync == 0 and holdfast_cluster_member_reachable == 1
          and on (job, instance) holdfast_cluster_is_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Member {{ $labels.member }} has been behind or joining for 5 minutes
          runbook: runbooks/cluster-member.md

      - alert: HoldfastClusterConfigDiffers
        expr: holdfast_cluster_member_same_config == 0 and on (job, instance) holdfast_cluster_is_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Member {{ $labels.member }} has other routes, sessions, users or ACLs than the leader
          runbook: runbooks/cluster-member.md
