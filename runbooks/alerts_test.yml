# Cases for `promtool test rules`. Series have one sample a minute.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: the very first drop
    interval: 1m
    input_series:
      - {series: 'holdfast_mqtt_router_unmatched_dropped_total{session="cloud"}', values: 0x20 1x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: MQTTRouterUnmatchedDropped}
      - eval_time: 21m
        alertname: MQTTRouterUnmatchedDropped
        exp_alerts:
          - exp_labels: {severity: critical, session: cloud}
            exp_annotations:
              summary: Session cloud gets messages that no route and no recorded filter matches
              runbook: runbooks/unmatched-dropped.md
      - {eval_time: 35m, alertname: MQTTRouterUnmatchedDropped}

  - name: a drop before the first scrape
    interval: 1m
    input_series:
      - {series: 'holdfast_mqtt_router_unmatched_dropped_total{session="cloud"}', values: 1x20}
    alert_rule_test:
      - eval_time: 0m
        alertname: MQTTRouterUnmatchedDropped
        exp_alerts:
          - exp_labels: {severity: critical, session: cloud}
            exp_annotations:
              summary: Session cloud gets messages that no route and no recorded filter matches
              runbook: runbooks/unmatched-dropped.md
      - {eval_time: 15m, alertname: MQTTRouterUnmatchedDropped}

  - name: a drop between a restart and the next scrape
    interval: 1m
    input_series:
      - {series: 'holdfast_mqtt_router_unmatched_dropped_total{session="cloud"}', values: 1x40}
      - {series: 'holdfast_process_start_time_seconds', values: 0x20 1230x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: MQTTRouterUnmatchedDropped}
      - eval_time: 21m
        alertname: MQTTRouterUnmatchedDropped
        exp_alerts:
          - exp_labels: {severity: critical, session: cloud}
            exp_annotations:
              summary: Session cloud gets messages that no route and no recorded filter matches
              runbook: runbooks/unmatched-dropped.md

  - name: a terminal session
    interval: 1m
    input_series:
      - {series: 'holdfast_session_state{session="cloud",state="terminal"}', values: 0 0 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: HoldfastSessionTerminal}
      - eval_time: 2m
        alertname: HoldfastSessionTerminal
        exp_alerts:
          - exp_labels: {severity: critical, session: cloud, state: terminal}
            exp_annotations:
              summary: Session cloud has failed closed and waits for an operator
              runbook: runbooks/session-trouble.md

  - name: a session that never gets to full
    interval: 1m
    input_series:
      - {series: 'holdfast_session_state{session="cloud",state="connecting"}', values: 1x5 0x10}
      - {series: 'holdfast_session_state{session="cloud",state="verifying"}', values: 0x5 1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: HoldfastSessionBelowFull}
      - eval_time: 11m
        alertname: HoldfastSessionBelowFull
        exp_alerts:
          - exp_labels: {severity: warning, session: cloud}
            exp_annotations:
              summary: Session cloud has been below full for 10 minutes
              runbook: runbooks/session-trouble.md

  - name: a standby
    interval: 1m
    input_series:
      - {series: 'holdfast_session_state{session="cloud",state="connecting"}', values: 0x20}
      - {series: 'holdfast_session_state{session="cloud",state="standby"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: HoldfastSessionBelowFull}

  - name: a takeover, and then none
    interval: 1m
    input_series:
      - {series: 'holdfast_lease_owner_present{session="cloud"}', values: 1 0 1 0 0 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: HoldfastNoLeaseOwner}
      - eval_time: 5m
        alertname: HoldfastNoLeaseOwner
        exp_alerts:
          - exp_labels: {severity: critical, session: cloud}
            exp_annotations:
              summary: No process holds the lease of session cloud
              runbook: runbooks/failover.md

  - name: a lost session
    interval: 1m
    input_series:
      - {series: 'holdfast_session_lost_total{session="cloud"}', values: 0x70 1x70}
    alert_rule_test:
      - {eval_time: 70m, alertname: HoldfastUpstreamSessionLost}
      - eval_time: 71m
        alertname: HoldfastUpstreamSessionLost
        exp_alerts:
          - exp_labels: {severity: critical, session: cloud}
            exp_annotations:
              summary: The upstream broker lost session cloud, and whatever it had queued
              runbook: runbooks/session-trouble.md
      - {eval_time: 140m, alertname: HoldfastUpstreamSessionLost}

  - name: a store outage
    interval: 1m
    input_series:
      - {series: 'holdfast_store_failing', values: 0 0 1 1 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: HoldfastLedgerStoreFailing}
      - eval_time: 4m
        alertname: HoldfastLedgerStoreFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The store of the ledger and the leases does not answer
              runbook: runbooks/ledger-store.md

  - name: an ageing backlog
    interval: 1m
    input_series:
      - {series: 'holdfast_route_oldest_age_seconds{route="up"}', values: 0+60x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: HoldfastBacklogOld}
      - eval_time: 18m
        alertname: HoldfastBacklogOld
        exp_alerts:
          - exp_labels: {severity: warning, route: up}
            exp_annotations:
              summary: Route up holds a message older than 15 minutes
              runbook: runbooks/backlog.md

  - name: a dead letter
    interval: 1m
    input_series:
      - {series: 'holdfast_dead_letters', values: 0 1 0}
    alert_rule_test:
      - eval_time: 1m
        alertname: HoldfastDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Dead letters wait to be redriven or deleted
              runbook: runbooks/dead-letters.md
      - {eval_time: 2m, alertname: HoldfastDeadLetters}

  - name: a route drops; a stopped loop is routine
    interval: 1m
    input_series:
      - {series: 'holdfast_route_dropped_total{route="up",reason="overflow"}', values: 0x5 3x5}
      - {series: 'holdfast_route_dropped_total{route="up",reason="loop"}', values: 0+1x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: HoldfastMessagesDropped}
      - eval_time: 7m
        alertname: HoldfastMessagesDropped
        exp_alerts:
          - exp_labels: {severity: warning, route: up, reason: overflow}
            exp_annotations:
              summary: Accepted messages were dropped (overflow)
              runbook: runbooks/dropped-messages.md

  - name: a client's queue overflows
    interval: 1m
    input_series:
      - {series: 'holdfast_durable_dropped_total{reason="overflow"}', values: 0x5 3x5}
    alert_rule_test:
      - {eval_time: 5m, alertname: HoldfastMessagesDropped}
      - eval_time: 7m
        alertname: HoldfastMessagesDropped
        exp_alerts:
          - exp_labels: {severity: warning, reason: overflow}
            exp_annotations:
              summary: Accepted messages were dropped (overflow)
              runbook: runbooks/dropped-messages.md

  - name: a full log
    interval: 1m
    input_series:
      - {series: 'holdfast_wal_full', values: 0x5 1x10}
      - {series: 'holdfast_durability_enabled', values: 1x15}
    alert_rule_test:
      - {eval_time: 5m, alertname: HoldfastDiskFilling}
      - eval_time: 12m
        alertname: HoldfastDiskFilling
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The log has no room left, or will have none within 4 hours
              runbook: runbooks/disk-full.md

  - name: a log that grows into its last room
    interval: 1m
    input_series:
      - {series: 'holdfast_wal_free_bytes', values: 1000x60 1000-10x30}
      - {series: 'holdfast_wal_size_bytes', values: 500x60 500+10x30}
      - {series: 'holdfast_durability_enabled', values: 1x90}
    alert_rule_test:
      - {eval_time: 60m, alertname: HoldfastDiskFilling}
      - eval_time: 90m
        alertname: HoldfastDiskFilling
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The log has no room left, or will have none within 4 hours
              runbook: runbooks/disk-full.md

  - name: memory that runs short, after a brief wait that is no trouble
    interval: 1m
    input_series:
      - {series: 'holdfast_memory_waiting_clients', values: 0 5 0x38}
      - {series: 'holdfast_memory_full', values: 0x10 1x5 0x24}
      - {series: 'holdfast_memory_dropped_total', values: 0x30 100x9}
    alert_rule_test:
      - {eval_time: 3m, alertname: HoldfastMemoryShort}
      - eval_time: 15m
        alertname: HoldfastMemoryShort
        exp_alerts: &memory_short
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Holdfast is near max_memory, and refuses, drops or delays messages
              runbook: runbooks/memory.md
      - {eval_time: 25m, alertname: HoldfastMemoryShort}
      - {eval_time: 35m, alertname: HoldfastMemoryShort, exp_alerts: *memory_short}

  - name: a disk that slows down
    interval: 1m
    input_series:
      - {series: 'holdfast_wal_fsyncs_total', values: 0+100x30}
      - {series: 'holdfast_wal_fsync_seconds_total', values: 0+1x10 50+40x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: HoldfastSlowFsync}
      - eval_time: 25m
        alertname: HoldfastSlowFsync
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An fsync of the log takes more than 250 ms on average
              runbook: runbooks/slow-fsync.md

  - name: damage
    interval: 1m
    input_series:
      - {series: 'holdfast_wal_damaged_records_total', values: 0 0 2}
    alert_rule_test:
      - {eval_time: 1m, alertname: HoldfastLogDamage}
      - eval_time: 2m
        alertname: HoldfastLogDamage
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The log has met damaged records since the process started
              runbook: runbooks/log-damage.md

  - name: a stalled archive
    interval: 1m
    input_series:
      - {series: 'holdfast_archive_lag_seconds', values: 0+60x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: HoldfastArchiveLag}
      - eval_time: 9m
        alertname: HoldfastArchiveLag
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The archive is more than a minute behind
              runbook: runbooks/archive-lag.md

  - name: a refused file
    interval: 1m
    input_series:
      - {series: 'holdfast_config_last_reload_successful', values: 1 1 0 0 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: HoldfastReloadFailed}
      - eval_time: 4m
        alertname: HoldfastReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The config file was refused, and the previous config still runs
              runbook: runbooks/reload-failed.md

  - name: a process that has gone
    interval: 1m
    input_series:
      - {series: 'up{job="holdfast"}', values: 1 1 0 0 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: HoldfastDown}
      - eval_time: 4m
        alertname: HoldfastDown
        exp_alerts:
          - exp_labels: {severity: critical, job: holdfast}
            exp_annotations:
              summary: Holdfast does not answer its scrape
              runbook: runbooks/process-down.md

  - name: a cluster without a leader
    interval: 1m
    input_series:
      - {series: 'holdfast_cluster_has_leader', values: 1 1 0 0 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: HoldfastClusterNoLeader}
      - eval_time: 4m
        alertname: HoldfastClusterNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: This member has no leader, so it acknowledges nothing
              runbook: runbooks/cluster-no-leader.md

  - name: a member that is away
    interval: 1m
    input_series:
      - {series: 'holdfast_cluster_member_reachable{member="b"}', values: 1 1 0x5}
      - {series: 'holdfast_cluster_is_leader', values: 1x7}
    alert_rule_test:
      - {eval_time: 2m, alertname: HoldfastClusterMemberAway}
      - eval_time: 4m
        alertname: HoldfastClusterMemberAway
        exp_alerts:
          - exp_labels: {severity: warning, member: b}
            exp_annotations:
              summary: Member b does not answer the leader
              runbook: runbooks/cluster-member.md

  - name: a member that is behind, beside one that is away
    interval: 1m
    input_series:
      - {series: 'holdfast_cluster_member_in_sync{member="b"}', values: 0x10}
      - {series: 'holdfast_cluster_member_reachable{member="b"}', values: 1x10}
      - {series: 'holdfast_cluster_member_in_sync{member="c"}', values: 0x10}
      - {series: 'holdfast_cluster_member_reachable{member="c"}', values: 0x10}
      - {series: 'holdfast_cluster_is_leader', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: HoldfastClusterMemberBehind}
      - eval_time: 6m
        alertname: HoldfastClusterMemberBehind
        exp_alerts:
          - exp_labels: {severity: warning, member: b}
            exp_annotations:
              summary: Member b has been behind or joining for 5 minutes
              runbook: runbooks/cluster-member.md

  - name: a member with other files
    interval: 1m
    input_series:
      - {series: 'holdfast_cluster_member_same_config{member="b"}', values: 0x10}
      - {series: 'holdfast_cluster_is_leader', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: HoldfastClusterConfigDiffers}
      - eval_time: 6m
        alertname: HoldfastClusterConfigDiffers
        exp_alerts:
          - exp_labels: {severity: warning, member: b}
            exp_annotations:
              summary: Member b has other routes, sessions, users or ACLs than the leader
              runbook: runbooks/cluster-member.md
