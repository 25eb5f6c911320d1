# The same file on two hosts. Whichever holds the lease in etcd carries the orders to RabbitMQ.
node_id: ${HOSTNAME}

stores:
  managed_subscriptions:
    type: etcd
    endpoints: [https://etcd-1.example:2379, https://etcd-2.example:2379, https://etcd-3.example:2379]
    tls:
      ca_file: ca.crt

sessions:
  - name: cloud
    url: mqtts://broker.example:8883
    client_id: site-1
    mode: exclusive
    lease_ttl: 10s
    ack_after: destination

  - name: rabbit
    url: amqps://rabbit.example
    username: holdfast
    password_file: rabbit.secret
    amqp:
      queue: orders
      queue_type: quorum

routes:
  - name: orders
    from: cloud
    filter: orders/#
    to: rabbit
