# A site that pays by the byte, with a Holdfast at the far end. See ../thin-links.md.
# There, the listener needs tls, websocket: true and compression: true.
sessions:
  - name: cloud
    url: wss://broker.example:8884
    client_id: ship-1
    username: ship-1
    password: ${CLOUD_PASSWORD}
    compression: true
    linger: 1s          # a message leaves up to this much later, alarms too
    send_ulid: false
    loop_mark: false    # no route brings these topics back
    keepalive: 2m       # below the time after which the carrier drops an idle connection
    reconnect: {min_delay: 1s, max_delay: 30s, max_refused_delay: 15m}

routes:
  - name: alarms
    from: local
    filter: alarms/#
    to: cloud

  - name: telemetry
    from: local
    filter: telemetry/#
    to: cloud
    order: live_first
    max_queued_bytes: 2GiB
