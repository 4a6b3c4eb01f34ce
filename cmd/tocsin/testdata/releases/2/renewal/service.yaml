version: 1
name: queue
members: 3
dir: journal
strategy: delete-first
start: exec sleep 600
healthy: [echo, healthy]
join: [sh, -c, '{ test $TOCSIN_SLOT != 3 || test -e open; } && echo $TOCSIN_INSTANCE >> joined']
leave: ["false"]
schedule: {interval: "off"}
timeouts: {poll: 250ms}
cloud:
  hosts: {addresses: [a.invalid, b.invalid, c.invalid], known_hosts: known_hosts}
