#!/bin/sh
# Writes the secrets that compose.yaml needs, and keeps those that exist.
set -eu
cd "$(dirname "$0")"
# The directory keeps other users out. The files stay readable, since each container has a user of its own.
install -d -m 700 secrets
for name in token store-password grafana-password; do
    [ -s "secrets/$name" ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' > "secrets/$name"
    chmod 644 "secrets/$name"
done
