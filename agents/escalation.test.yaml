team: escalation.yaml
script: {file: escalation.script.yaml}

cases:
  - name: a lost order is escalated without the first tier's calls
    user: Order 1042 never came.
    expect:
      path: [Router, Tier 1, Tier 2]
      called: [escalate]
      not_saw: {Tier 2: '"status": "error"'}

  - name: a bad id is explained to the model
    call: order_status
    args: {order_id: "1042"}
    expect: {error_contains: begin with ORD-, output: {status: error, message: order ids begin with ORD-}}
