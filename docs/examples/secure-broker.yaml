# A broker for a plant network: devices with certificates, people with passwords over WebSocket.
broker:
  listeners:
    - address: 0.0.0.0:8883
      use_identity_as_username: true
      tls:
        cert_file: server.crt
        key_file: server.key
        client_ca_file: ca.crt
    - address: 0.0.0.0:8884
      websocket: true
      tls:
        cert_file: server.crt
        key_file: server.key
  password_file: passwords
  acl_file: plant.acl
  max_packet_size: 1MiB
  session_ttl: 30d

durability:
  fsync_policy: always

archive:
  enabled: true
  retention_days: 90
  exclude_topics: ["debug/#"]
