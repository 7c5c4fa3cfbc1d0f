# Copy to .github/workflows/agents.yml. It needs no key: the cases play against scripts and recordings.
name: agents
on: [push, pull_request]
permissions: {contents: read}

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      # In another repository, install with `--git` and the address of this one.
      - run: cargo install --locked --path .
      - run: crumb-agents check agents/triage.yaml --strict
      - run: crumb-agents test agents --junit results.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: results, path: results.xml}
