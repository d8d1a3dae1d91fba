#!/bin/sh
# Starts Debian's ZooKeeper in the foreground: server.sh CONFIG
exec java -cp /usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar \
    -Dzookeeper.admin.enableServer=false org.apache.zookeeper.server.quorum.QuorumPeerMain "$@"
