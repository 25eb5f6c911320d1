# Commands come down from a cloud broker; telemetry goes up, and waits on disk while the link is down.
sessions:
  - name: cloud
    url: mqtts://broker.example:8883
    client_id: edge-1
    username: edge-1
    password: ${CLOUD_PASSWORD}
    barrier_topic: holdfast/edge-1/barrier

routes:
  - name: commands
    from: cloud
    filter: $share/edge/site1/cmd/#
    to: local
    strip_prefix: site1/
    on_no_subscriber: dead_letter

  - name: telemetry
    from: local
    filter: telemetry/#
    to: cloud
    add_prefix: site1/
    min_qos: 1
    max_queued_bytes: 2GiB
