# nbfilter beside a mail server. See docs/operations.md#in-a-container.
name: nbfilter

x-nbfilter: &nbfilter
  image: localhost/nbfilter
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  volumes: ["state:/var/lib/nbfilter"]
  networks: [mail]

services:
  nbfilter:
    <<: *nbfilter
    # The daemon finishes the mail that is under way.
    stop_grace_period: 2m
    environment:
      NBFILTER_SERVE_TRUSTED_NETWORKS: 127.0.0.1 172.30.25.0/24

  sync:
    <<: *nbfilter
    command: sync-forever
    healthcheck: {disable: true}
    depends_on:
      nbfilter: {condition: service_healthy}
    environment:
      NBFILTER_SYNC_SOURCES: imaps://{user}*nbfilter@mail.example.com
      NBFILTER_SYNC_USERS: ann@example.com bob@example.com
      NBFILTER_SYNC_PASSWORD_FILE: /run/secrets/imap-password
    secrets: [imap-password]

networks:
  mail:
    name: mail
    ipam:
      config: [{subnet: 172.30.25.0/24}]

volumes:
  state:

secrets:
  imap-password: {file: imap-password}
