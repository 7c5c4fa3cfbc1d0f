# With a key, remove `script` and run `crumb-agents test --record`: the real model's answers are then replayed.
team: team.yaml
script: {file: team.script.yaml}

cases:
  - name: a greeting stays at the front desk
    user: Hello!
    expect: {last_agent: Front desk}

  - name: an order question reaches Orders
    user: Where is order A1001?
    expect: {last_agent: Orders, called: [{find_order: {order_id: A1001}}], output_contains: "6"}
