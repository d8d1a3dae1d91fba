#!/bin/sh
# Inside a lab: ten connections to each etcd node, for as long as the argument says.
for node in $NETSPLIT_NODES; do
    wrk --threads 1 --connections 10 --duration "$1" --script "$(dirname "$0")/mix.lua" "http://$node:2379" &
done
wait
