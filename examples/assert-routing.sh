#!/bin/sh
# Fails unless each message reaches its agent. Arguments go to `crumb-agents run`:
#   examples/assert-routing.sh                                        asks the real model
#   examples/assert-routing.sh --script agents/triage.script.yaml     needs no key
set -eu
team="$(dirname "$0")/../agents/triage.yaml"

while IFS='|' read -r agent message; do
  crumb-agents run "$team" "$message" --expect-agent "$agent" --quiet --no-store "$@" </dev/null >/dev/null
  echo "ok: $agent answered \"$message\""
done <<'CASES'
Refunds|My hamper (order A1001) arrived with a cracked pickle jar. Does the replacement have any nuts?
Triage|When does the Baner store close?
Delivery|Where is order A1001? It was due at 6.
Refunds|Order A1001 came without the brownies.
CASES
