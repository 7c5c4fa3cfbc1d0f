#!/bin/sh
# Reviews the checked-out branch, and fails on a severe finding. Further arguments go to `crumb-agents run`.
#   examples/review-pr.sh origin/main
# The team and AGENTS.md come from the base branch, as a pull request could rewrite its own reviewer.
# For the same reason, CI should take this script from the base branch too.
set -eu
base=${1:?give the base branch, as in: review-pr.sh origin/main}
shift
if git diff --quiet "$base...HEAD"; then
  echo '{"findings":[]}'
  exit
fi
trusted=$(mktemp -d)
trap 'rm -rf "$trusted"' EXIT

git show "$base:${REVIEWER:-agents/reviewer.yaml}" >"$trusted/reviewer.yaml"
if git cat-file -e "$base:AGENTS.md" 2>/dev/null; then
  git show "$base:AGENTS.md" >"$trusted/AGENTS.md"
fi

crumb-agents run "$trusted/reviewer.yaml" "Review this change." --var "base=$base" --no-env --no-store \
  --workspace "$(git rev-parse --show-toplevel)" --permission-mode read_only "$@" </dev/null >"$trusted/findings.json"
cat "$trusted/findings.json"
if grep -q '"severity":"severe"' "$trusted/findings.json"; then
  echo "The review has a severe finding." >&2
  exit 1
fi
