# A durable broker for this host only, as the systemd unit runs it.
data_dir: /var/lib/holdfast

broker:
  listeners:
    - address: 127.0.0.1:1883
